//! The minimum-norm point of a convex hull, for MGDA.

use crate::broadcast::wgsl;
use crate::kernels::{Index, Kernel, Port};
use crate::tensor::Tensor;

const MAX_VECTOR_COUNT: usize = 64;

impl Tensor {
    /// The Gram matrix of the rows of a matrix. Unlike a matmul's, its operands are never rounded to f16.
    pub fn gram(&self) -> Tensor {
        let [row_count, length] = self.dims();
        (self.reshape(&[row_count, 1, length]) * self).sum_axis(2)
    }

    /// From the Gram matrix of up to 64 vectors, the weights of their convex combination with the minimum norm. It has
    /// no gradient rule.
    pub fn min_norm_weights(&self) -> Tensor {
        let shape @ [vector_count, column_count] = self.dims();
        assert!(
            vector_count == column_count && vector_count <= MAX_VECTOR_COUNT,
            "min_norm_weights: expected shape [n, n] with n <= {MAX_VECTOR_COUNT}, got {shape:?}"
        );
        Tensor::launch(&[vector_count], build_min_norm_kernel(vector_count), std::slice::from_ref(self))
            .with_name("min_norm_weights")
    }
}

/// Reads the `[n, n]` Gram matrix of `n` vectors, and writes their weights.
fn build_min_norm_kernel(vector_count: usize) -> Kernel {
    let [i, j] = ["i", "j"].map(|name| Index::variable(name, vector_count));
    let load = Port::new("load_gram", &["i", "j"], i.clone() * vector_count + j);
    Kernel {
        constants: minijinja::context! { COUNT => vector_count },
        workgroup_size: 1,
        flops: (vector_count * vector_count) as u64,
        ..Kernel::new(
            format!("min-norm {vector_count}"),
            &[wgsl::MIN_NORM],
            1,
            vec![load],
            Port::new("store", &["i"], i),
        )
    }
}

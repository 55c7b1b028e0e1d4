//! The logarithm of a determinant.

use crate::broadcast::wgsl;
use crate::kernels::{Index, Kernel, Port};
use crate::tensor::Tensor;

/// The maximum dimension of a matrix that fits in 16 KiB of workgroup memory.
const MAX_KERNEL_DIMENSION: usize = 64;

impl Tensor {
    /// The logarithm of the determinant of a symmetric, positive definite matrix.
    pub fn log_determinant(&self) -> Tensor {
        self.weighted_log_determinants(&Tensor::full(&self.shape()[..1], 1f32))
    }

    /// A weighted sum of [`Tensor::log_determinant`] over the blocks of this matrix, which is block-diagonal up to a
    /// permutation of its indices. `weights` holds the weight of each row's block, and has no gradient rule.
    pub fn weighted_log_determinants(&self, weights: &Tensor) -> Tensor {
        let (shape @ [size, column_count], weight_shape) = (self.dims(), weights.shape());
        assert!(
            size == column_count && weight_shape == [size],
            "weighted_log_determinants: expected shapes [n, n] and [n], got {shape:?} and {weight_shape:?}"
        );
        let (inverse, log_pivots) = invert_matrix(self);
        let derivative = inverse * weights;
        // Blocks do not interact during elimination, so each pivot belongs to its row's block.
        let value = (log_pivots * weights).sum();
        value
            .to_single_op("weighted_log_determinants", &[self, weights])
            .with_gradient(0, move |op| &derivative * op.gradient)
    }
}

/// The inverse, and the logarithms of the pivots. A large matrix is inverted blockwise, by its Schur complement.
fn invert_matrix(matrix: &Tensor) -> (Tensor, Tensor) {
    let [size, _] = matrix.dims();
    if size <= MAX_KERNEL_DIMENSION {
        let output = Tensor::launch(&[size + 1, size], build_inverse_kernel(size), std::slice::from_ref(matrix))
            .with_name("log_determinant_backward");
        return (output.slice(0, 0..size), output.select_index(0, size));
    }
    let (head, tail) = (0..size / 2, size / 2..size);
    let (top, bottom) = (matrix.slice(0, head.clone()), matrix.slice(0, tail.clone()));
    let (top_left, top_right) = (top.slice(1, head), top.slice(1, tail.clone()));
    let transpose = |matrix: &Tensor| matrix.permute(&[1, 0]);

    let (top_left_inverse, top_log_pivots) = invert_matrix(&top_left);
    let solution = top_left_inverse.matmul_in_f32(&top_right);
    let complement = bottom.slice(1, tail) - transpose(&top_right).matmul_in_f32(&solution);
    let (complement_inverse, bottom_log_pivots) = invert_matrix(&complement);
    let off_diagonal = -solution.matmul_in_f32(&complement_inverse);
    let diagonal = top_left_inverse - off_diagonal.matmul_in_f32(&transpose(&solution));
    let top = Tensor::concat(&[diagonal, off_diagonal.clone()], 1);
    let bottom = Tensor::concat(&[transpose(&off_diagonal), complement_inverse], 1);
    (Tensor::concat(&[top, bottom], 0), Tensor::concat(&[top_log_pivots, bottom_log_pivots], 0))
}

/// Reads `[size, size]`, and writes `[size + 1, size]`: the inverse, and then the logarithms of the pivots.
fn build_inverse_kernel(size: usize) -> Kernel {
    let build_port = |name, row_count| {
        Port::new(name, &["row", "column"], Index::variable("row", row_count) * size + Index::variable("column", size))
    };
    let (name, load) = (format!("inverse {size}x{size}"), build_port("load_entry", size).with_single_use());
    Kernel {
        constants: minijinja::context! { DIMENSION => size },
        workgroup_size: size,
        flops: 2 * size.pow(3) as u64,
        ..Kernel::new(name, &[wgsl::INVERSE], 1, vec![load], build_port("store", size + 1))
    }
}

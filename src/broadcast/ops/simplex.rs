//! The Euclidean projection onto the probability simplex.

use crate::broadcast::wgsl;
use crate::tensor::Tensor;

/// The maximum row length of [`Tensor::onto_simplex`], whose work is quadratic in it.
pub const MAX_SIMPLEX_LENGTH: usize = 128;

impl Tensor {
    /// Projects each row along the last axis onto the nearest point whose entries are non-negative and sum to one.
    /// A row can have at most 128 elements. It has no gradient rule.
    pub fn onto_simplex(&self) -> Tensor {
        let shape = self.shape();
        assert!(
            shape.last().is_some_and(|&length| length <= MAX_SIMPLEX_LENGTH),
            "onto_simplex: expected shape [.., n] with n <= {MAX_SIMPLEX_LENGTH}, got {shape:?}"
        );
        Tensor::launch_row_kernel("onto_simplex", shape, &[self], |rows| {
            let (load, store) = (rows.build_element_port("load_x"), rows.build_element_port("store"));
            rows.build_kernel("simplex", wgsl::SIMPLEX, "forward", vec![load], store)
        })
    }
}

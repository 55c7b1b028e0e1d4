//! The embedding lookup.

use crate::kernels::embedding::build_embedding_backward;
use crate::tensor::{DType, Tensor};

impl Tensor {
    /// The rows of a `[row_count, width]` table `weight` at the `u32` indices in this tensor: `[...]` to `[..., width]`.
    /// An index of `row_count` or more gives a row of NaN, and adds nothing to the table's gradient.
    pub fn embedding(&self, weight: &Tensor) -> Tensor {
        assert!(
            (self.dtype(), weight.dtype()) == (DType::U32, DType::F32) && weight.shape().len() == 2,
            "`embedding`: expected u32 indices and an f32 weight of shape [row_count, width], got {} indices and {} {:?}",
            self.dtype(),
            weight.dtype(),
            weight.shape()
        );
        let (table_shape @ [row_count, width], indices) = (weight.dims(), self.clone());
        let rows = self.reshape(&[self.elements(), 1]).broadcast(&[self.elements(), width]);
        // Without the clamp, the offset of a large index could wrap around into the table.
        let rows = rows.minimum(row_count as u32);
        let offsets = (rows * width as u32 + Tensor::arange(&[width])).reshape(&[self.shape(), &[width]].concat());
        weight.gather(&offsets).with_name("embedding").with_gradient(0, move |op| {
            Tensor::deferred("embedding_backward", &table_shape, &[&indices, op.gradient], move |target, inputs| {
                let (kernel, split_count) = build_embedding_backward(inputs[0].elements(), table_shape, target);
                // The kernel accumulates in its output, so that must stay f32 even if only f16 matmuls use the result.
                Tensor::launch(&[split_count, row_count, width], kernel, inputs).sum_axis(0).to_copy()
            })
        })
    }
}

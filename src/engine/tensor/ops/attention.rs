//! Attention over sequences.

use crate::kernels::causal_attention::SequenceAttention;
use crate::tensor::{DType, Tensor};

impl Tensor {
    /// `softmax(query key^T / sqrt(head_width)) value`, where this tensor is the query. The score matrix is never stored.
    ///
    /// All three tensors have the shape `[..., length, head_width]`, usually `[batch, heads, length, head_width]`, with
    /// a `length` of at most 8,192 and a `head_width` of at most 256. If `is_causal`, a token attends only to itself and
    /// to earlier tokens. The arithmetic is f32 in every precision.
    pub fn scaled_dot_product_attention(&self, key: &Tensor, value: &Tensor, is_causal: bool) -> Tensor {
        let (inputs, shape) = ([self, key, value], self.shape().to_vec());
        let (max_length, max_head_width) = (SequenceAttention::MAX_LENGTH, SequenceAttention::MAX_HEAD_WIDTH);
        let is_supported = |&&[length, head_width]: &&[usize; 2]| {
            let are_alike = inputs.iter().all(|input| input.shape() == shape && input.dtype() == DType::F32);
            are_alike && length <= max_length && head_width <= max_head_width
        };
        let Some(&[length, head_width]) = shape.last_chunk().filter(is_supported) else {
            panic!(
                "`scaled_dot_product_attention`: expected an f32 query, key and value of one shape [..., length <= \
                 {max_length}, head_width <= {max_head_width}], got {:?}",
                inputs.map(|input| (input.dtype(), input.shape()))
            )
        };
        let head_count = self.elements() / (length * head_width);
        let attention = SequenceAttention { head_count, length, head_width, is_causal };

        let forward = Tensor::deferred("scaled_dot_product_attention", &shape, &inputs, move |target, inputs| {
            Tensor::launch(inputs[0].shape(), attention.build_forward(target), inputs)
        });
        forward.with_gradients(move |op| {
            let logsumexp = op.output.get_side_output(&[head_count, length]);
            let delta = (op.gradient * op.output).sum_axis(shape.len() - 1);
            let inputs = Vec::from_iter(op.inputs.iter().chain([op.gradient, &logsumexp, &delta]));
            let stacked_shape = [3, op.output.elements()];
            let gradients = Tensor::deferred(
                "scaled_dot_product_attention_backward",
                &stacked_shape,
                &inputs,
                move |target, inputs| Tensor::launch(&stacked_shape, attention.build_backward(target), inputs),
            );
            (0..3).map(|section| gradients.select_index(0, section).reshape(&shape)).collect()
        })
    }
}

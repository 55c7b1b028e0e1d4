//! Reductions along an axis, and the operations that are built on them.

use super::arithmetic::{ARITHMETIC, reduce_pairwise};
use crate::kernels::{Kernel, Precision, Rows};
use crate::tensor::{DType, Tensor};

/// A reduction of at most this many elements is expanded into elementwise operations, which fuse into its consumer.
const MAX_INLINE_LENGTH: usize = 16;

impl Tensor {
    /// Sums along `axis`, which is removed from the shape.
    pub fn sum_axis(&self, axis: usize) -> Tensor {
        self.sum_axis_with_precision(axis, Some(Precision::F32))
    }

    /// [`Tensor::sum_axis`] with its terms rounded to `precision`, or with `None`, to the target's precision.
    pub(super) fn sum_axis_with_precision(&self, axis: usize, precision: Option<Precision>) -> Tensor {
        self.reduce_axis("sum", axis, precision).with_gradient(0, move |op| {
            op.gradient.reshape(&op.inputs[0].get_shape_with(axis, 1)).broadcast(op.inputs[0].shape())
        })
    }

    /// Averages along `axis`, which is removed from the shape.
    pub fn mean_axis(&self, axis: usize) -> Tensor {
        self.sum_axis(axis) * (self.shape()[axis] as f32).recip()
    }

    /// The sum of all elements.
    pub fn sum(&self) -> Tensor {
        self.reshape(&[self.elements()]).sum_axis(0)
    }

    /// The mean of all elements.
    pub fn mean(&self) -> Tensor {
        self.reshape(&[self.elements()]).mean_axis(0)
    }

    /// The maximum of `f32` values along `axis`, which is removed from the shape. It is NaN if any of them is. The
    /// gradient goes to the element at [`Tensor::argmax_axis`].
    pub fn max_axis(&self, axis: usize) -> Tensor {
        assert!(self.dtype() == DType::F32, "max: expected an f32 tensor, got {}", self.dtype());
        self.reduce_axis("max", axis, Some(Precision::F32)).with_gradient(0, move |op| {
            let (input, reduced_shape) = (&op.inputs[0], op.inputs[0].get_shape_with(axis, 1));
            let is_argmax = input.arange_along(axis).eq(input.locate_maxima(op.output, axis).reshape(&reduced_shape));
            is_argmax.select(op.gradient.reshape(&reduced_shape), 0f32)
        })
    }

    /// The `u32` index of the first maximum along `axis`, which is removed from the shape. NaN counts as the maximum.
    pub fn argmax_axis(&self, axis: usize) -> Tensor {
        self.locate_maxima(&self.max_axis(axis), axis)
    }

    /// [`Tensor::max_axis`] over all elements.
    pub fn max(&self) -> Tensor {
        self.reshape(&[self.elements()]).max_axis(0)
    }

    /// [`Tensor::argmax_axis`] over all elements: a row-major index.
    pub fn argmax(&self) -> Tensor {
        self.reshape(&[self.elements()]).argmax_axis(0)
    }

    /// `exp(x) / sum(exp(x))` along `axis`. An element of negative infinity or `f32::MIN` gets probability 0.
    pub fn softmax(&self, axis: usize) -> Tensor {
        self.launch_softmax("softmax", axis).with_gradient(0, move |op| {
            let sums = (op.gradient * op.output).sum_axis(axis).reshape(&op.output.get_shape_with(axis, 1));
            op.output * (op.gradient - sums)
        })
    }

    /// The logarithm of [`Tensor::softmax`], which stays accurate where the probability underflows.
    pub fn log_softmax(&self, axis: usize) -> Tensor {
        self.launch_softmax("log-softmax", axis).with_gradient(0, move |op| {
            op.gradient - op.output.exp() * op.gradient.sum_axis(axis).reshape(&op.output.get_shape_with(axis, 1))
        })
    }

    /// Normalises to zero mean and unit variance along the last axis, with PyTorch's epsilon of 1e-5.
    pub fn layer_norm(&self) -> Tensor {
        Tensor::launch_row_kernel("layer_norm", self.shape(), &[self], Rows::build_layer_norm).with_gradient(0, |op| {
            let inputs = [&op.inputs[0], op.gradient];
            Tensor::launch_row_kernel(
                "layer_norm_backward",
                op.output.shape(),
                &inputs,
                Rows::build_layer_norm_backward,
            )
        })
    }

    /// The softmax cross-entropy of each row of `[examples, classes]` logits against its `u32` label. A label of
    /// `classes` or more makes its row's loss and gradient NaN.
    pub fn cross_entropy(&self, labels: &Tensor) -> Tensor {
        let loss = self.launch_with_labels("cross_entropy", labels, |rows| rows.build_cross_entropy("cross-entropy"));
        loss.with_gradient(0, |op| {
            let inputs = [&op.inputs[0], &op.inputs[1], op.gradient];
            let build = |rows: &Rows| rows.build_cross_entropy("cross-entropy-backward");
            Tensor::launch_row_kernel("cross_entropy_backward", op.inputs[0].shape(), &inputs, build)
        })
    }

    /// 1 for each row of logits whose first maximum is at its label, and 0 otherwise. A label out of range gives NaN.
    pub fn correct(&self, labels: &Tensor) -> Tensor {
        self.launch_with_labels("correct", labels, |rows| rows.build_cross_entropy("correct"))
    }

    /// The result, of `shape`, of a kernel over the rows along the last axis of `inputs[0]`. `build` is called once the
    /// target is known, and calls [`Rows::build_kernel`]. `name` identifies the operation in error messages. Add gradient
    /// rules to the result with [`Tensor::with_gradient`].
    pub fn launch_row_kernel(
        name: &'static str,
        shape: &[usize],
        inputs: &[&Tensor],
        build: fn(&Rows) -> Kernel,
    ) -> Tensor {
        let row_shape = inputs[0].split_shape(name, inputs[0].shape().len().saturating_sub(1));
        let output_shape = shape.to_vec();
        Tensor::deferred(name, shape, inputs, move |target, inputs| {
            Tensor::launch(&output_shape, build(&Rows::new(row_shape, target)), inputs)
        })
    }

    fn launch_with_labels(&self, name: &'static str, labels: &Tensor, build: fn(&Rows) -> Kernel) -> Tensor {
        let ([example_count, _], shape, dtype) = (self.dims(), labels.shape(), labels.dtype());
        let is_valid = shape == [example_count] && dtype == DType::U32;
        assert!(is_valid, "{name}: expected u32 labels of shape [{example_count}], got {dtype} of shape {shape:?}");
        Tensor::launch_row_kernel(name, shape, &[self, labels], build)
    }

    fn launch_softmax(&self, mode: &'static str, axis: usize) -> Tensor {
        assert!(self.dtype() == DType::F32, "{mode}: expected an f32 tensor, got {}", self.dtype());
        let row_shape = self.split_shape(mode, axis);
        Tensor::deferred(mode, self.shape(), &[self], move |target, inputs| {
            Tensor::launch(&row_shape, Rows::new(row_shape, target).build_softmax(mode), inputs)
        })
    }

    /// The reduction `mode`, "sum" or "max", without a gradient rule.
    fn reduce_axis(&self, mode: &'static str, axis: usize, precision: Option<Precision>) -> Tensor {
        let row_shape @ [outer, length, inner] = self.split_shape(mode, axis);
        let shape = [&self.shape()[..axis], &self.shape()[axis + 1..]].concat();
        Tensor::deferred(mode, &shape, &[self], move |target, inputs| {
            if length <= MAX_INLINE_LENGTH {
                let slices = (0..length).map(|index| inputs[0].slice(axis, index..index + 1));
                return reduce_pairwise(slices, |a, b| if mode == "max" { a.maximum(b) } else { a + b });
            }
            let rounds_to_half = precision.unwrap_or(target.precision) == Precision::F16;
            let (kernel, split_count) = Rows::build_reduction(mode, row_shape, rounds_to_half, target);
            Tensor::launch(&[split_count, outer * inner], kernel, inputs).reduce_axis(mode, 0, Some(Precision::F32))
        })
    }

    /// The first index along `axis` of each of `maxima`: a second max reduction, over keys that encode the indices.
    fn locate_maxima(&self, maxima: &Tensor, axis: usize) -> Tensor {
        let arguments = [self, &maxima.reshape(&self.get_shape_with(axis, 1)), &self.arange_along(axis)];
        let keys = ARITHMETIC.call("encode_argmax_key", &arguments).max_axis(axis);
        ARITHMETIC.call_as(DType::U32, "decode_argmax_key", &[&keys]).with_zero_gradient(0)
    }

    /// The indices along `axis`, in a shape that broadcasts against this tensor.
    fn arange_along(&self, axis: usize) -> Tensor {
        Tensor::arange(&[vec![self.shape()[axis]], vec![1; self.shape().len() - axis - 1]].concat())
    }

    /// The shape as `[outer, length, inner]`, where `length` is the size of `axis`.
    fn split_shape(&self, op_name: &str, axis: usize) -> [usize; 3] {
        let (shape, rank) = (self.shape(), self.shape().len());
        assert!(axis < rank, "{op_name}: expected an axis below {rank} for shape {shape:?}, got {axis}");
        self.split_shape_at(axis)
    }
}

//! Matmuls and convolutions.

use crate::kernels::{Convolution, Matmul, Operand, Precision, Target};
use crate::tensor::Tensor;

/// Up to this fan-in, as for an image's one or three channels, the input gradient is computed from explicit patches.
const MAX_EXPLICIT_FAN_IN: usize = 32;
/// Groups with at most this many pairs of input and output channels would leave most of a matmul tile idle.
const MAX_ELEMENTWISE_CHANNEL_PAIRS: usize = 8;

impl Tensor {
    /// The product of an `[m, k]` and a `[k, n]` matrix.
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        multiply_matrices::<2>((self, true), (other, false), None)
    }

    /// [`Tensor::matmul`] with operands that are never rounded to f16.
    pub fn matmul_in_f32(&self, other: &Tensor) -> Tensor {
        multiply_matrices::<2>((self, true), (other, false), Some(Precision::F32))
    }

    /// Batched matmul: `[batch, m, k]` times `[batch, k, n]` gives `[batch, m, n]`.
    pub fn bmm(&self, other: &Tensor) -> Tensor {
        multiply_matrices::<3>((self, true), (other, false), None)
    }

    /// A linear layer without its bias: `[..., in]` times the transpose of an `[out, in]` weight.
    pub fn linear(&self, weight: &Tensor) -> Tensor {
        let ([out_features, _], last_axis) = (weight.dims(), self.shape().len() - 1);
        let rows = self.reshape(&self.split_shape_at(last_axis)[..2]);
        multiply_matrices::<2>((&rows, true), (weight, true), None)
            .reshape(&self.get_shape_with(last_axis, out_features))
    }

    /// Convolves `[batch, height, width, in]` images with an `[out, kernel_size, kernel_size, in]` filter.
    pub fn conv2d(&self, filter: &Tensor, stride: usize, padding: usize) -> Tensor {
        self.grouped_conv2d(filter, stride, padding, 1)
    }

    /// [`Tensor::conv2d`] with PyTorch's `groups`: the filter is `[out, kernel_size, kernel_size, in / groups]`, and
    /// each group of output channels reads one group of input channels. With `groups` equal to `in` it is depthwise.
    /// Very small groups, as in a depthwise convolution, are computed in f32 at either precision.
    pub fn grouped_conv2d(&self, filter: &Tensor, stride: usize, padding: usize, groups: usize) -> Tensor {
        let conv = plan_convolution("conv2d", self.dims(), filter, [stride, padding], groups);
        let [in_channels, out_channels] = conv.count_group_channels();
        if groups > 1 && in_channels * out_channels <= MAX_ELEMENTWISE_CHANNEL_PAIRS {
            // The product of these views fuses into the sums, as do the products of its gradients.
            let tap_count = conv.kernel_size.pow(2);
            let patches = self.unfold(conv).reshape(&[conv.count_output_pixels(), tap_count, groups, in_channels, 1]);
            let weights = filter.reshape(&[groups, out_channels, tap_count, in_channels]).permute(&[2, 0, 3, 1]);
            return (patches * weights).sum_axis(3).sum_axis(1).reshape(&conv.output);
        }
        compute_output(conv, self, filter)
            .with_name("conv2d")
            .with_gradient(0, move |op| compute_input_gradient(conv, op.gradient, &op.inputs[1]))
            .with_gradient(1, move |op| compute_filter_gradient(conv, op.gradient, &op.inputs[0]))
    }

    /// The transposed convolution of `[batch, height, width, in]` images with an `[in, kernel_size, kernel_size, out]`
    /// filter. `size` is the result's height and width: any that [`Tensor::conv2d`] would map to this tensor's.
    pub fn conv_transpose2d(&self, filter: &Tensor, stride: usize, padding: usize, size: [usize; 2]) -> Tensor {
        let (shape, output_shape) = (self.dims(), [self.shape()[0], size[0], size[1], filter.dims::<4>()[3]]);
        let conv = plan_convolution("conv_transpose2d", output_shape, filter, [stride, padding], 1);
        let expected = conv.output;
        assert!(
            shape == expected,
            "conv_transpose2d: expected input shape {expected:?} for size {size:?}, got {shape:?}"
        );
        compute_input_gradient(conv, self, filter)
            .with_name("conv_transpose2d")
            .with_gradient(0, move |op| compute_output(conv, op.gradient, &op.inputs[1]))
            .with_gradient(1, move |op| compute_filter_gradient(conv, &op.inputs[0], op.gradient))
    }
}

/// A matrix or a batch of matrices, and whether k is its last axis rather than the one before.
type Factor<'a> = (&'a Tensor, bool);

/// `RANK` is 2, or 3 with a leading batch axis. `precision` overrides the target's.
fn multiply_matrices<const RANK: usize>(a: Factor, b: Factor, precision: Option<Precision>) -> Tensor {
    let ((a, is_a_k_last), (b, is_b_k_last)) = (a, b);
    let get_sizes = |shape: [usize; RANK], is_k_last: bool| {
        let [rows, columns] = [shape[RANK - 2], shape[RANK - 1]];
        (shape[..RANK - 2].iter().product::<usize>(), if is_k_last { [rows, columns] } else { [columns, rows] })
    };
    let ((batch, [m, k]), (b_batch, [n, b_k])) = (get_sizes(a.dims(), is_a_k_last), get_sizes(b.dims(), is_b_k_last));
    let name = if RANK == 2 { "matmul" } else { "bmm" };
    assert!(k == b_k, "{name} of {:?} and {:?}: expected equal inner sizes, got {k} and {b_k}", a.shape(), b.shape());
    assert!(batch == b_batch, "{name}: expected equal batch sizes, got {batch} and {b_batch}");

    // An operand's gradient reduces over the other operand's m or n, and has the operand's layout.
    let compute_gradient = move |dy: Factor, other: Factor, is_k_last: bool| match is_k_last {
        true => multiply_matrices::<RANK>(dy, other, precision),
        false => multiply_matrices::<RANK>(other, dy, precision),
    };
    Tensor::deferred(name, &[batch, m, n][3 - RANK..], &[a, b], move |target, inputs| {
        let (a, b) = (Operand::dense(m, k, is_a_k_last), Operand::dense(n, k, is_b_k_last));
        let target = Target { precision: precision.unwrap_or(target.precision), ..*target };
        launch_matmul(&Matmul::new(name, batch, a, b, k), &target, inputs)
    })
    .with_gradient(0, move |op| compute_gradient((op.gradient, true), (&op.inputs[1], !is_b_k_last), is_a_k_last))
    .with_gradient(1, move |op| compute_gradient((op.gradient, false), (&op.inputs[0], !is_a_k_last), is_b_k_last))
}

fn launch_matmul(matmul: &Matmul, target: &Target, inputs: &[Tensor]) -> Tensor {
    let (kernel, split_count) = matmul.select_kernel(target);
    Tensor::launch(&[split_count, matmul.result_len], kernel, inputs).sum_axis(0)
}

fn plan_convolution(
    name: &str,
    input: [usize; 4],
    filter: &Tensor,
    [stride, padding]: [usize; 2],
    groups: usize,
) -> Convolution {
    let shape @ [out_channels, kernel_size, ..] = filter.dims::<4>();
    let channels = [input[3], out_channels];
    let is_divisible = channels.iter().all(|count| count.is_multiple_of(groups));
    assert!(is_divisible, "{name}: expected groups to divide {channels:?} channels, got {groups}");
    let conv = Convolution { groups, ..Convolution::new(name, input, out_channels, [kernel_size, stride, padding]) };
    let expected = conv.get_filter_shape();
    assert!(shape == expected, "{name}: expected filter shape {expected:?} for images {input:?}, got {shape:?}");
    conv
}

fn compute_output(conv: Convolution, input: &Tensor, filter: &Tensor) -> Tensor {
    Tensor::deferred("conv_transpose2d_backward", &conv.output, &[input, filter], move |target, inputs| {
        launch_matmul(&conv.build_forward(), target, inputs)
    })
}

fn compute_filter_gradient(conv: Convolution, dy: &Tensor, input: &Tensor) -> Tensor {
    Tensor::deferred("conv2d_filter_backward", &conv.get_filter_shape(), &[dy, input], move |target, inputs| {
        launch_matmul(&conv.build_filter_gradient(), target, inputs)
    })
}

fn compute_input_gradient(conv: Convolution, dy: &Tensor, filter: &Tensor) -> Tensor {
    Tensor::deferred("conv2d_backward", &conv.input, &[dy, filter], move |target, inputs| {
        if conv.groups > 1 || conv.get_fan_in() > MAX_EXPLICIT_FAN_IN {
            return launch_matmul(&conv.build_input_gradient(), target, inputs);
        }
        // With so few channels, the implicit matmul would read `dy` once per tap for almost no arithmetic. It is
        // cheaper to read it once, compute the small matrix of patches, and fold that.
        inputs[0].reshape(&[conv.count_output_pixels(), conv.output[3]]).matmul(&inputs[1].flatten()).fold(conv)
    })
}

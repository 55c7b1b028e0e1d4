//! The structural similarity index.

use crate::broadcast::wgsl;
use crate::kernels::{Address, DEFAULT_WORKGROUP_SIZE, Index, Kernel, Port};
use crate::tensor::{Backward, Library, Tensor};

const SSIM: Library = Library::from_file(wgsl::SSIM);

/// The width and height of SSIM's window, which is also the minimum image size.
pub const SSIM_WINDOW_SIZE: usize = 11;
const WINDOW_SIGMA: f64 = 1.5;

impl Tensor {
    /// The SSIM of each pair of `[batch, height, width, channels]` images with values in 0 to 1: an 11x11 Gaussian
    /// window of sigma 1.5, no padding, and the mean over positions and channels.
    pub fn ssim(&self, other: &Tensor) -> Tensor {
        self.ssim_map(other).flatten().mean_axis(1)
    }

    /// The SSIM of each window and channel, before [`Tensor::ssim`] takes their mean.
    pub fn ssim_map(&self, other: &Tensor) -> Tensor {
        self.require_same_shape("ssim", other);
        let [_, height, width, _] = self.dims();
        assert!(height.min(width) >= SSIM_WINDOW_SIZE, "ssim: expected images of at least 11x11, got {height}x{width}");
        let compute_local_mean = |image: &Tensor| image.blur_axis(1, 0).blur_axis(2, 0);
        let means = [self, other, &(self.square() + other.square()), &(self * other)].map(compute_local_mean);
        let build_rule = |function, order: [usize; 4]| {
            move |op: &Backward| {
                SSIM.call(function, &[&[op.gradient][..], &order.map(|input| &op.inputs[input])].concat())
            }
        };
        SSIM.call("ssim", &means.each_ref())
            .with_gradient(0, build_rule("ssim_backward_mean", [0, 1, 2, 3]))
            .with_gradient(1, build_rule("ssim_backward_mean", [1, 0, 2, 3]))
            .with_gradient(2, build_rule("ssim_backward_squares", [0, 1, 2, 3]))
            .with_gradient(3, build_rule("ssim_backward_product", [0, 1, 2, 3]))
    }

    /// Filters `axis` with the window, after padding both of its ends with `padding` zeros.
    fn blur_axis(&self, axis: usize, padding: usize) -> Tensor {
        let shape = self.get_shape_with(axis, self.shape()[axis] + 2 * padding + 1 - SSIM_WINDOW_SIZE);
        Tensor::launch(&shape, build_blur_kernel(self.split_shape_at(axis), padding), std::slice::from_ref(self))
            .with_gradient(0, move |op| op.gradient.blur_axis(axis, SSIM_WINDOW_SIZE - 1 - padding))
    }
}

/// The kernel of [`Tensor::blur_axis`] for the middle axis of `[outer, length, inner]`.
fn build_blur_kernel([outer, length, inner]: [usize; 3], padding: usize) -> Kernel {
    const MAX_SEGMENT_LENGTH: usize = 20;
    let output_length = length + 2 * padding + 1 - SSIM_WINDOW_SIZE;
    let segment_count = output_length.div_ceil(MAX_SEGMENT_LENGTH);
    let segment_length = output_length.div_ceil(segment_count);
    let row_count = outer * inner;

    let compute_gaussian =
        |tap: usize| (-0.5 * ((tap as f64 - (SSIM_WINDOW_SIZE / 2) as f64) / WINDOW_SIGMA).powi(2)).exp();
    let total: f64 = (0..SSIM_WINDOW_SIZE).map(compute_gaussian).sum();
    let taps: Vec<_> = (0..SSIM_WINDOW_SIZE).map(|tap| compute_gaussian(tap) / total).collect();

    let build_port = |name, index: Index, length| {
        let [outer_index, inner_index] = Index::variable("row", row_count).split_into([outer, inner]);
        Port::new(name, &["row", "i"], Address::with_bounds([outer_index, index, inner_index], &[outer, length, inner]))
    };
    let load = build_port(
        "load_x",
        Index::variable("i", segment_count * segment_length + SSIM_WINDOW_SIZE - 1) - padding,
        length,
    )
    .with_single_use();
    let (name, store) = (
        format!("blur {row_count}x{output_length}"),
        build_port("store", Index::variable("i", segment_count * segment_length), output_length),
    );
    Kernel {
        constants: minijinja::context! {
            ROW_COUNT => row_count, LENGTH => output_length, SEGMENT_LENGTH => segment_length, taps,
        },
        flops: (2 * SSIM_WINDOW_SIZE * row_count * output_length) as u64,
        ..Kernel::new(
            name,
            &[wgsl::BLUR],
            (row_count * segment_count).div_ceil(DEFAULT_WORKGROUP_SIZE),
            vec![load],
            store,
        )
    }
}

//! The structural similarity index.

use crate::broadcast::ops::SSIM_WINDOW_SIZE;
use crate::check::reference::{flatten_index, format_shape, iter_indices, mean};
use crate::check::{Case, Fill, Suite, require_shape};
use crate::tensor::Tensor;

pub fn register(suite: &mut Suite) {
    suite.cases.push(build_ssim_case([2, 13, 33, 3]));
    suite.add_benchmark("ssim", "BATCHxHEIGHTxWIDTHxCHANNELS", |shape @ [_, height, width, _]| {
        require_shape(height.min(width) >= SSIM_WINDOW_SIZE, "images of at least 11x11")
            .map(|()| build_ssim_case(shape))
    });
}

/// The SSIM of images with noisy copies of themselves.
fn build_ssim_case(shape: [usize; 4]) -> Case {
    let [image_count, height, width, channel_count] = shape;
    let compute_gaussian = |[y, x]: [usize; 2]| (-((y as f64 - 5.0).powi(2) + (x as f64 - 5.0).powi(2)) / 4.5).exp();
    let total: f64 = iter_indices([11, 11]).map(compute_gaussian).sum();
    let window: Vec<_> = iter_indices([11, 11]).map(|tap| (tap, compute_gaussian(tap) / total)).collect();
    let reference = move |inputs: &[Vec<f64>]| {
        let compute_window_ssim = |image, [top, left, channel]: [usize; 3]| {
            let average = |function: &dyn Fn(f64, f64) -> f64| -> f64 {
                let get_offset = |[y, x]: [usize; 2]| flatten_index([image, top + y, left + x, channel], shape);
                window
                    .iter()
                    .map(|&(tap, weight)| {
                        weight
                            * function(
                                inputs[0][get_offset(tap)],
                                inputs[0][get_offset(tap)] + inputs[1][get_offset(tap)],
                            )
                    })
                    .sum()
            };
            let (mean_a, mean_b) = (average(&|a, _| a), average(&|_, b| b));
            let variances = average(&|a, b| (a - mean_a).powi(2) + (b - mean_b).powi(2));
            let covariance = average(&|a, b| (a - mean_a) * (b - mean_b));
            (2.0 * mean_a * mean_b + 1e-4) / (mean_a.powi(2) + mean_b.powi(2) + 1e-4) * (2.0 * covariance + 9e-4)
                / (variances + 9e-4)
        };
        let windows: Vec<_> = iter_indices([height - 10, width - 10, channel_count]).collect();
        (0..image_count)
            .map(|image| mean(windows.iter().map(|&position| compute_window_ssim(image, position))))
            .collect()
    };
    let build = |x: &[Tensor]| x[0].ssim(&(&x[0] + &x[1]));
    Case::new(
        format!("ssim {}", format_shape(&shape)),
        &[(&shape, Fill::Differentiable(0.0..0.6)), (&shape, Fill::Differentiable(0.0..0.4))],
        build,
        reference,
    )
}

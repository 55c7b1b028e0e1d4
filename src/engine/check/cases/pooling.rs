//! Max and average pooling.

use super::{Case, DIFFERENTIABLE, Suite, flatten_index, format_shape, iter_indices, require_shape};
use crate::tensor::Tensor;

/// A pooling operation and the reduction that defines it.
#[derive(Clone, Copy)]
struct Pooling {
    name: &'static str,
    build: fn(&Tensor, usize, usize, usize) -> Tensor,
    padding_value: f64,
    reduce: fn(&[f64]) -> f64,
}

const POOLINGS: [Pooling; 2] = [
    Pooling {
        name: "max-pool",
        build: Tensor::max_pool2d,
        padding_value: f64::NEG_INFINITY,
        reduce: |window| window.iter().copied().fold(f64::NEG_INFINITY, f64::max),
    },
    Pooling {
        name: "avg-pool",
        build: Tensor::avg_pool2d,
        padding_value: 0.0,
        reduce: |window| window.iter().sum::<f64>() / window.len() as f64,
    },
];

pub fn register(suite: &mut Suite) {
    for pooling in POOLINGS {
        // The second shape has vector accesses, and pixels that no window contains.
        suite.cases.extend([[3, 9, 7, 5, 3, 2], [2, 7, 5, 12, 2, 2]].map(|sizes| build_case(pooling, sizes)));
        suite.add_benchmark(pooling.name, "BATCHxHEIGHTxWIDTHxCHANNELSxKERNELxSTRIDE", move |sizes: [usize; 6]| {
            let [_, height, width, _, kernel_size, stride] = sizes;
            let is_supported = kernel_size.max(stride) <= height.min(width);
            require_shape(is_supported, "a kernel size and a stride of at most the height and the width")?;
            Ok(build_case(pooling, sizes))
        });
    }
}

/// The padding is `(kernel_size - 1) / 2`.
fn build_case(pooling: Pooling, sizes @ [batch, height, width, channels, kernel_size, stride]: [usize; 6]) -> Case {
    let (input_shape, padding) = ([batch, height, width, channels], (kernel_size - 1) / 2);
    let [out_height, out_width] = [height, width].map(|size| (size + 2 * padding - kernel_size) / stride + 1);
    let reference = move |inputs: &[Vec<f64>]| {
        let reduce_window = |[image, out_y, out_x, channel]: [usize; 4]| {
            let window = iter_indices([kernel_size; 2]).map(|[tap_y, tap_x]| {
                let [y, x] = [out_y * stride + tap_y, out_x * stride + tap_x].map(|index| index.wrapping_sub(padding));
                match y < height && x < width {
                    true => inputs[0][flatten_index([image, y, x, channel], input_shape)],
                    false => pooling.padding_value,
                }
            });
            (pooling.reduce)(&Vec::from_iter(window))
        };
        iter_indices([batch, out_height, out_width, channels]).map(reduce_window).collect()
    };
    Case::new(
        format!("{} {}", pooling.name, format_shape(&sizes)),
        &[(&input_shape, DIFFERENTIABLE)],
        move |x| (pooling.build)(&x[0], kernel_size, stride, padding),
        reference,
    )
}

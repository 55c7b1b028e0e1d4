//! Matmuls and convolutions.

use super::{Case, DIFFERENTIABLE, Suite, flatten_index, format_shape, iter_indices, require_shape};
use crate::Result;

pub fn register(suite: &mut Suite) {
    suite.cases.extend([
        matmul(131, 37, 41),
        linear(19, 135, 101).with_split_reductions(),
        bmm([3, 37, 19, 23]),
        conv([2, 9, 7, 16], 5, [3, 2, 1]),
        conv_transposed([3, 10, 7, 1], 6, [3, 2, 1]).with_split_reductions(),
        conv_grouped([2, 9, 7, 15, 9, 3, 2, 3]),
        conv_depthwise([3, 9, 7, 5, 3, 2]),
        conv_depthwise([2, 7, 9, 12, 5, 1]),
    ]);
    suite.add_benchmark("matmul", "MxNxK", |[m, n, k]| Ok(matmul(m, n, k)));
    suite.add_benchmark("linear", "ROWSxOUTPUTSxINPUTS", |[m, n, k]| Ok(linear(m, n, k)));
    suite.add_benchmark("bmm", "BATCHxMxNxK", |sizes| Ok(bmm(sizes)));
    // A convolution's shape describes its larger image, which is padded to keep its size.
    for (operation, shape_format, build) in [
        ("conv", "BATCHxHEIGHTxWIDTHxINPUTSxOUTPUTSxKERNELxSTRIDE", conv as fn(_, _, _) -> _),
        ("conv-transposed", "BATCHxHEIGHTxWIDTHxOUTPUTSxINPUTSxKERNELxSTRIDE", conv_transposed),
    ] {
        suite.add_benchmark(operation, shape_format, move |sizes: [usize; 7]| {
            let [batch, height, width, channels, filter_count, kernel_size, stride] = sizes;
            require_window(kernel_size, stride)?;
            Ok(build([batch, height, width, channels], filter_count, [kernel_size, stride, kernel_size / 2]))
        });
    }
    suite.add_benchmark(
        "conv-grouped",
        "BATCHxHEIGHTxWIDTHxINPUTSxOUTPUTSxKERNELxSTRIDExGROUPS",
        |sizes: [usize; 8]| {
            let [.., in_channels, out_channels, kernel_size, stride, groups] = sizes;
            let is_divisible = in_channels.is_multiple_of(groups) && out_channels.is_multiple_of(groups);
            require_shape(is_divisible, "a group count that divides the input and output channel counts")?;
            require_window(kernel_size, stride).map(|()| conv_grouped(sizes))
        },
    );
    suite.add_benchmark("conv-depthwise", "BATCHxHEIGHTxWIDTHxCHANNELSxKERNELxSTRIDE", |sizes: [usize; 6]| {
        require_window(sizes[4], sizes[5]).map(|()| conv_depthwise(sizes))
    });
}

fn require_window(kernel_size: usize, stride: usize) -> Result<()> {
    let is_supported = kernel_size % 2 == 1 && kernel_size.max(stride) <= 15;
    require_shape(is_supported, "an odd kernel size, and a kernel size and a stride of at most 15")
}

/// `[m, k]` times `[k, n]`.
pub fn matmul(m: usize, n: usize, k: usize) -> Case {
    Case::by_element(
        format!("matmul {}", format_shape(&[m, n, k])),
        &[(&[m, k], DIFFERENTIABLE), (&[k, n], DIFFERENTIABLE)],
        |x| x[0].matmul(&x[1]),
        move |x, index| compute_matmul_element(x, index, [m, n, k]),
    )
    .with_matmul_variants(m * n * k)
}

fn bmm(sizes @ [batch, m, n, k]: [usize; 4]) -> Case {
    Case::by_element(
        format!("bmm {}", format_shape(&sizes)),
        &[(&[batch, m, k], DIFFERENTIABLE), (&[batch, k, n], DIFFERENTIABLE)],
        |x| x[0].bmm(&x[1]),
        move |x, index| compute_matmul_element(x, index, [m, n, k]),
    )
    .with_matmul_variants(batch * m * n * k)
}

/// The element at the row-major `index` of the product of `[batch, m, k]` and `[batch, k, n]` inputs.
fn compute_matmul_element(inputs: &[Vec<f64>], index: usize, [m, n, k]: [usize; 3]) -> f64 {
    let (row, matrix) = (&inputs[0][index / n * k..], &inputs[1][index / (m * n) * k * n..]);
    (0..k).map(|i| row[i] * matrix[i * n + index % n]).sum()
}

/// A linear layer with its bias, from `k` to `n` features, on `m` rows.
pub fn linear(m: usize, n: usize, k: usize) -> Case {
    Case::by_element(
        format!("linear {}", format_shape(&[m, n, k])),
        &[(&[m, k], DIFFERENTIABLE), (&[n, k], DIFFERENTIABLE), (&[n], DIFFERENTIABLE)],
        |x| x[0].linear(&x[1]).add_bias(&x[2]),
        move |x, index| {
            let (input, weights) = (&x[0][index / n * k..], &x[1][index % n * k..][..k]);
            input.iter().zip(weights).map(|(input, weight)| input * weight).sum::<f64>() + x[2][index % n]
        },
    )
    .with_matmul_variants(m * n * k)
}

/// A convolution of `[batch, height, width, channels]` images. `window` is `[kernel_size, stride, padding]`.
pub fn conv(images: [usize; 4], out_channels: usize, window: [usize; 3]) -> Case {
    let geometry = Geometry::new(images, out_channels, window, 1);
    let name = format!("conv {} to {out_channels}, {}", format_shape(&images), geometry.format_window());
    geometry.build_case(name).with_matmul_variants(geometry.count_products())
}

fn conv_grouped(sizes: [usize; 8]) -> Case {
    let [batch, height, width, channels, out_channels, kernel_size, stride, groups] = sizes;
    let window = [kernel_size, stride, kernel_size / 2];
    let geometry = Geometry::new([batch, height, width, channels], out_channels, window, groups);
    geometry
        .build_case(format!("conv-grouped {}", format_shape(&sizes)))
        .with_matmul_variants(geometry.count_products())
}

fn conv_depthwise(sizes @ [batch, height, width, channels, kernel_size, stride]: [usize; 6]) -> Case {
    let window = [kernel_size, stride, kernel_size / 2];
    let geometry = Geometry::new([batch, height, width, channels], channels, window, channels);
    geometry.build_case(format!("conv-depthwise {}", format_shape(&sizes)))
}

/// A transposed convolution whose output has the shape `images`. `window` is `[kernel_size, stride, padding]`.
pub fn conv_transposed(images: [usize; 4], in_channels: usize, window: [usize; 3]) -> Case {
    let geometry = Geometry::new(images, in_channels, window, 1);
    Case::new(
        format!("conv-transposed {in_channels} to {}, {}", format_shape(&images), geometry.format_window()),
        &[(&geometry.output, DIFFERENTIABLE), (&geometry.filter, DIFFERENTIABLE)],
        move |x| x[0].conv_transpose2d(&x[1], window[1], window[2], [images[1], images[2]]),
        move |x| {
            let mut result = vec![0.0; images.iter().product()];
            geometry.for_each_product(|input, weight, output| result[input] += x[0][output] * x[1][weight]);
            result
        },
    )
    .with_matmul_variants(geometry.count_products())
}

/// The shapes and parameters of a convolution. A transposed convolution maps its `output` to its `input`.
#[derive(Clone, Copy)]
struct Geometry {
    input: [usize; 4],
    filter: [usize; 4],
    output: [usize; 4],
    stride: usize,
    padding: usize,
    groups: usize,
}

impl Geometry {
    fn new(input: [usize; 4], out_channels: usize, [kernel_size, stride, padding]: [usize; 3], groups: usize) -> Self {
        let [height, width] = [input[1], input[2]].map(|size| (size + 2 * padding - kernel_size) / stride + 1);
        let filter = [out_channels, kernel_size, kernel_size, input[3] / groups];
        Self { input, filter, output: [input[0], height, width, out_channels], stride, padding, groups }
    }

    fn build_case(self, name: String) -> Case {
        Case::new(
            name,
            &[(&self.input, DIFFERENTIABLE), (&self.filter, DIFFERENTIABLE)],
            move |x| x[0].grouped_conv2d(&x[1], self.stride, self.padding, self.groups),
            move |x| {
                let mut result = vec![0.0; self.output.iter().product()];
                self.for_each_product(|input, weight, output| result[output] += x[0][input] * x[1][weight]);
                result
            },
        )
    }

    fn format_window(&self) -> String {
        format!("{0}x{0}/{1}", self.filter[1], self.stride)
    }

    fn count_products(&self) -> usize {
        self.output.iter().chain(&self.filter[1..]).product()
    }

    /// Calls `visit` with the row-major indices of the input, the weight and the output of each multiplication.
    fn for_each_product(&self, mut visit: impl FnMut(usize, usize, usize)) {
        for (output, [image, out_y, out_x, out_channel]) in iter_indices(self.output).enumerate() {
            let first_channel = out_channel / (self.output[3] / self.groups) * self.filter[3];
            for [tap_y, tap_x] in iter_indices([self.filter[1], self.filter[2]]) {
                let y = (out_y * self.stride + tap_y).wrapping_sub(self.padding);
                let x = (out_x * self.stride + tap_x).wrapping_sub(self.padding);
                if y < self.input[1] && x < self.input[2] {
                    let input = flatten_index([image, y, x, first_channel], self.input);
                    let weight = flatten_index([out_channel, tap_y, tap_x, 0], self.filter);
                    (0..self.filter[3]).for_each(|channel| visit(input + channel, weight + channel, output));
                }
            }
        }
    }
}

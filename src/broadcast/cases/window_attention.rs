//! Window attention.

use crate::Result;
use crate::broadcast::ops::WindowAttention;
use crate::check::reference::{DIFFERENTIABLE, flatten_index, format_shape, iter_indices};
use crate::check::{Case, Suite, require_shape};
use crate::tensor::{Device, Tensor};

pub fn register(suite: &mut Suite) {
    suite.cases.extend([
        build_window_attention_case([3, 4, 6, 10], 2, 2, true),
        build_window_attention_case([1, 4, 12, 20], 1, 4, true),
        build_window_attention_case([1, 16, 8, 6], 2, 8, true),
    ]);
    for operation in ["attention", "unfused"] {
        suite.add_benchmark(
            operation,
            "BATCHxHEIGHTxWIDTHxCHANNELSxHEADSxWINDOW",
            move |[batch, height, width, channels, head_count, window_size]| {
                let grid = [batch, height, width, channels];
                require_shape(
                    WindowAttention { grid, head_count, window_size, shift: [0, 0] }.is_supported(),
                    "a window of 2, 4 or 8 that divides the grid, and heads that divide the channels",
                )?;
                Ok(if operation == "unfused" {
                    build_unfused_case(grid, head_count, window_size)
                } else {
                    build_window_attention_case(grid, head_count, window_size, true)
                })
            },
        );
    }
    suite.validations.push((WindowAttention::NAME, build_window_attention_case([1, 4, 12, 20], 1, 4, true)));
}

/// Window attention over a `[batch, height, width, channels]` grid.
pub fn build_window_attention_case(grid: [usize; 4], head_count: usize, window_size: usize, is_shifted: bool) -> Case {
    let [batch, height, width, channels] = grid;
    let (qkv_shape, head_width) = ([batch, height, width, 3 * channels], channels / head_count);

    // A cyclic shift with a mask is equivalent to an offset partition of the grid, with partial windows at its edges.
    let get_window = move |position: usize, size: usize| {
        (position + if is_shifted && size > window_size { window_size / 2 } else { 0 }) / window_size
    };
    let reference = move |inputs: &[Vec<f64>]| {
        let mut result = Vec::new();
        for [image, y, x, head] in iter_indices([batch, height, width, head_count]) {
            let get_vector = |section, [y, x]: [usize; 2]| {
                &inputs[0][flatten_index([image, y, x, section * channels + head * head_width], qkv_shape)..]
                    [..head_width]
            };
            let is_in_window = |&[v, u]: &[usize; 2]| {
                get_window(v, height) == get_window(y, height) && get_window(u, width) == get_window(x, width)
            };
            let compute_weight = |other @ [v, u]: [usize; 2]| {
                let product: f64 =
                    get_vector(0, [y, x]).iter().zip(get_vector(1, other)).map(|(query, key)| query * key).sum();
                let offset = [y + window_size - 1 - v, x + window_size - 1 - u, head];
                let bias = inputs[1][flatten_index(offset, [2 * window_size - 1, 2 * window_size - 1, head_count])];
                (other, (product / (head_width as f64).sqrt() + bias).exp())
            };
            let weights: Vec<_> = iter_indices([height, width]).filter(is_in_window).map(compute_weight).collect();
            let weight_sum: f64 = weights.iter().map(|(_, weight)| weight).sum();
            let sum_channel = |channel: usize| {
                weights.iter().map(|&(other, weight)| weight * get_vector(2, other)[channel]).sum::<f64>()
            };
            result.extend((0..head_width).map(|channel| sum_channel(channel) / weight_sum));
        }
        result
    };
    Case::new(
        format!("attention {}, window {window_size}{}", format_shape(&grid), if is_shifted { " shifted" } else { "" }),
        &[(&qkv_shape, DIFFERENTIABLE), (&[(2 * window_size - 1).pow(2), head_count], DIFFERENTIABLE)],
        move |x| x[0].window_attention(&x[1], window_size, is_shifted),
        reference,
    )
    .with_flops((4 * window_size * window_size * grid.iter().product::<usize>()) as u64)
}

/// Shifted [`build_window_attention_case`] from views, products and sums, as a baseline for the fused kernel.
fn build_unfused_case(grid: [usize; 4], head_count: usize, window_size: usize) -> Case {
    build_window_attention_case(grid, head_count, window_size, true)
        .with_implementation(move |device, x| Ok(vec![build_unfused_graph(device, &x[0], &x[1], window_size)?]))
}

fn build_unfused_graph(device: &Device, qkv: &Tensor, table: &Tensor, window_size: usize) -> Result<Tensor> {
    let ([batch, height, width, qkv_channels], [offset_count, head_count]) = (qkv.dims(), table.dims());
    let (window_rows, window_columns, token_count, head_width) =
        (height / window_size, width / window_size, window_size * window_size, qkv_channels / 3 / head_count);
    let window_count = window_rows * window_columns;
    let [shift_y, shift_x] = [height, width].map(|size| if size > window_size { window_size / 2 } else { 0 });
    let roll = |x: &Tensor, axis: usize, shift: usize| match shift % x.shape()[axis] {
        0 => x.clone(),
        shift => Tensor::concat(&[x.slice(axis, shift..x.shape()[axis]), x.slice(axis, 0..shift)], axis),
    };

    let get_offset =
        |[y, x, v, u]: [usize; 4]| (y + window_size - 1 - v) * (2 * window_size - 1) + x + window_size - 1 - u;
    let one_hot = iter_indices([window_size; 4])
        .flat_map(|pair| (0..offset_count).map(move |offset| f32::from(offset == get_offset(pair))));
    let one_hot = device.state(&[token_count * token_count, offset_count], &Vec::from_iter(one_hot))?;
    let bias = one_hot.matmul(table).permute(&[1, 0]).reshape(&[head_count, token_count, token_count]);
    let mask = iter_indices([window_rows, window_columns, window_size, window_size, window_size, window_size]).map(
        |[row, column, y, x, v, u]| {
            let is_wrapped =
                |y, x| [row * window_size + y + shift_y >= height, column * window_size + x + shift_x >= width];
            if is_wrapped(y, x) == is_wrapped(v, u) { 0f32 } else { -100.0 }
        },
    );
    let mask = device.state(&[window_count, 1, token_count, token_count], &Vec::from_iter(mask))?;

    let windows = roll(&roll(qkv, 1, shift_y), 2, shift_x)
        .reshape(&[batch, window_rows, window_size, window_columns, window_size, 3, head_count, head_width])
        .permute(&[5, 0, 1, 3, 6, 2, 4, 7]);
    let get_section = |section, [rows, columns]: [usize; 2]| {
        windows.select_index(0, section).reshape(&[batch, window_count, head_count, rows, columns, head_width])
    };
    let products = (get_section(0, [token_count, 1]) * get_section(1, [1, token_count])).sum_axis(5);
    // The cases' logits are small, so this softmax does not subtract the maximum.
    let weights = (products * (head_width as f32).sqrt().recip() + bias + mask.tensor()).exp();
    let weights = weights.reshape(&[batch, window_count, head_count, token_count, token_count, 1]);
    let attended = (&weights * get_section(2, [1, token_count])).sum_axis(4) / weights.sum_axis(4);
    let grid = attended
        .reshape(&[batch, window_rows, window_columns, head_count, window_size, window_size, head_width])
        .permute(&[0, 1, 4, 2, 5, 3, 6]);
    Ok(roll(&roll(&grid.reshape(&[batch, height, width, qkv_channels / 3]), 1, height - shift_y), 2, width - shift_x))
}

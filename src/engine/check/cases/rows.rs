//! Reductions, and the losses and metrics that are built on them.

use super::{Case, DIFFERENTIABLE, Fill, Suite, flatten_index, format_shape, iter_indices, mean};
use crate::kernels::wgsl;
use crate::tensor::{Library, Tensor};

pub fn register(suite: &mut Suite) {
    suite.cases.extend([
        build_sum_case([11, 301, 1]),
        build_sum_case([3, 77, 13]).with_split_reductions(),
        build_sum_case([3, 77, 12]),
        build_sum_case([5, 7, 3]),
        build_max_case([11, 301, 1]),
        build_max_case([3, 77, 13]).with_split_reductions(),
        build_max_case([5, 7, 3]),
        build_argmax_case([3, 77, 13]).with_split_reductions(),
        build_softmax_case([11, 301, 1], false),
        build_softmax_case([3, 37, 13], true),
        build_mse_case(9, 299),
        build_layer_norm_case(11, 301),
        build_cross_entropy_case(37, 301),
        build_correct_case(67, 3),
    ]);
    suite
        .add_benchmark("layer-norm", "ROWSxLENGTH", |[row_count, length]| Ok(build_layer_norm_case(row_count, length)));
    suite.add_benchmark("sum", "OUTERxLENGTHxINNER", |shape| Ok(build_sum_case(shape)));
    suite.add_benchmark("max", "OUTERxLENGTHxINNER", |shape| Ok(build_max_case(shape)));
    suite.add_benchmark("argmax", "OUTERxLENGTHxINNER", |shape| Ok(build_argmax_case(shape)));
    suite.add_benchmark("softmax", "OUTERxLENGTHxINNER", |shape| Ok(build_softmax_case(shape, false)));
    suite.add_benchmark("log-softmax", "OUTERxLENGTHxINNER", |shape| Ok(build_softmax_case(shape, true)));
    suite.add_benchmark("cross-entropy", "ROWSxCLASSES", |[row_count, class_count]| {
        Ok(build_cross_entropy_case(row_count, class_count))
    });
}

/// The sum over the middle axis.
pub fn build_sum_case(shape: [usize; 3]) -> Case {
    build_reduction_case("sum", shape, DIFFERENTIABLE, |x| x.sum_axis(1), |row| row.iter().sum())
}

/// The values are negative, so that a kernel that pads a row with zeros fails.
fn build_max_case(shape: [usize; 3]) -> Case {
    let compute_row = |row: &[f64]| row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    build_reduction_case("max", shape, Fill::Differentiable(-3.0..-1.0), |x| x.max_axis(1), compute_row)
}

fn build_argmax_case(shape: [usize; 3]) -> Case {
    // A case's output is f32, so the indices go through WGSL's conversion function.
    let build = |x: &Tensor| Library::from_file(wgsl::ARITHMETIC).call("f32", &[&x.argmax_axis(1)]);
    let compute_row = |row: &[f64]| (0..row.len()).fold(0, |best, i| if row[i] > row[best] { i } else { best }) as f64;
    build_reduction_case("argmax", shape, Fill::Uniform(-3.0..-1.0), build, compute_row).with_tolerance(0.0)
}

fn build_reduction_case(
    operation: &str,
    shape: [usize; 3],
    fill: Fill,
    build: fn(&Tensor) -> Tensor,
    compute_row: fn(&[f64]) -> f64,
) -> Case {
    let reference = move |x: &[Vec<f64>]| reduce_rows(&x[0], shape, compute_row);
    Case::new(format!("{operation} {}", format_shape(&shape)), &[(&shape, fill)], move |x| build(&x[0]), reference)
        .with_row_variants()
}

/// Applies `compute_row` to each row along the middle axis.
fn reduce_rows(values: &[f64], shape @ [outer, length, inner]: [usize; 3], compute_row: fn(&[f64]) -> f64) -> Vec<f64> {
    let get_row = |[a, b]: [usize; 2]| Vec::from_iter((0..length).map(|i| values[flatten_index([a, i, b], shape)]));
    iter_indices([outer, inner]).map(|index| compute_row(&get_row(index))).collect()
}

/// The softmax over the middle axis, or its logarithm. The logits overflow a kernel that does not subtract the maximum.
fn build_softmax_case(shape @ [_, _, inner]: [usize; 3], is_log: bool) -> Case {
    let reference = move |x: &[Vec<f64>]| {
        let sums = reduce_rows(&x[0], shape, |row| row.iter().map(|logit| logit.exp()).sum());
        let probabilities = iter_indices(shape).zip(&x[0]).map(|([a, _, b], logit)| logit.exp() / sums[a * inner + b]);
        probabilities.map(|probability| if is_log { probability.ln() } else { probability }).collect()
    };
    Case::new(
        format!("{} {}", if is_log { "log-softmax" } else { "softmax" }, format_shape(&shape)),
        &[(&shape, Fill::Differentiable(85.0..95.0))],
        move |x| if is_log { x[0].log_softmax(1) } else { x[0].softmax(1) },
        reference,
    )
    .with_row_variants()
}

fn build_mse_case(row_count: usize, length: usize) -> Case {
    let compute_row = |(a, b): (&[f64], &[f64])| mean(a.iter().zip(b).map(|(a, b)| (a - b).powi(2)));
    Case::new(
        format!("mse {row_count}x{length}"),
        &[(&[row_count, length], DIFFERENTIABLE), (&[row_count, length], DIFFERENTIABLE)],
        |x| x[0].mean_squared_error(&x[1]),
        move |x| x[0].chunks(length).zip(x[1].chunks(length)).map(compute_row).collect(),
    )
    .with_row_variants()
}

/// LayerNorm without its scale and shift, on rows whose mean is large relative to their deviation.
pub fn build_layer_norm_case(row_count: usize, length: usize) -> Case {
    let compute_row = |row: &[f64]| {
        let row_mean = mean(row.iter().copied());
        let deviation = (mean(row.iter().map(|x| (x - row_mean).powi(2))) + 1e-5).sqrt();
        row.iter().map(|x| (x - row_mean) / deviation).collect::<Vec<_>>()
    };
    let inputs = [(&[row_count, length][..], Fill::Differentiable(9.0..11.0))];
    let reference = move |x: &[Vec<f64>]| x[0].chunks(length).flat_map(compute_row).collect();
    Case::new(format!("layer-norm {row_count}x{length}"), &inputs, |x| x[0].layer_norm(), reference).with_row_variants()
}

/// Softmax cross-entropy. The logits are large enough to overflow a softmax that does not subtract the maximum.
pub fn build_cross_entropy_case(row_count: usize, class_count: usize) -> Case {
    let compute_row =
        |(logits, &label): (&[f64], &f64)| logits.iter().map(|x| x.exp()).sum::<f64>().ln() - logits[label as usize];
    Case::new(
        format!("cross-entropy {row_count}x{class_count}"),
        &[
            (&[row_count, class_count], Fill::Differentiable(85.0..95.0)),
            (&[row_count], Fill::Integer(class_count as u32)),
        ],
        |x| x[0].cross_entropy(&x[1]),
        move |x| x[0].chunks(class_count).zip(&x[1]).map(compute_row).collect(),
    )
    .with_row_variants()
}

/// The logits are 0 or 1, so that most rows have ties.
fn build_correct_case(row_count: usize, class_count: usize) -> Case {
    let compute_row = |(logits, &label): (&[f64], &f64)| {
        f64::from(logits.iter().position(|&x| x >= 0.0).unwrap_or(0) == label as usize)
    };
    Case::new(
        format!("correct {row_count}x{class_count}"),
        &[(&[row_count, class_count], Fill::Uniform(-1.0..1.0)), (&[row_count], Fill::Integer(class_count as u32))],
        |x| x[0].ge(0f32).correct(&x[1]),
        move |x| x[0].chunks(class_count).zip(&x[1]).map(compute_row).collect(),
    )
    .with_row_variants()
}

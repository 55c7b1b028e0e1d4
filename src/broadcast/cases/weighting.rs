//! The operations that compute task weights.

use crate::broadcast::ops::MAX_SIMPLEX_LENGTH;
use crate::check::reference::{DIFFERENTIABLE, iter_indices};
use crate::check::{Case, Fill, Suite, require_shape};
use crate::tensor::Tensor;
use crate::train::{EncoderProducts, step_task_weights};

const CONSTANT: Fill = Fill::Uniform(-1.0..1.0);

pub fn register(suite: &mut Suite) {
    suite.cases.extend([
        build_simplex_case(11, 7),
        build_log_determinant_case(13),
        build_log_determinant_case(71),
        build_min_norm_case(7, 5),
        build_weight_step_case(0.1),
        build_weight_step_case(2.0),
    ]);
    suite.add_benchmark("simplex", "ROWSxLENGTH", |[row_count, length]| {
        require_shape(length <= MAX_SIMPLEX_LENGTH, &format!("a length of at most {MAX_SIMPLEX_LENGTH}"))
            .map(|()| build_simplex_case(row_count, length))
    });
}

/// The projection onto the simplex. It finds the shift by bisection, independently of the kernel's method.
fn project_row(row: &[f64]) -> Vec<f64> {
    let (mut low, mut high) = (-100.0, 100.0);
    for _ in 0..100 {
        let shift = (low + high) / 2.0;
        *(if row.iter().map(|x| (x - shift).max(0.0)).sum::<f64>() > 1.0 { &mut low } else { &mut high }) = shift;
    }
    row.iter().map(|x| (x - low).max(0.0)).collect()
}

/// The projection of each row onto the simplex.
fn build_simplex_case(row_count: usize, length: usize) -> Case {
    let reference = move |x: &[Vec<f64>]| x[0].chunks(length).flat_map(project_row).collect();
    let inputs = [(&[row_count, length][..], Fill::Uniform(-0.5..0.8))];
    Case::new(format!("simplex {row_count}x{length}"), &inputs, |x| x[0].onto_simplex(), reference).with_row_variants()
}

/// The input is symmetrised, and a large diagonal makes it positive definite. The reference uses Cholesky factors.
fn build_log_determinant_case(size: usize) -> Case {
    let diagonal = 4.0 * (size as f32).sqrt();
    let build = move |x: &[Tensor]| {
        let identity = Tensor::arange(&[size, 1]).eq(Tensor::arange(&[size]));
        (&x[0] + x[0].permute(&[1, 0]) + identity * diagonal).log_determinant()
    };
    let reference = move |x: &[Vec<f64>]| {
        let mut lower = vec![vec![0.0; size]; size];
        for [i, j] in iter_indices([size, size]).filter(|[i, j]| j <= i) {
            let residual =
                x[0][i * size + j] + x[0][j * size + i] - (0..j).map(|k| lower[i][k] * lower[j][k]).sum::<f64>();
            lower[i][j] = if i == j { (residual + f64::from(diagonal)).sqrt() } else { residual / lower[j][j] };
        }
        vec![(0..size).map(|i| 2.0 * lower[i][i].ln()).sum()]
    };
    Case::new(format!("log-determinant {size}x{size}"), &[(&[size, size], DIFFERENTIABLE)], build, reference)
}

/// The update of the task weights (the paper's level 3). The output is the new weights, lambda and psi.
fn build_weight_step_case(beta: f64) -> Case {
    const LEARNING_RATE: f64 = 0.1;
    let reference = move |x: &[Vec<f64>]| {
        let [grad_f, grad_g] = [0, 1].map(|index| [&x[1 + index], &x[3][3 * index..][..3]].concat());
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let lambda = ((beta * dot(&grad_g, &grad_g) - dot(&grad_g, &grad_f)) / dot(&grad_g, &grad_g)).max(0.0);
        let direction: Vec<_> = grad_f.iter().zip(&grad_g).map(|(f, g)| -f - lambda * g).collect();
        let updated: Vec<_> =
            x[0].iter().zip(&direction).map(|(weight, component)| weight + LEARNING_RATE * component).collect();
        [project_row(&updated), vec![lambda, dot(&direction, &direction)]].concat()
    };
    let build = move |x: &[Tensor]| {
        let (f, g) = (x[3].select_index(0, 0), x[3].select_index(0, 1));
        let products = EncoderProducts { f_f: (&f * &f).sum(), f_g: (&f * &g).sum(), g_g: (&g * &g).sum() };
        let [weights, lambda, psi] = step_task_weights(&x[0], [&x[1], &x[2]], &products, beta, LEARNING_RATE);
        Tensor::concat(&[weights, Tensor::stack([lambda, psi])], 0)
    };
    let inputs =
        [(&[5][..], Fill::Uniform(0.0..0.4)), (&[5], CONSTANT), (&[5], CONSTANT), (&[2, 3], Fill::Uniform(0.0..1.0))];
    Case::new(format!("level 3, beta {beta}"), &inputs, build, reference)
}

/// The output is the minimum-norm combination, which is unique although its weights may not be. The reference is
/// projected gradient descent.
fn build_min_norm_case(vector_count: usize, length: usize) -> Case {
    let reference = move |x: &[Vec<f64>]| {
        let combine_rows = |weights: &[f64]| -> Vec<f64> {
            (0..length).map(|i| x[0].chunks(length).zip(weights).map(|(row, weight)| row[i] * weight).sum()).collect()
        };
        let apply_gradient_step = |weights: Vec<f64>, _| {
            let combination = combine_rows(&weights);
            let compute_gradient = |row: &[f64]| row.iter().zip(&combination).map(|(a, b)| a * b).sum::<f64>();
            project_row(
                &x[0]
                    .chunks(length)
                    .zip(weights)
                    .map(|(row, weight)| weight - 0.1 * compute_gradient(row))
                    .collect::<Vec<_>>(),
            )
        };
        combine_rows(&(0..2000).fold(vec![1.0 / vector_count as f64; vector_count], apply_gradient_step))
    };
    let build = move |x: &[Tensor]| (&x[0] * x[0].gram().min_norm_weights().reshape(&[vector_count, 1])).sum_axis(0);
    Case::new(
        format!("min-norm {vector_count}x{length}"),
        &[(&[vector_count, length], Fill::Uniform(-0.6..1.0))],
        build,
        reference,
    )
}

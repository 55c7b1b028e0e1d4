//! The paper's rule: a step on F that also decreases the constraint g, the loss reduction of the inner steps.

use super::shader::WEIGHTS;
use crate::tensor::Tensor;

/// The dot products of the encoder's parts of grad F and grad g.
pub(crate) struct EncoderProducts {
    pub f_f: Tensor,
    pub f_g: Tensor,
    pub g_g: Tensor,
}

/// Lines 17 to 19 of Algorithm 1, given the gradients `f_w` and `g_w` of F and g with respect to `weights`.
/// Returns the new weights, lambda, and the stationarity measure psi.
pub(crate) fn step_task_weights(
    weights: &Tensor,
    [f_w, g_w]: [&Tensor; 2],
    EncoderProducts { f_f, f_g, g_g }: &EncoderProducts,
    beta: f64,
    rate: f64,
) -> [Tensor; 3] {
    let g_squared = g_g + g_w.square().sum();
    let g_dot_f = f_g + (g_w * f_w).sum();
    let lambda = WEIGHTS.call("lagrange_multiplier", &[&g_squared, &g_dot_f, &(beta as f32).into()]);
    let direction = f_w + g_w * &lambda;
    let psi = direction.square().sum() + f_f + &lambda * (f_g * 2.0 + &lambda * g_g);
    [(weights - direction * rate as f32).onto_simplex(), lambda, psi]
}

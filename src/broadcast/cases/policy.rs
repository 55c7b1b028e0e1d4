//! The Gaussian policy and PPO's loss.

use crate::check::reference::{DIFFERENTIABLE, map_elements, normal_cdf};
use crate::check::{Case, Fill, Suite};
use crate::models::{Policy, ppo_clipped, ppo_loss};
use crate::radio::quantise;
use crate::tensor::Tensor;

const SHAPE: &[usize] = &[7, 37];
const CONSTANT: Fill = Fill::Uniform(-1.0..1.0);

pub fn register(suite: &mut Suite) {
    let build_policy = |x: &[Tensor]| Policy { mean: x[1].clone(), deviation: x[2].clone() };
    let list_inputs =
        |deviation_range| [(SHAPE, CONSTANT), (SHAPE, DIFFERENTIABLE), (SHAPE, Fill::Differentiable(deviation_range))];
    let build_sign_reference =
        || map_elements(|[bit, mean, deviation]| normal_cdf(bit.signum() * mean / deviation).ln());
    let build_sign_probability = move |x: &[Tensor]| build_policy(x).log_probability_of_signs(&quantise(&x[0]));
    let density_reference =
        map_elements(|[action, mean, deviation]| -0.5 * ((action - mean) / deviation).powi(2) - deviation.ln());
    let clipped_reference = map_elements(|[log_ratio, advantage]| {
        f64::from(compute_ppo_loss(log_ratio, advantage) != -log_ratio.exp() * advantage)
    });
    suite.cases.extend([
        Case::new(
            "policy sample",
            &list_inputs(0.1..1.0),
            move |x| build_policy(x).sample(&x[0]),
            map_elements(|[noise, mean, deviation]| mean + deviation * noise),
        ),
        Case::new(
            "policy density",
            &list_inputs(0.1..1.0),
            move |x| build_policy(x).log_density(&x[0]),
            density_reference,
        ),
        Case::new("policy sign probability", &list_inputs(0.3..1.0), build_sign_probability, build_sign_reference()),
        Case::new(
            "policy sign probability, tails",
            &list_inputs(0.04..0.1),
            build_sign_probability,
            build_sign_reference(),
        ),
        build_ppo_case("ppo loss", -0.5..0.5),
        build_ppo_case("ppo loss, large ratios", 19.0..21.0),
        Case::new(
            "ppo clipped",
            &[(SHAPE, CONSTANT), (SHAPE, CONSTANT)],
            |x| ppo_clipped(&x[0], &x[1], 0.2),
            clipped_reference,
        ),
    ]);
}

fn compute_ppo_loss(log_ratio: f64, advantage: f64) -> f64 {
    let ratio = log_ratio.clamp(-20.0, 20.0).exp();
    -(ratio * advantage).min(ratio.clamp(0.8, 1.2) * advantage)
}

fn build_ppo_case(name: &str, log_ratios: std::ops::Range<f64>) -> Case {
    let inputs = [(SHAPE, Fill::Differentiable(log_ratios)), (SHAPE, DIFFERENTIABLE)];
    Case::new(
        name,
        &inputs,
        |x| ppo_loss(&x[0], &x[1], 0.2),
        map_elements(|[log_ratio, advantage]| compute_ppo_loss(log_ratio, advantage)),
    )
}

//! The Gaussian policy and PPO's loss.

use crate::broadcast::wgsl;
use crate::tensor::{Backward, Library, Tensor};

const POLICY: Library = Library::from_file(wgsl::POLICY);

/// An independent Gaussian for each value of an action: equation (10).
pub struct Policy {
    /// The means.
    pub mean: Tensor,
    /// The standard deviations, which broadcast against the means.
    pub deviation: Tensor,
}

impl Policy {
    /// The action for standard normal `noise`. Gradients reach the mean and the deviation.
    pub fn sample(&self, noise: &Tensor) -> Tensor {
        &self.mean + &self.deviation * noise
    }

    /// The log density of each value of `action`, without its constant term.
    pub fn log_density(&self, action: &Tensor) -> Tensor {
        POLICY
            .call("log_density", &[action, &self.mean, &self.deviation])
            .with_gradient(1, create_gradient_rule("log_density_backward_mean"))
            .with_gradient(2, create_gradient_rule("log_density_backward_deviation"))
    }

    /// The log probability that each value of an action has the sign in `bits`, which are +1 or -1.
    pub fn log_probability_of_signs(&self, bits: &Tensor) -> Tensor {
        let margin = bits * &self.mean / &self.deviation;
        POLICY.call("log_normal_cdf", &[&margin]).with_gradient(0, create_gradient_rule("log_normal_cdf_backward"))
    }
}

/// Equation (12) before its mean: minus the minimum of ratio x advantage and clipped ratio x advantage.
/// Log ratios are clamped to the range from -20 to 20.
pub fn ppo_loss(log_ratio: &Tensor, advantage: &Tensor, clip: f32) -> Tensor {
    POLICY
        .call("ppo_loss", &[log_ratio, advantage, &clip.into()])
        .with_gradient(0, create_gradient_rule("ppo_loss_backward_ratio"))
        .with_gradient(1, create_gradient_rule("ppo_loss_backward_advantage"))
}

/// 1 where [`ppo_loss`] takes the clipped term, and 0 elsewhere.
pub fn ppo_clipped(log_ratio: &Tensor, advantage: &Tensor, clip: f32) -> Tensor {
    POLICY.call("ppo_clipped", &[log_ratio, advantage, &clip.into()])
}

/// The gradient rule for a WGSL backward function that takes the result's gradient and then the forward arguments.
fn create_gradient_rule(function: &'static str) -> impl Fn(&Backward) -> Tensor {
    move |op| POLICY.call(function, &[op.gradient].into_iter().chain(op.inputs).collect::<Vec<_>>())
}

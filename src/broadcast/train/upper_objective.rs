//! The upper-level objective F (8), whose gradient level 3 combines with that of the constraint g (9).
//!
//! With respect to the encoder, the gradient of g is that of L_TX on the rollout, called `g_theta` here.

use super::context::Context;
use super::critic::Critic;
use super::objective::Objective;
use super::rollout::RolloutResult;
use super::stage::StageBuilder;
use super::weighting::{EncoderProducts, WeightingRule, compute_balanced_weights, create_weighing};
use crate::Result;
use crate::radio::Stream;
use crate::tensor::Tensor;

pub enum UpperObjective {
    /// F is L_TX on the rollout, as in the paper. With respect to the encoder, grad F then equals grad g.
    Rollout,
    /// F is L_TX on a held-out batch with balanced weights, as in FORUM (Ye et al.). Grad F then differs from grad g,
    /// so lambda becomes positive, and through it the inner steps move the task weights.
    HeldOut { f_theta: Vec<Tensor> },
}

impl UpperObjective {
    /// A held-out batch is evaluated in the `roll_out` stage, where the encoder has not yet been updated.
    pub fn new(context: &Context, roll_out: &mut StageBuilder, critic: Option<&Critic>) -> Result<Self> {
        if context.settings.weighting != WeightingRule::Forum {
            return Ok(Self::Rollout);
        }
        let result = RolloutResult::new(context, roll_out, Stream::HeldOut, critic)?;
        let weights = compute_balanced_weights(&mut create_weighing(context, roll_out, &result))?;
        let objective = Objective::new(context, &result.forward_pass, &result.rollout, &weights);
        Ok(Self::HeldOut { f_theta: roll_out.average_all(&objective.encoder_gradient)? })
    }

    /// The gradient of F with respect to the task weights, given that of L_TX on the rollout (17g).
    pub fn get_weight_gradient(&self, rollout_gradient: Tensor) -> Tensor {
        match self {
            Self::Rollout => rollout_gradient,
            Self::HeldOut { .. } => Tensor::full(rollout_gradient.shape(), 0f32),
        }
    }

    /// Computes the dot products that line 17 needs in the `roll_out` stage, and returns them for later stages.
    pub fn persist_encoder_products(&self, roll_out: &mut StageBuilder, g_theta: &[Tensor]) -> Result<EncoderProducts> {
        // If a gradient overflows in f16, the encoder skips its step, but the task weights still take theirs.
        let mut persist_product = |left: &[Tensor], right: &[Tensor]| {
            let product = Tensor::add_all(left.iter().zip(right).map(|(left, right)| (left * right).sum()));
            roll_out.persist_tensor(&product.finite_or(&0f32.into()))
        };
        let (f_f, f_g) = match self {
            Self::Rollout => (None, None),
            Self::HeldOut { f_theta } => {
                (Some(persist_product(f_theta, f_theta)?), Some(persist_product(f_theta, g_theta)?))
            }
        };
        let g_g = persist_product(g_theta, g_theta)?;
        Ok(EncoderProducts { f_f: f_f.unwrap_or(g_g.clone()), f_g: f_g.unwrap_or(g_g.clone()), g_g })
    }

    /// The encoder's part of grad F + lambda grad g, for a stage after `roll_out`.
    pub fn combine_encoder_gradients(
        &self,
        roll_out: &mut StageBuilder,
        g_theta: &[Tensor],
        lambda: &Tensor,
    ) -> Result<Vec<Tensor>> {
        let combine = |(index, gradient): (usize, &Tensor)| {
            let gradient = roll_out.persist_tensor(gradient)?;
            Ok(match self {
                Self::Rollout => gradient * (lambda + 1.0),
                Self::HeldOut { f_theta } => gradient * lambda + roll_out.persist_tensor(&f_theta[index])?,
            })
        };
        g_theta.iter().enumerate().map(combine).collect()
    }
}

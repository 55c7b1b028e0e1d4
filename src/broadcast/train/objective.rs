//! The encoder's objective L_TX (14), over one rollout.

use super::context::Context;
use super::critic::Critic;
use super::forward_pass::ForwardPass;
use super::rollout::{Rollout, RolloutResult, compute_advantages, compute_log_likelihoods, roll_out_batch};
use super::settings::Ratio;
use super::stage::StageBuilder;
use super::weighting::select_task_weights;
use crate::Result;
use crate::models::{Encoding, ppo_clipped, ppo_loss};
use crate::nn::Network;
use crate::radio::Stream;
use crate::tensor::Tensor;

/// Rolls out the next batch of `stream`, selects the task weights for it, and evaluates L_TX at the current encoder.
pub fn roll_out_and_evaluate(
    context: &Context,
    stage: &mut StageBuilder,
    stream: Stream,
    critic: Option<&Critic>,
) -> Result<(RolloutResult, Objective)> {
    let result = roll_out_batch(context, stage, stream, critic)?;
    let weights = select_task_weights(context, stage, &result)?;
    let objective = Objective::new(context, &result.forward_pass, &result.rollout, &weights);
    Ok((result, objective))
}

/// L_TX for one encoder and one set of task weights, with its gradients, on the current micro-batch.
pub struct Objective {
    pub loss: Tensor,
    /// With respect to the task weights (17g).
    pub weight_gradient: Tensor,
    /// With respect to each of the encoder's parameters (17h).
    pub encoder_gradient: Vec<Tensor>,
    /// Equation (11), `[count, samples]`.
    pub reward: Tensor,
    /// The fraction of PPO's ratios that were clipped.
    pub clipped_fraction: Tensor,
}

/// The loss and the gradients of an [`Objective`], averaged over the micro-batches.
pub struct BatchObjective {
    pub loss: Tensor,
    pub weight_gradient: Tensor,
    pub encoder_gradient: Vec<Tensor>,
}

impl Objective {
    pub fn new(context: &Context, forward_pass: &ForwardPass, rollout: &Rollout, weights: &Tensor) -> Self {
        let (settings, weights) = (context.settings, weights.detach());
        let sum_weighted = |terms: &[Tensor]| {
            Tensor::add_all(terms.iter().enumerate().map(|(index, term)| term * weights.select_index(0, index)))
        };

        let reward = sum_weighted(&rollout.rewards);
        let [count, samples] = reward.dims();
        let advantage = compute_advantages(&reward, rollout.values.as_ref()).reshape(&[count, samples, 1]);
        let mut log_ratio = compute_log_likelihoods(&forward_pass.policy, &rollout.actions) - &rollout.log_likelihoods;
        if settings.ratio == Ratio::Joint {
            log_ratio = log_ratio.sum_axis(2).reshape(&[count, samples, 1]);
        }

        // A term whose coefficient is 0 is omitted, so that nothing is computed for it.
        let (mut terms, mut seeds) = (Vec::new(), Vec::new());
        if settings.actor > 0.0 {
            let actor = ppo_loss(&log_ratio, &advantage, settings.clip as f32).mean() * settings.actor as f32;
            seeds.push((actor.clone(), 1f32.into()));
            terms.push(actor);
        }
        if settings.aux > 0.0 {
            // This reuses the receivers' backward passes, which the weighting rules read too.
            seeds.push((forward_pass.bits.clone(), sum_weighted(&forward_pass.symbol_gradients) * settings.aux as f32));
            terms.push(sum_weighted(&forward_pass.losses) * settings.aux as f32);
        }
        let loss = Tensor::add_all(terms);
        Self {
            weight_gradient: loss.gradients(std::slice::from_ref(&weights)).remove(0),
            encoder_gradient: context.backpropagate(&seeds, &forward_pass.encoder_parameters),
            clipped_fraction: ppo_clipped(&log_ratio, &advantage, settings.clip as f32).mean(),
            loss,
            reward,
        }
    }

    /// L_TX of `encoder` on this cycle's persisted `rollout`.
    pub fn replay(context: &Context, encoder: &Network<Encoding>, rollout: &Rollout) -> Self {
        Self::new(context, &ForwardPass::replay(context, encoder, &rollout.sample), rollout, &context.weights)
    }

    /// Averages over the micro-batches, and logs the reward and the loss.
    pub fn average_and_log(&self, stage: &mut StageBuilder) -> Result<BatchObjective> {
        stage.log_average("reward", &self.reward.mean())?;
        Ok(BatchObjective {
            loss: stage.log_average("encoder_loss", &self.loss)?,
            weight_gradient: stage.average(&self.weight_gradient)?,
            encoder_gradient: stage.average_all(&self.encoder_gradient)?,
        })
    }
}

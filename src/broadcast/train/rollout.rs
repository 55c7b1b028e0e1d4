//! Rollouts: actions sampled from the policy (10), and the rewards that the receivers return for them.

use super::context::{Context, Sample};
use super::critic::Critic;
use super::forward_pass::ForwardPass;
use super::link::Link;
use super::receivers::step_receivers;
use super::settings::Reward;
use super::stage::StageBuilder;
use crate::Result;
use crate::data::Batch;
use crate::models::{Policy, Receiver};
use crate::nn::StatisticUpdates;
use crate::radio::{Stream, quantise};
use crate::tensor::Tensor;

/// Rolls out the next batch of `stream` for training: logs the losses and updates the running statistics. If the
/// receivers have no steps of their own, they take one on this batch.
pub fn roll_out_batch(
    context: &Context,
    stage: &mut StageBuilder,
    stream: Stream,
    critic: Option<&Critic>,
) -> Result<RolloutResult> {
    let result = RolloutResult::new(context, stage, stream, critic)?;
    if context.settings.kappa == 0 || context.settings.is_end_to_end() {
        step_receivers(context, stage, &result.forward_pass.receiver_gradients)?;
        result.forward_pass.receiver_statistics.iter().for_each(|statistics| stage.update_statistics(statistics));
    }
    stage.update_statistics(&result.encoder_statistics);
    stage.log_losses(&result.forward_pass.losses)?;
    Ok(result)
}

/// A rollout, with the differentiable graph that produced it.
pub struct RolloutResult {
    pub rollout: Rollout,
    pub forward_pass: ForwardPass,
    /// The critic's `[count, 1]` estimates, with their gradient.
    pub values: Option<Tensor>,
    encoder_statistics: StatisticUpdates,
}

impl RolloutResult {
    /// Sends `train.samples` actions for each image of the next batch of `stream`. It updates no network.
    pub fn new(context: &Context, stage: &mut StageBuilder, stream: Stream, critic: Option<&Critic>) -> Result<Self> {
        let (system, settings, rng) = (context.system, context.settings, context.create_batch_rng(stream));
        let sample = context.draw_sample(&rng, settings.samples);
        let (encoding, encoder_statistics) = context.encode_images(&system.encoder, &sample.batch.images);
        let actions = encoding.policy(settings.sigma).sample(&sample.policy_noise).detach();
        let link = Link::new(context, stage, &rng, &quantise(&actions), |_| true)?;
        let forward_pass = ForwardPass::new(context, &system.encoder, &encoding, &sample, Some(&link));

        let [count, samples, _] = actions.dims();
        let compute_rewards = |(index, receiver): (usize, &Receiver)| {
            let compute_reward = |output: &Tensor, loss: &Tensor, batch: &Batch| match settings.reward {
                Reward::Metric => receiver.task.metric(output, batch),
                Reward::Loss => -loss,
            };
            let first = compute_reward(&forward_pass.outputs[index], &forward_pass.image_losses[index], &sample.batch);
            let others = (samples > 1).then(|| {
                let (output, _) = link.receive_in_training(index, &quantise(&actions.slice(1, 1..samples)), 1..samples);
                let batch = sample.batch.repeat(samples - 1);
                compute_reward(&output, &receiver.task.loss(&output, &batch), &batch)
            });
            let columns =
                [first].into_iter().chain(others).map(|rewards| rewards.reshape(&[count, rewards.elements() / count]));
            Tensor::concat(&columns.collect::<Vec<_>>(), 1).detach()
        };
        let values = critic.map(|critic| critic.estimate_values(&encoding.features));
        let rollout = Rollout {
            rewards: system.receivers.iter().enumerate().map(compute_rewards).collect(),
            log_likelihoods: compute_log_likelihoods(&forward_pass.policy, &actions).detach(),
            values: values.as_ref().map(Tensor::detach),
            sample,
            actions,
        };
        Ok(Self { rollout, forward_pass, values, encoder_statistics })
    }
}

/// One batch as the old policy sent it. No tensor in it has a gradient.
pub struct Rollout {
    pub sample: Sample,
    /// `[count, samples, bits]`.
    pub actions: Tensor,
    pub log_likelihoods: Tensor,
    /// For each receiver, `[count, samples]`.
    pub rewards: Vec<Tensor>,
    /// The critic's `[count, 1]` estimates, if there is a critic.
    pub values: Option<Tensor>,
}

impl Rollout {
    /// Stores the rollout in `stage`, and returns it for later stages.
    pub fn persist(&self, stage: &mut StageBuilder) -> Result<Self> {
        let mut persist = |tensor: &Tensor| stage.persist_examples(tensor);
        let batch = self.sample.batch.map(&mut persist)?;
        Ok(Self {
            sample: Sample { batch, policy_noise: persist(&self.sample.policy_noise)? },
            actions: persist(&self.actions)?,
            log_likelihoods: persist(&self.log_likelihoods)?,
            rewards: self.rewards.iter().map(&mut persist).collect::<Result<_>>()?,
            values: self.values.as_ref().map(persist).transpose()?,
        })
    }
}

/// `[count, samples]` rewards minus their baseline: the critic's `values`, or else the mean over each image's samples.
pub fn compute_advantages(rewards: &Tensor, values: Option<&Tensor>) -> Tensor {
    rewards - values.cloned().unwrap_or_else(|| rewards.mean_axis(1).reshape(&[rewards.shape()[0], 1]))
}

/// With one sample, the log density of the action. With several, the log probability of the bit that was sent: the
/// receivers observe only that bit, so the action's magnitude would only add variance.
pub fn compute_log_likelihoods(policy: &Policy, actions: &Tensor) -> Tensor {
    if actions.shape()[1] == 1 {
        policy.log_density(actions)
    } else {
        policy.log_probability_of_signs(&quantise(actions))
    }
}

//! The inputs of the weighting rules, extracted from a rollout.

use super::weighing::Weighing;
use crate::tensor::Tensor;
use crate::train::context::Context;
use crate::train::rollout::{RolloutResult, compute_advantages};
use crate::train::stage::StageBuilder;

/// This only builds graphs, so an input that the rule does not read costs nothing on the device.
pub fn create_weighing<'a>(context: &Context, stage: &'a mut StageBuilder, result: &RolloutResult) -> Weighing<'a> {
    let receivers = context.system.settings.receivers.values();
    Weighing {
        stage,
        priorities: Tensor::stack(receivers.map(|receiver| Tensor::from(receiver.priority as f32))),
        losses: Tensor::stack(result.forward_pass.losses.clone()),
        feedback: compute_feedback(context, result),
    }
}

/// For each receiver, dL_n/dbits, or its advantages if no gradient crosses the channel. They are scaled so that the
/// mean of their dot products over the micro-batches equals the dot product of the whole batch.
fn compute_feedback(context: &Context, result: &RolloutResult) -> Vec<Tensor> {
    let (settings, micro_batch_count) = (context.settings, context.micro_batches.count() as f32);
    if settings.aux > 0.0 {
        // The gradient of a micro-batch's mean loss is `micro_batch_count` times that of the batch's mean loss.
        let scale = micro_batch_count.sqrt().recip();
        return result.forward_pass.symbol_gradients.iter().map(|gradient| gradient * scale).collect();
    }
    // With this scale, the norm is the sample standard deviation of the advantages.
    let degrees_of_freedom = (settings.batch * settings.samples - 1).max(1);
    let scale = (micro_batch_count / degrees_of_freedom as f32).sqrt();
    result.rollout.rewards.iter().map(|rewards| compute_advantages(rewards, None) * scale).collect()
}

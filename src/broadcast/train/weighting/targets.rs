//! Target weighting: receivers that are below their targets on held-out images get more weight.
//!
//! This is balanced weighting in which a proportional-integral controller scales the priorities, until every receiver
//! is equally far above or below its target. So if all targets can be met, all are.

use super::shader::WEIGHTS;
use crate::models::Receiver;
use crate::radio::{Stream, quantise};
use crate::tensor::Tensor;
use crate::train::context::Context;
use crate::train::link::Link;
use crate::train::stage::StageBuilder;
use crate::{Error, Result};

/// The fraction of a score's running mean that one step replaces.
const AVERAGING_RATE: f32 = 0.02;
/// The change in a log priority per dB of shortfall.
const PROPORTIONAL_GAIN: f32 = 1.0;
/// The change in a log priority per dB of shortfall and per step.
const INTEGRAL_GAIN: f32 = 0.005;

/// The controller's output: a factor for each receiver's priority.
pub fn compute_priority_factors(context: &Context, stage: &mut StageBuilder) -> Result<Tensor> {
    let Context { system, settings, .. } = context;
    if system.settings.receivers.values().all(|receiver| receiver.target.is_empty()) {
        let example = "such as receivers.viewer.target.psnr_db = 17 or receivers.classifier.target.accuracy = 0.97";
        return Err(Error::Setting(format!("train.weighting = \"targets\" needs a target, {example}")));
    }
    // As in evaluation, the signs of the policy's mean are sent.
    let rng = context.create_batch_rng(Stream::HeldOut);
    let batch = context.draw_sample(&rng, 1).batch;
    let bits = quantise(&system.encoder.forward(&batch.images).policy(settings.sigma).mean);
    let link = Link::new(context, stage, &rng, &bits, |_| true)?;

    let mut shortfalls = Vec::new();
    for (index, receiver) in system.receivers.iter().enumerate() {
        let scores = receiver.task.scores(&link.receive(index, &bits, 0..1), &batch);
        shortfalls.push(compute_shortfall(context, stage, receiver, scores)?);
    }
    let shortfalls = Tensor::stack(shortfalls);
    // Only the ratios of the priorities matter, so the mean shortfall is subtracted.
    let ramp = WEIGHTS.call("controller_ramp", &[&context.cycle_count, &(settings.cycles as f32).into()]);
    let error = (&shortfalls - shortfalls.mean()) * ramp;
    let integral = stage.create_checkpointed_state("summed_shortfalls", error.shape())?;
    let new_integral = WEIGHTS.call("clamp_log_priority", &[&(&error * INTEGRAL_GAIN + integral.tensor())]);
    let factors = WEIGHTS.call("clamp_log_priority", &[&(error * PROPORTIONAL_GAIN + &new_integral)]).exp();
    stage.set_state(&integral, new_integral);
    Ok(factors)
}

/// The maximum, over the receiver's targets, of how far its running score is below the target, in dB. 0 if it has none.
fn compute_shortfall(
    context: &Context,
    stage: &mut StageBuilder,
    receiver: &Receiver,
    scores: Vec<(&str, Tensor)>,
) -> Result<Tensor> {
    let mut shortfalls = Vec::new();
    for (name, score) in scores {
        let Some(&target) = context.system.settings.receivers[&receiver.name].target.get(name) else { continue };
        let state = stage.create_checkpointed_state(&format!("scores.{}.{name}", receiver.name), &[])?;
        let mean = WEIGHTS.call("running_mean", &[&state, &stage.average(&score.mean())?, &AVERAGING_RATE.into()]);
        stage.set_state(&state, mean.clone());
        let target = Tensor::from(target as f32);
        shortfalls.push(if name == "psnr_db" {
            target - mean
        } else {
            WEIGHTS.call("shortfall_db", &[&mean, &target])
        });
    }
    Ok(shortfalls.into_iter().reduce(|left, right| WEIGHTS.call("max", &[&left, &right])).unwrap_or(0f32.into()))
}

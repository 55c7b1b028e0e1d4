//! The paper's Algorithm 1. "Line" refers to its listing, and numbers in parentheses to the paper's equations.

use super::context::Context;
use super::critic::Critic;
use super::encoder::EncoderOptimizer;
use super::objective::{Objective, roll_out_and_evaluate};
use super::receivers::{broadcast_batches, compute_receiver_gradients, step_receivers};
use super::rollout::roll_out_batch;
use super::stage::StageBuilders;
use super::upper_objective::UpperObjective;
use super::weighting::step_task_weights;
use crate::Result;
use crate::radio::Stream;
use crate::tensor::Tensor;

/// Traces one cycle, lines 3 to 21, into `stages`. The loops over k and h become the stages' run counts.
///
/// `average` gives the mean over the micro-batches, and `persist_tensor` passes a value on to a later stage.
pub fn trace_algorithm_1(context: &Context, stages: &mut StageBuilders) -> Result<()> {
    let StageBuilders { broadcast, receiver_step, roll_out, inner_step, weight_step } = stages;
    let settings = context.settings;

    // Level 1, lines 4 to 8: with the encoder frozen, each receiver takes kappa steps on its loss L_n, (5) or (6).
    receiver_step.run_count = settings.kappa;
    if settings.kappa > 0 {
        let (bits, batch) = broadcast_batches(context, broadcast)?;
        let gradients = compute_receiver_gradients(context, receiver_step, &bits, &batch)?;
        step_receivers(context, receiver_step, &gradients)?;
        receiver_step.increment_counter(&context.receiver_step_count);
    }
    if settings.freeze_encoder {
        return roll_out_batch(context, roll_out, Stream::Rollout, None).map(drop);
    }

    // Level 2, lines 9 to 12: a copy of the encoder takes H steps on L_TX (14), over one rollout of the policy (10).
    let (encoder, critic) = (EncoderOptimizer::new(context, roll_out)?, Critic::new(context)?); // Line 3.
    // The rollout gives the reward (11), from which PPO's loss (12) follows.
    let (result, objective) = roll_out_and_evaluate(context, roll_out, Stream::Rollout, critic.as_ref())?;
    if let Some((critic, values)) = critic.as_ref().zip(result.values) {
        critic.take_step(context, roll_out, &values, &objective.reward)?; // Line 20, (13): it needs only the rollout.
    }
    let start = objective.average_and_log(roll_out)?; // Lines 15 and 16: (14), (17g) and (17h).
    encoder.take_first_inner_step(context, roll_out, &start.encoder_gradient); // Line 11 for h = 1.
    let rollout = settings.replays_rollout().then(|| result.rollout.persist(roll_out)).transpose()?;
    inner_step.run_count = settings.inner_steps - 1;
    if let Some(rollout) = rollout.as_ref().filter(|_| settings.inner_steps > 1) {
        let objective = Objective::replay(context, encoder.get_inner_network(context), rollout); // Line 10.
        let gradient = inner_step.average_all(&objective.encoder_gradient)?;
        encoder.take_inner_step(context, inner_step, &gradient); // Line 11 for h > 1.
        inner_step.log_average("clipped", &objective.clipped_fraction)?;
    } else {
        roll_out.log_metric("clipped", 0f32.into())?; // At h = 1, every ratio is 1.
    }

    // Level 3, lines 13 to 19: the task weights w and the encoder step along d = -(grad F + lambda grad g).
    let upper = UpperObjective::new(context, roll_out, critic.as_ref())?; // F (8).
    let mut lambda = Tensor::from(0f32);
    if let Some(rollout) = rollout.as_ref().filter(|_| settings.weighting.uses_constraint()) {
        let end = Objective::replay(context, encoder.get_inner_network(context), rollout);
        let products = upper.persist_encoder_products(roll_out, &start.encoder_gradient)?;
        let g = roll_out.persist_tensor(&start.loss)? - weight_step.average(&end.loss)?; // Line 13, (9).
        let start_w = roll_out.persist_tensor(&start.weight_gradient)?;
        let g_w = &start_w - weight_step.average(&end.weight_gradient)?; // Line 14, (18).
        let (f_w, rate) = (upper.get_weight_gradient(start_w), settings.weights_lr.unwrap_or(settings.lr));
        let [weights, multiplier, psi] =
            step_task_weights(&context.weights, [&f_w, &g_w], &products, settings.beta, rate); // Lines 17 to 19.
        weight_step.set_state(&context.weights, weights);
        weight_step.log_metrics([("lambda", multiplier.clone()), ("g", g), ("psi", psi)])?;
        lambda = multiplier;
    }
    if !settings.keep_inner {
        let gradient = upper.combine_encoder_gradients(roll_out, &start.encoder_gradient, &lambda)?; // Line 18.
        encoder.take_outer_step(context, weight_step, &gradient); // Line 19. Line 21 is the next cycle's rollout.
    }
    Ok(())
}

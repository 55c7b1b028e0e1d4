//! The schemes that are compared with Algorithm 1: the encoder and the receivers step together.

use super::context::Context;
use super::objective::roll_out_and_evaluate;
use super::stage::StageBuilders;
use crate::Result;
use crate::radio::Stream;

/// Traces one cycle into `stages`. The joint step replaces level 1's step, and the other stages stay empty.
pub fn trace_end_to_end(context: &Context, stages: &mut StageBuilders) -> Result<()> {
    let step = &mut stages.receiver_step;
    step.run_count = context.settings.get_receiver_step_count();
    let (_, objective) = roll_out_and_evaluate(context, step, Stream::Receivers, None)?;
    step.log_average("encoder_loss", &objective.loss)?;
    let gradient = step.average_all(&objective.encoder_gradient)?;
    let optimizer = step.create_optimizer(&context.system.encoder)?;
    step.apply_optimizer_step([&optimizer; 2], &gradient, &context.get_step_size());
    step.increment_counter(&context.receiver_step_count);
    Ok(())
}

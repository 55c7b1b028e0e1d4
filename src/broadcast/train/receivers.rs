//! The parts of level 1: each receiver learns its task from the bits that the frozen encoder broadcasts.

use super::context::{Context, Sample};
use super::link::Link;
use super::stage::StageBuilder;
use crate::Result;
use crate::data::Batch;
use crate::kernels::find_largest_divisor;
use crate::models::Receiver;
use crate::radio::{Stream, quantise};
use crate::tensor::Tensor;

/// The maximum number of pixel values that one broadcast encodes. It saturates a GPU and takes little memory.
const MAX_VALUES_PER_BROADCAST: usize = 1 << 19;

/// Makes `stage` encode the batches of several receiver steps at once, for all receivers, and sets its run count to
/// cover kappa steps. Returns the bits and the batch of the current receiver step.
pub fn broadcast_batches(context: &Context, stage: &mut StageBuilder) -> Result<(Tensor, Batch)> {
    let Context { system, settings, receiver_step_count, .. } = context;
    let values_per_batch = settings.batch * system.data.image.iter().product::<usize>().max(system.settings.link.bits);
    // A black box can fail between any two steps, and the run must be able to resume there.
    let can_group = context.micro_batches.count() == 1 && !system.needs_black_box();
    let batch_count =
        find_largest_divisor(settings.kappa, if can_group { MAX_VALUES_PER_BROADCAST / values_per_batch } else { 1 });
    stage.run_count = settings.kappa / batch_count;

    let steps = Tensor::arange(&[batch_count]) + receiver_step_count.tensor();
    let Sample { batch, policy_noise } =
        context.draw_sample(&context.create_batch_rng_at(Stream::Receivers, &steps), 1);
    let (encoding, _) = context.encode_images(&system.encoder, &batch.images);
    let bits = quantise(&encoding.policy(settings.sigma).sample(&policy_noise));

    let mut select_current_batch = |batches: &Tensor| {
        let shape = batches.get_shape_with(0, batches.shape()[0] / batch_count);
        Ok(stage.persist_examples(batches)?.block(&(receiver_step_count.tensor() % batch_count as u32), &shape))
    };
    Ok((select_current_batch(&bits)?, batch.map(select_current_batch)?))
}

/// Sends `bits` through the channels, and returns each receiver's gradient of L_n, which is empty if it is frozen.
/// Also makes `stage` update the receivers' running statistics.
pub fn compute_receiver_gradients(
    context: &Context,
    stage: &mut StageBuilder,
    bits: &Tensor,
    batch: &Batch,
) -> Result<Vec<Vec<Tensor>>> {
    let rng = context.create_batch_rng(Stream::Receivers);
    let link = Link::new(context, stage, &rng, bits, |receiver| !receiver.frozen)?;
    let compute_gradient = |(index, receiver): (usize, &Receiver)| {
        if receiver.frozen {
            return Vec::new();
        }
        let (output, statistics) = link.receive_in_training(index, bits, 0..1);
        stage.update_statistics(&statistics);
        context.compute_gradients(&receiver.task.loss(&output, batch).mean(), &receiver.network.tensors())
    };
    Ok(context.system.receivers.iter().enumerate().map(compute_gradient).collect())
}

/// Line 6: one Adam step of each receiver that is not frozen, given its gradient on the current micro-batch.
pub fn step_receivers(context: &Context, stage: &mut StageBuilder, gradients: &[Vec<Tensor>]) -> Result<()> {
    let step_size = context.get_step_size();
    for (receiver, gradient) in context.system.receivers.iter().zip(gradients).filter(|(receiver, _)| !receiver.frozen)
    {
        let (gradient, optimizer) = (stage.average_all(gradient)?, stage.create_optimizer(&receiver.network)?);
        stage.apply_optimizer_step([&optimizer; 2], &gradient, &step_size);
    }
    Ok(())
}

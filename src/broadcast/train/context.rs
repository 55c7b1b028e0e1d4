//! The read-only inputs of tracing: the system, the settings, the data, and the states that all stages share.

use std::sync::Arc;

use super::batch_source::BatchSource;
use super::settings::TrainSettings;
use crate::Result;
use crate::data::{Batch, Images};
use crate::kernels::Precision;
use crate::models::{Encoding, System};
use crate::nn::{Layout, LossScale, MicroBatches, NamedState, Network, StatisticUpdates, StepSize, cosine_schedule};
use crate::radio::Stream;
use crate::tensor::{Device, Random, State, Tensor, gradients};

pub struct Context<'a> {
    pub device: &'a Device,
    pub system: &'a System,
    pub settings: &'a TrainSettings,
    pub micro_batches: MicroBatches,
    pub batch_source: BatchSource,
    /// A state rather than a constant, so that runs with different seeds share their compiled shaders.
    pub seed: State,
    /// Only in f16.
    pub loss_scale: Option<LossScale>,
    /// The number of completed cycles.
    pub cycle_count: State,
    /// The number of completed receiver steps, over all cycles.
    pub receiver_step_count: State,
    /// The task weights w.
    pub weights: State,
    /// The system's parameters and the states above, as checkpoints hold them.
    pub checkpointed_states: Vec<NamedState>,
}

/// A batch, and the noise from which the policy samples its actions.
pub struct Sample {
    pub batch: Batch,
    /// `[count, samples, bits]` standard normal values.
    pub policy_noise: Tensor,
}

/// The random numbers of the current micro-batch, for some steps of one stream of batches.
pub struct BatchRng {
    random: Random,
    stream: Stream,
    steps: Tensor,
}

impl BatchRng {
    pub fn get_channel_stream(&self) -> Random {
        self.random.stream(2)
    }
}

impl<'a> Context<'a> {
    /// With `prefer_streaming`, the images stay on the host if that saves device memory.
    pub fn new(
        device: &'a Device,
        system: &'a System,
        images: &Arc<Images>,
        settings: &'a TrainSettings,
        micro_batch_count: usize,
        prefer_streaming: bool,
    ) -> Result<Self> {
        let batch_source = BatchSource::new(device, images, settings, prefer_streaming)?;
        let create_counter = |name| NamedState::new(device, name, Layout::identity(&[]), &[0u32]);
        let (cycle_count, receiver_step_count) =
            (create_counter("train.cycle")?, create_counter("train.receiver_steps")?);
        let equal_weights = vec![1.0 / system.receivers.len() as f32; system.receivers.len()];
        let weights =
            NamedState::new(device, "train.weights", Layout::identity(&[equal_weights.len()]), &equal_weights)?;
        let loss_scale =
            (settings.precision == Precision::F16).then(|| LossScale::new(device, "train.loss_scale")).transpose()?;
        let loss_scale_states = loss_scale.iter().flat_map(LossScale::list_states).collect();
        Ok(Self {
            device,
            system,
            settings,
            micro_batches: MicroBatches::new(device, micro_batch_count)?,
            batch_source,
            seed: device.state(&[], &[settings.seed])?,
            loss_scale,
            cycle_count: cycle_count.state.clone(),
            receiver_step_count: receiver_step_count.state.clone(),
            weights: weights.state.clone(),
            checkpointed_states: [
                system.parameters(),
                vec![cycle_count, receiver_step_count, weights],
                loss_scale_states,
            ]
            .concat(),
        })
    }

    /// A backward pass from `seeds` to `variables`. In f16 it uses the loss scale, and may overflow.
    pub fn backpropagate(&self, seeds: &[(Tensor, Tensor)], variables: &[Tensor]) -> Vec<Tensor> {
        self.loss_scale.as_ref().map_or_else(|| gradients(seeds, variables), |scale| scale.gradients(seeds, variables))
    }

    /// [`Context::backpropagate`] from a scalar `loss`.
    pub fn compute_gradients(&self, loss: &Tensor, variables: &[Tensor]) -> Vec<Tensor> {
        self.backpropagate(&[(loss.clone(), 1f32.into())], variables)
    }

    /// The forward pass of `encoder`, which is in training mode unless it is frozen.
    pub fn encode_images(&self, encoder: &Network<Encoding>, images: &Tensor) -> (Encoding, StatisticUpdates) {
        encoder.trace_in_mode(!self.settings.freeze_encoder, || encoder.forward(images))
    }

    /// The random numbers of the current step of `stream`. Only the receivers' stream has several steps per cycle.
    pub fn create_batch_rng(&self, stream: Stream) -> BatchRng {
        let step = if stream == Stream::Receivers { &self.receiver_step_count } else { &self.cycle_count };
        self.create_batch_rng_at(stream, step)
    }

    /// The random numbers of `stream` at each of `steps`.
    pub fn create_batch_rng_at(&self, stream: Stream, steps: &Tensor) -> BatchRng {
        let random = stream.to_random(&self.seed, steps);
        let random =
            if self.micro_batches.count() == 1 { random } else { random.with_shard(self.micro_batches.index()) };
        BatchRng { random, stream, steps: steps.clone() }
    }

    /// The current micro-batch of each step, concatenated, with policy noise for `sample_count` actions per image.
    pub fn draw_sample(&self, BatchRng { random, stream, steps }: &BatchRng, sample_count: usize) -> Sample {
        let image_count = random.step_count() * self.settings.batch / self.micro_batches.count();
        let shape = [image_count, sample_count, self.system.settings.link.bits];
        let policy_noise =
            if self.settings.samples_policy() { random.stream(1).normal(&shape) } else { Tensor::full(&shape, 0f32) };
        Sample { batch: self.batch_source.gather_batch(*stream, steps, &self.micro_batches, random), policy_noise }
    }

    /// The learning rate, weight decay and clipping norm of the networks in the current cycle.
    pub fn get_step_size(&self) -> StepSize {
        let TrainSettings { lr, cosine, cycles, warm_up, weight_decay, clip_norm, .. } = *self.settings;
        let factor = if cosine { cosine_schedule(&self.cycle_count, cycles, warm_up) } else { 1f32.into() };
        StepSize { rate: factor * lr as f32, weight_decay: weight_decay as f32, clip_norm: clip_norm as f32 }
    }
}

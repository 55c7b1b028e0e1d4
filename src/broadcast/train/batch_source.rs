//! The source of training batches: a data set that is resident on the device, or a window that the host refills.
//!
//! The window holds exactly the images that the next few cycles will draw, in the order in which they draw them, so
//! streaming changes no result.

use std::cell::Cell;
use std::sync::Arc;

use super::settings::TrainSettings;
use crate::Result;
use crate::data::{Batch, DatasetSubset, DeviceImages, Images};
use crate::nn::MicroBatches;
use crate::radio::Stream;
use crate::tensor::{Device, Plan, Program, Random, State, Tensor};

/// A larger data set is streamed even if it would fit on the device.
const MAX_RESIDENT_BYTES: usize = 1 << 30;
/// A window holds as many cycles as fit in this size and in an eighth of the data set, and at least one.
const MAX_WINDOW_BYTES: usize = 8 << 20;

pub struct BatchSource {
    images: Arc<Images>,
    device_images: DeviceImages,
    settings: TrainSettings,
    /// The number of cycles that the window holds, if the images are streamed.
    window_cycle_count: Option<usize>,
}

impl BatchSource {
    /// With `prefer_streaming`, the images are streamed if that saves any memory.
    pub fn new(
        device: &Device,
        images: &Arc<Images>,
        settings: &TrainSettings,
        prefer_streaming: bool,
    ) -> Result<Self> {
        let images_per_cycle = list_streams(settings).map(|(_, step_count)| step_count * settings.batch).sum::<usize>();
        let window_bytes = MAX_WINDOW_BYTES.min(images.pixels.len() / 8);
        let cycle_count = (window_bytes / (images_per_cycle * images.image(0).len())).max(1);
        let is_streamed =
            (prefer_streaming || images.pixels.len() > MAX_RESIDENT_BYTES) && images_per_cycle < images.count();
        let device_images = match is_streamed {
            true => DeviceImages::allocate(device, images.shape, cycle_count * images_per_cycle)?,
            false => DeviceImages::upload(device, images)?,
        };
        let window_cycle_count = is_streamed.then_some(cycle_count);
        Ok(Self { images: images.clone(), device_images, settings: settings.clone(), window_cycle_count })
    }

    /// The current micro-batch of each of `steps`, concatenated. `random` belongs to those steps and that micro-batch.
    pub fn gather_batch(&self, stream: Stream, steps: &Tensor, micro_batches: &MicroBatches, random: &Random) -> Batch {
        let (batch_size, micro_batch_size) = (self.settings.batch as u32, self.settings.batch / micro_batches.count());
        let image_count = steps.elements() * micro_batch_size;
        let get_window_indices = |cycle_count: usize| {
            let earlier_streams = list_streams(&self.settings).take_while(|&(other, _)| other != stream);
            let offset = cycle_count * earlier_streams.map(|(_, step_count)| step_count).sum::<usize>();
            let step_count =
                list_streams(&self.settings).find(|&(other, _)| other == stream).map_or(1, |entry| entry.1);
            let batch_index = steps.reshape(&[steps.elements(), 1]) % (cycle_count * step_count) as u32 + offset as u32;
            let start = batch_index * batch_size + micro_batches.index() * micro_batch_size as u32;
            (start + Tensor::arange(&[micro_batch_size])).reshape(&[image_count])
        };
        let indices =
            self.window_cycle_count.map_or_else(|| self.draw_indices(stream, random, image_count), get_window_indices);
        self.device_images.gather_with_augmentation(&indices, self.settings.augment, &random.stream(0))
    }

    /// The loader that refills the window, if the images are streamed. `cycle_count` counts the completed cycles.
    pub fn into_loader(self, device: &Device, seed: &State, cycle_count: &State) -> Result<Option<WindowLoader>> {
        let Some(window_cycle_count) = self.window_cycle_count else { return Ok(None) };
        let first_cycle = device.zeros(&[], cycle_count.dtype())?;
        let draw_stream = |(stream, step_count): (Stream, usize)| {
            let steps = first_cycle.tensor() * step_count as u32 + Tensor::arange(&[window_cycle_count * step_count]);
            self.draw_indices(stream, &stream.to_random(seed, &steps), steps.elements() * self.settings.batch)
        };
        let indices = Tensor::concat(&Vec::from_iter(list_streams(&self.settings).map(draw_stream)), 0);
        let mut program = Program::default();
        Ok(Some(WindowLoader {
            indices: program.keep(device, &indices)?,
            draw_plan: device.compile(&program)?,
            source: self,
            first_cycle,
            cycle_count: cycle_count.clone(),
            remaining_cycle_count: Cell::new(0),
        }))
    }

    fn draw_indices(&self, stream: Stream, random: &Random, count: usize) -> Tensor {
        let subset = match stream {
            Stream::HeldOut => DatasetSubset::HeldOut,
            _ if self.settings.weighting.holds_images_out() => DatasetSubset::Retained,
            _ => DatasetSubset::All,
        };
        subset.sample_indices(self.images.count(), &random.stream(0), count)
    }
}

/// The streams that a cycle draws batches from, each with its number of batches per cycle.
fn list_streams(settings: &TrainSettings) -> impl Iterator<Item = (Stream, usize)> {
    let streams = [
        (Stream::Receivers, settings.get_receiver_step_count()),
        (Stream::Rollout, usize::from(!settings.is_end_to_end())),
        (Stream::HeldOut, usize::from(settings.weighting.holds_images_out())),
    ];
    streams.into_iter().filter(|&(_, step_count)| step_count > 0)
}

/// Refills the window when its images have been consumed.
pub struct WindowLoader {
    source: BatchSource,
    /// Writes to `indices` the indices of the images for the window that starts at `first_cycle`.
    draw_plan: Plan,
    first_cycle: State,
    indices: State,
    cycle_count: State,
    remaining_cycle_count: Cell<usize>,
}

impl WindowLoader {
    /// Ensures that the next cycle's images are in the window. A refill waits for the device.
    pub fn begin_cycle(&self) -> Result<()> {
        if self.remaining_cycle_count.get() == 0 {
            let cycle = self.cycle_count.read::<u32>()?[0] as usize;
            let window_cycle_count = self.source.window_cycle_count.unwrap_or(1);
            self.first_cycle.write(&[(cycle - cycle % window_cycle_count) as u32]);
            self.draw_plan.run();
            let indices = self.indices.read::<u32>()?.into_iter().map(|index| index as usize);
            self.source.device_images.fill(&self.source.images.select(indices));
            self.remaining_cycle_count.set(window_cycle_count - cycle % window_cycle_count);
        }
        Ok(())
    }

    pub fn end_cycle(&self) {
        self.remaining_cycle_count.update(|count| count - 1);
    }
}

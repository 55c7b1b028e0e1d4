//! Decodes a signal into each receiver's answers.

use super::aligned::AlignedSignal;
use super::{Model, Recording, SentImage};
use crate::data::{Mosaic, Photo, compute_batch_size};
use crate::models::{DecodedOutput, System};
use crate::radio::ChannelKind;
use crate::tensor::{DType, Device, Program, State};
use crate::{Error, Result};

const MAX_UNLISTED_IMAGE_COUNT: usize = 1 << 24;

/// One receiver's output for one image.
pub enum Answer {
    /// The reconstructed image, at its original size.
    Image(Photo),
    /// Each class's probability: for the overview if there is one, and otherwise the mean over the tiles.
    Confidences(Vec<f32>),
}

/// One image of a signal, decoded.
pub struct Decoded<'a> {
    /// The image's entry in the manifest.
    pub image: &'a SentImage,
    /// Each receiver's index and answer. A receiver whose task presents no output is omitted.
    pub answers: Vec<(usize, Answer)>,
}

/// Decodes one signal with one system.
pub struct Decoder<'a> {
    system: &'a System,
    signal: AlignedSignal<'a>,
    /// The images in the signal.
    pub images: Vec<SentImage>,
}

/// Combines one receiver's outputs for the blocks of an image.
enum Accumulator {
    Tiles(Mosaic),
    Probabilities(Vec<f32>),
}

impl<'a> Decoder<'a> {
    /// Fails if another encoder produced the signal. If the manifest lists no images, each tile is read as one image.
    pub fn new(system: &'a System, recording: &'a Recording) -> Result<Self> {
        let (model, manifest) = (Model::from_system(system)?, &recording.manifest);
        let value_count = recording.count_signal_values();
        if let Some(other) = manifest.model.as_ref().filter(|&other| *other != model) {
            let [actual, expected] =
                [other, &model].map(|model| format!("encoder {}, {} bits", model.encoder, model.bits));
            return Err(Error::file(
                &recording.path,
                format!("was made by another model ({actual}) than this one ({expected})"),
            ));
        }
        if manifest.images.is_empty() && value_count / model.bits > MAX_UNLISTED_IMAGE_COUNT {
            let message = format!(
                "holds {} images, but the maximum without semcast:images is {MAX_UNLISTED_IMAGE_COUNT}",
                value_count / model.bits
            );
            return Err(Error::file(&recording.path, message));
        }
        let create_unlisted_image = |number| SentImage {
            name: format!("image-{number}"),
            size: [model.tile[0], model.tile[1]],
            overview: false,
        };
        let images = match manifest.images.is_empty() {
            true => (1..=value_count / model.bits).map(create_unlisted_image).collect(),
            false => manifest.images.clone(),
        };
        let expected_count = images.iter().map(|image| image.count_blocks(model.tile) * model.bits).sum::<usize>();
        let max_padding = if recording.sample_type.is_some() { 0 } else { 7 };
        if expected_count == 0 || !(expected_count..=expected_count + max_padding).contains(&value_count) {
            let message = format!(
                "holds {} symbols, but this model expects whole images at {} symbols per tile",
                value_count / 2,
                model.bits / 2
            );
            return Err(Error::file(&recording.path, message));
        }
        Ok(Self { system, signal: AlignedSignal::new(recording)?, images })
    }

    /// Describes each correction of the signal, and each assumption that the receivers make about it.
    pub fn list_assumptions(&self) -> Vec<String> {
        let AlignedSignal { recording, levels, notices, .. } = &self.signal;
        let (manifest, mut notices) = (&recording.manifest, notices.clone());
        if manifest.model.is_none() {
            let [height, width, _] = self.system.data.image;
            notices.push("The signal does not name its model, so this model is assumed.".into());
            notices.extend(
                manifest
                    .images
                    .is_empty()
                    .then(|| format!("It is read as {} images of {width}x{height}.", self.images.len())),
            );
        }
        let is_as_sent = manifest.channels.is_empty() && manifest.model.is_some() && recording.sample_type.is_some();
        if levels.is_hard && !is_as_sent {
            notices.push(
                "Its values are hard decisions, so every bit has equal weight. Soft values give better answers.".into(),
            );
        } else if !levels.is_hard && manifest.channels.is_empty() {
            notices.push(format!(
                "Its channel is unknown. The receivers assume one sample per symbol, unit energy, white noise \
                 (about {:.0} dB SNR), and that any fading has been equalised.",
                levels.snr_db
            ));
        }
        if let Some(fading) = manifest.channels.iter().rfind(|channel| channel.kind != ChannelKind::Awgn) {
            for receiver in
                self.system.receivers.iter().filter(|receiver| receiver.channel.is_gain_known != fading.equalised)
            {
                let (expected, actual) = if fading.equalised { ("raw", "equalised") } else { ("equalised", "raw") };
                notices.push(format!(
                    "{} assumes {expected} symbols, but these are {actual}, after {} fading.",
                    receiver.name, fading.kind
                ));
            }
        }
        notices
    }

    /// Calls `on_image` for each image as soon as it is complete, and `on_progress` with the decoded and the total
    /// block count.
    pub fn decode(
        &self,
        device: &Device,
        mut on_image: impl FnMut(Decoded) -> Result<()>,
        mut on_progress: impl FnMut(usize, usize),
    ) -> Result<()> {
        let (tile, bits) = (self.system.data.image, self.system.settings.link.bits);
        let block_count = self.images.iter().map(|image| image.count_blocks(tile)).sum();
        let batch_size = compute_batch_size(block_count, bits.max(tile.iter().product()));
        let (soft_values, mut program) = (device.zeros(&[batch_size, 1, bits], DType::F32)?, Program::default());
        let mut outputs: Vec<(usize, bool, State)> = Vec::new();
        for (receiver_index, receiver) in self.system.receivers.iter().enumerate() {
            let [low, high] = receiver.snr.get_bounds();
            let last_channel = self.signal.recording.manifest.channels.last();
            let snr_db = last_channel.map_or(self.signal.levels.snr_db.clamp(low, high), |last| last.snr_db);
            match receiver.task.convert_output(&receiver.read(&soft_values, &(snr_db as f32).into())) {
                Some(DecodedOutput::Images(images)) => {
                    outputs.push((receiver_index, true, program.keep(device, &images)?))
                }
                Some(DecodedOutput::Logits(logits)) => {
                    outputs.push((receiver_index, false, program.keep(device, &logits)?))
                }
                None => {}
            }
        }

        let (plan, mut results, mut block_index) = (device.compile(&program)?, Vec::<Vec<f32>>::new(), 0);
        for image in &self.images {
            let create_accumulator = |(_, is_image, state): &(_, bool, State)| match is_image {
                true => Accumulator::Tiles(Mosaic::new(image.to_tiling(tile))),
                false => Accumulator::Probabilities(vec![0.0; state.elements() / batch_size]),
            };
            let mut accumulators: Vec<_> = outputs.iter().map(create_accumulator).collect();
            for image_block_index in 0..image.count_blocks(tile) {
                if block_index % batch_size == 0 {
                    let mut values = self
                        .signal
                        .read_soft_values(block_index * bits..block_count.min(block_index + batch_size) * bits)?;
                    values.resize(soft_values.elements(), 0.0);
                    soft_values.write(&values);
                    plan.run();
                    results = outputs.iter().map(|(.., state)| state.read()).collect::<Result<_>>()?;
                    on_progress(block_index, block_count);
                }
                for (accumulator, result) in accumulators.iter_mut().zip(&results) {
                    let length = result.len() / batch_size;
                    accumulator.add_block(
                        image,
                        image_block_index,
                        &result[block_index % batch_size * length..][..length],
                    );
                }
                block_index += 1;
            }
            let answers = outputs
                .iter()
                .zip(accumulators)
                .map(|((index, ..), accumulator)| (*index, accumulator.finish()))
                .collect();
            on_image(Decoded { image, answers })?;
        }
        Ok(())
    }
}

impl Accumulator {
    /// Adds the receiver's `output` for block `block_index` of `image`.
    fn add_block(&mut self, image: &SentImage, block_index: usize, output: &[f32]) {
        match (self, block_index.checked_sub(image.overview.into())) {
            (Self::Tiles(mosaic), Some(tile)) => mosaic.add(tile, output),
            (Self::Probabilities(sums), tile) if tile.is_none() || !image.overview => {
                let max_logit = output.iter().copied().fold(f32::MIN, f32::max);
                let compute_exponentials = || output.iter().map(|logit| (logit - max_logit).exp());
                let total: f32 = compute_exponentials().sum();
                sums.iter_mut().zip(compute_exponentials()).for_each(|(sum, exponential)| *sum += exponential / total);
            }
            _ => {}
        }
    }

    fn finish(self) -> Answer {
        match self {
            Self::Tiles(mosaic) => Answer::Image(mosaic.finish()),
            Self::Probabilities(sums) => {
                let total: f32 = sums.iter().sum();
                Answer::Confidences(sums.into_iter().map(|sum| sum / total).collect())
            }
        }
    }
}

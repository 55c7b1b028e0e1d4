//! Evaluating a system over a set of images and a list of SNRs.

use super::{LinkUsage, Row, Score};
use crate::data::{Batch, DeviceImages, Images, VALUES_PER_BATCH};
use crate::models::{DecodedOutput, Receiver, System, find_top_class};
use crate::radio::{ChannelKind, ChannelTransfer, Stream, quantise};
use crate::tensor::{AsyncReadback, Device, Program, Schedule, Tensor};
use crate::{Error, Result};

/// Builds the named tensors to read back from a receiver's prediction.
type SelectOutputs = fn(&Receiver, &Tensor, &Batch) -> Vec<(&'static str, Tensor)>;

/// Identifies one tensor that is read back.
#[derive(Clone, Copy)]
pub(super) struct OutputId {
    pub receiver_index: usize,
    pub name: &'static str,
}

/// The values for one batch, by SNR and then by output.
pub(super) type BatchOutputs = Vec<Vec<Vec<f32>>>;

struct OutputValues {
    output: OutputId,
    /// For each SNR, the concatenated values of all the images.
    by_snr: Vec<Vec<f32>>,
}

/// Predictions by receiver, and then by SNR.
pub struct Predictions {
    /// Each viewer's name, and the pixels of its images.
    pub viewers: Vec<(String, Vec<Vec<u8>>)>,
    /// Each classifier's labels.
    pub labels: Vec<Vec<Vec<usize>>>,
}

/// A system, the images to send through it, and the conditions.
///
/// The signs of the policy's mean are sent. An image's noise depends only on the seed and the image's index, and
/// differs between SNRs only in scale.
pub struct Evaluation<'a> {
    /// The device that holds the system's parameters.
    pub device: &'a Device,
    /// The system to evaluate.
    pub system: &'a System,
    /// The images to send.
    pub images: &'a Images,
    /// The SNRs, in dB.
    pub snrs: &'a [f64],
    /// The seed of the noise and the fading.
    pub seed: u32,
}

impl Evaluation<'_> {
    /// A row for each receiver and SNR, in that order.
    pub fn rows(&self) -> Result<Vec<Row>> {
        let scores = |receiver: &Receiver, prediction: &Tensor, batch: &Batch| receiver.task.scores(prediction, batch);
        let collected = self.collect_outputs(scores)?;
        Ok(self.build_rows(LinkUsage::new(&self.system.settings.link, self.images), |receiver_index, snr_index| {
            let receiver_outputs = collected.iter().filter(|values| values.output.receiver_index == receiver_index);
            receiver_outputs.map(|values| Score::from_values(values.output.name, &values.by_snr[snr_index])).collect()
        }))
    }

    /// `get_scores` takes the indices of a receiver and an SNR.
    pub(super) fn build_rows(&self, usage: LinkUsage, get_scores: impl Fn(usize, usize) -> Vec<Score>) -> Vec<Row> {
        let mut rows = Vec::new();
        for (receiver_index, Receiver { name, kind, channel, .. }) in self.system.receivers.iter().enumerate() {
            for (snr_index, &snr_db) in self.snrs.iter().enumerate() {
                rows.push(Row::new(name, *kind, channel.kind, snr_db, usage, get_scores(receiver_index, snr_index)));
            }
        }
        rows
    }

    /// The viewers' images and the classifiers' labels. It is intended for a few images.
    pub fn compute_predictions(&self) -> Result<Predictions> {
        let collected =
            self.collect_outputs(|receiver, prediction, _| match receiver.task.convert_output(prediction) {
                Some(DecodedOutput::Images(images)) => vec![("image", images)],
                Some(DecodedOutput::Logits(logits)) => vec![("logits", logits)],
                None => Vec::new(),
            })?;
        let to_pixels = |values: &Vec<f32>| values.iter().map(|value| (value * 255.0).round() as u8).collect();
        let to_labels =
            |logits: &Vec<f32>| logits.chunks(logits.len() / self.images.count()).map(find_top_class).collect();
        let (viewers, classifiers): (Vec<_>, Vec<_>) =
            collected.iter().partition(|values| values.output.name == "image");
        let to_named_pixels = |values: &OutputValues| {
            (
                self.system.receivers[values.output.receiver_index].name.clone(),
                values.by_snr.iter().map(to_pixels).collect(),
            )
        };
        Ok(Predictions {
            viewers: viewers.into_iter().map(to_named_pixels).collect(),
            labels: classifiers.into_iter().map(|values| values.by_snr.iter().map(to_labels).collect()).collect(),
        })
    }

    /// The approximate FLOP count of [`Evaluation::rows`] for each image.
    pub fn count_flops_per_image(&self) -> Result<u64> {
        count_forward_flops(self.device, self.system)
            .map(|[encoder, receivers]| encoder + self.snrs.len() as u64 * receivers)
    }

    /// The outputs for all the images.
    fn collect_outputs(&self, select: SelectOutputs) -> Result<Vec<OutputValues>> {
        let count = self.images.count();
        self.fit_batch_size(count, |batch_size| {
            // The last batch wraps around to the first images, whose second results are dropped.
            let get_batch = |start_index: usize| {
                Ok(self.images.select((start_index..start_index + batch_size).map(|index| index % count)))
            };
            let (mut collected, mut remaining_count) = (Vec::new(), count);
            self.send_batches(batch_size, select, (0..count).step_by(batch_size).map(get_batch), |outputs, values| {
                let new_outputs = outputs.iter().skip(collected.len());
                collected.extend(
                    new_outputs.map(|&output| OutputValues { output, by_snr: vec![Vec::new(); self.snrs.len()] }),
                );
                let image_count = remaining_count.min(batch_size);
                for (snr_index, by_output) in values.into_iter().enumerate() {
                    for (output_values, values) in collected.iter_mut().zip(by_output) {
                        output_values.by_snr[snr_index].extend(&values[..values.len() / batch_size * image_count]);
                    }
                }
                remaining_count -= image_count;
                Ok(())
            })?;
            Ok(collected)
        })
    }

    /// Calls `attempt` with a size for equal batches of `count` blocks, and halves it until they fit in memory.
    pub(super) fn fit_batch_size<T>(&self, count: usize, attempt: impl Fn(usize) -> Result<T>) -> Result<T> {
        self.validate_images()?;
        let mut max_size = VALUES_PER_BATCH / self.images.image(0).len().max(self.system.settings.link.bits);
        loop {
            match attempt(count.div_ceil(count.div_ceil(max_size.max(1)))) {
                Err(Error::Memory(_)) if max_size > 1 => self.device.gpu().synchronize()?,
                result => return result,
            }
            max_size = max_size.min(count) / 2;
        }
    }

    /// Encodes each of `batches` once, sends it at every SNR, and passes its outputs to `consume`.
    pub(super) fn send_batches(
        &self,
        batch_size: usize,
        select: SelectOutputs,
        batches: impl Iterator<Item = Result<Images>>,
        mut consume: impl FnMut(&[OutputId], BatchOutputs) -> Result<()>,
    ) -> Result<()> {
        let (device, system) = (self.device, self.system);
        let (start_index, snr_db, seed) =
            (device.state(&[], &[0u32])?, device.state(&[], &[0f32])?, device.state(&[], &[self.seed])?);
        let indices = Tensor::arange(&[batch_size]) + start_index.tensor();
        let buffer = DeviceImages::allocate(device, self.images.shape, batch_size)?;
        let batch = buffer.gather(&Tensor::arange(&[batch_size]));
        let mut encode = Program::default();
        let mut persist_tensor = |value: &Tensor| Ok(encode.keep(device, value)?.tensor());
        let sent = persist_tensor(&quantise(&system.encoder.forward(&batch.images).mean))?.reshape(&[
            batch_size,
            1,
            system.settings.link.bits,
        ]);
        let batch = batch.map(persist_tensor)?;

        let (mut send, mut receive) = (Program::default(), Program::default());
        let (mut transfers, mut results, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        let random = Stream::Evaluation.to_random(&seed, &indices);
        for (receiver_index, (receiver, random)) in system.pair_receivers_with_streams(&random).enumerate() {
            let prediction = if receiver.channel.kind == ChannelKind::Command {
                let transfer = ChannelTransfer::new(device, receiver_index, &sent, &snr_db, &random, |value| {
                    send.keep(device, value)
                })?;
                let prediction = receiver.read(&transfer.received, &snr_db);
                transfers.push(transfer);
                prediction
            } else {
                receiver.transmit_and_decode(&sent, &snr_db, &random)
            };
            for (name, result) in select(receiver, &prediction, &batch) {
                results.push(receive.keep(device, &result)?);
                outputs.push(OutputId { receiver_index, name });
            }
        }
        if results.is_empty() {
            return Ok(());
        }
        let plans = device.compile_together([&encode, &send, &receive])?;
        let (encode, send, receive) = (&plans[0], &plans[1], &plans[2]);

        let (mut readback, mut pending) = (AsyncReadback::new(&results), BatchOutputs::new());
        let mut drain_readback = |readback: &mut AsyncReadback, max_pending_count| {
            while let Some(snapshot) = readback.receive_oldest(max_pending_count)? {
                pending.push(snapshot);
                if pending.len() == self.snrs.len() {
                    consume(&outputs, std::mem::take(&mut pending))?;
                }
            }
            Ok(())
        };
        for (batch_index, images) in batches.enumerate() {
            start_index.write(&[(batch_index * batch_size) as u32]);
            buffer.fill(&images?);
            encode.run();
            for &snr in self.snrs {
                snr_db.write(&[snr as f32]);
                send.run();
                transfers.iter().try_for_each(|transfer| transfer.transmit(&system.black_box))?;
                receive.run();
                readback.request()?;
                drain_readback(&mut readback, 4)?;
            }
        }
        drain_readback(&mut readback, 0)
    }

    fn validate_images(&self) -> Result<()> {
        let (expected, images) = (self.system.data, self.images);
        if expected.image != images.shape {
            let message = format!("the model expects images of shape {:?}, got {:?}", expected.image, images.shape);
            return Err(Error::Setting(message + " (height, width, channels)"));
        }
        match expected.find_unknown_label(&images.labels).filter(|_| !self.system.has_only_viewers()) {
            Some(label) => Err(Error::Setting(format!(
                "the model has {} classes, but the data has a label {label}",
                expected.classes
            ))),
            None if images.count() == 0 => Err(Error::Setting("there are no images to evaluate".into())),
            None => Ok(()),
        }
    }
}

/// -5 to 20 dB in steps of 5, and those that the system was trained at.
pub fn list_default_snrs(system: &System) -> Vec<f64> {
    let mut snrs = vec![-5.0, 0.0, 5.0, 10.0, 15.0, 20.0];
    snrs.extend(system.receivers.iter().flat_map(|receiver| receiver.snr.get_bounds()));
    snrs.sort_by(f64::total_cmp);
    snrs.dedup();
    snrs
}

/// The FLOP count for one image in the encoder, and in all the receivers.
pub fn count_forward_flops(device: &Device, system: &System) -> Result<[u64; 2]> {
    let count_flops = |outputs: Vec<Tensor>| {
        let mut program = Program::default();
        outputs.iter().try_for_each(|output| program.keep(device, output).map(drop))?;
        Ok(Schedule::new(&program, device.target()).flops())
    };
    let image = Tensor::full(&[&[1], &system.data.image[..]].concat(), 0f32);
    let bits = Tensor::full(&[1, system.settings.link.bits], 0f32);
    let predictions = system.receivers.iter().map(|receiver| receiver.network.forward(&bits)).collect();
    Ok([count_flops(vec![system.encoder.forward(&image).mean])?, count_flops(predictions)?])
}

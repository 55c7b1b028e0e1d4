//! Evaluating a system on images that are larger than its tile. Each is sent as `encode` sends it, and scored at full
//! size.

use std::sync::Arc;

use super::evaluate::{BatchOutputs, OutputId};
use super::image_scores::{ImageScores, PhotoScorer};
use super::{Evaluation, LinkUsage, Row, Score};
use crate::Result;
use crate::data::{Batch, Images, Mosaic, TiledImage, Tiling};
use crate::models::{Receiver, TaskKind};
use crate::tensor::Tensor;

/// The SNRs are divided among passes so that the mosaics of one image have about this many pixels at most.
const MAX_MOSAIC_PIXELS: usize = 1 << 25;
const PIXELS_OUTPUT: &str = "pixels";

pub(super) struct TiledEvaluation<'a> {
    /// Its images give only the tile's shape.
    pub evaluation: Evaluation<'a>,
    pub images: &'a [(Arc<TiledImage>, u32)],
}

impl TiledEvaluation<'_> {
    /// A row for each receiver and SNR, in that order.
    pub fn compute_rows(&self) -> Result<Vec<Row>> {
        let Evaluation { system, snrs, .. } = self.evaluation;
        let pixel_counts = || self.images.iter().map(|(image, _)| image.size[0] * image.size[1]);
        let snrs_per_pass = MAX_MOSAIC_PIXELS / (pixel_counts().max().unwrap_or(1) * system.receivers.len());
        let block_count = self.images.iter().map(|(image, _)| self.count_blocks(image)).sum();
        let mut scores = Vec::new();
        for snrs in snrs.chunks(snrs_per_pass.max(1)) {
            let pass = Evaluation { snrs, ..self.evaluation };
            scores.extend(pass.fit_batch_size(block_count, |batch_size| self.run_pass(&pass, batch_size))?);
        }
        let usage = LinkUsage {
            image_count: self.images.len(),
            bit_count: block_count * system.settings.link.bits,
            value_count: pixel_counts().sum::<usize>() * system.data.image[2],
        };
        Ok(self.evaluation.build_rows(usage, |receiver_index, snr_index| {
            scores[snr_index][receiver_index].iter().map(|(name, values)| Score::from_values(name, values)).collect()
        }))
    }

    fn get_tiling(&self, image: &TiledImage) -> Tiling {
        Tiling { size: image.size, tile: self.evaluation.system.data.image }
    }

    fn has_overview(&self, image: &TiledImage) -> bool {
        self.evaluation.system.sends_overview(image.size)
    }

    fn count_blocks(&self, image: &TiledImage) -> usize {
        self.get_tiling(image).count_blocks(self.has_overview(image))
    }

    /// The blocks of all the images in order, in batches. One image is in memory at a time.
    fn iterate_batches(&self, batch_size: usize) -> impl Iterator<Item = Result<Images>> {
        let shape = self.evaluation.system.data.image;
        let mut blocks = self.images.iter().flat_map(move |(image, label)| {
            let (photo, error) =
                image.load(shape[2]).map_or_else(|error| (None, Some(error)), |photo| (Some(photo), None));
            let blocks = photo.map(|photo| self.get_tiling(image).extract_blocks(photo, self.has_overview(image)));
            blocks.into_iter().flatten().map(|pixels| Ok((pixels, *label))).chain(error.map(Err))
        });
        std::iter::from_fn(move || {
            let blocks: Result<(Vec<_>, Vec<_>)> = blocks.by_ref().take(batch_size).collect();
            let batch = blocks.map(|(pixels, labels)| {
                (!labels.is_empty()).then(|| Images { shape, pixels: pixels.concat(), labels })
            });
            batch.transpose()
        })
    }

    /// The scores by SNR and receiver. A viewer is scored on its mosaic, and any other task on an image's first block.
    fn run_pass(&self, pass: &Evaluation, batch_size: usize) -> Result<Vec<Vec<ImageScores>>> {
        let select = |receiver: &Receiver, prediction: &Tensor, batch: &Batch| match receiver.kind {
            TaskKind::Reconstruct => vec![(PIXELS_OUTPUT, prediction.clone())],
            _ => receiver.task.scores(prediction, batch),
        };
        let (scorer, receivers) = (PhotoScorer::new(pass.device)?, &pass.system.receivers);
        let mut scores = vec![vec![ImageScores::new(); receivers.len()]; pass.snrs.len()];
        let mut blocks =
            self.images.iter().flat_map(|(image, _)| (0..self.count_blocks(image)).map(move |index| (image, index)));
        // With the indices of their SNR and their output.
        let mut mosaics: Vec<(usize, usize, Mosaic)> = Vec::new();

        let consume = |outputs: &[OutputId], values: BatchOutputs| {
            for (batch_index, (image, block_index)) in blocks.by_ref().take(batch_size).enumerate() {
                let get_values = |snr_index: usize, output_index: usize| {
                    let batch_values = &values[snr_index][output_index];
                    batch_values
                        .chunks(batch_values.len() / batch_size)
                        .nth(batch_index)
                        .expect("the batch contains the block")
                };
                for (snr_index, scores) in scores.iter_mut().enumerate().filter(|_| block_index == 0) {
                    for (output_index, &OutputId { receiver_index, name }) in outputs.iter().enumerate() {
                        match receivers[receiver_index].kind {
                            TaskKind::Reconstruct => {
                                mosaics.push((snr_index, output_index, Mosaic::new(self.get_tiling(image))))
                            }
                            _ => scores[receiver_index]
                                .entry(name)
                                .or_default()
                                .extend(get_values(snr_index, output_index)),
                        }
                    }
                }
                if let Some(tile_index) = block_index.checked_sub(self.has_overview(image).into()) {
                    for (snr_index, output_index, mosaic) in &mut mosaics {
                        mosaic.add(tile_index, get_values(*snr_index, *output_index));
                    }
                }
                if block_index + 1 == self.count_blocks(image) {
                    let sent = image.load(pass.system.data.image[2])?;
                    for (snr_index, output_index, mosaic) in mosaics.drain(..) {
                        scorer.append_scores(
                            &sent,
                            &mosaic.finish(),
                            &mut scores[snr_index][outputs[output_index].receiver_index],
                        )?;
                    }
                }
            }
            Ok(())
        };
        pass.send_batches(batch_size, select, self.iterate_batches(batch_size), consume)?;
        Ok(scores)
    }
}

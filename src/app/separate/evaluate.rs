//! Sends a set of images with separate source and channel coding, and scores the received images.

use std::collections::HashMap;
use std::rc::Rc;

use super::classifier::Classifier;
use super::coding::{Coding, Rate};
use super::source::{CompressedImages, SourceCoder};
use super::transmission::{SeparateRow, Transmission};
use crate::data::Images;
use crate::radio::{Channel, LinkSettings, Qam};
use crate::run::{ImageScores, LinkUsage, Score, compute_image_scores};
use crate::tensor::Device;
use crate::{Error, Result};

/// The number of images on which the best coding is selected.
const SELECTION_IMAGE_COUNT: usize = 200;
/// The maximum size of the decoded images that are cached for other SNRs.
const MAX_CACHED_BYTES: usize = 1 << 28;

/// The channel coding to use.
#[derive(Clone, Debug)]
pub enum Delivery {
    /// Whichever of these gives the best PSNR at each SNR.
    Coded(Vec<Coding>),
    /// An ideal code at the capacity of this channel, which never fails.
    Ideal(Channel),
}

impl Delivery {
    /// The codings that fit `link`. A `qam` of `None` allows every order, and a `rate` of `None` every candidate rate.
    pub fn list_codings(qam: Option<Qam>, rate: Option<Rate>, channel: Channel, link: &LinkSettings) -> Result<Self> {
        let (orders, rates) =
            (qam.map_or(Qam::ALL.into(), |qam| vec![qam]), rate.map_or(Rate::CANDIDATES.into(), |rate| vec![rate]));
        // If neither is given, skip large constellations at low rates: a smaller one is always at least as good.
        let is_useful = |&(order, code_rate): &(Qam, Rate)| {
            qam.is_some()
                || rate.is_some()
                || order.bits_per_symbol() == 2
                || code_rate.value() >= 0.1 * order.bits_per_symbol() as f64
        };
        let pairs = orders.iter().flat_map(|&order| rates.iter().map(move |&rate| (order, rate))).filter(is_useful);
        let (codings, mut errors): (Vec<_>, Vec<_>) = pairs
            .map(|(order, rate)| Coding::new(order, rate, channel, link.count_channel_uses()))
            .partition(Result::is_ok);
        match errors.pop() {
            Some(Err(error)) if codings.is_empty() => {
                Err(Error::Setting(format!("{} bits cannot be sent: {error}", link.bits)))
            }
            _ => Ok(Self::Coded(codings.into_iter().flatten().collect())),
        }
    }
}

/// The separate-coding baseline for a set of images. An image that fails to decode or exceeds the payload is
/// replaced by the mean training image.
pub struct Separate<'a> {
    device: &'a Device,
    source: SourceCoder<'a>,
    classifier: Option<(&'a Classifier, f64)>,
    link: LinkSettings,
    seed: u32,
    /// The seed of the noise on which the best coding is selected.
    pub(crate) selection_seed: u32,
    mean_image: Vec<u8>,
    lost_scores: ImageScores,
    /// Keyed by image count and byte count. Only the latest entry for the full set is retained.
    cache: HashMap<[usize; 2], Rc<(CompressedImages, ImageScores)>>,
}

/// The result of sending some images at one SNR.
struct Attempt<'a> {
    coding: Option<&'a Coding>,
    payload_bits: usize,
    compressed: Rc<(CompressedImages, ImageScores)>,
    failed: Vec<bool>,
}

impl Attempt<'_> {
    fn is_received(&self, image: usize) -> bool {
        self.compressed.0.slices[image].is_some() && !self.failed[image]
    }
}

impl<'a> Separate<'a> {
    /// `seed` determines the noise and the fading.
    pub fn new(
        device: &'a Device,
        source: SourceCoder<'a>,
        training: &Images,
        classifier: Option<&'a Classifier>,
        link: LinkSettings,
        seed: u32,
    ) -> Result<Self> {
        let (images, mean_image) = (source.images, training.compute_mean_image());
        let with_accuracy = |classifier: &'a Classifier| {
            classifier
                .score_predictions(device, images)
                .map(|correct| (classifier, Score::from_values("accuracy", &correct).mean))
        };
        let (classifier, substitute_pixels) =
            (classifier.map(with_accuracy).transpose()?, mean_image.repeat(images.count()));
        let (lost_scores, cache) = Default::default();
        let mut separate =
            Self { device, source, classifier, link, seed, selection_seed: seed, mean_image, lost_scores, cache };
        separate.lost_scores =
            separate.compute_scores(&Images { pixels: substitute_pixels, ..images.clone() }, true)?;
        Ok(separate)
    }

    /// See [`SourceCoder::compute_min_bits`].
    pub fn compute_min_bits(&mut self) -> Result<Vec<usize>> {
        self.source.compute_min_bits()
    }

    /// Returns the viewer's row at `snr_db`, the classifier's if there is one, and the received images.
    pub fn send(&mut self, delivery: &Delivery, snr_db: f64) -> Result<(Vec<SeparateRow>, Images)> {
        self.transmit(delivery, snr_db).map(|(transmission, images)| (transmission.to_rows(), images))
    }

    pub(crate) fn transmit(&mut self, delivery: &Delivery, snr_db: f64) -> Result<(Transmission, Images)> {
        let count = self.source.images.count();
        let (attempt, channel) = match delivery {
            Delivery::Coded(codings) => {
                let best = self.select_best_coding(codings, snr_db)?;
                (self.try_coding(best, count, snr_db, self.seed)?, best.modem.channel)
            }
            Delivery::Ideal(channel) => {
                let payload_bits =
                    (self.link.count_channel_uses() as f64 * channel.compute_capacity(snr_db) + 1e-6) as usize;
                (
                    Attempt {
                        coding: None,
                        payload_bits,
                        compressed: self.compress_cached(count, payload_bits)?,
                        failed: vec![false; count],
                    },
                    *channel,
                )
            }
        };
        let (CompressedImages { images, slices }, _) = &*attempt.compressed;
        let transmission = Transmission {
            channel: channel.kind,
            snr_db,
            usage: LinkUsage::new(&self.link, images),
            scores: self.get_received_scores(&attempt),
            failed_count: attempt.failed.iter().filter(|&&failed| failed).count(),
            overflowed_count: slices.iter().filter(|slice| slice.is_none()).count(),
            payload_bits: attempt.payload_bits * count,
            qam: attempt.coding.map(|coding| coding.modem.qam),
            rate: attempt.coding.map(|coding| coding.rate.value()),
            clean_accuracy: self.classifier.map(|(_, clean_accuracy)| clean_accuracy),
        };
        let pixels = (0..count)
            .flat_map(|image| if attempt.is_received(image) { images.image(image) } else { &self.mean_image });
        Ok((transmission, Images { pixels: pixels.copied().collect(), ..images.clone() }))
    }

    /// Tries the codings below capacity by descending payload until one loses no image, which no later one can beat.
    fn select_best_coding<'c>(&mut self, codings: &'c [Coding], snr_db: f64) -> Result<&'c Coding> {
        let mut codings: Vec<_> = codings.iter().collect();
        codings.sort_by_key(|coding| std::cmp::Reverse(coding.payload_bits()));
        let capacity = self.link.count_channel_uses() as f64 * codings[0].modem.channel.compute_capacity(snr_db);
        let mut best = (codings[codings.len() - 1], f64::MIN);
        for &coding in codings.iter().filter(|coding| codings.len() > 1 && coding.payload_bits() as f64 <= capacity) {
            let count = self.source.images.count().min(SELECTION_IMAGE_COUNT);
            let attempt = self.try_coding(coding, count, snr_db, self.selection_seed)?;
            let psnr = Score::from_values("psnr_db", &self.get_received_scores(&attempt)["psnr_db"]).mean;
            if psnr > best.1 {
                best = (coding, psnr);
            }
            if !attempt.failed.contains(&true) {
                break;
            }
        }
        Ok(best.0)
    }

    fn try_coding<'c>(&mut self, coding: &'c Coding, count: usize, snr_db: f64, seed: u32) -> Result<Attempt<'c>> {
        let compressed = self.compress_cached(count, coding.payload_bits())?;
        let failed = coding.find_failures(self.device, &compressed.0.slices, snr_db, seed)?;
        Ok(Attempt { coding: Some(coding), payload_bits: coding.payload_bits(), compressed, failed })
    }

    fn compress_cached(&mut self, count: usize, bits: usize) -> Result<Rc<(CompressedImages, ImageScores)>> {
        let key = [count, bits / 8];
        if !self.cache.contains_key(&key) {
            self.cache.retain(|&[cached_count, _], _| cached_count.min(count) <= SELECTION_IMAGE_COUNT);
            if self.cache.values().map(|compressed| compressed.0.images.pixels.len()).sum::<usize>() > MAX_CACHED_BYTES
            {
                self.cache.clear();
            }
            let compressed = self.source.compress(count, bits / 8 * 8)?;
            let scores = self.compute_scores(&compressed.images, count == self.source.images.count())?;
            self.cache.insert(key, Rc::new((compressed, scores)));
        }
        Ok(self.cache[&key].clone())
    }

    fn compute_scores(&self, received: &Images, classify: bool) -> Result<ImageScores> {
        let mut scores = compute_image_scores(self.device, &self.source.images.select(0..received.count()), received)?;
        if let Some((classifier, _)) = self.classifier.filter(|_| classify) {
            scores.insert("accuracy", classifier.score_predictions(self.device, received)?);
        }
        Ok(scores)
    }

    fn get_received_scores(&self, attempt: &Attempt) -> ImageScores {
        let by_score = attempt.compressed.1.iter().zip(&self.lost_scores).map(|((name, received), (_, lost))| {
            let get_value = |image: usize| if attempt.is_received(image) { received[image] } else { lost[image] };
            (*name, (0..received.len()).map(get_value).collect())
        });
        by_score.collect()
    }
}

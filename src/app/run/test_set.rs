//! The images that are scored.

use std::num::NonZeroUsize;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tiled_evaluation::TiledEvaluation;
use super::{Evaluation, Row, compute_digest};
use crate::data::{DataSet, Images, TiledImage, Tiling};
use crate::models::System;
use crate::tensor::Device;
use crate::{Error, Result};

/// The images that a run can be evaluated on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    /// Training images that the run held out: for choosing among runs
    Validation,
    /// The test set: for final metrics
    #[default]
    Test,
}

impl std::fmt::Display for Split {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A held-out split, with at least one image.
#[derive(Clone)]
pub struct TestSet {
    /// At the model's size. For a tiled set, a sample of the tiles.
    pub images: Images,
    /// The full-size images and their labels, if any is larger than a tile. They are then scored instead of `images`.
    pub(crate) tiled_images: Option<Vec<(Arc<TiledImage>, u32)>>,
}

impl TestSet {
    /// The first `limit` images of one split of `data`.
    pub fn new(data: &DataSet, split: Split, limit: Option<NonZeroUsize>) -> Result<Self> {
        let no_validation_error =
            || Error::Setting("this run has no validation split: it trained with data.validation = false".into());
        let (images, details) = match split {
            Split::Validation => (data.validation.as_ref().ok_or_else(no_validation_error)?, &data.held_out[0]),
            Split::Test => (&data.test, &data.held_out[1]),
        };
        if images.count() == 0 {
            let cause = match details.excluded_count {
                0 => "the data has too few distinct images to hold any out".into(),
                count => format!("all {count} are also training images"),
            };
            return Err(Error::Setting(format!("there are no {split} images: {cause}; pass other images as --data")));
        }
        let limit_count = limit.map_or(usize::MAX, usize::from);
        let tiled_images =
            details.tiled_images.as_ref().map(|images| images.iter().take(limit_count).cloned().collect());
        Ok(Self { images: images.apply_limit(limit), tiled_images })
    }

    /// A row for each receiver and SNR, in that order. `seed` determines the noise and the fading.
    pub fn evaluate(&self, device: &Device, system: &System, snrs: &[f64], seed: u32) -> Result<Vec<Row>> {
        let evaluation = Evaluation { device, system, images: &self.images, snrs, seed };
        match &self.tiled_images {
            Some(images) => TiledEvaluation { evaluation, images }.compute_rows(),
            None => evaluation.rows(),
        }
    }

    /// The number of images that are scored.
    pub fn count(&self) -> usize {
        self.tiled_images.as_ref().map_or(self.images.count(), Vec::len)
    }

    /// The number of tiles that `image` is sent in.
    pub(crate) fn count_tiles(&self, image: &TiledImage) -> usize {
        Tiling { size: image.size, tile: self.images.shape }.tile_count()
    }

    /// The number of leading images that have at most `max_tile_count` tiles in total, and at least one.
    pub(crate) fn count_within(&self, max_tile_count: usize) -> NonZeroUsize {
        let count = self.tiled_images.as_ref().map_or(self.count().min(max_tile_count), |images| {
            let mut total = 0;
            let is_within = |(image, _): &&(Arc<TiledImage>, u32)| {
                total += self.count_tiles(image);
                total <= max_tile_count
            };
            images.iter().take_while(is_within).count()
        });
        NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN)
    }

    /// A digest that changes with any pixel or label.
    pub(crate) fn compute_digest(&self) -> String {
        let tiled = Vec::from_iter(self.tiled_images.iter().flatten().map(|(image, label)| (image.hash, label)));
        compute_digest(format!("{} {tiled:?}", self.images.compute_fingerprint()))
    }
}

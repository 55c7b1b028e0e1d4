//! A signal's metadata. It is stored separately from the symbols, and is not counted as channel uses.

use serde::{Deserialize, Serialize};

use super::Segment;
use super::reference::validate_reference;
use crate::Result;
use crate::data::{MAX_PIXELS, Tiling};
use crate::models::System;
use crate::radio::{ChannelKind, LinkSettings};
use crate::run::compute_digest;

/// The version of the manifest and of the tile layout in a signal.
pub const FORMAT_VERSION: u32 = 1;

/// The `semcast:` fields of a recording. Another tool may have dropped any of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// The model that encoded the signal.
    #[serde(rename = "semcast:model", skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
    /// The images, in transmission order.
    #[serde(rename = "semcast:images", skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<SentImage>,
    /// The simulated channels that the signal has passed through.
    #[serde(rename = "semcast:channels", skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<AppliedChannel>,
    /// The mean symbol energy after the last of `channels`.
    #[serde(rename = "semcast:power", skip_serializing_if = "Option::is_none")]
    pub power: Option<f64>,
    /// A short sample of the symbols as semcast wrote them, which is used only to align a capture.
    #[serde(rename = "semcast:reference", skip_serializing_if = "Vec::is_empty")]
    pub reference: Vec<Segment>,
    /// The CRC-32 of the data as semcast wrote it. Data with a different checksum is never overwritten.
    #[serde(rename = "semcast:crc32", skip_serializing_if = "Option::is_none")]
    pub crc32: Option<u32>,
    /// The format version, or 0 if none is recorded.
    #[serde(rename = "semcast:format")]
    pub format: u32,
}

impl Manifest {
    pub(super) fn validate(&self) -> Result<(), String> {
        let Manifest { model, images, channels, reference, format, .. } = self;
        if *format > FORMAT_VERSION {
            return Err(format!("is format {format}, but this semcast reads format {FORMAT_VERSION}; upgrade semcast"));
        }
        let mut sizes =
            images.iter().map(|image| image.size).chain(model.iter().map(|model| [model.tile[0], model.tile[1]]));
        if let Some([height, width]) =
            sizes.find(|[height, width]| !(1..=MAX_PIXELS).contains(&height.saturating_mul(*width)))
        {
            return Err(format!("names an image of {width}x{height}, but an image has 1 to {MAX_PIXELS} pixels"));
        }
        let snrs = channels
            .iter()
            .try_for_each(|channel| crate::radio::Snr::Fixed(channel.snr_db).validate("snr_db in semcast:channels"));
        snrs.and(model.iter().try_for_each(|model| LinkSettings { bits: model.bits }.validate()))
            .map_err(|error| error.to_string())?;
        validate_reference(reference)
    }
}

/// The encoder of a signal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// A checksum of the encoder's parameters. Runs that share an encoder, as with `--from`, can decode the same
    /// signals.
    pub encoder: String,
    /// The height, width and channels of a tile.
    pub tile: [usize; 3],
    /// The bits per tile.
    pub bits: usize,
}

impl Model {
    pub(super) fn from_system(system: &System) -> Result<Self> {
        let values: Vec<Vec<u32>> =
            system.encoder.parameters.iter().map(|parameter| parameter.export()).collect::<Result<_>>()?;
        let encoder = compute_digest(bytemuck::cast_slice(&values.concat()));
        Ok(Self { encoder, tile: system.data.image, bits: system.settings.link.bits })
    }
}

/// One image of a signal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentImage {
    /// The file name, or the path relative to the directory that was encoded.
    pub name: String,
    /// The height and width.
    pub size: [usize; 2],
    /// Whether the full image, scaled to one tile, is sent before its tiles. Classifiers are trained on such views.
    pub overview: bool,
}

impl SentImage {
    pub(super) fn new(name: String, size: [usize; 2], system: &System) -> Self {
        Self { name, size, overview: system.sends_overview(size) }
    }

    pub(super) fn to_tiling(&self, tile: [usize; 3]) -> Tiling {
        Tiling { size: self.size, tile }
    }

    /// Counts the image's blocks of bits: one per tile, and one for the overview.
    pub fn count_blocks(&self, tile: [usize; 3]) -> usize {
        self.to_tiling(tile).count_blocks(self.overview)
    }
}

/// A simulated channel.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedChannel {
    /// The type of fading, if any.
    pub kind: ChannelKind,
    /// Es/N0 in dB.
    pub snr_db: f64,
    /// Whether the fading has been equalised with perfect channel state information.
    pub equalised: bool,
    /// The random seed of the noise and the fading.
    pub seed: u32,
}

//! The metadata of a model or a checkpoint: its cycle count and its training data.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::TensorFile;
use crate::data::{AppliedRange, DataSet, DataShape, ModelData, SplitMethod, TrainingImages, normalize_name};
use crate::error::InFile;
use crate::{Error, Result};

/// A safetensors header is limited to 100 MB, which fits this many bytes in Base64 with a margin.
const MAX_RECORD_BYTES: usize = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Provenance {
    pub cycles: usize,
    pub data: DataShape,
    /// The fingerprint of the training split.
    pub fingerprint: u32,
    /// A resumed run keeps this count, so that its memory use and its rounding are unchanged.
    pub micro_batches: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub class_names: Vec<String>,
    #[serde(default)]
    pub split_method: SplitMethod,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_split_directories: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pixel_ranges: Vec<AppliedRange>,
    /// Absent from the models of earlier releases, whose training images are recovered from their data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub training_images: Option<EncodedImages>,
}

/// [`TrainingImages`] in Base64.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct EncodedImages {
    /// Little-endian.
    hashes: String,
    sketches: String,
}

impl EncodedImages {
    fn encode(images: &TrainingImages) -> Result<Self> {
        let hashes = Vec::from_iter(images.hashes.iter().flat_map(|hash| hash.to_le_bytes()));
        let Some(remaining_bytes) = MAX_RECORD_BYTES.checked_sub(hashes.len()) else {
            let (count, limit) = (images.hashes.len(), MAX_RECORD_BYTES / 8);
            return Err(Error::Setting(format!(
                "the training images have {count} hashes, but a model stores at most {limit}"
            )));
        };
        let sketches = Vec::from_iter(images.sketches.iter().take(remaining_bytes / 16).flatten().copied());
        Ok(Self { hashes: BASE64_STANDARD.encode(hashes), sketches: BASE64_STANDARD.encode(sketches) })
    }

    pub fn decode(&self) -> Result<TrainingImages, String> {
        let decode =
            |text| BASE64_STANDARD.decode(text).map_err(|error| format!("its training_images are damaged: {error}"));
        Ok(TrainingImages {
            hashes: decode(&self.hashes)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
            sketches: decode(&self.sketches)?.as_chunks().0.iter().copied().collect(),
        })
    }
}

impl Provenance {
    /// The provenance before the first cycle. `inherited` are the training images of the parent run.
    pub fn new(data: &DataSet, mut inherited: TrainingImages, micro_batches: usize) -> Result<Self> {
        let (model_data, fingerprint) = (&data.model_data, data.train.compute_fingerprint());
        inherited.merge(&model_data.training_images);
        // A program may have replaced the images after loading them.
        if fingerprint != model_data.fingerprint {
            inherited.add_images(&data.train);
        }
        Ok(Self {
            cycles: 0,
            data: data.shape,
            fingerprint,
            micro_batches,
            class_names: data.class_names.clone(),
            split_method: model_data.split_method,
            ignores_split_directories: model_data.ignores_split_directories,
            pixel_ranges: model_data.ranges.clone(),
            training_images: Some(EncodedImages::encode(&inherited)?),
        })
    }

    pub fn from_file(file: &TensorFile) -> Result<Self> {
        let mut provenance: Self = file.parse_metadata()?;
        provenance.class_names.iter_mut().for_each(|name| *name = normalize_name(&name));
        provenance.data.validate().in_file(&file.path).map(|()| provenance)
    }

    /// Its `training_images` are empty if none were stored.
    pub fn to_model_data(&self) -> Result<ModelData, String> {
        Ok(ModelData {
            shape: self.data,
            class_names: self.class_names.clone(),
            fingerprint: self.fingerprint,
            split_method: self.split_method,
            ignores_split_directories: self.ignores_split_directories,
            ranges: self.pixel_ranges.clone(),
            training_images: self.training_images.as_ref().map(EncodedImages::decode).transpose()?.unwrap_or_default(),
        })
    }
}

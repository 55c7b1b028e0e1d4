//! SigMF metadata.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Manifest;

pub const METADATA_EXTENSION: &str = "sigmf-meta";
pub const DATA_EXTENSION: &str = "sigmf-data";

/// The fields of a .sigmf-meta file that locate the samples.
#[derive(Deserialize)]
pub struct Metadata {
    pub global: Global,
    #[serde(default)]
    pub captures: Vec<Capture>,
}

#[derive(Deserialize)]
pub struct Global {
    #[serde(rename = "core:datatype")]
    pub datatype: String,
    #[serde(rename = "core:num_channels")]
    pub channel_count: Option<u64>,
    #[serde(rename = "core:dataset")]
    pub dataset: Option<String>,
    #[serde(rename = "core:trailing_bytes", default)]
    pub trailing_bytes: u64,
    /// The index of the file's first sample, in a recording that is split over files.
    #[serde(rename = "core:offset", default)]
    pub offset: u64,
    #[serde(flatten)]
    pub manifest: Manifest,
}

#[derive(Deserialize)]
pub struct Capture {
    #[serde(rename = "core:sample_start", default)]
    pub sample_start: u64,
    #[serde(rename = "core:header_bytes", default)]
    pub header_bytes: u64,
}

/// Builds the metadata of a cf32_le recording with one sample per symbol. Each image gets an annotation for other
/// tools.
pub fn build_metadata(manifest: &Manifest) -> Value {
    let mut global = json!({
        "core:datatype": "cf32_le",
        "core:version": "1.2.0",
        "core:recorder": concat!("semcast ", env!("CARGO_PKG_VERSION")),
        "core:description": "4-QAM symbols of unit energy, one sample each",
        "core:extensions": [{ "name": "semcast", "version": "1.0.0", "optional": true }],
    });
    if let (Value::Object(global), Value::Object(fields)) = (&mut global, json!(manifest)) {
        global.extend(fields);
    }
    let (mut annotations, mut start) = (Vec::new(), 0);
    for (image, model) in manifest.images.iter().zip(manifest.model.iter().cycle()) {
        let count = image.count_blocks(model.tile) * model.bits / 2;
        annotations.push(json!({ "core:sample_start": start, "core:sample_count": count, "core:label": image.name }));
        start += count;
    }
    json!({ "global": global, "captures": [{ "core:sample_start": 0 }], "annotations": annotations })
}

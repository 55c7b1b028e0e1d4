//! The evaluation settings of a saved run: the options of `semcast eval`, and a sweep's `[eval]` table.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::{Row, Split, TestSet, list_default_snrs};
use crate::Result;
use crate::data::DataSet;
use crate::models::System;
use crate::radio::{ChannelKind, Snr};
use crate::tensor::Device;

/// The settings of an evaluation. The default is the entire test set, over each receiver's configured channel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EvalSettings {
    /// The SNRs, in dB. If it is empty, [`list_default_snrs`] gives them.
    #[serde(deserialize_with = "deserialize_snr_list")]
    pub snr: Vec<f64>,
    /// Overrides the channel of every receiver.
    pub channel: Option<ChannelKind>,
    /// The images to send.
    pub split: Split,
    /// The maximum number of images.
    pub limit: Option<NonZeroUsize>,
}

impl EvalSettings {
    /// The images of `data` that are sent.
    pub fn select_images(&self, data: &DataSet) -> Result<TestSet> {
        TestSet::new(data, self.split, self.limit)
    }

    /// Sends `images` through `system`, after setting its channels to `channel` if that is given.
    pub fn compute_rows(&self, device: &Device, system: &mut System, images: &TestSet, seed: u32) -> Result<Vec<Row>> {
        system
            .receivers
            .iter_mut()
            .for_each(|receiver| receiver.channel.kind = self.channel.unwrap_or(receiver.channel.kind));
        let snrs = if self.snr.is_empty() { &list_default_snrs(system) } else { &self.snr };
        images.evaluate(device, system, snrs, seed)
    }
}

/// A number, a list, or text as the command line takes it.
fn deserialize_snr_list<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<f64>, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    match value.as_str().map_or_else(|| value.to_string(), str::to_owned).trim_matches(['[', ']']) {
        "" => Ok(Vec::new()),
        text => Snr::parse_list(text).map_err(serde::de::Error::custom),
    }
}

//! The settings of one receiver.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::custom::Custom;
use super::deep_jscc::{DeepJscc, NearestSubspace};
use super::task::{Classify, ImageLoss, Reconstruct, Task, TaskKind};
use crate::data::DataShape;
use crate::error::require_within;
use crate::radio::{Channel, ChannelKind, LinkSettings, Snr};
use crate::tensor::Device;
use crate::{Error, Result};

/// The `[receivers.NAME]` settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReceiverSettings {
    /// The receiver's task.
    pub task: TaskKind,
    /// See [`ReceiverSettings::use_custom`].
    #[serde(skip)]
    pub custom: Custom<dyn Task>,
    /// What a viewer minimises, if not the mean squared error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<ImageLoss>,
    /// A classifier's groups of labels by name, if it predicts a label's group rather than the label.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub groups: IndexMap<String, Vec<u32>>,
    /// The minimum required values of some of its scores, at its training SNR.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty", deserialize_with = "deserialize_targets")]
    pub target: IndexMap<String, f64>,
    /// Whether training leaves its parameters unchanged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
    /// See [`Channel::kind`].
    #[serde(default)]
    pub channel: ChannelKind,
    /// The training SNR.
    #[serde(default = "default_snr_db")]
    pub snr_db: Snr,
    /// See [`Channel::rician_k`].
    #[serde(default = "default_rician_k")]
    pub rician_k: f64,
    /// See [`Channel::coherence`].
    #[serde(default = "default_coherence")]
    pub coherence: usize,
    /// See [`Channel::is_gain_known`].
    #[serde(default = "default_channel_known")]
    pub channel_known: bool,
    /// Its relative weight under fixed weighting, and the relative norm of its weighted gradient under balanced.
    #[serde(default = "default_priority")]
    pub priority: f64,
}

fn deserialize_targets<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<IndexMap<String, f64>, D::Error> {
    let message = "a target must name its score, as in target.psnr_db = 17 or target.accuracy = 0.97";
    IndexMap::deserialize(deserializer).map_err(|_| serde::de::Error::custom(message))
}

fn default_snr_db() -> Snr {
    Snr::Fixed(0.0)
}

fn default_rician_k() -> f64 {
    Channel::from_kind(ChannelKind::Rician).rician_k
}

fn default_coherence() -> usize {
    1
}

fn default_priority() -> f64 {
    1.0
}

fn default_channel_known() -> bool {
    true
}

impl ReceiverSettings {
    /// Gives the receiver a user-defined task.
    pub fn use_custom(&mut self, task: impl Task + Clone + Send + Sync + 'static) {
        (self.task, self.loss, self.groups) = (TaskKind::Custom, None, IndexMap::new());
        self.custom = Custom::<dyn Task>::new(move || Box::new(task.clone()));
    }

    pub(super) fn to_channel(&self) -> Channel {
        Channel {
            kind: self.channel,
            rician_k: self.rician_k,
            coherence: self.coherence,
            is_gain_known: self.channel_known,
        }
    }

    /// The task of the receiver called `name`, for `data`.
    pub(super) fn create_task(
        &self,
        device: &Device,
        name: &str,
        data: DataShape,
        deep_jscc: Option<DeepJscc>,
    ) -> Result<Box<dyn Task>> {
        let classifier = match self.task {
            TaskKind::Reconstruct => return Ok(Box::new(Reconstruct(self.loss.unwrap_or_default()))),
            TaskKind::Custom => return self.custom.instantiate(&format!("receivers.{name}.task")),
            TaskKind::Classify if data.classes == 0 => {
                return Err(Error::Setting(format!("receivers.{name} is a classifier, but the data has no labels")));
            }
            TaskKind::Classify if self.groups.is_empty() => Classify::default(),
            TaskKind::Classify => {
                Classify::with_groups(device, &format!("receivers.{name}.groups"), &self.groups, data.classes)?
            }
        };
        Ok(match deep_jscc {
            Some(settings) => {
                Box::new(NearestSubspace { class_count: classifier.get_class_count(data), classifier, settings })
            }
            None => Box::new(classifier),
        })
    }

    fn validate_task(&self, name: &str) -> Result<()> {
        let reject = |key: &str, message: &str| Err(Error::Setting(format!("receivers.{name}.{key} {message}")));
        match self.task {
            TaskKind::Reconstruct if !self.groups.is_empty() => return reject("groups", "is only for classifiers"),
            TaskKind::Classify if self.loss.is_some() => return reject("loss", "is only for viewers"),
            _ => {}
        }
        for (score, &target) in &self.target {
            let ranges = self.task.get_target_ranges();
            let Some((_, [min, max])) = ranges.iter().find(|(name, _)| name == score) else {
                let names: Vec<_> = ranges.iter().map(|&(name, _)| name).collect();
                let expected = if names.is_empty() { "no score of this task".into() } else { names.join(" or ") };
                return reject("target", &format!("can be for {expected}, but not `{score}`"));
            };
            require_within(&format!("receivers.{name}.target.{score}"), target, *min, *max)?;
        }
        Ok(())
    }

    pub(super) fn validate(&self, name: &str, link: &LinkSettings) -> Result<()> {
        // The name becomes part of dotted keys and of tensor names.
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) {
            return Err(Error::Setting(format!(
                "a receiver's name may contain only letters, digits, _ and -, but it is {name:?}"
            )));
        }
        self.validate_task(name)?;
        self.snr_db.validate(&format!("receivers.{name}.snr_db"))?;
        require_within(&format!("receivers.{name}.priority"), self.priority, 1e-6, 1e6)?;
        require_within(&format!("receivers.{name}.rician_k"), self.rician_k, 0.0, 1e6)?;
        require_within(
            &format!("receivers.{name}.coherence, in symbols,"),
            self.coherence,
            1,
            link.count_channel_uses(),
        )
    }
}

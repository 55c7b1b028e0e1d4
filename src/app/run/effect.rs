//! Detecting settings that other settings make ineffective.

use super::Config;
use crate::Error;
use crate::models::{BitMapping, ReceiverSettings, TaskKind};
use crate::radio::ChannelKind;
use crate::train::{TrainSettings, WeightingRule};

/// The keys of `[train]` that only the policy of Algorithm 1 reads.
const POLICY_KEYS: [&str; 11] = [
    "inner_steps",
    "keep_inner",
    "samples",
    "reward",
    "ratio",
    "actor",
    "aux",
    "sigma",
    "clip",
    "beta",
    "critic_width",
];

/// A setting that was changed, but that has no effect given the other settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IneffectiveSetting {
    /// Its dotted key.
    pub key: String,
    /// The other setting that disables it, as a clause.
    pub cause: String,
    /// The settings file that changed it, if an override did not.
    pub file: Option<String>,
}

impl IneffectiveSetting {
    pub(crate) fn into_error(self) -> Error {
        let prefix = self.file.map(|file| format!("{file}: ")).unwrap_or_default();
        Error::Setting(format!("{prefix}{} has no effect while {}", self.key, self.cause))
    }
}

impl Config {
    /// The setting that leaves the dotted `key` without effect on the trained model, as a clause.
    pub(crate) fn find_disabling_setting(&self, key: &str) -> Option<String> {
        match Vec::from_iter(key.split('.'))[..] {
            ["train", key] => check_train_key(&self.train, key),
            ["receivers", name, key] => self.check_receiver_key(self.receivers.get(name)?, name, key),
            ["model", "swin", "token_values"] => (self.model.swin.as_ref()?.mapping == BitMapping::Tokens)
                .then(|| "model.swin.mapping is \"tokens\"".into()),
            // Other widths have an effect even without a receiver of their task, since a receiver that is added later
            // is built from them.
            ["model", _, "classifier"] => {
                let has_custom_task = self.receivers.values().any(|receiver| receiver.task == TaskKind::Custom);
                (self.model.deep_jscc.is_some() && !has_custom_task)
                    .then(|| "train.scheme is \"deep-jscc\", which classifies by subspaces".into())
            }
            _ => None,
        }
    }

    fn check_receiver_key(&self, receiver: &ReceiverSettings, name: &str, key: &str) -> Option<String> {
        let has_fading = matches!(receiver.channel, ChannelKind::Rayleigh | ChannelKind::Rician);
        let describe_channel =
            |required: &str| format!("receivers.{name}.channel is \"{}\" and not {required}", receiver.channel);
        let weighting = self.train.weighting;
        Some(match key {
            "rician_k" if receiver.channel != ChannelKind::Rician => describe_channel("\"rician\""),
            "coherence" | "channel_known" if !has_fading => describe_channel("\"rayleigh\" or \"rician\""),
            "loss" if receiver.frozen => format!("receivers.{name} is frozen; --fine-tune trains it"),
            "priority" if self.train.freeze_encoder => FROZEN_ENCODER.into(),
            "priority" if self.receivers.len() == 1 => "there is only one receiver".into(),
            "priority" if matches!(weighting, WeightingRule::Paper | WeightingRule::Equal | WeightingRule::Mgda) => {
                format!("train.weighting is \"{weighting}\", which does not use priorities")
            }
            _ => return None,
        })
    }
}

const FROZEN_ENCODER: &str = "the encoder is frozen; --fine-tune trains it";

fn check_train_key(train: &TrainSettings, key: &str) -> Option<String> {
    let (weighting, is_policy_key) = (train.weighting, POLICY_KEYS.contains(&key));
    // Only the rules that update the task weights by gradient read the encoder's copy after its inner steps.
    let updates_weights = matches!(weighting, WeightingRule::Paper | WeightingRule::Forum);
    let discards_inner_steps = !updates_weights && !train.keep_inner;
    Some(match key {
        "warm_up" if !train.cosine => "train.cosine is false".into(),
        "scheme" | "weighting" | "weights_lr" | "sign_slope" if train.freeze_encoder => FROZEN_ENCODER.into(),
        _ if is_policy_key && train.freeze_encoder => FROZEN_ENCODER.into(),
        _ if is_policy_key && train.is_end_to_end() => {
            format!("train.scheme is \"{}\" and not \"trirl\"", train.scheme)
        }
        "beta" | "weights_lr" if !updates_weights => {
            format!("train.weighting is \"{weighting}\" and not \"paper\" or \"forum\"")
        }
        "sign_slope" if train.aux == 0.0 && !train.is_end_to_end() => "train.aux is 0".into(),
        "reward" | "ratio" | "clip" | "critic_width" if train.actor == 0.0 => "train.actor is 0".into(),
        "critic_width" if train.samples > 1 => "train.samples is above 1, which needs no critic".into(),
        "clip" | "keep_inner" if train.inner_steps == 1 && !updates_weights => {
            format!("train.inner_steps is 1 and train.weighting is \"{weighting}\"")
        }
        // A change to one inner step is allowed, since it avoids computing the discarded ones.
        "clip" | "inner_steps" if train.inner_steps > 1 && discards_inner_steps => {
            format!("train.keep_inner is false and train.weighting is \"{weighting}\"")
        }
        _ => return None,
    })
}

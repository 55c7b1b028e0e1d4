//! A run's settings, as stored in `config.toml`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toml::Table;

use super::suggest_spelling;
use crate::data::DataSettings;
use crate::models::{ModelSettings, ReceiverSettings, SystemSettings, TaskKind};
use crate::radio::LinkSettings;
use crate::train::{Scheme, TrainSettings};
use crate::{Error, Result};

/// The version of a run directory's files.
pub(super) const FORMAT: i64 = 1;

/// Every setting of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The version of the run directory's files.
    pub format: i64,
    /// The run's name in result tables: the preset or file, and the overrides.
    pub recipe: String,
    /// The parent run, whose encoder and receivers initialise this one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<std::path::PathBuf>,
    /// The `[data]` table.
    pub data: DataSettings,
    /// The `[link]` table.
    pub link: LinkSettings,
    /// The `[model]` table.
    pub model: ModelSettings,
    /// The `[train]` table.
    pub train: TrainSettings,
    /// The `[receivers.NAME]` tables, in order.
    pub receivers: IndexMap<String, ReceiverSettings>,
}

impl Config {
    /// The settings of the networks and channels.
    pub fn to_system_settings(&self) -> SystemSettings {
        SystemSettings { link: self.link.clone(), model: self.model.clone(), receivers: self.receivers.clone() }
    }

    /// Removes the classifiers, as unlabelled data requires, and returns their names.
    pub fn remove_classifiers(&mut self) -> Result<Vec<String>> {
        let is_classifier = |_: &String, receiver: &mut ReceiverSettings| receiver.task == TaskKind::Classify;
        let removed: Vec<_> = self.receivers.extract_if(.., is_classifier).map(|(name, _)| name).collect();
        if self.receivers.is_empty() {
            return Err(Error::Setting("every receiver is a classifier, but the data has no labels".into()));
        }
        Ok(removed)
    }

    /// Deserialises and validates a complete table.
    pub(super) fn from_table(table: Table) -> Result<Self> {
        if let Some(format) = table.get("format").and_then(toml::Value::as_integer).filter(|&format| format != FORMAT) {
            return Err(Error::Setting(format!(
                "the settings have format {format}, but this semcast reads format {FORMAT}; upgrade semcast"
            )));
        }
        require_receiver_tasks(&table)?;
        let mut config: Self = serde_path_to_error::deserialize(table).map_err(|error| {
            let message = error.inner().message();
            // serde's message quotes the actual name, and then each expected one.
            let mut quoted = message.split('`').skip(1).step_by(2);
            let hint =
                quoted.next().filter(|_| message.starts_with("unknown")).map(|actual| suggest_spelling(actual, quoted));
            Error::Setting(format!("{}: {message}{}", error.path(), hint.unwrap_or_default()))
        })?;
        if config.train.scheme == Scheme::DeepJscc && config.from.is_none() {
            config.model.deep_jscc.get_or_insert_default();
        }
        // Adam changes each weight by about `lr`, so the change in a receiver's first-layer output is proportional to
        // `link.bits`.
        if let Some(reference_bits) = config.train.lr_bits.take() {
            config.train.lr /= (config.link.bits as f64 / reference_bits.get() as f64).clamp(1.0, 16.0);
        }
        config.train.validate_for_model(&config.model)?;
        config.data.validate()?;
        config.to_system_settings().validate()?;
        config.train.validate()?;
        if config.from.is_none()
            && (config.train.freeze_encoder || config.receivers.values().any(|receiver| receiver.frozen))
        {
            return Err(Error::Setting(
                "train.freeze_encoder and receivers.NAME.frozen need a parent run: pass --from RUN".into(),
            ));
        }
        Ok(Self { model: config.model.with_explicit_widths(), ..config })
    }
}

/// A receiver without a `task` is usually a misspelt name, which serde would report as a missing field.
fn require_receiver_tasks(table: &Table) -> Result<()> {
    let Some(receivers) = table.get("receivers").and_then(toml::Value::as_table) else { return Ok(()) };
    let valid_names =
        Vec::from_iter(receivers.keys().map(String::as_str).filter(|&name| receivers[name].get("task").is_some()));
    for (name, settings) in receivers.iter().filter(|(name, _)| !valid_names.contains(&name.as_str())) {
        let message = match settings.as_table() {
            // serde names a misspelt `task`.
            Some(settings) if settings.keys().any(|key| !suggest_spelling(key, ["task"]).is_empty()) => continue,
            Some(_) => {
                format!("a new one needs receivers.{name}.task{}", suggest_spelling(name, valid_names.iter().copied()))
            }
            None => format!("a receiver's setting is receivers.NAME.{name}"),
        };
        let alternatives =
            if valid_names.is_empty() { String::new() } else { format!(" among {}", valid_names.join(", ")) };
        return Err(Error::Setting(format!("there is no receiver `{name}`{alternatives}, and {message}")));
    }
    Ok(())
}

//! The settings of a run that is initialised from a parent run.

use toml::{Table, Value};

use super::layers::Layers;
use super::recipe::Recipe;
use super::{Config, Overrides, Run};
use crate::error::InFile;
use crate::{Error, Result};

impl Config {
    /// The settings of `parent`, overridden by a preset's `[train]`, a file and `overrides`. Unless `fine_tune` is set,
    /// its encoder and its receivers are frozen.
    pub fn from_parent_run(parent: &Run, recipe: Option<&str>, overrides: &Overrides, fine_tune: bool) -> Result<Self> {
        let Recipe { base, mut file_settings, name } = recipe.map(Recipe::open).transpose()?.unwrap_or_default();
        let mut config = parent.config.clone();
        if let Some(preset) = base {
            config.train = preset["train"].clone().try_into().expect("a preset's settings are valid");
        }
        config.set_frozen(!fine_tune);

        let mut base = Table::try_from(&config).in_file(&parent.directory)?;
        let file = recipe.filter(|_| !file_settings.is_empty());
        file_settings.remove("from");
        base.insert("from".into(), Value::try_from(&parent.directory).in_file(&parent.directory)?);
        if fine_tune {
            remove_frozen_flags(&mut file_settings);
        }
        let mode = if fine_tune { "fine-tuned" } else { "late receivers" };
        let layers = Layers {
            base,
            file_settings,
            file,
            recipe: format!("{}; then {mode} {name}", parent.config.recipe).trim_end().to_owned(),
            parent: Some(Table::try_from(&parent.config).in_file(&parent.directory)?),
        };
        let (config, ineffective) = layers.assemble(overrides)?;
        if fine_tune && (config.train.freeze_encoder || config.receivers.values().any(|receiver| receiver.frozen)) {
            return Err(Error::Setting(
                "train.freeze_encoder and receivers.NAME.frozen have no effect with --fine-tune".into(),
            ));
        }
        config.require_compatible_with_parent(parent)?;
        ineffective.into_iter().next().map_or(Ok(config), |setting| Err(setting.into_error()))
    }

    fn set_frozen(&mut self, frozen: bool) {
        self.train.freeze_encoder = frozen;
        self.receivers.values_mut().for_each(|receiver| receiver.frozen = frozen);
    }

    /// Fails if the parameters of `parent` would have other shapes or another meaning under these settings.
    pub(super) fn require_compatible_with_parent(&self, parent: &Run) -> Result<()> {
        let (parent_config, parent_path) = (&parent.config, parent.directory.display());
        let reject_change =
            |key: &str| Err(Error::Setting(format!("{key} must stay as it is in the parent run {parent_path}")));
        if self.link != parent_config.link {
            return reject_change("link.bits");
        }
        if self.model != parent_config.model {
            return reject_change("[model]");
        }
        for (name, receiver) in &self.receivers {
            match parent_config.receivers.get(name) {
                Some(parent_receiver) if parent_receiver.task != receiver.task => {
                    return reject_change(&format!("receivers.{name}.task"));
                }
                Some(parent_receiver) if !parent_receiver.groups.iter().eq(&receiver.groups) => {
                    return reject_change(&format!("receivers.{name}.groups"));
                }
                Some(parent_receiver) if receiver.frozen && parent_receiver.snr_db != receiver.snr_db => {
                    return reject_change(&format!("receivers.{name}.snr_db"));
                }
                None if receiver.frozen => {
                    return Err(Error::Setting(format!(
                        "receivers.{name} is frozen, but {parent_path} has no such receiver"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// A file may be the config of a run that was frozen.
fn remove_frozen_flags(settings: &mut Table) {
    if let Some(Value::Table(train)) = settings.get_mut("train") {
        train.remove("freeze_encoder");
    }
    for (_, receiver) in settings.get_mut("receivers").and_then(Value::as_table_mut).into_iter().flatten() {
        receiver.as_table_mut().map(|receiver| receiver.remove("frozen"));
    }
}

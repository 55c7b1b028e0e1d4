//! Merging the layers of settings, and detecting which keys the user changed.

use toml::{Table, Value};

use super::config::FORMAT;
use super::overrides::parse_setting;
use super::presets::PRESETS;
use super::tables::{DottedValues, flatten_table, get_value, merge, replace_value};
use super::{Config, IneffectiveSetting, Overrides, Run, expand_home};
use crate::error::InFile;
use crate::train::TrainSettings;
use crate::{Error, Result};

/// An option in `[train]` that needs other values than the presets' for some keys.
struct Dependency {
    is_selected: fn(&Table) -> bool,
    /// Each replaces the preset's value.
    defaults: &'static str,
    /// A key, and the value that replaces a preset's 0.
    zero_replacement: (&'static str, i64),
}

const DEPENDENCIES: [Dependency; 3] = [
    Dependency {
        is_selected: |train| train.get("weighting").and_then(Value::as_str) == Some("forum"),
        defaults: "keep_inner = false\nweights_lr = 0.1",
        zero_replacement: ("kappa", 1),
    },
    Dependency {
        is_selected: |train| train.get("weighting").and_then(Value::as_str) == Some("paper"),
        defaults: "",
        zero_replacement: ("kappa", 1),
    },
    Dependency {
        is_selected: |train| is_zero(train.get("aux")),
        defaults: "samples = 8\nsigma = 0.6",
        zero_replacement: ("actor", 1),
    },
];

/// The layers of settings below the overrides.
pub(super) struct Layers<'a> {
    /// A preset with its scheme, or the settings of a parent run.
    pub base: Table,
    /// The settings of a file. Empty if there is none.
    pub file_settings: Table,
    pub file: Option<&'a str>,
    /// The run's name in result tables, without the overrides.
    pub recipe: String,
    /// The settings of a parent run, whose values a file may repeat.
    pub parent: Option<Table>,
}

impl Layers<'_> {
    /// The config with `overrides` applied, and the changed settings that have no effect in it.
    pub fn assemble(&self, overrides: &Overrides) -> Result<(Config, Vec<IneffectiveSetting>)> {
        let settings: Vec<_> = overrides.set.iter().map(|setting| parse_setting(setting)).collect::<Result<_>>()?;
        let mut with_file = self.base.clone();
        merge(&mut with_file, self.file_settings.clone());

        let mut table = with_file.clone();
        // Merged before the flags, so that these apply to any receiver that a setting adds, and again to override them.
        settings.iter().for_each(|setting| merge(&mut table, setting.clone()));
        let mut changes = overrides.apply_flags(&mut table)?;
        settings.iter().for_each(|setting| merge(&mut table, setting.clone()));
        let set_values: DottedValues = settings.iter().flat_map(flatten_table).collect();
        self.apply_dependent_defaults(&mut table, &with_file, &set_values);

        changes.extend(overrides.set.iter().cloned());
        let suffix = if changes.is_empty() { String::new() } else { format!(" with {}", changes.join(", ")) };
        table.entry("format").or_insert(FORMAT.into());
        table.insert("recipe".into(), format!("{}{suffix}", self.recipe).into());
        // An error names the file only if no `--set` override can have caused it.
        let mut config = Config::from_table(table.clone()).map_err(|error| match (error, self.file) {
            (Error::Setting(message), Some(file)) if overrides.set.is_empty() => {
                Error::Setting(format!("{file}: {message}"))
            }
            (other, _) => other,
        })?;
        let ineffective = self.find_ineffective(&config, &table, &with_file, &set_values);

        // Paths are made absolute, since a run may be opened from any working directory.
        for path in config.data.path.iter_mut().chain(config.from.iter_mut().filter(|from| !Run::is_built_in(from))) {
            *path = std::path::absolute(expand_home(path, "".as_ref())?).in_file(path)?;
        }
        Ok((config, ineffective))
    }

    /// Whether the file is a run's `config.toml`, which contains every value that the run used or inherited.
    fn is_stored_config(&self) -> bool {
        self.file_settings.contains_key("format") && self.file_settings.contains_key("recipe")
    }

    fn apply_dependent_defaults(&self, table: &mut Table, with_file: &Table, set_values: &DottedValues) {
        let Some(Value::Table(train)) = table.get_mut("train") else { return };
        for Dependency { is_selected, defaults, zero_replacement: (zero_key, replacement) } in DEPENDENCIES {
            let is_selected_in = |layer: &Table| layer.get("train").and_then(Value::as_table).is_some_and(is_selected);
            let is_from_file = is_selected_in(with_file);
            if !is_selected(train) || is_from_file && (is_selected_in(&self.base) || self.is_stored_config()) {
                continue;
            }
            // Under an override, a file with a complete [train] is treated as a preset.
            let keeps_file_values = is_from_file || !has_complete_train_table(&self.file_settings);
            let mut defaults: Table = defaults.parse().expect("the defaults are valid TOML");
            defaults.extend(is_zero(train.get(zero_key)).then(|| (zero_key.to_owned(), replacement.into())));
            defaults.retain(|key, _| {
                let key = format!("train.{key}");
                let is_in_file = keeps_file_values && get_value(&self.file_settings, &key).is_some();
                !is_in_file && !set_values.contains_key(&key)
            });
            train.extend(defaults);
        }
    }

    /// `config` was deserialised from the merged `table`.
    fn find_ineffective(
        &self,
        config: &Config,
        table: &Table,
        with_file: &Table,
        set_values: &DottedValues,
    ) -> Vec<IneffectiveSetting> {
        // Comparing configs makes 1 equal to 1.0, and an absent key equal to its default.
        let differs_from = |baseline: &Table, key: &str| {
            let mut reverted = table.clone();
            replace_value(&mut reverted, key, get_value(baseline, key).cloned());
            !Config::from_table(reverted).is_ok_and(|reverted| reverted == *config)
        };
        let is_changed_by_file = |key: &str| {
            // A complete [train] may be the output of `semcast config` for any preset.
            let presets = PRESETS.iter().filter(|_| has_complete_train_table(&self.file_settings));
            let mut presets = presets.map(|(_, text)| text.parse::<Table>().expect("presets are valid TOML"));
            !self.is_stored_config()
                && self.parent.iter().chain([&self.base]).all(|baseline| differs_from(baseline, key))
                && presets.all(|preset| differs_from(&preset, key))
        };

        let mut ineffective = Vec::new();
        for key in set_values.keys() {
            let cause = match get_value(table, key) {
                None => Some("a later setting overrides it".into()),
                Some(_) => config.find_disabling_setting(key).filter(|_| differs_from(with_file, key)),
            };
            ineffective.extend(cause.map(|cause| IneffectiveSetting { key: key.clone(), cause, file: None }));
        }
        for key in flatten_table(&self.file_settings).into_keys().filter(|key| !set_values.contains_key(key)) {
            let cause = config.find_disabling_setting(&key).filter(|_| is_changed_by_file(&key));
            ineffective.extend(cause.map(|cause| IneffectiveSetting { key, cause, file: self.file.map(Into::into) }));
        }
        ineffective
    }
}

/// Whether `[train]` has every required key.
pub(super) fn has_complete_train_table(table: &Table) -> bool {
    table.get("train").is_some_and(|train| train.clone().try_into::<TrainSettings>().is_ok())
}

fn is_zero(value: Option<&Value>) -> bool {
    value.is_some_and(|value| value.as_integer() == Some(0) || value.as_float() == Some(0.0))
}

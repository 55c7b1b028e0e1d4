//! Assembling a config from layers: a preset, its scheme, then a file, then the command line.

use std::path::Path;

use toml::{Table, Value};

use super::files::read_table;
use super::layers::{Layers, has_complete_train_table};
use super::overrides::parse_setting;
use super::presets::{PRESETS, SCHEMES, parse_preset};
use super::tables::merge;
use super::{BUILT_IN_RUN, Config, DEFAULT_PRESET, IneffectiveSetting, Overrides, Run, expand_home};
use crate::{Error, Result};

const PAPER_LABEL: &str = " (SemanticBC-TriRL)";

impl Config {
    /// The config of a preset or a TOML file, with `overrides` applied. It fails if a changed setting has no effect
    /// given the other settings.
    pub fn resolve(preset_or_file: &str, overrides: &Overrides) -> Result<Self> {
        let (config, ineffective) = Self::resolve_with_ineffective(preset_or_file, overrides)?;
        ineffective.into_iter().next().map_or(Ok(config), |setting| Err(setting.into_error()))
    }

    /// [`Config::resolve`], which returns the settings that have no effect instead of failing.
    pub fn resolve_with_ineffective(
        preset_or_file: &str,
        overrides: &Overrides,
    ) -> Result<(Self, Vec<IneffectiveSetting>)> {
        let recipe = Recipe::open(preset_or_file)?;
        let assemble = |overrides: &Overrides| recipe.build_layers(preset_or_file, overrides)?.assemble(overrides);
        let (config, mut ineffective) = assemble(overrides)?;
        // Overrides may disable a setting that is effective in the file alone, as they may for a preset.
        if ineffective.iter().any(|setting| setting.file.is_some())
            && let Ok((file_config, _)) = assemble(&Overrides::default())
        {
            ineffective
                .retain(|setting| setting.file.is_none() || file_config.find_disabling_setting(&setting.key).is_some());
        }
        Ok((config, ineffective))
    }
}

/// The default settings of the scheme that a file or an override selects.
fn find_scheme_layer(file_settings: &Table, overrides: &Overrides) -> Result<Option<Table>> {
    let mut merged = file_settings.clone();
    for setting in &overrides.set {
        merge(&mut merged, parse_setting(setting)?);
    }
    let scheme = merged.get("train").and_then(|train| train.get("scheme")?.as_str());
    Ok(SCHEMES
        .iter()
        .find(|(name, _)| Some(*name) == scheme)
        .map(|(_, text)| text.parse().expect("schemes are valid TOML")))
}

/// Whether the recipe `name` refers to a file in `directory`, rather than to a preset or a misspelt preset.
pub(crate) fn is_file_recipe(name: &str, directory: &Path) -> bool {
    let is_preset = PRESETS.iter().any(|(preset_name, _)| *preset_name == name);
    let has_extension = Path::new(name).extension().is_some_and(|extension| !extension.is_empty());
    !is_preset && !name.is_empty() && (has_extension || name.contains(['/', '\\']) || directory.join(name).exists())
}

/// A preset, or a file.
#[derive(Default)]
pub(super) struct Recipe {
    /// The preset, or the one that the file names as its base.
    pub base: Option<Table>,
    /// The file's settings. Empty for a preset.
    pub file_settings: Table,
    /// The recipe's name in result tables.
    pub name: String,
}

impl Recipe {
    pub fn open(preset_or_file: &str) -> Result<Self> {
        if is_file_recipe(preset_or_file, Path::new("")) {
            return Self::read(Path::new(preset_or_file));
        }
        let label = if preset_or_file.ends_with("-paper") { PAPER_LABEL } else { "" };
        Ok(Self {
            base: Some(parse_preset(preset_or_file)?),
            file_settings: Table::new(),
            name: format!("{preset_or_file}{label}"),
        })
    }

    fn build_layers<'a>(&self, preset_or_file: &'a str, overrides: &Overrides) -> Result<Layers<'a>> {
        let (mut base, mut recipe) =
            (self.base.clone().map_or_else(|| parse_preset(DEFAULT_PRESET), Ok)?, self.name.clone());
        if let Some(scheme) = find_scheme_layer(&self.file_settings, overrides)? {
            merge(&mut base, scheme);
            recipe = recipe.replace(PAPER_LABEL, "");
        }
        // In a file without `base`, `[receivers]` and a complete `[train]` replace the default preset's tables.
        let is_replaced_by_file = |key: &str| match key {
            "train" => has_complete_train_table(&self.file_settings),
            _ => key == "receivers" && self.file_settings.contains_key(key),
        };
        base.retain(|key, _| self.base.is_some() || !is_replaced_by_file(key));
        let file = (!self.file_settings.is_empty()).then_some(preset_or_file);
        Ok(Layers { base, file_settings: self.file_settings.clone(), file, recipe, parent: None })
    }

    fn read(path: &Path) -> Result<Self> {
        let mut file_settings = read_table(path).map_err(|error| Error::Setting(error.to_string()))?;
        if file_settings.is_empty() {
            return Err(Error::Setting(format!(
                "{} contains no settings; `semcast config PRESET` prints an example",
                path.display()
            )));
        }
        let base = file_settings.remove("base").map(|base| match base {
            Value::String(name) => parse_preset(&name),
            other => Err(Error::Setting(format!("base must be the name of a preset, not {other}"))),
        });
        let base = base.transpose().map_err(|error| Error::Setting(format!("{}: {error}", path.display())))?;
        let resolve_relative_path = |value: Option<&mut Value>| {
            if let Some(Value::String(text)) = value {
                let expanded = expand_home(Path::new(text), &path.with_file_name(""));
                let expanded = expanded.map_err(|error| Error::Setting(format!("{}: {error}", path.display())))?;
                *text = expanded.to_string_lossy().into_owned();
            }
            Ok(())
        };
        resolve_relative_path(file_settings.get_mut("data").and_then(|data| data.get_mut("path")))?;
        resolve_relative_path(file_settings.get_mut("from").filter(|from| {
            from.as_str() != Some(BUILT_IN_RUN) || Run::has_config(&path.with_file_name(BUILT_IN_RUN))
        }))?;
        Ok(Self { base, file_settings, name: path.file_name().unwrap_or_default().to_string_lossy().into_owned() })
    }
}

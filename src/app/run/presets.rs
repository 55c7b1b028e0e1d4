//! The built-in presets and training schemes.

use toml::Table;

use super::suggest_spelling;
use crate::{Error, Result};

/// The preset of a bare `semcast train`, and the base of a file that names none.
pub const DEFAULT_PRESET: &str = "mnist";

pub(super) const PRESETS: [(&str, &str); 7] = [
    ("mnist", include_str!("../../../data/presets/mnist.toml")),
    ("mnist-best", include_str!("../../../data/presets/mnist-best.toml")),
    ("mnist-rewards-only", include_str!("../../../data/presets/mnist-rewards-only.toml")),
    ("mnist-paper", include_str!("../../../data/presets/mnist-paper.toml")),
    ("photos", include_str!("../../../data/presets/photos.toml")),
    ("cifar10", include_str!("../../../data/presets/cifar10.toml")),
    ("cifar10-paper", include_str!("../../../data/presets/cifar10-paper.toml")),
];

/// The settings that each scheme other than the paper's applies over a preset.
pub(super) const SCHEMES: [(&str, &str); 3] = [
    ("end-to-end", include_str!("../../../data/schemes/end-to-end.toml")),
    ("jscc", include_str!("../../../data/schemes/jscc.toml")),
    ("deep-jscc", include_str!("../../../data/schemes/deep-jscc.toml")),
];

/// The TOML text of a preset.
pub fn get_preset_text(name: &str) -> Result<&'static str> {
    let names = PRESETS.map(|(name, _)| name);
    let describe_unknown =
        || format!("there is no preset `{name}` among {}{}", names.join(", "), suggest_spelling(name, names));
    PRESETS
        .iter()
        .find(|(preset_name, _)| *preset_name == name)
        .map(|(_, text)| *text)
        .ok_or_else(|| Error::Setting(describe_unknown()))
}

pub(super) fn parse_preset(name: &str) -> Result<Table> {
    Ok(get_preset_text(name)?.parse().expect("presets are valid TOML"))
}

/// An example of a dotted key for error messages: `key` with its table if the default preset has it.
pub(crate) fn get_example_key(key: &str) -> String {
    let mut tables = parse_preset(DEFAULT_PRESET).expect("the default preset exists").into_iter();
    tables.find(|(_, table)| table.get(key).is_some()).map_or("train.kappa".into(), |(name, _)| format!("{name}.{key}"))
}

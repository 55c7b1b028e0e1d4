//! Changes to a preset or a settings file, as the command line gives them.

use std::path::PathBuf;

use toml::{Table, Value};

use super::get_example_key;
use super::tables::{build_nested_table, merge};
use crate::data::DataSettings;
use crate::error::{InFile, require_within};
use crate::radio::{ChannelKind, Snr};
use crate::{Error, Result};

/// Changes to a preset or file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The path or the name of the data set.
    pub data: Option<PathBuf>,
    /// The channel of every receiver that is not frozen.
    pub channel: Option<ChannelKind>,
    /// The training SNR of those receivers.
    pub snr: Option<Snr>,
    /// Settings as `dotted.key=value`. They override the fields above, and later ones override earlier ones.
    pub set: Vec<String>,
}

impl Overrides {
    /// Applies `data`, `channel` and `snr` to `table`. Returns the changes as text for the recipe's name.
    pub(super) fn apply_flags(&self, table: &mut Table) -> Result<Vec<String>> {
        if let Some(data_path) = &self.data {
            match DataSettings::from_path(Some(data_path.clone())) {
                DataSettings { path: Some(path), .. } => {
                    merge(table, build_nested_table("data.path", Value::try_from(path).in_file(data_path)?))
                }
                DataSettings { name, .. } => {
                    merge(table, build_nested_table("data.name", Value::try_from(name).in_file(data_path)?));
                    table["data"].as_table_mut().map(|data| data.remove("path"));
                }
            }
        }
        let channel = self.channel.map(|kind| ("channel", Value::try_from(kind)));
        let snr = self.snr.map(|snr| ("snr_db", Value::try_from(snr)));
        let mut changes = Vec::new();
        for (key, value) in channel.into_iter().chain(snr) {
            let value = value.expect("channels and SNRs are TOML values");
            for (_, receiver) in table.get_mut("receivers").and_then(Value::as_table_mut).into_iter().flatten() {
                receiver
                    .as_table_mut()
                    .filter(|receiver| receiver.get("frozen") != Some(&true.into()))
                    .map(|receiver| receiver.insert(key.into(), value.clone()));
            }
            changes.push(format!("{key}={}", value.to_string().trim_matches('"')));
        }
        Ok(changes)
    }
}

pub(super) fn parse_setting(setting: &str) -> Result<Table> {
    let (key, value) = (setting.split_once('='))
        .ok_or_else(|| Error::Setting(format!("a setting is KEY=VALUE, such as train.kappa=5, not `{setting}`")))?;
    let (key, value) = (key.trim(), value.trim());
    require_within("the number of parts in a setting's key", key.split('.').count(), 1, 8)?;
    if !key.contains('.') {
        return Err(Error::Setting(format!("`{key}` needs its table, as in {}", get_example_key(key))));
    }
    // A shell strips quotes, so a value that is not valid TOML is a string.
    Ok(build_nested_table(key, value.parse().unwrap_or_else(|_| value.into())))
}

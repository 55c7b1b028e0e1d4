//! Models and checkpoints: safetensors files with JSON metadata.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::InFile;
use crate::nn::{NamedState, StateDict, serialize_states};
use crate::{Error, Result};

/// The only metadata key. Several keys would be written in a nondeterministic order.
const METADATA_KEY: &str = "semcast";

/// A safetensors file in memory.
pub struct TensorFile {
    pub(super) path: PathBuf,
    bytes: Vec<u8>,
}

impl TensorFile {
    /// Reads a file.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::from_bytes(path, std::fs::read(path).in_file(path)?))
    }

    pub(super) fn from_bytes(path: &Path, bytes: Vec<u8>) -> Self {
        Self { path: path.to_owned(), bytes }
    }

    /// [`StateDict::load_into`], except that a file with semcast's metadata may omit running statistics.
    pub fn load_into(&self, states: &[NamedState]) -> Result<()> {
        let (state_dict, mut states) = (self.parse()?, states.to_vec());
        // A `System` that semcast saved without running statistics was trained with their initial values.
        if state_dict.metadata().contains_key(METADATA_KEY) {
            let names = state_dict.list_names();
            states.retain(|state| !is_running_statistic(state) || names.contains(&state.name.as_str()));
        }
        state_dict.load_into(&states)
    }

    pub(super) fn count_tensors(&self) -> Result<usize> {
        Ok(self.parse()?.list_names().len())
    }

    pub(crate) fn parse_metadata<T: DeserializeOwned>(&self) -> Result<T> {
        let json = self.find_metadata()?;
        let json = json.ok_or_else(|| Error::file(&self.path, format!("has no `{METADATA_KEY}` metadata")))?;
        serde_json::from_str(&json).in_file(&self.path)
    }

    /// The JSON under semcast's key. A file that another program saved has none.
    pub(super) fn find_metadata(&self) -> Result<Option<String>> {
        Ok(self.parse()?.metadata().get(METADATA_KEY).cloned())
    }

    /// The bytes of a file that contains `states` and `metadata`. It fails if a value is not finite.
    pub(crate) fn encode(states: &[NamedState], metadata: &impl Serialize) -> Result<Vec<u8>> {
        let json = serde_json::to_string(metadata).expect("the metadata is serialisable as JSON");
        serialize_states(states, Some(HashMap::from([(METADATA_KEY.to_owned(), json)]))).map_err(|error| match error {
            Error::Numbers(cause) => {
                Error::Numbers(format!("training diverged: {cause}. No checkpoint was overwritten"))
            }
            error => error,
        })
    }

    fn parse(&self) -> Result<StateDict<'_>> {
        StateDict::parse(&self.path, &self.bytes)
    }
}

fn is_running_statistic(state: &NamedState) -> bool {
    state.name.ends_with(".running_mean") || state.name.ends_with(".running_var")
}

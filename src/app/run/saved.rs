//! Reading a run's saved model and its metadata.

use super::provenance::Provenance;
use super::{Run, TensorFile};
use crate::data::run_files::{CHECKPOINT, MODEL};
use crate::models::System;
use crate::tensor::Device;
use crate::{Error, Result};

const BUILT_IN_MODEL: &[u8] = include_bytes!("../../../data/models/mnist/model.safetensors");

impl Run {
    /// The trained system, and the number of cycles that it was trained for.
    pub fn load_system(&self, device: &Device) -> Result<(System, usize)> {
        let (model, provenance) = self.read_model()?;
        let system = System::new(device, &self.config.to_system_settings(), provenance.data, self.config.train.seed)?;
        model.load_into(&system.parameters())?;
        Ok((system, provenance.cycles))
    }

    /// Loads the parent run's parameters into `system`, if this run has a parent.
    pub(super) fn load_parent_parameters(&self, system: &System, class_names: &[String]) -> Result<()> {
        let Some(directory) = &self.config.from else { return Ok(()) };
        let parent = Self::open(directory)?;
        self.config.require_compatible_with_parent(&parent)?;
        let (model, Provenance { data, class_names: parent_class_names, .. }) = parent.read_model()?;
        if !parent_class_names.is_empty() && !class_names.is_empty() && parent_class_names != class_names {
            return Err(Error::file(
                directory,
                format!("has the classes {parent_class_names:?}, but this data has {class_names:?}"),
            ));
        }
        if data != system.data {
            return Err(Error::file(directory, format!("was trained on {data:?}, but this data is {:?}", system.data)));
        }
        model.load_into(&system.encoder.list_states())?;
        let mut inherited =
            system.receivers.iter().filter(|receiver| parent.config.receivers.contains_key(&receiver.name));
        inherited.try_for_each(|receiver| model.load_into(&receiver.network.list_states()))
    }

    /// The number of cycles that the saved model was trained for.
    pub fn read_saved_cycle_count(&self) -> Result<usize> {
        Ok(self.read_model()?.1.cycles)
    }

    /// The fingerprint of the images that it was trained on.
    pub(crate) fn read_fingerprint(&self) -> Result<u32> {
        Ok(self.read_provenance()?.fingerprint)
    }

    /// The model's provenance, or the checkpoint's if no model is saved yet.
    pub(super) fn read_provenance(&self) -> Result<Provenance> {
        self.read_model().map(|(_, provenance)| provenance).or_else(|_| self.read_checkpoint_provenance())
    }

    fn read_checkpoint_provenance(&self) -> Result<Provenance> {
        Provenance::from_file(&TensorFile::open(&self.get_file_path(CHECKPOINT))?)
    }

    pub(super) fn read_model(&self) -> Result<(TensorFile, Provenance)> {
        let is_built_in = Self::is_built_in(&self.directory);
        if !is_built_in && !self.get_file_path(MODEL).exists() {
            return Err(Error::file(
                &self.directory,
                "has saved no model yet; continue training with `semcast train --resume`",
            ));
        }
        let model = if is_built_in {
            TensorFile::from_bytes(&self.directory, BUILT_IN_MODEL.into())
        } else {
            TensorFile::open(&self.get_file_path(MODEL))?
        };
        // PyTorch drops the metadata when it saves the weights again.
        let provenance = Provenance::from_file(&model)
            .or_else(|error| model.count_tensors().and(self.read_checkpoint_provenance().or(Err(error))));
        provenance.map(|provenance| (model, provenance))
    }

    /// The names of a classifier's classes, indexed by label. Empty if the classes have no names.
    pub fn read_class_names(&self, receiver: &str) -> Result<Vec<String>> {
        match self.config.receivers.get(receiver).filter(|settings| !settings.groups.is_empty()) {
            Some(grouped) => Ok(grouped.groups.keys().cloned().collect()),
            None => Ok(self.read_model()?.1.class_names),
        }
    }
}

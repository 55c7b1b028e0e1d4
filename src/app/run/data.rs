//! Loading a run's data, or other data for it, with its training images excluded from the held-out splits.

use std::path::{Path, PathBuf};

use super::provenance::Provenance;
use super::{Download, Run, Split, TestSet};
use crate::data::{
    DataName, DataSet, DataSettings, Images, LoadOptions, LoadPurpose, ModelData, PhotoReader, PixelRange,
    TrainingImages,
};
use crate::error::InFile;
use crate::models::TaskKind;
use crate::{Error, Result};

/// Bounds the chain of parent runs, which renamed directories can make cyclic.
const MAX_ANCESTOR_COUNT: usize = 32;

/// [`DataSet::load_with`], after [`resolve_cached_path`].
pub fn load_data(settings: &DataSettings, reading: &LoadOptions) -> Result<DataSet> {
    DataSet::load_with(&resolve_cached_path(settings)?, reading)
}

/// `settings`, with `path` set to the cached download if it has no path and the data set is in the cache.
pub fn resolve_cached_path(settings: &DataSettings) -> Result<DataSettings> {
    let mut path = settings.path.clone();
    if path.is_none() && settings.name == DataName::Cifar10 {
        path = Some(Download::cifar10()?.path).filter(|cached| cached.exists());
    }
    Ok(DataSettings { path, ..*settings })
}

type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Loads data for a run, and collects the notices about runs whose training images are unknown.
struct Loader<'a> {
    progress: Progress<'a>,
    notices: Vec<String>,
    ancestor_count: usize,
}

impl Run {
    /// The run's data, from its stored path or from `other_path`. No image that the model was trained on is
    /// among the validation or test images.
    pub fn load_data(&self, other_path: Option<&Path>) -> Result<DataSet> {
        self.load_data_with(other_path, None, &|_, _| ())
    }

    /// [`Run::load_data`] with progress, and with the pixel range of the data at `other_path`.
    pub(crate) fn load_data_with(
        &self,
        other_path: Option<&Path>,
        range: Option<PixelRange>,
        progress: Progress,
    ) -> Result<DataSet> {
        let mut loader = Loader { progress, notices: Vec::new(), ancestor_count: 0 };
        let relocated = other_path.map(|path| self.config.data.with_path(path));
        let mut data = match (self.read_provenance().ok(), relocated) {
            (Some(provenance), Some(relocated)) => {
                loader.load_other_data(self, &provenance, &DataSettings { range, ..relocated })?
            }
            (Some(provenance), None) => loader.load_original_data(self, &provenance)?,
            (None, relocated) => {
                let model = loader.load_parent_model_data(self)?;
                loader.load(
                    self,
                    relocated.as_ref().unwrap_or(&self.config.data),
                    model.as_ref(),
                    LoadPurpose::Training,
                )?
            }
        };
        data.notices.extend(loader.notices);
        Ok(data)
    }

    /// One split of [`Run::load_data`], at the model's size.
    pub fn load_split(&self, split: Split, other_path: Option<&Path>) -> Result<Images> {
        TestSet::new(&self.load_data(other_path)?, split, None).map(|test_set| test_set.images)
    }

    /// A reader of image files to send, whose pixel range is `range`, or else the model's, or else inferred.
    pub(crate) fn create_photo_reader(&self, files: &[&PathBuf], range: Option<PixelRange>) -> Result<PhotoReader> {
        PhotoReader::for_model(files, range, &self.read_model()?.1.pixel_ranges)
    }

    /// Every image that any network of the model was trained on, and notices about training images that are unknown.
    pub(crate) fn load_training_images(&self) -> Result<(TrainingImages, Vec<String>)> {
        let mut loader = Loader { progress: &|_, _| (), notices: Vec::new(), ancestor_count: 0 };
        let model = loader.recover_model_data(self, &self.read_provenance()?)?;
        Ok((model.training_images, loader.notices))
    }
}

impl Loader<'_> {
    fn load(
        &self,
        run: &Run,
        settings: &DataSettings,
        model: Option<&ModelData>,
        purpose: LoadPurpose,
    ) -> Result<DataSet> {
        let uses_labels = run.config.receivers.values().any(|receiver| receiver.task != TaskKind::Reconstruct);
        load_data(settings, &LoadOptions { progress: self.progress, uses_labels, model, purpose })
    }

    fn load_original_data(&mut self, run: &Run, provenance: &Provenance) -> Result<DataSet> {
        let settings = &run.config.data;
        if let Some(path) = settings.path.as_ref().filter(|path| !path.exists()) {
            let message = format!("the run's data is not at {}; pass the data's new path as --data", path.display());
            return Err(Error::file(&run.directory, message));
        }
        if provenance.training_images.is_some() {
            let model = provenance.to_model_data().in_file(&run.directory)?;
            return self.load(run, settings, Some(&model), LoadPurpose::OriginalData);
        }
        let data = self.load_for_recovery(run, provenance, settings)?;
        if data.model_data.fingerprint != provenance.fingerprint {
            let message = "was trained on other data than data.path now contains, so its test images are unknown; \
                           pass new images as --data";
            return Err(Error::file(&run.directory, message));
        }
        Ok(data)
    }

    fn load_other_data(&mut self, run: &Run, provenance: &Provenance, settings: &DataSettings) -> Result<DataSet> {
        if provenance.training_images.is_none() && run.config.data.path.is_some() {
            // Only the fingerprint can identify this as the run's training data at a new path.
            let relocated = self.load_for_recovery(run, provenance, settings).ok();
            if let Some(data) = relocated.filter(|data| data.model_data.fingerprint == provenance.fingerprint) {
                return Ok(data);
            }
            self.notices.clear();
        }
        let model = self.recover_model_data(run, provenance)?;
        self.load(run, settings, Some(&model), LoadPurpose::OtherData)
    }

    fn load_for_recovery(&mut self, run: &Run, provenance: &Provenance, settings: &DataSettings) -> Result<DataSet> {
        let mut model = provenance.to_model_data().in_file(&run.directory)?;
        match self.load_parent_model_data(run) {
            Ok(inherited) => model.training_images = inherited.map(|model| model.training_images).unwrap_or_default(),
            Err(error) => self.report_unknown_images(run, &error),
        }
        let data = self.load(run, settings, Some(&model), LoadPurpose::Recovery);
        let is_unchanged = |data: &DataSet| data.model_data.fingerprint == provenance.fingerprint;
        if data.as_ref().is_ok_and(is_unchanged) || !settings.path.as_deref().is_some_and(Path::is_dir) {
            return data;
        }
        model.ignores_split_directories = true;
        self.load(run, settings, Some(&model), LoadPurpose::Recovery).ok().filter(is_unchanged).map_or(data, Ok)
    }

    /// The model's metadata about its data. If it stores no training images, they are recovered from the data.
    fn recover_model_data(&mut self, run: &Run, provenance: &Provenance) -> Result<ModelData> {
        let mut model = provenance.to_model_data().in_file(&run.directory)?;
        if provenance.training_images.is_none() {
            match self.load_for_recovery(run, provenance, &run.config.data) {
                Ok(DataSet { model_data, .. }) => {
                    if model_data.fingerprint != provenance.fingerprint {
                        self.report_unknown_images(run, &"its data has changed");
                    }
                    (model.training_images, model.ranges) = (model_data.training_images, model_data.ranges);
                }
                Err(error) => self.report_unknown_images(run, &error),
            }
        }
        Ok(model)
    }

    fn load_parent_model_data(&mut self, run: &Run) -> Result<Option<ModelData>> {
        let Some(directory) = run.config.from.as_ref().filter(|_| self.ancestor_count < MAX_ANCESTOR_COUNT) else {
            return Ok(None);
        };
        self.ancestor_count += 1;
        let parent = Run::open(directory)?;
        self.recover_model_data(&parent, &parent.read_model()?.1).map(Some)
    }

    fn report_unknown_images(&mut self, run: &Run, error: &dyn std::fmt::Display) {
        self.notices.push(format!(
            "{} stores no record of its training images, and they cannot all be read ({error}), so copies of \
                 some may not be detected.",
            run.directory.display()
        ));
    }
}

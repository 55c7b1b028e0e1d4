//! The options for loading a data set: for which model, and for what purpose.

use super::range::AppliedRange;
#[cfg(feature = "cli")]
use super::{DataSettings, samples::RangePolicy};
use super::{DataShape, SplitMethod, TrainingImages};
#[cfg(feature = "cli")]
use crate::Result;

/// What a model stores about its training data.
#[derive(Clone, Debug)]
pub struct ModelData {
    pub(crate) shape: DataShape,
    /// Indexed by label, in Unicode NFC. Empty if the classes have no names.
    pub(crate) class_names: Vec<String>,
    /// The fingerprint of the training split.
    pub(crate) fingerprint: u32,
    pub(crate) split_method: SplitMethod,
    /// Whether it was trained by a release that did not recognise its data's split directories.
    pub(crate) ignores_split_directories: bool,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) ranges: Vec<AppliedRange>,
    /// Includes the training images of its parent runs.
    pub(crate) training_images: TrainingImages,
}

impl ModelData {
    pub(super) fn find_label(&self, class_name: &str) -> Option<u32> {
        match &self.class_names[..] {
            [] => class_name.parse().ok().filter(|&label: &u32| (label as usize) < self.shape.classes),
            names => names.iter().position(|name| name == class_name).map(|label| label as u32),
        }
    }
}

/// Why a data set is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadPurpose {
    /// To train a new model, which may be initialised from a parent model.
    Training,
    /// To resume or evaluate a model on the data set that it was trained on, to which images may have been added.
    OriginalData,
    /// The same, for a model that stored no record of its training images, which are then recovered from the data.
    Recovery,
    /// To evaluate a model on another data set.
    OtherData,
}

/// How a data set is loaded. The default is for training a new model that uses the labels.
#[derive(Clone, Copy)]
pub struct LoadOptions<'a> {
    /// Called from any thread with the number of files that are done, and the total.
    pub progress: &'a (dyn Fn(usize, usize) + Sync),
    /// Whether the labels are used. If not, errors in them are ignored.
    pub uses_labels: bool,
    /// The model whose size, classes and pixel ranges apply, and whose training images must not be scored.
    pub model: Option<&'a ModelData>,
    /// Every purpose other than `Training` needs a `model`.
    pub purpose: LoadPurpose,
}

impl Default for LoadOptions<'_> {
    fn default() -> Self {
        Self { progress: &|_, _| (), uses_labels: true, model: None, purpose: LoadPurpose::Training }
    }
}

impl LoadOptions<'_> {
    fn is_for_original_data(&self) -> bool {
        matches!(self.purpose, LoadPurpose::OriginalData | LoadPurpose::Recovery)
    }

    pub(super) fn ignores_split_directories(&self) -> bool {
        self.is_for_original_data() && self.model.is_some_and(|model| model.ignores_split_directories)
    }
}

#[cfg(feature = "cli")]
impl LoadOptions<'_> {
    pub(super) fn get_range_policy(&self, settings: &DataSettings) -> RangePolicy<'_> {
        let stored = self.model.map_or(&[][..], |model| &model.ranges);
        RangePolicy {
            explicit: settings.range,
            stored,
            is_original_data: self.is_for_original_data(),
            is_format_1: self.purpose == LoadPurpose::Recovery,
        }
    }

    /// Turns an error in the labels into a notice, if they are unused.
    pub(super) fn ignore_unused_label_error<T>(
        &self,
        labels: Result<T>,
        notices: &mut Vec<String>,
    ) -> Result<Option<T>> {
        match labels {
            Err(error) if !self.uses_labels => {
                notices.push(format!("The labels are ignored, since nothing uses them ({error})."));
                Ok(None)
            }
            labels => labels.map(Some),
        }
    }
}

//! A data set in its three splits, with every training image excluded from the other two.

use std::path::Path;
use std::sync::Arc;

use super::formats::read_data;
use super::hold_out::hold_out_splits;
use super::memory::allocate;
use super::range::AppliedRange;
use super::splits::SplitMethod;
use super::stored::{StoredData, StoredSplit};
use super::{DataSettings, DataShape, Images, LoadOptions, LoadPurpose, ModelData, TrainingImages, cifar};
#[cfg(feature = "cli")]
use super::{TiledImage, memory::require_within_limit, splits::Splits};
use crate::error::InFile;
use crate::{Error, Result};

/// The splits of a data set.
pub struct DataSet {
    /// The images to train on. A trainer that streams them shares them.
    pub train: Arc<Images>,
    /// The training images that were held out, if that was requested.
    pub validation: Option<Images>,
    /// The images for final metrics. It is empty if the set has too few images to hold any out. For a tiled set, these
    /// are a sample of the tiles, and `run::EvalSettings` scores the full-size images.
    pub test: Images,
    /// Whether the set has no stored test split, so that `test` was taken from its other images.
    pub test_is_held_out: bool,
    /// The size of the images and the number of classes.
    pub shape: DataShape,
    /// By label, if the classes have names.
    pub class_names: Vec<String>,
    /// Whether the images are in colour and were read from image files or arrays, which the `photos` preset is for.
    pub is_photo_data: bool,
    /// Notices for the user, such as which files were skipped.
    pub notices: Vec<String>,
    /// The details of the validation split and of the test split.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) held_out: [HeldOutDetails; 2],
    /// The metadata that a model trained on this set must store.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) model_data: ModelData,
}

/// The properties of a held-out split that scoring needs, in addition to its training-size images.
#[derive(Default)]
pub(crate) struct HeldOutDetails {
    /// The number of images that were removed because the model was trained on them.
    pub excluded_count: usize,
    /// The full-size images and their labels, if any is larger than a tile.
    #[cfg(feature = "cli")]
    pub tiled_images: Option<Vec<(Arc<TiledImage>, u32)>>,
}

impl DataSet {
    /// Reads and splits the data that `settings` name.
    pub fn load(settings: &DataSettings) -> Result<Self> {
        Self::load_with(settings, &LoadOptions::default())
    }

    /// [`DataSet::load`], with progress or for a model.
    pub fn load_with(settings: &DataSettings, options: &LoadOptions) -> Result<Self> {
        let root = settings.path.as_deref().unwrap_or(Path::new(""));
        let (mut data, mut shape) = read_converted(settings, options)?;
        #[cfg(feature = "cli")]
        require_effective_settings(settings, options, &data)?;
        let unknown_class = options.model.and_then(|model| apply_model_labels(&mut data, &mut shape, model).err());
        let StoredData { mut splits, class_names, ranges, mut notices, is_official, .. } = data;
        let (test_is_held_out, purpose) = (splits.test.is_none(), options.purpose);

        let mut split_method = options.model.map_or(SplitMethod::Hash, |model| model.split_method);
        let mut indices = hold_out_splits(&splits, split_method, settings.validation, options.uses_labels);
        let mut fingerprint = splits.train.images.compute_subset_fingerprint(&indices.train);
        let is_model_data = options.model.is_some_and(|model| model.fingerprint == fingerprint);
        let is_other_data = !is_model_data && purpose != LoadPurpose::Training;
        let is_shuffled = split_method == SplitMethod::Shuffle;
        if !is_model_data && purpose == LoadPurpose::Training && is_shuffled {
            split_method = SplitMethod::Hash;
            indices = hold_out_splits(&splits, split_method, settings.validation, options.uses_labels);
            fingerprint = splits.train.images.compute_subset_fingerprint(&indices.train);
        }
        let scores_all_images = is_other_data && (purpose == LoadPurpose::OtherData || is_shuffled);
        if let Some(test) = indices.test.as_mut().filter(|_| scores_all_images) {
            test.extend(indices.train.iter().chain(indices.validation.iter().flatten()));
        }

        let mut training_images = options.model.map(|model| model.training_images.clone()).unwrap_or_default();
        if !is_other_data {
            training_images.merge(&splits.train.collect_identities(indices.train.iter().copied()));
        } else if purpose == LoadPurpose::Recovery {
            // The data has changed, so any of these may have been trained on.
            splits
                .iter_mut()
                .for_each(|split| training_images.merge(&split.collect_identities(0..split.images.count())));
        }
        if let Some(notice) = unknown_class.filter(|_| is_other_data) {
            notices.push(notice);
            splits.iter_mut().for_each(|split| split.images.labels.fill(0));
            shape.classes = 0;
        }

        let select_split = |stored: &Option<StoredSplit>, indices: Option<Vec<usize>>| {
            let stored = stored.as_ref().map(|split| (split, Vec::from_iter(0..split.images.count())));
            let (split, indices) = stored.or(indices.map(|indices| (&splits.train, indices)))?;
            Some(select_untrained(split, indices, &training_images).in_file(root))
        };
        let (validation, validation_details) =
            select_split(&splits.validation, indices.validation).transpose()?.unzip();
        let (test, test_details) =
            select_split(&splits.test, indices.test).expect("a test split is stored or held out")?;
        let held_out = [validation_details.unwrap_or_default(), test_details];
        if scores_all_images && test_is_held_out {
            notices.push(
                "This data has no test split, so every image that the model was not trained on is scored.".into(),
            );
        }
        for (name, details) in ["validation", "test"].iter().zip(&held_out).skip(scores_all_images.into()) {
            if let count @ 1.. = details.excluded_count {
                notices.push(format!("Excluded {count} {name} images, because they are also training images."));
            }
        }

        Ok(Self {
            train: take_images(splits.train.images, &indices.train).in_file(root)?.into(),
            validation,
            test,
            test_is_held_out,
            shape,
            class_names: class_names.clone(),
            is_photo_data: !is_official && shape.image[2] == 3,
            notices,
            held_out,
            model_data: ModelData {
                shape,
                class_names,
                fingerprint,
                split_method,
                ignores_split_directories: options.ignores_split_directories(),
                ranges,
                training_images,
            },
        })
    }
}

/// The stored splits at the size and channels of `settings`, and their shape.
fn read_converted(settings: &DataSettings, options: &LoadOptions) -> Result<(StoredData, DataShape)> {
    settings.validate()?;
    let mut data = read_data(settings, options)?;
    data.splits.iter_mut().try_for_each(|split| convert_images(&mut split.images, settings))?;
    let (image, root) = (data.splits.train.images.shape, settings.path.as_deref().unwrap_or(Path::new("")));
    if let Some(other) = data.splits.iter_mut().find(|split| split.images.shape != image) {
        return Err(Error::file(
            root,
            format!("expected the training images' shape {image:?} in every split, got {:?}", other.images.shape),
        ));
    }
    let max_label = data.splits.iter_mut().flat_map(|split| &split.images.labels).max().filter(|_| data.is_labelled);
    let shape = DataShape { image, classes: max_label.map_or(0, |&label| label as usize + 1) };
    if data.class_names.len() != shape.classes {
        data.class_names.clear();
    }
    data.notices.extend(data.ranges.iter().filter_map(describe_range).filter(|_| settings.range.is_none()));
    shape.validate().in_file(root).map(|()| (data, shape))
}

/// A notice for a range other than the full range of a common sample type.
fn describe_range(&AppliedRange { bounds: [black, white], is_inferred, .. }: &AppliedRange) -> Option<String> {
    (!is_inferred || ![1.0, 255.0, 65_535.0].contains(&white))
        .then(|| format!("Pixels are read from {black} for black to {white} for white."))
}

/// A model's stored settings are exempt, since they must always load.
#[cfg(feature = "cli")]
fn require_effective_settings(settings: &DataSettings, options: &LoadOptions, data: &StoredData) -> Result<()> {
    if options.model.is_none() && settings.fit.is_some() && !data.is_directory {
        return Err(Error::Setting("data.fit has no effect: it applies only to a directory of image files".into()));
    }
    let is_range_new = options.model.is_none() || options.purpose == LoadPurpose::OtherData;
    super::require_range_used(settings.range.filter(|_| is_range_new), &data.ranges)
}

/// Renumbers named classes as `model` does. The error is a notice that names a class which it lacks.
fn apply_model_labels(data: &mut StoredData, shape: &mut DataShape, model: &ModelData) -> Result<(), String> {
    let is_numbered_cifar = model.class_names.is_empty() && data.class_names == cifar::CLASSES;
    if data.class_names.is_empty() || model.shape.classes == 0 || is_numbered_cifar {
        return Ok(());
    }
    let find_label = |name: &String| {
        model.find_label(name).ok_or_else(|| {
            let numbers = format!("0 to {}", model.shape.classes - 1);
            let model_classes = if model.class_names.is_empty() { numbers } else { model.class_names.join(", ") };
            format!("The model has no class `{name}`, so the labels are not used. It has {model_classes}.")
        })
    };
    let labels: Vec<_> = data.class_names.iter().map(find_label).collect::<Result<_, _>>()?;
    for split in data.splits.iter_mut() {
        split.images.labels.iter_mut().for_each(|label| *label = labels[*label as usize]);
    }
    (data.class_names, shape.classes) = (model.class_names.clone(), model.shape.classes);
    Ok(())
}

/// The images of `split` at `indices`, without those among `training_images`.
fn select_untrained(
    split: &StoredSplit,
    indices: Vec<usize>,
    training_images: &TrainingImages,
) -> Result<(Images, HeldOutDetails), String> {
    let (mut excluded, retained): (Vec<_>, Vec<_>) =
        indices.into_iter().partition(|&index| split.is_training_image(index, training_images));
    excluded.sort_unstable();
    let details = HeldOutDetails {
        excluded_count: split.group_by_file(&excluded).count(),
        #[cfg(feature = "cli")]
        tiled_images: retained.iter().any(|&index| split.is_tile(index)).then(|| split.list_tiled_images(&retained)),
    };
    Ok((copy_images(&split.images, &retained)?, details))
}

fn copy_images(images: &Images, indices: &[usize]) -> Result<Images, String> {
    let mut pixels = allocate(indices.len() * images.shape.iter().product::<usize>())?;
    indices.iter().for_each(|&index| pixels.extend_from_slice(images.image(index)));
    Ok(Images { shape: images.shape, pixels, labels: indices.iter().map(|&index| images.labels[index]).collect() })
}

/// [`copy_images`], in place where the order allows it.
fn take_images(mut images: Images, indices: &[usize]) -> Result<Images, String> {
    if !indices.is_sorted() {
        return copy_images(&images, indices);
    }
    let image_bytes = images.shape.iter().product::<usize>();
    for (target, &source) in indices.iter().enumerate().filter(|(target, source)| target != *source) {
        images.pixels.copy_within(source * image_bytes..(source + 1) * image_bytes, target * image_bytes);
        images.labels[target] = images.labels[source];
    }
    images.pixels.truncate(indices.len() * image_bytes);
    images.labels.truncate(indices.len());
    Ok(images)
}

/// The stored test images of a set, or all its images if it has no test split. Also the images of its training split,
/// and the ranges that were applied.
#[cfg(feature = "cli")]
pub fn read_stored_images(settings: &DataSettings) -> Result<(Images, TrainingImages, Vec<AppliedRange>)> {
    let (data, _) = read_converted(settings, &LoadOptions { uses_labels: false, ..LoadOptions::default() })?;
    Ok(match data.splits {
        Splits { train, test: Some(test), .. } => {
            (test.images, train.collect_identities(0..train.images.count()), data.ranges)
        }
        Splits { train, .. } => (train.images, TrainingImages::default(), data.ranges),
    })
}

/// Converts `images` to the size and the channel count in `settings`.
fn convert_images(images: &mut Images, settings: &DataSettings) -> Result<()> {
    let [height, width] = settings.size.map_or([images.shape[0], images.shape[1]], Into::into);
    let shape = [height, width, settings.channels.unwrap_or(images.shape[2])];
    if shape == images.shape {
        return Ok(());
    }
    #[cfg(feature = "cli")]
    {
        use rayon::prelude::*;
        let image_bytes = shape.iter().product::<usize>();
        let mut pixels = (require_within_limit(images.count(), shape)
            .and_then(|()| allocate(images.count() * image_bytes)))
        .map_err(Error::Setting)?;
        pixels.resize(images.count() * image_bytes, 0);
        pixels.par_chunks_mut(image_bytes).enumerate().for_each(|(index, converted)| {
            converted.copy_from_slice(&images.to_photo(index).resize([height, width]).with_channels(shape[2]).pixels);
        });
        (images.pixels, images.shape) = (pixels, shape);
        Ok(())
    }
    #[cfg(not(feature = "cli"))]
    Err(Error::Setting("data.size and data.channels need the `cli` feature".into()))
}

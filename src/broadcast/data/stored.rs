//! A data set as a format's reader returns it: in the splits that it is stored in.

#[cfg(feature = "cli")]
use std::sync::Arc;

use super::Images;
#[cfg(feature = "cli")]
use super::TiledImage;
use super::identity::{ImageId, TrainingImages, hash_pixels};
use super::range::AppliedRange;
use super::splits::Splits;

/// The result of one format's reader.
pub struct StoredData {
    pub splits: Splits<StoredSplit>,
    pub is_labelled: bool,
    /// Whether it has the format of MNIST or CIFAR-10.
    pub is_official: bool,
    /// Whether it is a directory of image files.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub is_directory: bool,
    pub class_names: Vec<String>,
    pub ranges: Vec<AppliedRange>,
    pub notices: Vec<String>,
}

/// One stored split.
pub struct StoredSplit {
    pub images: Images,
    /// The origin of each of `images`.
    pub origins: Vec<Origin>,
}

/// The stored image that a training-size image was resized or tiled from.
#[derive(Clone)]
pub struct Origin {
    pub id: ImageId,
    /// Its file, if the set is tiled.
    #[cfg(feature = "cli")]
    pub tiled_image: Option<Arc<TiledImage>>,
}

impl StoredSplit {
    /// `identify` computes the identity of each of `images`.
    pub fn new(images: Images, identify: impl Fn([usize; 3], &[u8]) -> ImageId) -> Self {
        let to_origin = |index| Origin {
            id: identify(images.shape, images.image(index)),
            #[cfg(feature = "cli")]
            tiled_image: None,
        };
        Self { origins: (0..images.count()).map(to_origin).collect(), images }
    }

    /// The identities of the images at `indices`, both as stored and at the training size.
    pub fn collect_identities(&self, indices: impl Iterator<Item = usize>) -> TrainingImages {
        indices.flat_map(|index| [self.origins[index].id, ImageId::from_hash(self.hash_image(index))]).collect()
    }

    /// Whether the image at `index` is one of `training_images`, as stored or as resized.
    pub fn is_training_image(&self, index: usize, training_images: &TrainingImages) -> bool {
        // Different photographs share blank tiles.
        training_images.contains(&self.origins[index].id)
            || (!self.is_tile(index) && training_images.hashes.contains(&self.hash_image(index)))
    }

    /// Whether the image at `index` is only a part of its original.
    #[cfg_attr(not(feature = "cli"), expect(unused_variables))]
    pub fn is_tile(&self, index: usize) -> bool {
        cfg_select! {
            feature = "cli" => {
                self.origins[index].tiled_image.as_ref().is_some_and(|image| image.size != self.images.shape[..2])
            }
            _ => false,
        }
    }

    /// `indices`, with the adjacent tiles of one file grouped.
    pub fn group_by_file<'a>(&self, indices: &'a [usize]) -> impl Iterator<Item = &'a [usize]> {
        indices.chunk_by(|&first, &second| {
            cfg_select! {
                feature = "cli" => {
                    let [first, second] = [first, second].map(|index| self.origins[index].tiled_image.as_ref());
                    first.zip(second).is_some_and(|(first, second)| Arc::ptr_eq(first, second))
                }
                _ => first == second,
            }
        })
    }

    /// The files that the images at `indices` were extracted from, each once, with their labels.
    #[cfg(feature = "cli")]
    pub fn list_tiled_images(&self, indices: &[usize]) -> Vec<(Arc<TiledImage>, u32)> {
        let mut seen = std::collections::HashSet::new();
        let files = indices
            .iter()
            .filter_map(|&index| Some((self.origins[index].tiled_image.clone()?, self.images.labels[index])));
        files.filter(|(file, _)| seen.insert(Arc::as_ptr(file))).collect()
    }

    fn hash_image(&self, index: usize) -> u64 {
        hash_pixels(self.images.shape, self.images.image(index))
    }
}

impl StoredData {
    /// From the training and test images of an IDX or CIFAR-10 data set.
    pub fn from_official(splits: [Images; 2], class_names: &[&str]) -> Self {
        let identify = |shape, pixels: &[u8]| ImageId::from_hash(hash_pixels(shape, pixels));
        let [train, test] = splits.map(|images| StoredSplit::new(images, identify));
        Self {
            splits: Splits { train, validation: None, test: Some(test) },
            is_labelled: true,
            is_official: true,
            is_directory: false,
            class_names: class_names.iter().map(|&name| name.into()).collect(),
            ranges: Vec::new(),
            notices: Vec::new(),
        }
    }
}

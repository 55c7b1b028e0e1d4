//! The training, validation and test splits of a data set.

use serde::{Deserialize, Serialize};

/// A data set, or the files that contain it, by split.
pub struct Splits<T> {
    pub train: T,
    pub validation: Option<T>,
    pub test: Option<T>,
}

/// The index, among training, validation and test, of a directory or an array with exactly this name.
#[cfg(feature = "cli")]
pub fn find_split_index(name: &str) -> Option<usize> {
    let names: [&[&str]; 3] = [&["train", "training"], &["val", "valid", "validation"], &["test", "testing", "t10k"]];
    names.iter().position(|names| names.iter().any(|candidate| name.eq_ignore_ascii_case(candidate)))
}

#[cfg(feature = "cli")]
impl<T> Splits<T> {
    /// `splits_by_index` is indexed by [`find_split_index`]. The first split present is the training split, and
    /// validation data becomes the test split if there is no other.
    pub fn from_array(splits_by_index: [Option<T>; 3]) -> Option<Self> {
        let mut splits = splits_by_index.into_iter().flatten();
        Some(Self { train: splits.next()?, test: splits.next_back(), validation: splits.next() })
    }

    pub fn map<U>(self, mut transform: impl FnMut(T) -> crate::Result<U>) -> crate::Result<Splits<U>> {
        let train = transform(self.train)?;
        Ok(Splits {
            train,
            validation: self.validation.map(&mut transform).transpose()?,
            test: self.test.map(transform).transpose()?,
        })
    }
}

impl<T> Splits<T> {
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        [&mut self.train].into_iter().chain(&mut self.validation).chain(&mut self.test)
    }
}

/// How images are chosen for a split that a set lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SplitMethod {
    /// By a fixed permutation of their indices. This applies to stored runs that name no method.
    #[default]
    Shuffle,
    /// By the hash of their pixels, so that adding or renaming an image changes the split of no other image.
    Hash,
}

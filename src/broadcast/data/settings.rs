//! The `[data]` settings.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::PixelRange;
use crate::error::require_within;
use crate::{Error, Result};

/// The data sets that need no path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum DataName {
    /// Built in
    #[default]
    Mnist,
    /// 162 MiB
    Cifar10,
}

/// How an image file is converted to the model's image size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fit {
    /// A centre crop is scaled to that size.
    Resize,
    /// The image is divided into tiles, as for transmission.
    Tiles,
}

/// The size of the networks' input images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected one length, such as 32, or a height and a width, such as [24, 32]")]
pub enum Size {
    /// The height and width of a square.
    Square(usize),
    /// Height and width.
    Rectangle([usize; 2]),
}

impl From<Size> for [usize; 2] {
    fn from(size: Size) -> Self {
        match size {
            Size::Square(length) => [length; 2],
            Size::Rectangle(size) => size,
        }
    }
}

/// The source and preprocessing of a data set. The default is all of MNIST.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataSettings {
    /// The set to use when there is no `path`.
    pub name: DataName,
    /// A directory of images or of IDX files, NumPy arrays, or CIFAR-10 as a directory or an archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// Whether some training images are held out for validation.
    pub validation: bool,
    /// The size that images are resized to. By default they keep their size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// 1 for grey or 3 for colour. The default is the images' channel count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channels: Option<usize>,
    /// For image files. By default they are resized if they have labels, and otherwise divided into tiles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fit: Option<Fit>,
    /// The values of black and white, where they cannot be inferred.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<PixelRange>,
}

impl DataSettings {
    /// All of the data at `path`, which may also be a name in [`DataName`]. With none, MNIST.
    pub fn from_path(path: Option<PathBuf>) -> Self {
        let is_name = |name: &str| path.as_ref().is_some_and(|path| path == Path::new(name) && !path.exists());
        let name = if is_name("cifar10") { DataName::Cifar10 } else { DataName::Mnist };
        Self { name, path: path.clone().filter(|_| !is_name("cifar10") && !is_name("mnist")), ..Self::default() }
    }

    /// These settings, with the data at `location`, which [`DataSettings::from_path`] interprets.
    #[cfg(feature = "cli")]
    pub(crate) fn with_path(&self, location: &Path) -> Self {
        let Self { name, path, .. } = Self::from_path(Some(location.into()));
        Self { name: if path.is_some() { self.name } else { name }, path, ..*self }
    }

    /// Fails on an invalid setting, and names its key.
    pub fn validate(&self) -> Result<()> {
        self.size
            .into_iter()
            .flat_map(<[usize; 2]>::from)
            .try_for_each(|length| require_within("data.size", length, 1, 1024))?;
        self.range
            .map(PixelRange::validate)
            .transpose()
            .map_err(|message| Error::Setting(format!("data.range: {message}")))?;
        match self.channels {
            None | Some(1 | 3) => Ok(()),
            Some(other) => Err(Error::Setting(format!("data.channels must be 1 or 3, not {other}"))),
        }
    }
}

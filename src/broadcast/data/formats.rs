//! Detecting a data set's format, and reading it in the splits that it is stored in.

use std::path::Path;

use super::stored::StoredData;
use super::{DataName, DataSettings, LoadOptions, cifar, files, idx};
#[cfg(feature = "cli")]
use super::{Photo, arrays, directory};
use crate::error::InFile;
use crate::{Error, Result};

pub fn read_data(settings: &DataSettings, options: &LoadOptions) -> Result<StoredData> {
    match (&settings.path, settings.name) {
        (Some(path), _) if path.is_file() => read_file(path, settings, options),
        (Some(path), _) => read_directory(path, settings, options),
        (None, DataName::Mnist) => Ok(StoredData::from_official(idx::load_mnist(), &[])),
        (None, DataName::Cifar10) => {
            let hint = "run `semcast data fetch cifar10`, or pass its directory or archive to --data";
            Err(Error::Setting(format!("CIFAR-10 is not downloaded: {hint}")))
        }
    }
}

#[cfg_attr(not(feature = "cli"), expect(unused_variables))]
fn read_file(path: &Path, settings: &DataSettings, options: &LoadOptions) -> Result<StoredData> {
    #[cfg(feature = "cli")]
    if arrays::has_array_extension(path) {
        return arrays::read_arrays(path, &[path.to_owned()], settings, options);
    } else if Photo::has_image_extension(path) {
        return Err(Error::file(
            path,
            "is a single image, but --data expects a data set; pass the directory that contains the images",
        ));
    }
    match path.extension().map(|extension| extension.to_string_lossy().to_uppercase()).as_deref() {
        Some(format @ ("ZIP" | "7Z" | "RAR")) => {
            Err(Error::file(path, format!("is a {format} archive; unpack it, and pass the directory as --data")))
        }
        _ => Ok(StoredData::from_official(cifar::read_archive(path)?, &cifar::CLASSES)),
    }
}

#[cfg_attr(not(feature = "cli"), expect(unused_variables))]
fn read_directory(path: &Path, settings: &DataSettings, options: &LoadOptions) -> Result<StoredData> {
    // This depth covers torchvision's `MNIST/raw`, and archives that unpack each file into a separate directory.
    let files =
        files::ListOptions { max_depth: 2, is_strict: false, includes_output: false }.list_files(path).in_file(path)?;
    match (idx::contains_idx_file(&files), cifar::read_directory(path, &files)) {
        (true, Some(_)) => {
            Err(Error::file(path, "contains both IDX files and CIFAR-10; pass a directory that contains one data set"))
        }
        (true, None) => Ok(StoredData::from_official(idx::read_directory(path, &files)?, &[])),
        (false, Some(cifar)) => Ok(StoredData::from_official(cifar?, &cifar::CLASSES)),
        #[cfg(feature = "cli")]
        (false, None) => {
            let (arrays, others): (Vec<_>, Vec<_>) =
                files.into_iter().partition(|file| arrays::has_array_extension(file));
            // Image files that do not outnumber the arrays are treated as previews of them.
            if arrays.is_empty() || others.iter().filter(|file| Photo::has_image_extension(file)).count() > arrays.len()
            {
                return directory::read_image_directory(path, settings, options);
            }
            let mut stored_data = arrays::read_arrays(path, &arrays, settings, options)?;
            stored_data.notices.extend(files::describe_skipped_files("array", &others));
            Ok(stored_data)
        }
        #[cfg(not(feature = "cli"))]
        (false, None) => {
            Err(Error::file(path, "contains neither IDX files nor CIFAR-10; other formats need the `cli` feature"))
        }
    }
}

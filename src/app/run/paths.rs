//! Resolving paths and creating directories.

use std::fs;
use std::path::{Path, PathBuf};

use crate::data::OUTPUT_MARKER;
use crate::error::InFile;
use crate::{Error, Result};

/// The directory that contains `path`.
pub(super) fn get_directory(path: &Path) -> &Path {
    path.parent().filter(|directory| *directory != Path::new("")).unwrap_or(Path::new("."))
}

/// `path` with a leading `~` replaced by the home directory. Any other relative path is joined to `directory`.
pub(crate) fn expand_home(path: &Path, directory: &Path) -> Result<PathBuf> {
    let create_error =
        |message: &str| Error::Setting(format!("`~` in {} cannot be expanded: {message}", path.display()));
    let first_component = path.iter().next().unwrap_or_default();
    match path.strip_prefix("~") {
        Ok(rest) => Ok(dirs::home_dir().ok_or_else(|| create_error("there is no home directory"))?.join(rest)),
        Err(_) if first_component.as_encoded_bytes().starts_with(b"~") && !directory.join(first_component).exists() => {
            Err(create_error("only `~/` is supported, so write the full path"))
        }
        Err(_) => Ok(directory.join(path)),
    }
}

/// Creates `directory` and its missing ancestors, and writes the output marker into each one that it creates.
pub(crate) fn create_output_directory(directory: &Path) -> Result<()> {
    let missing: Vec<_> =
        directory.ancestors().take_while(|ancestor| ancestor.file_name().is_some() && !ancestor.exists()).collect();
    fs::create_dir_all(directory).in_file(directory)?;
    missing.into_iter().try_for_each(|created| fs::write(created.join(OUTPUT_MARKER), "").in_file(created))
}

//! The output directory of `decode`. It never mixes the files of two decodings, and unrelated files in it are
//! preserved.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use rayon::prelude::*;
use tempfile::TempDir;

use crate::data::{OUTPUT_MARKER, Photo};
use crate::error::InFile;
use crate::run::{Checksum, ChecksumLog, DirectoryLock, create_output_directory, remove_file, rename_file};
use crate::{Error, Result};

/// The file name of the table of answers.
pub const ANSWERS_NAME: &str = "answers.csv";
const LEDGER_NAME: &str = ".semcast-decoding";
const LOCK_NAME: &str = ".semcast-decoding.lock";
const STAGING_PREFIX: &str = ".semcast-decoding.partial-";

/// A decoding in progress. Its files are staged, and replace those of the earlier decoding only when all are complete.
pub struct DecodingDirectory {
    path: PathBuf,
    /// The relative paths of the files that it will write.
    names: Vec<String>,
    /// Each staged file is named by its index in this list.
    staged_files: Vec<(String, Checksum)>,
    staging: TempDir,
    _lock: DirectoryLock,
}

impl DecodingDirectory {
    /// Locks `path`. Fails if writing `image_names` and the table would replace a user's file, or leave a stale image.
    pub fn acquire(path: &Path, image_names: Vec<String>) -> Result<Self> {
        if path.is_file() {
            return Err(Error::Setting(format!("{} is a file, but --out names a directory", path.display())));
        }
        let names: Vec<_> = image_names.into_iter().chain([ANSWERS_NAME.into()]).collect();
        list_earlier_files(path, &names)?;
        let lock = DirectoryLock::acquire(path, LOCK_NAME, "decoding into this directory")?;
        if lock.is_held {
            let entries = path.read_dir().in_file(path)?.flatten();
            for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(STAGING_PREFIX)) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
        let staging = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(path).in_file(path)?;
        Ok(Self { path: path.to_owned(), names, staged_files: Vec::new(), staging, _lock: lock })
    }

    /// Compresses `images` in parallel, and stages each under its name.
    pub fn stage_images(&mut self, images: Vec<(String, Photo)>) -> Result<()> {
        let files = images.into_par_iter().enumerate();
        let staged = files.map(|(offset, (name, photo))| self.write_staged(offset, name, &photo.encode_png()));
        let staged: Vec<_> = staged.collect::<Result<_>>()?;
        self.staged_files.extend(staged);
        Ok(())
    }

    pub fn stage_file(&mut self, name: String, content: &[u8]) -> Result<()> {
        self.staged_files.push(self.write_staged(0, name, content)?);
        Ok(())
    }

    fn write_staged(&self, offset: usize, name: String, content: &[u8]) -> Result<(String, Checksum)> {
        let staged_path = self.staging.path().join((self.staged_files.len() + offset).to_string());
        fs::write(staged_path, content).in_file(&self.path.join(&name))?;
        Ok((name, Checksum::from_bytes(content)))
    }

    /// Removes every earlier file before it moves any new one in. The table is removed first and moved in last, so a
    /// directory with a table is complete.
    pub fn commit(mut self, table: &[u8]) -> Result<()> {
        self.stage_file(ANSWERS_NAME.into(), table)?;
        let (ledger, earlier_files) = list_earlier_files(&self.path, &self.names)?;
        ledger.append(&earlier_files)?;
        for (name, _) in &earlier_files {
            remove_file(&self.path.join(name))?;
        }
        let directories: BTreeSet<_> = earlier_files
            .iter()
            .flat_map(|(name, _)| name.match_indices('/').map(|(index, _)| &name[..index]))
            .collect();
        for name in directories.into_iter().rev() {
            remove_empty_directory(&self.path.join(name));
        }

        ledger.rewrite(&self.staged_files)?;
        for (index, (name, _)) in self.staged_files.iter().enumerate() {
            let target = self.path.join(name);
            // Only a receiver's directory is marked as output, so that its subdirectories can be read as classes.
            if let Some(((receiver, _), parent)) = name.split_once('/').zip(target.parent()) {
                create_output_directory(&self.path.join(receiver))?;
                fs::create_dir_all(parent).in_file(parent)?;
            }
            if target.exists() {
                return Err(Error::file(&target, "has the same name as another file on this file system"));
            }
            rename_file(&self.staging.path().join(index.to_string()), &target)?;
        }
        Ok(())
    }
}

/// Lists the files of the decoding in `directory`, the table first. Fails unless they and `new_names` are replaceable.
fn list_earlier_files(directory: &Path, new_names: &[String]) -> Result<(ChecksumLog, Vec<(String, Checksum)>)> {
    let ledger = ChecksumLog::open(directory.join(LEDGER_NAME));
    let legacy_names =
        if ledger.list_names().next().is_none() { list_legacy_names(directory)? } else { BTreeSet::new() };
    // The ledger's paths are untrusted.
    let is_inside =
        |name: &&str| Path::new(name).components().all(|component| matches!(component, Component::Normal(_)));
    let earlier_names: BTreeSet<_> =
        ledger.list_names().chain(legacy_names.iter().map(String::as_str)).filter(is_inside).collect();

    let mut files = Vec::new();
    let other_names = new_names.iter().map(String::as_str).filter(|name| !earlier_names.contains(name));
    for name in earlier_names.iter().copied().chain(other_names) {
        let path = directory.join(name);
        ledger.require_replaceable(name, &path, |_| legacy_names.contains(name))?;
        if path.exists() {
            files.push((name.to_owned(), Checksum::from_file(&path)?));
        }
    }
    files.sort_by_key(|(name, _)| name != ANSWERS_NAME);
    Ok((ledger, files))
}

/// Releases without a ledger wrote `RECEIVER/IMAGE.png` and then the table that lists those files. Any other PNG in
/// such a directory is an error, since it may belong to the user or to an even earlier decoding.
fn list_legacy_names(directory: &Path) -> Result<BTreeSet<String>> {
    const COLUMNS: [&str; 6] = ["image", "receiver", "file", "label", "class", "confidence"];
    let table_path = directory.join(ANSWERS_NAME);
    let Ok(mut table) = csv::Reader::from_path(&table_path) else { return Ok(BTreeSet::new()) };
    if !table.headers().is_ok_and(|header| header.iter().eq(COLUMNS)) {
        return Ok(BTreeSet::new());
    }
    let get_modified_time = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    let (mut names, mut receivers) = (BTreeSet::from([ANSWERS_NAME.to_owned()]), BTreeSet::new());
    for row in table.records() {
        let row = row.in_file(&table_path)?;
        if let Some(file_name) = Path::new(&row[2]).file_name() {
            let name = format!("{}/{}", &row[1], file_name.display());
            names.extend((get_modified_time(&directory.join(&name)) <= get_modified_time(&table_path)).then_some(name));
            receivers.insert(row[1].to_owned());
        }
    }
    for receiver in receivers {
        for entry in directory.join(&receiver).read_dir().into_iter().flatten().flatten() {
            let name = format!("{receiver}/{}", entry.file_name().display());
            if !names.contains(&name) && (name.ends_with(".png") || entry.path().is_dir()) {
                return Err(Error::Setting(format!(
                    "{} is not listed in {ANSWERS_NAME}; move it, or choose another --out",
                    entry.path().display()
                )));
            }
        }
    }
    Ok(names)
}

/// A directory counts as empty if it contains only `OUTPUT_MARKER`.
fn remove_empty_directory(path: &Path) {
    if path.read_dir().is_ok_and(|entries| entries.count() == 1) {
        _ = fs::remove_file(path.join(OUTPUT_MARKER));
    }
    _ = fs::remove_dir(path);
}

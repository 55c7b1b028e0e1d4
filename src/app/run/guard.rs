//! Overwrite protection: a file is replaced only if semcast wrote it and it is unmodified.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use flate2::{Crc, CrcWriter};
use serde::{Deserialize, Serialize};

use super::partial::{PartialFile, remove_partial_files_of};
use super::paths::get_directory;
use crate::error::InFile;
use crate::{Error, Result};

/// The file name of a directory's checksum log.
const CHECKSUM_LOG_NAME: &str = ".semcast-files";

/// Identifies a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub length: u64,
    pub crc32: u32,
}

impl Checksum {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut crc = Crc::new();
        crc.update(bytes);
        Self { length: bytes.len() as u64, crc32: crc.sum() }
    }

    pub fn from_reader(reader: impl io::Read) -> io::Result<Self> {
        let mut sink = CrcWriter::new(io::sink());
        let length = io::copy(&mut BufReader::with_capacity(1 << 16, reader), &mut sink)?;
        Ok(Self { length, crc32: sink.crc().sum() })
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        File::open(path).and_then(Self::from_reader).in_file(path)
    }
}

/// The checksums of the files that semcast wrote, as a line of JSON each. An entry is appended before its file is
/// replaced, so that the file is recognised even if the process is killed in between.
pub(crate) struct ChecksumLog {
    path: PathBuf,
    checksums: HashMap<String, Vec<Checksum>>,
}

impl ChecksumLog {
    /// A missing or damaged entry only makes the guard stricter, so neither is an error.
    pub fn open(path: PathBuf) -> Self {
        let mut checksums = HashMap::<_, Vec<_>>::new();
        let lines = File::open(&path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
        for (name, checksum) in lines.map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line).ok()) {
            checksums.entry(name).or_default().push(checksum);
        }
        Self { path, checksums }
    }

    /// The paths of its files, relative to its directory.
    pub fn list_names(&self) -> impl Iterator<Item = &str> {
        self.checksums.keys().map(String::as_str)
    }

    /// Fails if `path` exists and matches no checksum of `name`. `is_generated` decides for a file that has no entry.
    pub fn require_replaceable(&self, name: &str, path: &Path, is_generated: impl FnOnce(&Path) -> bool) -> Result<()> {
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            result => result.in_file(path)?,
        };
        let message = match self.checksums.get(name).filter(|_| metadata.is_file()) {
            Some(checksums) if checksums.contains(&Checksum::from_file(path)?) => return Ok(()),
            Some(_) => "has changed since semcast wrote it",
            None if metadata.is_file() && is_generated(path) => return Ok(()),
            None => "exists and was not written by semcast",
        };
        Err(Error::Setting(format!(
            "{} {message}, and would be replaced; move it, or choose another output path",
            path.display()
        )))
    }

    /// Other processes may be appending too.
    pub fn append(&self, entries: &[(String, Checksum)]) -> Result<()> {
        let is_new = |(name, checksum): &&(String, Checksum)| {
            self.checksums.get(name).is_none_or(|checksums| !checksums.contains(checksum))
        };
        let text = format_entries(entries.iter().filter(is_new));
        if text.is_empty() {
            return Ok(());
        }
        let mut file = File::options().append(true).create(true).open(&self.path).in_file(&self.path)?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_data()).in_file(&self.path)
    }

    /// Replaces all entries.
    pub fn rewrite(self, entries: &[(String, Checksum)]) -> Result<()> {
        PartialFile::with_content(&self.path, format_entries(entries.iter()).as_bytes())?.commit()
    }
}

/// The newline comes first, so that an interrupted write cannot damage the next entry.
fn format_entries<'a>(entries: impl Iterator<Item = &'a (String, Checksum)>) -> String {
    entries.map(|entry| format!("\n{}", serde_json::json!(entry))).collect()
}

/// A path that a command will write. Creating it checks the path, so that an error precedes the computation.
pub(crate) struct GuardedOutput<'a> {
    path: &'a Path,
    is_generated: &'a dyn Fn(&Path) -> bool,
}

impl<'a> GuardedOutput<'a> {
    pub fn new(path: &'a Path) -> Result<Self> {
        Self::with_recognizer(path, &|_| false)
    }

    /// `is_generated` recognises by its content a file that the checksum log does not list.
    pub fn with_recognizer(path: &'a Path, is_generated: &'a dyn Fn(&Path) -> bool) -> Result<Self> {
        let output = Self { path, is_generated };
        output.require_replaceable().map(|()| output)
    }

    pub fn write(self, bytes: &[u8]) -> Result<()> {
        remove_partial_files_of(self.path);
        let partial = PartialFile::with_content(self.path, bytes)?;
        self.commit(partial, Checksum::from_bytes(bytes))
    }

    /// Replaces the file with `partial`, whose content has `checksum`.
    pub fn commit(self, partial: PartialFile, checksum: Checksum) -> Result<()> {
        // A file may have been created since the first check.
        self.require_replaceable()?;
        let (log, name) = open_checksum_log(self.path);
        log.append(&[(name, checksum)])?;
        partial.commit()
    }

    /// Appends the existing file's checksum to the log.
    pub fn record_existing_file(self) -> Result<()> {
        let (log, name) = open_checksum_log(self.path);
        log.append(&[(name, Checksum::from_file(self.path)?)])
    }

    fn require_replaceable(&self) -> Result<()> {
        // Windows reports a path below a file as missing.
        if let Some(file) = self.path.ancestors().skip(1).find(|ancestor| ancestor.is_file()) {
            return Err(Error::Setting(format!("{} is a file, so it cannot contain other files", file.display())));
        }
        let (log, name) = open_checksum_log(self.path);
        log.require_replaceable(&name, self.path, self.is_generated)
    }
}

fn open_checksum_log(path: &Path) -> (ChecksumLog, String) {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    (ChecksumLog::open(get_directory(path).join(CHECKSUM_LOG_NAME)), name)
}

/// Copies the file at `path` to the first unused `STEM-N.EXTENSION`, unless an earlier copy has the same content.
/// Returns the copy's path.
pub(crate) fn back_up_file(path: &Path) -> Result<PathBuf> {
    let content = fs::read(path).in_file(path)?;
    let [stem, extension] =
        [path.file_stem(), path.extension()].map(|component| component.unwrap_or_default().display());
    let mut candidates = (1..).map(|index| path.with_file_name(format!("{stem}-{index}.{extension}")));
    let is_usable =
        |copy: &PathBuf| copy.symlink_metadata().is_err() || fs::read(copy).is_ok_and(|bytes| bytes == content);
    let copy = candidates.find(is_usable).expect("some index is unused");
    // The copy has no log entry, so no command ever replaces it.
    if !copy.exists() {
        PartialFile::with_content(&copy, &content)?.commit()?;
    }
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unchanged_outputs_are_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("plot.svg");
        let write = |content: &str| GuardedOutput::new(&path)?.write(content.as_bytes());
        write("first").and(write("second")).unwrap();

        fs::write(&path, "edited").unwrap();
        assert!(write("third").unwrap_err().to_string().contains("has changed since semcast wrote it"));
        assert!(GuardedOutput::with_recognizer(&path, &|_| true).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "edited");
        assert!(GuardedOutput::new(&path.join("below.svg")).is_err() && GuardedOutput::new(directory.path()).is_err());
    }

    #[test]
    fn a_file_created_before_the_commit_is_not_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("plot.svg");
        let output = GuardedOutput::new(&path).unwrap();
        fs::write(&path, "mine").unwrap();
        assert!(output.write(b"plot").is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
    }

    #[cfg(unix)]
    #[test]
    fn a_dangling_symlink_is_not_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("plot.svg");
        std::os::unix::fs::symlink("missing", &path).unwrap();
        assert!(GuardedOutput::with_recognizer(&path, &|_| true).is_err());
    }
}

//! Atomic file replacement: if the process is killed at any point, either the old or the new file exists, complete.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::paths::get_directory;
use super::{compute_digest, create_output_directory};
use crate::error::InFile;
use crate::{Error, Result};

const PARTIAL_PREFIX: &str = ".partial-";
/// The delay doubles after each attempt, to a total of about 2.5 s.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(10);
const MAX_RETRIES: u32 = 8;

/// A hidden file that replaces its target when it is committed, and is removed otherwise. It is locked while it is
/// written, so that other processes can distinguish it from one that a killed process left.
pub(crate) struct PartialFile {
    file: NamedTempFile,
    target: PathBuf,
}

impl PartialFile {
    /// Also creates the directory of `target`.
    pub fn create(target: &Path) -> Result<Self> {
        let directory = get_directory(target);
        create_output_directory(directory)?;
        loop {
            // `File::create_new` gives the usual permissions, unlike tempfile's default.
            let file = tempfile::Builder::new()
                .prefix(&get_prefix(target))
                .make_in(directory, |path| File::create_new(path))
                .in_file(target)?;
            // Another process may have removed the file before it was locked.
            if !matches!(file.as_file().try_lock(), Err(TryLockError::WouldBlock)) && file.path().exists() {
                return Ok(Self { file, target: target.to_owned() });
            }
        }
    }

    pub fn with_content(target: &Path, bytes: &[u8]) -> Result<Self> {
        let mut partial = Self::create(target)?;
        partial.write_all(bytes).in_file(target).map(|()| partial)
    }

    pub fn as_file(&self) -> &File {
        self.file.as_file()
    }

    pub fn commit(mut self) -> Result<()> {
        self.as_file().sync_all().in_file(&self.target)?;
        // Locks on Windows are mandatory, and would block readers of the target.
        if cfg!(windows) {
            _ = self.as_file().unlock();
        }
        rename_file(self.file.path(), &self.target)?;
        self.file.disable_cleanup(true);
        Ok(())
    }
}

impl Write for PartialFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.as_file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.as_file().flush()
    }
}

/// Unlike tempfile's `persist`, `fs::rename` replaces a target that is open on Windows, if the reader allows deletion.
pub(crate) fn rename_file(source: &Path, target: &Path) -> Result<()> {
    retry_while(is_sharing_violation, || fs::rename(source, target)).in_file(target)
}

pub(crate) fn remove_file(path: &Path) -> Result<()> {
    retry_while(is_sharing_violation, || fs::remove_file(path)).in_file(path)
}

/// On Windows, a virus scanner or an indexer briefly holds new files open.
fn is_sharing_violation(error: &io::Error) -> bool {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    const LOCK_VIOLATION: i32 = 33;
    cfg!(windows) && matches!(error.raw_os_error(), Some(ACCESS_DENIED | SHARING_VIOLATION | LOCK_VIOLATION))
}

fn retry_while(is_transient: fn(&io::Error) -> bool, mut operation: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    for retry in 0..MAX_RETRIES {
        match operation() {
            Err(error) if is_transient(&error) => std::thread::sleep(FIRST_RETRY_DELAY * (1 << retry)),
            result => return result,
        }
    }
    operation()
}

fn get_prefix(target: &Path) -> String {
    format!("{PARTIAL_PREFIX}{}", compute_digest(target.file_name().unwrap_or_default().as_encoded_bytes()))
}

/// Excludes other processes from a directory until it is dropped.
pub(crate) struct DirectoryLock {
    _file: File,
    /// False on a file system without locks, where other processes may be writing.
    pub is_held: bool,
}

impl DirectoryLock {
    /// Also creates `directory`, and removes its abandoned partial files. `activity` names what the lock's holder does.
    pub fn acquire(directory: &Path, file_name: &str, activity: &str) -> Result<Self> {
        create_output_directory(directory)?;
        let path = directory.join(file_name);
        let file = File::options().write(true).create(true).truncate(false).open(&path).in_file(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Error::file(directory, format!("another process is {activity}"))),
            // Some network file systems do not support locks, so the work proceeds without one.
            result => {
                remove_abandoned_files(directory, PARTIAL_PREFIX, File::try_lock);
                Ok(Self { _file: file, is_held: result.is_ok() })
            }
        }
    }
}

/// Removes the partial files of `target` that killed processes left.
pub(crate) fn remove_partial_files_of(target: &Path) {
    remove_abandoned_files(get_directory(target), &get_prefix(target), File::try_lock);
}

/// A file is abandoned only if its lock can be taken.
fn remove_abandoned_files(directory: &Path, prefix: &str, try_lock: fn(&File) -> Result<(), TryLockError>) {
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && is_partial_name(name))
            && let Ok(file) = File::options().write(true).open(entry.path())
            && try_lock(&file).is_ok()
        {
            _ = fs::remove_file(entry.path());
        }
    }
}

/// The prefix is followed by 16 hexadecimal digits and tempfile's 6 random characters.
fn is_partial_name(name: &str) -> bool {
    let suffix = name.as_bytes().get(PARTIAL_PREFIX.len()..).unwrap_or_default();
    suffix.len() == 22 && suffix[..16].iter().all(u8::is_ascii_hexdigit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_partial_file_that_can_be_locked_is_removed() {
        let directory = tempfile::tempdir().unwrap();
        let target = directory.path().join("model");
        let live_file = PartialFile::with_content(&target, b"live").unwrap();
        let abandoned_path = directory.path().join(get_prefix(&target) + "abc123");
        let user_path = directory.path().join(".partial-notes");
        fs::write(&abandoned_path, "").and(fs::write(&user_path, "")).unwrap();

        let fail_to_lock = |_: &File| Err(TryLockError::Error(io::ErrorKind::Unsupported.into()));
        remove_abandoned_files(directory.path(), PARTIAL_PREFIX, fail_to_lock);
        assert!(abandoned_path.exists());

        assert!(DirectoryLock::acquire(directory.path(), ".lock", "testing").unwrap().is_held);
        assert!(!abandoned_path.exists() && user_path.exists());
        live_file.commit().unwrap();
        assert_eq!(fs::read(&target).unwrap(), b"live");
    }

    #[test]
    fn an_open_target_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let target = directory.path().join("model");
        fs::write(&target, "old").unwrap();
        let reader = File::open(&target).unwrap();
        PartialFile::with_content(&target, b"new").unwrap().commit().unwrap();
        assert_eq!([io::read_to_string(reader).unwrap(), fs::read_to_string(&target).unwrap()], ["old", "new"]);
    }

    #[test]
    fn only_transient_errors_are_retried() {
        let count_attempts = |kind: io::ErrorKind| {
            let mut attempt_count = 0;
            let fail_twice = || {
                attempt_count += 1;
                if attempt_count <= 2 { Err(kind.into()) } else { Ok(()) }
            };
            let result = retry_while(|error| error.kind() == io::ErrorKind::ResourceBusy, fail_twice);
            (result.is_ok(), attempt_count)
        };
        assert_eq!(count_attempts(io::ErrorKind::ResourceBusy), (true, 3));
        assert_eq!(count_attempts(io::ErrorKind::NotFound), (false, 1));
    }
}

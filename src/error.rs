//! The one error type. Every message names its cause and can be shown to a user as it is.

use std::path::{Path, PathBuf};

/// The cause of a failure. Some variants exist only with the Cargo feature whose code returns them.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an argument is invalid.
    #[error("{0}")]
    Setting(String),
    /// The GPU is missing or has failed.
    #[error("{0}")]
    Device(String),
    /// The job does not fit in device memory.
    #[error("{0}")]
    Memory(String),
    /// A file cannot be read or written, or its content is invalid.
    #[error("{}: {message}", path.display())]
    File {
        /// The path of the file or directory.
        path: PathBuf,
        /// The description of the failure.
        message: String,
    },
    /// A black-box channel has exited, timed out, or returned an invalid response.
    #[cfg(feature = "broadcast")]
    #[error("{0}")]
    Channel(String),
    /// A required external program is missing or has failed, or a subtask of a larger job has failed.
    #[cfg(feature = "cli")]
    #[error("{0}")]
    Program(String),
    /// A signal such as SIGINT stopped training, after a checkpoint was saved.
    #[cfg(feature = "cli")]
    #[error("Interrupted, and {0}.")]
    Interrupted(String),
    /// A computation produced incorrect or non-finite values.
    #[error("{0}")]
    Numbers(String),
}

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn file(path: &Path, message: impl ToString) -> Self {
        Self::File { path: path.to_owned(), message: message.to_string() }
    }
}

/// Converts an error to [`Error::File`] for `path`.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: ToString> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|message| Error::file(path, message))
    }
}

/// Fails if the `value` of the setting `key` is outside `min..=max` or is NaN.
#[cfg(feature = "broadcast")]
pub(crate) fn require_within<T>(key: &str, value: T, min: T, max: T) -> Result<()>
where
    T: PartialOrd + std::fmt::Display,
{
    if min <= value && value <= max {
        return Ok(());
    }
    Err(Error::Setting(format!("{key} must be between {min} and {max}, not {value}")))
}

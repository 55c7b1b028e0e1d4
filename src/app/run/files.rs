//! Reading a text file, and writing the files whose paths semcast itself chooses.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::PartialFile;
use crate::Result;
use crate::error::InFile;

/// Far larger than any settings file, metadata or table.
const MAX_TEXT_BYTES: u64 = 256 << 20;

pub(crate) fn read_text(path: &Path) -> Result<String> {
    File::open(path).and_then(read_text_from).in_file(path)
}

/// Reads UTF-8 text, and removes the byte order mark that Windows programs write.
pub(crate) fn read_text_from(file: impl Read) -> io::Result<String> {
    let text = io::read_to_string(file.take(MAX_TEXT_BYTES))?;
    if text.len() as u64 == MAX_TEXT_BYTES {
        return Err(io::Error::other(format!("exceeds the limit of {} MiB for a text file", MAX_TEXT_BYTES >> 20)));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(super) fn read_table(path: &Path) -> Result<toml::Table> {
    read_text(path)?.parse::<toml::Table>().in_file(path)
}

pub(crate) fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write_atomically(path, (serde_json::to_string_pretty(value).in_file(path)? + "\n").as_bytes())
}

/// Also creates the directory. Other processes may be writing the same file. A path where a user's file could be needs
/// an [`Output`](super::Output) instead.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    PartialFile::with_content(path, bytes)?.commit()
}

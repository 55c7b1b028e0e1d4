//! Writes a signal. Its files are moved to their final paths only when they are complete.

use std::io::Write;
use std::path::{Path, PathBuf};

use flate2::CrcWriter;
use serde::Deserialize;
use serde_json::Value;

use super::manifest::FORMAT_VERSION;
use super::reference::choose_ranges;
use super::samples::{SampleType, read_values};
use super::sigmf::{self, DATA_EXTENSION, METADATA_EXTENSION};
use super::{Manifest, Segment};
use crate::error::InFile;
use crate::run::{Checksum, GuardedOutput, PartialFile, read_text, remove_file, remove_partial_files_of};
use crate::{Error, Result};

/// The two files of a signal.
pub struct Destination {
    /// The file of symbols or packed bits.
    pub data_path: PathBuf,
    /// The JSON file that describes them.
    pub metadata_path: PathBuf,
    /// Whether the format is packed bits rather than SigMF.
    pub is_packed: bool,
}

impl Destination {
    /// Selects packed bits if `path` ends in .bits or .bin, and otherwise SigMF.
    pub(super) fn from_path(path: &Path) -> Self {
        let append_extension = |base: &Path, extension: &str| {
            PathBuf::from_iter([[base.as_os_str(), extension.as_ref()].join(".".as_ref())])
        };
        let base = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("bits" | "bin") => {
                return Self {
                    data_path: path.to_owned(),
                    metadata_path: append_extension(path, "json"),
                    is_packed: true,
                };
            }
            Some(METADATA_EXTENSION | DATA_EXTENSION) => path.with_extension(""),
            _ => path.to_owned(),
        };
        Self {
            data_path: append_extension(&base, DATA_EXTENSION),
            metadata_path: append_extension(&base, METADATA_EXTENSION),
            is_packed: false,
        }
    }

    /// Resolves the files of the signal at `path`. Fails if they exist, unless semcast wrote them.
    pub fn new(path: &Path) -> Result<Self> {
        let destination = Self::from_path(path);
        if path.file_name().is_none() || path.as_os_str().to_string_lossy().ends_with(std::path::is_separator) {
            return Err(Error::Setting(format!(
                "a signal needs a name, such as {}",
                path.join("sent.sigmf-meta").display()
            )));
        }
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sigmf")) {
            return Err(Error::Setting(format!(
                "semcast cannot write .sigmf archives: name the signal {}",
                path.with_extension(METADATA_EXTENSION).display()
            )));
        }
        destination.require_replaceable().map(|()| destination)
    }

    /// A signal needs no ledger: its metadata can be regenerated, and contains the checksum of its data.
    fn require_replaceable(&self) -> Result<()> {
        let expected_crc32 = self.read_generated_manifest().and_then(|manifest| manifest.crc32);
        let is_generated_data = |path: &Path| {
            expected_crc32
                .is_some_and(|expected| Checksum::from_file(path).is_ok_and(|actual| actual.crc32 == expected))
        };
        GuardedOutput::with_recognizer(&self.metadata_path, &|_| expected_crc32.is_some())?;
        GuardedOutput::with_recognizer(&self.data_path, &is_generated_data).map(drop)
    }

    /// Returns `None` if the metadata contains anything that semcast would not write, such as a user's annotation.
    fn read_generated_manifest(&self) -> Option<Manifest> {
        let stored: Value = serde_json::from_str(&read_text(&self.metadata_path).ok()?).ok()?;
        let manifest = Manifest::deserialize(stored.get("global").unwrap_or(&stored)).ok()?;
        manifest.validate().ok()?;
        let mut expected = self.format_metadata(&manifest);
        // The recorder names the release that wrote the file, which may differ from this one.
        if let Some(recorder) = expected.pointer_mut("/global/core:recorder") {
            *recorder = stored["global"]["core:recorder"].clone();
        }
        (stored == expected).then_some(manifest)
    }

    fn format_metadata(&self, manifest: &Manifest) -> Value {
        if self.is_packed { serde_json::json!(manifest) } else { sigmf::build_metadata(manifest) }
    }

    /// The path by which other commands refer to the signal.
    pub fn get_primary_path(&self) -> &Path {
        if self.is_packed { &self.data_path } else { &self.metadata_path }
    }

    pub(super) fn create_writer(&self) -> Result<Writer<'_>> {
        remove_partial_files_of(&self.data_path);
        remove_partial_files_of(&self.metadata_path);
        let file = CrcWriter::new(PartialFile::create(&self.data_path)?);
        Ok(Writer { destination: self, file, value_count: 0, pending_values: Vec::new() })
    }
}

pub struct Writer<'a> {
    destination: &'a Destination,
    file: CrcWriter<PartialFile>,
    value_count: usize,
    /// Values that do not yet fill a byte of bits.
    pending_values: Vec<f32>,
}

impl Writer<'_> {
    /// Appends real and imaginary components. Packed bits keep only the signs, most significant bit first.
    pub fn write(&mut self, values: &[f32]) -> Result<()> {
        self.value_count += values.len();
        let bytes: Vec<_> = if self.destination.is_packed {
            self.pending_values.extend(values);
            let complete_values: Vec<_> = self.pending_values.drain(..self.pending_values.len() / 8 * 8).collect();
            complete_values
                .chunks(8)
                .map(|chunk| chunk.iter().fold(0, |byte, &value| byte << 1 | u8::from(value < 0.0)))
                .collect()
        } else {
            values.iter().flat_map(|value| value.to_le_bytes()).collect()
        };
        self.file.write_all(&bytes).in_file(&self.destination.data_path)
    }

    pub fn finish(mut self, manifest: Manifest) -> Result<Manifest> {
        let symbol_count = self.value_count / 2;
        self.write(&vec![0.0; self.pending_values.len().next_multiple_of(8) - self.pending_values.len()])?;
        let destination @ Destination { data_path, metadata_path, is_packed } = self.destination;
        let (crc32, new_data) = (Some(self.file.crc().sum()), self.file.into_inner());
        let read_segment = |range: std::ops::Range<usize>| {
            let sample_type = (!is_packed).then_some(SampleType::CF32_LE);
            let values = read_values(new_data.as_file(), 0, sample_type, 2 * range.start..2 * range.end);
            values.map(|values| Segment::new(range.start, &values)).in_file(data_path)
        };
        let reference = choose_ranges(symbol_count).into_iter().map(read_segment).collect::<Result<_>>()?;
        let manifest = Manifest { format: FORMAT_VERSION, crc32, reference, ..manifest };
        let json = destination.format_metadata(&manifest);
        let new_metadata = PartialFile::with_content(metadata_path, format!("{json:#}\n").as_bytes())?;
        new_data.as_file().sync_all().in_file(data_path)?;

        // Another process may have created a file since the first check.
        destination.require_replaceable()?;
        // This order never leaves metadata next to the data of another signal, even after a crash.
        if data_path.exists() {
            remove_file(data_path)?;
        }
        new_metadata.commit()?;
        new_data.commit().map(|()| manifest)
    }
}

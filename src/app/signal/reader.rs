//! Opens a signal: a SigMF recording or archive, or packed bits.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::samples::{SampleType, read_values};
use super::sigmf::{DATA_EXTENSION, METADATA_EXTENSION, Metadata};
use super::{Destination, Manifest, Segment};
use crate::error::InFile;
use crate::run::{Checksum, read_text, read_text_from};
use crate::{Error, Result};

const MAX_SIGNAL_BYTES: u64 = 256 << 30;

/// A signal on disk.
pub struct Recording {
    /// The path that the user gave.
    pub path: PathBuf,
    /// The signal's metadata.
    pub manifest: Manifest,
    pub(super) data_path: PathBuf,
    /// The location of the samples in the file at `data_path`.
    byte_range: Range<u64>,
    /// `None` for packed bits.
    pub(super) sample_type: Option<SampleType>,
}

impl Recording {
    /// Opens a `.sigmf` archive, a `.bits` file, or a SigMF recording by either file's name or without an extension.
    pub fn open(path: &Path) -> Result<Self> {
        let mut recording = match Destination::from_path(path) {
            _ if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sigmf")) => {
                let (metadata, byte_range) = read_archive(path).in_file(path)?;
                Self::from_sigmf(path, &metadata, |_| Ok((path.to_owned(), byte_range)))?
            }
            Destination { data_path, metadata_path, is_packed: true } => {
                let byte_range = 0..data_path.metadata().in_file(&data_path)?.len();
                let manifest = metadata_path
                    .exists()
                    .then(|| serde_json::from_str(&read_text(&metadata_path)?).in_file(&metadata_path))
                    .transpose()?;
                Self {
                    path: path.to_owned(),
                    manifest: manifest.unwrap_or_default(),
                    data_path,
                    byte_range,
                    sample_type: None,
                }
            }
            Destination { metadata_path, .. } if !metadata_path.exists() && path.is_file() => {
                return Err(Error::file(
                    path,
                    "is not a signal: expected a .sigmf-meta file with its data, an uncompressed .sigmf archive, or a .bits file",
                ));
            }
            Destination { data_path, metadata_path, .. } => {
                Self::from_sigmf(path, &read_text(&metadata_path)?, |dataset| {
                    let data_path = dataset
                        .and_then(|name| Path::new(name).file_name())
                        .map_or(data_path, |name| metadata_path.with_file_name(name));
                    let length = data_path.metadata().in_file(&data_path)?.len();
                    Ok((data_path, 0..length))
                })?
            }
        };
        recording.validate().in_file(path)?;
        // The list of images may have been shortened along with the data.
        let symbol_count = recording.count_signal_values() / 2;
        recording.manifest.reference.retain_mut(|segment| {
            segment.signs.truncate(symbol_count.saturating_sub(segment.start));
            !segment.signs.is_empty()
        });
        Ok(recording)
    }

    fn from_sigmf(
        path: &Path,
        metadata: &str,
        locate_data: impl FnOnce(Option<&str>) -> Result<(PathBuf, Range<u64>)>,
    ) -> Result<Self> {
        let parsed = serde_json::from_str(metadata).map_err(|error| format!("is not SigMF metadata: {error}"));
        let Metadata { global, captures } = parsed.in_file(path)?;
        if global.channel_count.is_some_and(|count| count != 1)
            || captures.iter().skip(1).any(|capture| capture.header_bytes > 0)
        {
            return Err(Error::file(
                path,
                "has several channels, or headers between its samples; expected one contiguous stream",
            ));
        }
        let (sample_type, (data_path, file_range)) =
            (SampleType::parse(&global.datatype).in_file(path)?, locate_data(global.dataset.as_deref())?);
        let (header_bytes, sample_start) =
            captures.first().map_or((0, 0), |capture| (capture.header_bytes, capture.sample_start));
        // SigMF's indices count from `core:offset`, but some tools count from the start of the file.
        let skipped_samples = sample_start.checked_sub(global.offset).unwrap_or(sample_start);
        let skipped_bytes = skipped_samples.saturating_mul(2 * sample_type.byte_count as u64);
        let start = file_range.start.saturating_add(header_bytes).saturating_add(skipped_bytes);
        if skipped_samples > 0 && start >= file_range.end {
            return Err(Error::file(path, format!("its core:sample_start of {sample_start} is past its last sample")));
        }
        let byte_range = start..file_range.end.saturating_sub(global.trailing_bytes).max(start);
        Ok(Self {
            path: path.to_owned(),
            manifest: global.manifest,
            data_path,
            byte_range,
            sample_type: Some(sample_type),
        })
    }

    fn validate(&self) -> Result<(), String> {
        self.manifest.validate()?;
        let length = self.byte_range.end - self.byte_range.start;
        if length == 0
            || self.sample_type.is_some_and(|sample_type| !length.is_multiple_of(2 * sample_type.byte_count as u64))
        {
            return Err(format!("has {length} bytes of data; expected one or more whole samples"));
        }
        if length > MAX_SIGNAL_BYTES {
            return Err(format!("holds {} GiB, but a signal holds at most {}", length >> 30, MAX_SIGNAL_BYTES >> 30));
        }
        // Only a reference can locate the signal in a longer capture.
        let expected_count = self.count_signal_values();
        if self.count_values() < expected_count
            || self.count_values() > expected_count && self.manifest.reference.is_empty()
        {
            return Err(format!(
                "holds {} symbols, but its images take {}. A capture must hold exactly that many, at one sample per symbol",
                self.count_stored_values() / 2,
                expected_count / 2
            ));
        }
        Ok(())
    }

    /// Counts the real and imaginary components of the signal. A capture may contain more.
    pub fn count_signal_values(&self) -> usize {
        let reference_end = self.manifest.reference.last().map(Segment::end);
        self.count_listed_values().or(reference_end.map(|end| 2 * end)).unwrap_or(self.count_values())
    }

    /// Whether the data has the checksum that semcast recorded.
    pub(super) fn is_as_written(&self) -> Result<bool> {
        let Some(expected) = self.manifest.crc32 else { return Ok(false) };
        let mut file = File::open(&self.data_path).in_file(&self.data_path)?;
        file.seek(SeekFrom::Start(self.byte_range.start)).in_file(&self.data_path)?;
        let checksum =
            Checksum::from_reader(file.take(self.byte_range.end - self.byte_range.start)).in_file(&self.data_path)?;
        Ok(checksum.crc32 == expected)
    }

    /// Counts the real and imaginary components in the file, excluding padding bits. There is one per bit.
    pub fn count_values(&self) -> usize {
        let is_padded =
            |count: &usize| self.sample_type.is_none() && count.div_ceil(8) * 8 == self.count_stored_values();
        self.count_listed_values().filter(is_padded).unwrap_or(self.count_stored_values())
    }

    fn count_stored_values(&self) -> usize {
        let length = (self.byte_range.end - self.byte_range.start) as usize;
        self.sample_type.map_or(8 * length, |sample_type| length / sample_type.byte_count)
    }

    /// Counts the values of the images that the manifest lists, if it lists any.
    fn count_listed_values(&self) -> Option<usize> {
        let model = self.manifest.model.as_ref().filter(|_| !self.manifest.images.is_empty())?;
        Some(self.manifest.images.iter().map(|image| image.count_blocks(model.tile) * model.bits).sum())
    }

    /// Reads a `range` of values without scaling. A packed bit of 0 is read as the positive component of a unit symbol.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<f32>> {
        let file = File::open(&self.data_path).in_file(&self.data_path)?;
        let values =
            read_values(&file, self.byte_range.start, self.sample_type, range.clone()).in_file(&self.data_path)?;
        match values.iter().position(|value| !value.is_finite()) {
            Some(index) => {
                Err(Error::file(&self.data_path, format!("sample {} is {}", (range.start + index) / 2, values[index])))
            }
            None => Ok(values),
        }
    }
}

/// Returns an archive's metadata, and the byte range of its samples.
fn read_archive(path: &Path) -> io::Result<(String, Range<u64>)> {
    let (mut metadata_texts, mut spans) = (Vec::new(), Vec::new());
    let length = path.metadata()?.len();
    for entry in tar::Archive::new(File::open(path)?).entries_with_seek()? {
        let entry = entry?;
        let span = entry.raw_file_position()..entry.raw_file_position().saturating_add(entry.size());
        if span.end > length || entry.header().entry_type().is_gnu_sparse() {
            return Err(io::Error::other(format!("its entry {} is truncated or sparse", entry.path()?.display())));
        }
        match entry.path()?.extension().and_then(|extension| extension.to_str()) {
            Some(METADATA_EXTENSION) => metadata_texts.push(read_text_from(entry)?),
            Some(DATA_EXTENSION) => spans.push(span),
            _ => {}
        }
    }
    let recording = metadata_texts.pop().zip(spans.pop()).filter(|_| metadata_texts.is_empty() && spans.is_empty());
    recording.ok_or_else(|| io::Error::other("a SigMF archive must hold exactly one recording"))
}

//! The binary version of CIFAR-10: a directory of batch files, or the archive that contains them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Images;
use super::files::{decompress_if_gzip, get_lowercase_name};
use crate::error::InFile;
use crate::{Error, Result};

pub const CLASSES: [&str; 10] =
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];
const SHAPE: [usize; 3] = [32, 32, 3];
const PLANE_BYTES: usize = SHAPE[0] * SHAPE[1];
/// A label, then the red, green and blue planes.
const RECORD_BYTES: usize = 1 + 3 * PLANE_BYTES;

const MAX_BATCH_BYTES: usize = 1 << 29;
const MAX_ARCHIVE_BYTES: u64 = 4 << 30;
const TRAIN_BATCHES: [&str; 5] =
    ["data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin"];
const TEST_BATCH: &str = "test_batch.bin";

/// The name of the official archive of CIFAR-10's binary version.
pub const ARCHIVE: &str = "cifar-10-binary.tar.gz";
const PYTHON_BATCH: &str = "data_batch_1";
const PYTHON_VERSION_MESSAGE: &str = "this is the Python version of CIFAR-10, but semcast reads the binary version. \
    Run `semcast data fetch cifar10` and omit --data; or download cifar-10-binary.tar.gz from \
    https://www.cs.toronto.edu/~kriz/cifar.html and pass that file to --data";

/// The training and the test images, if `files`, which are those of `directory`, include any form of CIFAR-10.
pub fn read_directory(directory: &Path, files: &[PathBuf]) -> Option<Result<[Images; 2]>> {
    let find_file = |matches: &dyn Fn(&str) -> bool| files.iter().find(|path| matches(&get_lowercase_name(path)));
    if let Some(batch) = find_file(&is_batch) {
        let siblings =
            files.iter().filter(|path| path.parent() == batch.parent() && is_batch(&get_lowercase_name(path)));
        let read =
            |path: &PathBuf| Ok((get_lowercase_name(path), read_batch(File::open(path).in_file(path)?).in_file(path)?));
        return Some(
            siblings.map(read).collect::<Result<_>>().and_then(|batches| merge_batches(batches).in_file(directory)),
        );
    }
    if let Some(archive) = find_file(&|name| {
        name.starts_with("cifar-10-binary") && [".tar", ".gz", ".tgz"].iter().any(|extension| name.ends_with(extension))
    }) {
        return Some(read_archive(archive));
    }
    find_file(&|name| name == PYTHON_BATCH || name.starts_with("cifar-10-python"))
        .map(|_| Err(Error::file(directory, PYTHON_VERSION_MESSAGE)))
}

/// The training and the test images of a tar file, gzipped or not.
pub fn read_archive(path: &Path) -> Result<[Images; 2]> {
    let to_archive_error = |error| {
        let hint = format!(
            "pass a complete {ARCHIVE} of at most 4 GiB unpacked, or pass the directory that contains the data \
                 set's files"
        );
        Error::file(path, format!("cannot be read as an archive ({error}); {hint}"))
    };
    let file = decompress_if_gzip(std::io::BufReader::new(File::open(path).in_file(path)?)).in_file(path)?;
    let mut archive = tar::Archive::new(file.take(MAX_ARCHIVE_BYTES));
    let mut batches = BTreeMap::new();
    for entry in archive.entries().map_err(to_archive_error)? {
        let entry = entry.map_err(to_archive_error)?;
        let name = get_lowercase_name(&entry.path().map_err(to_archive_error)?);
        if name == PYTHON_BATCH {
            return Err(Error::file(path, PYTHON_VERSION_MESSAGE));
        }
        if entry.raw_file_position().saturating_add(entry.size()) > MAX_ARCHIVE_BYTES {
            return Err(to_archive_error(std::io::Error::other(format!("{name} exceeds the size limit"))));
        }
        if is_batch(&name) {
            let images = read_batch(entry).map_err(|message| format!("{name}: {message}")).in_file(path)?;
            batches.insert(name, images);
        }
    }
    // Reading to the end verifies gzip's checksum.
    std::io::copy(&mut archive.into_inner().take(1 << 20), &mut std::io::sink()).map_err(to_archive_error)?;
    merge_batches(batches).in_file(path)
}

fn is_batch(name: &str) -> bool {
    name == TEST_BATCH || TRAIN_BATCHES.contains(&name)
}

fn read_batch(file: impl Read) -> Result<Images, String> {
    let mut bytes = Vec::new();
    file.take(MAX_BATCH_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() > MAX_BATCH_BYTES {
        return Err(format!("exceeds the limit of {} MiB for a batch file", MAX_BATCH_BYTES >> 20));
    }
    if bytes.is_empty() || !bytes.len().is_multiple_of(RECORD_BYTES) {
        return Err(format!(
            "expected a positive multiple of {RECORD_BYTES} bytes, got {}; the file may be truncated",
            bytes.len()
        ));
    }
    let mut images =
        Images { shape: SHAPE, pixels: vec![0; bytes.len() / RECORD_BYTES * 3 * PLANE_BYTES], labels: Vec::new() };
    for (record, image) in bytes.chunks(RECORD_BYTES).zip(images.pixels.chunks_mut(3 * PLANE_BYTES)) {
        if record[0] > 9 {
            return Err(format!(
                "record {} has the label {}, expected a CIFAR-10 label from 0 to 9",
                images.count() + 1,
                record[0]
            ));
        }
        images.labels.push(record[0].into());
        for (channel, plane) in record[1..].chunks(PLANE_BYTES).enumerate() {
            image[channel..].iter_mut().step_by(3).zip(plane).for_each(|(pixel, &level)| *pixel = level);
        }
    }
    Ok(images)
}

fn merge_batches(mut batches: BTreeMap<String, Images>) -> Result<[Images; 2], String> {
    let mut take =
        |name: &str| batches.remove(name).ok_or_else(|| format!("the CIFAR-10 batch file {name} is missing"));
    let mut train = take(TRAIN_BATCHES[0])?;
    for name in &TRAIN_BATCHES[1..] {
        let batch = take(name)?;
        train.pixels.extend(batch.pixels);
        train.labels.extend(batch.labels);
    }
    Ok([train, take(TEST_BATCH)?])
}

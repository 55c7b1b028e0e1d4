//! The IDX format of MNIST and its relatives, and the copy of MNIST that is built in.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::files::{decompress_if_gzip, get_lowercase_name};
use super::memory::MAX_BYTES;
use super::{DataShape, Images};
use crate::error::InFile;
use crate::{Error, Result};

const MNIST: [[&[u8]; 2]; 2] = [
    [
        include_bytes!("../../../data/mnist/train-images-idx3-ubyte.gz"),
        include_bytes!("../../../data/mnist/train-labels-idx1-ubyte.gz"),
    ],
    [
        include_bytes!("../../../data/mnist/t10k-images-idx3-ubyte.gz"),
        include_bytes!("../../../data/mnist/t10k-labels-idx1-ubyte.gz"),
    ],
];

/// The training and the test images of the built-in MNIST.
pub fn load_mnist() -> [Images; 2] {
    MNIST.map(|files| {
        let [images, labels] = files.map(|file| IdxArray::parse(file).expect("the built-in MNIST is valid"));
        images.with_labels(labels).expect("the built-in MNIST has a label for each image")
    })
}

/// Whether any of `files` has the name of an IDX file.
pub fn contains_idx_file(files: &[PathBuf]) -> bool {
    files.iter().any(|path| get_lowercase_name(path).contains("-ubyte"))
}

/// The training and the test images among `files`, which are those of `directory`.
pub fn read_directory(directory: &Path, files: &[PathBuf]) -> Result<[Images; 2]> {
    let read = |splits: &[&str]| {
        let (images, labels) =
            (find_file(directory, files, splits, "images")?, find_file(directory, files, splits, "labels")?);
        let parse = |path: &Path| File::open(path).and_then(|file| IdxArray::parse(BufReader::new(file))).in_file(path);
        let add_labels_path = |message| format!("{message} (its labels are {})", labels.display());
        parse(images)?.with_labels(parse(labels)?).map_err(add_labels_path).in_file(images)
    };
    Ok([read(&["train"])?, read(&["t10k", "test"])?])
}

/// The file called `[PREFIX-]SPLIT-CONTENT-idxN-ubyte[.gz]`, in any case, with dots or dashes.
fn find_file<'a>(directory: &Path, files: &'a [PathBuf], splits: &[&str], content: &str) -> Result<&'a Path> {
    let normalize_name = |path: &Path| get_lowercase_name(path).trim_end_matches(".gz").replace(['.', '_'], "-");
    let matches = |path: &&PathBuf| match normalize_name(path).split('-').collect::<Vec<_>>()[..] {
        [.., split, file_content, rank, "ubyte"] => {
            splits.contains(&split) && file_content == content && rank.starts_with("idx")
        }
        _ => false,
    };
    let get_depth = |path: &Path| path.components().count();
    let mut candidates: Vec<_> = files.iter().filter(matches).collect();
    // Prefer the shallowest file, and then the compressed one, which has a checksum.
    candidates.sort_by_key(|path| (get_depth(path), path.extension().is_none_or(|extension| extension != "gz"), *path));
    let Some(best) = candidates.first() else {
        let standard_name = format!("{}-{content}-idx{}-ubyte", splits[0], if content == "images" { 3 } else { 1 });
        return Err(Error::file(directory, format!("found no {standard_name} or {standard_name}.gz here")));
    };
    let is_conflicting = |path: &&&PathBuf| {
        get_depth(path) == get_depth(best)
            && (path.parent(), normalize_name(path)) != (best.parent(), normalize_name(best))
    };
    match candidates.iter().find(is_conflicting) {
        Some(other) => {
            let message = format!("contains more than one data set: {} and {}", best.display(), other.display());
            Err(Error::file(directory, message + "; pass a directory that contains one"))
        }
        None => Ok(best),
    }
}

/// The contents of an IDX file of unsigned bytes.
struct IdxArray {
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl IdxArray {
    fn parse(file: impl BufRead) -> io::Result<Self> {
        let mut file = decompress_if_gzip(file)?;
        let mut read_word = || {
            let mut bytes = [0; 4];
            file.read_exact(&mut bytes)
                .map(|()| bytes)
                .map_err(|error| io::Error::other(format!("no IDX header: {error}")))
        };
        let rank = match read_word()? {
            [0, 0, 0x08, rank @ 1..=4] => rank,
            [0, 0, 0x09..=0x0E, _] => return Err(io::Error::other("only IDX files of unsigned bytes are supported")),
            _ => return Err(io::Error::other("not an IDX file")),
        };
        let shape: Vec<_> =
            (0..rank).map(|_| Ok(u32::from_be_bytes(read_word()?) as usize)).collect::<io::Result<_>>()?;
        let size = shape.iter().fold(1usize, |size, &axis| size.saturating_mul(axis));
        if !(1..=MAX_BYTES).contains(&size) {
            return Err(io::Error::other(format!(
                "has the shape {shape:?}, expected between 1 byte and {} GiB of values",
                MAX_BYTES >> 30
            )));
        }
        if let [_, height, width, ..] = shape[..] {
            DataShape { image: [height, width, 1], classes: 0 }.validate().map_err(io::Error::other)?;
        }
        let mut bytes = Vec::new();
        file.take(size as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() != size {
            let comparison = if bytes.len() < size { "is truncated" } else { "is longer" };
            return Err(io::Error::other(format!(
                "the header declares the shape {shape:?}, but the file {comparison}"
            )));
        }
        Ok(Self { shape, bytes })
    }

    fn with_labels(self, labels: Self) -> Result<Images, String> {
        let (count, shape) = match self.shape[..] {
            [count, height, width] => (count, [height, width, 1]),
            [count, height, width, channels @ (1 | 3)] => (count, [height, width, channels]),
            _ => {
                return Err(format!(
                    "expected the shape [count, height, width] or [count, height, width, 3], got {:?}",
                    self.shape
                ));
            }
        };
        if labels.shape[0] != count || labels.bytes.len() != count {
            return Err(format!("expected labels of shape [{count}] for its {count} images, got {:?}", labels.shape));
        }
        Ok(Images { shape, pixels: self.bytes, labels: labels.bytes.into_iter().map(u32::from).collect() })
    }
}

//! Encoded pictures in the user's cache directory, keyed by the image's content and the QP.
//!
//! They are stored in immutable pack files that are named by their checksums. Any number of processes can therefore
//! add pictures concurrently, and a corrupt pack loses only the pictures in it.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use super::hevc::CodedPicture;
use crate::Result;
use crate::error::InFile;
use crate::run::{compute_digest, get_cache_directory, write_atomically};

/// An image's SHA-256, and a QP.
pub type Key = ([u8; 32], u8);

pub struct PictureCache {
    directory: PathBuf,
    pub pictures: HashMap<Key, CodedPicture>,
}

impl PictureCache {
    /// Reads the pictures of the codec that has this `cache_key`.
    pub fn open(cache_key: &str) -> Result<Self> {
        let directory = get_cache_directory()?.join(format!("hevc-{}", compute_digest(cache_key)));
        fs::create_dir_all(&directory).in_file(&directory)?;
        let mut pictures = HashMap::new();
        for entry in directory.read_dir().in_file(&directory)?.flatten() {
            let pack = fs::read(entry.path())
                .ok()
                .filter(|pack| entry.file_name() == *compute_digest(pack))
                .unwrap_or_default();
            let mut rest = &pack[..];
            pictures.extend(std::iter::from_fn(|| take_record(&mut rest)));
        }
        Ok(Self { directory, pictures })
    }

    pub fn add(&mut self, pictures: Vec<(Key, CodedPicture)>) -> Result<()> {
        let encode_record = |((image, qp), CodedPicture(bytes)): &(Key, CodedPicture)| {
            [&image[..], &[*qp], &(bytes.len() as u32).to_le_bytes(), bytes].concat()
        };
        let pack: Vec<_> = pictures.iter().flat_map(encode_record).collect();
        self.pictures.extend(pictures);
        write_atomically(&self.directory.join(compute_digest(&pack)), &pack)
    }
}

fn take_record(pack: &mut &[u8]) -> Option<(Key, CodedPicture)> {
    let key = (pack.split_off(..32)?.try_into().ok()?, *pack.split_off_first()?);
    let length = u32::from_le_bytes(pack.split_off(..4)?.try_into().ok()?);
    Some((key, CodedPicture(pack.split_off(..length as usize)?.to_vec())))
}

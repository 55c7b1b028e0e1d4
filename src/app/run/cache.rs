//! The user's cache directory, and digests that name its files.

use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// `SEMCAST_CACHE`, or else `semcast` in the system's cache directory.
pub(crate) fn get_cache_directory() -> Result<PathBuf> {
    let from_environment =
        std::env::var_os("SEMCAST_CACHE").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let cache = from_environment.or_else(|| Some(dirs::cache_dir()?.join("semcast")));
    cache.ok_or_else(|| Error::Setting("this system has no cache directory; set SEMCAST_CACHE".into()))
}

/// The first 8 bytes of the SHA-256 of `content`, in hexadecimal.
pub(crate) fn compute_digest(content: impl AsRef<[u8]>) -> String {
    format_hex(&Sha256::digest(content)[..8])
}

pub(super) fn format_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

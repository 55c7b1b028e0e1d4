//! Downloading data sets into the user's cache.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

use super::cache::{format_hex, get_cache_directory};
use super::{Checksum, GuardedOutput, PartialFile, remove_partial_files_of};
use crate::data::CIFAR10_ARCHIVE;
use crate::error::InFile;
use crate::{Error, Result};

const MAX_DOWNLOAD_BYTES: u64 = 1 << 31;

/// A file to download into the cache.
pub struct Download {
    /// The source URL.
    pub url: String,
    /// The expected SHA-256, in hexadecimal.
    pub sha256: String,
    /// The destination path in the cache.
    pub path: PathBuf,
}

impl Download {
    /// The official binary version of CIFAR-10. The cache is `SEMCAST_CACHE`, or else `semcast` in the system's cache
    /// directory.
    pub fn cifar10() -> Result<Self> {
        Ok(Self {
            url: format!("https://www.cs.toronto.edu/~kriz/{CIFAR10_ARCHIVE}"),
            sha256: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd".into(),
            path: get_cache_directory()?.join(CIFAR10_ARCHIVE),
        })
    }

    /// Whether the file exists and has the expected checksum.
    pub fn is_cached(&self) -> bool {
        let sha256 = File::open(&self.path).and_then(|file| copy_and_hash(file, io::sink(), |_| {}));
        sha256.is_ok_and(|sha256| sha256.eq_ignore_ascii_case(&self.sha256))
    }

    /// Downloads the file, and moves it to `path` only if its checksum matches. `progress` receives the number of bytes
    /// so far, and the total if the server reports one.
    pub fn fetch(&self, mut progress: impl FnMut(u64, Option<u64>)) -> Result<()> {
        let (url, output) = (Path::new(&self.url), GuardedOutput::new(&self.path)?);
        let timeout = Some(Duration::from_secs(60));
        // The default proxy is that of the environment, or else on Windows that of the system's settings.
        let config = ureq::config::Config::builder().timeout_connect(timeout).timeout_per_read(timeout);
        let agent = config.tls_config(create_tls_config()).build().new_agent();
        let body = agent.get(&self.url).call().in_file(url)?.into_body();
        let total = body.content_length();

        let directory = self.path.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(directory).in_file(directory)?;
        remove_partial_files_of(&self.path);
        let partial = PartialFile::create(&self.path)?;
        let mut file = partial.as_file();
        match copy_and_hash(body.into_reader().take(MAX_DOWNLOAD_BYTES), file, |byte_count| progress(byte_count, total))
        {
            Ok(sha256) if sha256.eq_ignore_ascii_case(&self.sha256) => {
                let checksum = file.rewind().and_then(|()| Checksum::from_reader(file)).in_file(&self.path)?;
                output.commit(partial, checksum)
            }
            Ok(sha256) => {
                Err(Error::file(url, format!("its SHA-256 is {sha256}, expected {}, so it was discarded", self.sha256)))
            }
            Err(error) => Err(Error::file(url, format!("the download to {} failed: {error}", directory.display()))),
        }
    }
}

/// Windows and macOS provide TLS, so their builds need not compile a large C library.
#[cfg(any(windows, target_os = "macos"))]
fn create_tls_config() -> TlsConfig {
    TlsConfig::builder().provider(ureq::tls::TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build()
}

/// Trusts the system's certificates, or the built-in ones on a system that has none, such as a minimal container.
#[cfg(not(any(windows, target_os = "macos")))]
fn create_tls_config() -> TlsConfig {
    let certificates = rustls_native_certs::load_native_certs().certs;
    let roots = match certificates.is_empty() {
        true => RootCerts::WebPki,
        false => certificates.iter().map(|der| ureq::tls::Certificate::from_der(der).to_owned()).into(),
    };
    TlsConfig::builder().root_certs(roots).build()
}

fn copy_and_hash(mut reader: impl Read, mut writer: impl Write, mut progress: impl FnMut(u64)) -> io::Result<String> {
    let (mut hash, mut chunk, mut byte_count) = (Sha256::new(), vec![0; 1 << 16], 0);
    while let length @ 1.. = reader.read(&mut chunk)? {
        hash.update(&chunk[..length]);
        writer.write_all(&chunk[..length])?;
        byte_count += length as u64;
        progress(byte_count);
    }
    Ok(format_hex(&hash.finalize()))
}

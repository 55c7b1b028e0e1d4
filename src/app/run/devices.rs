//! Opens a device with its cached tuning and validation results, and reopens it after a device loss.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::cache::{compute_digest, get_cache_directory};
use super::write_json;
use crate::check::Suite;
use crate::kernels::{KernelVariant, ShaderOverrides, Target};
use crate::tensor::Device;
use crate::{Error, Result};

const MAX_RECOVERIES: usize = 5;
/// How long an adapter may be unavailable while its driver restarts.
const RECONNECT_TIMEOUT_SECONDS: u32 = 20;

/// [`Device::open`] with the adapter's saved tuning, and with validation results that are cached on disk. `notify` is
/// called for each variant that is excluded.
pub fn open_device(adapter_selector: Option<&str>, notify: impl Fn(String) + 'static) -> Result<Device> {
    Device::open_validated(adapter_selector, find_fault_cached, notify).inspect(load_tuning)
}

/// Calls `work` with `device`. After a device loss, it reopens the same adapter by `open` and calls `work` again, up to
/// five times.
pub fn surviving_loss<T>(
    mut device: Device,
    open: impl Fn() -> Result<Device>,
    notify: impl Fn(String),
    mut work: impl FnMut(&Device) -> Result<T>,
) -> Result<T> {
    let (adapter, mut recovery_count) = (device.gpu().adapter().to_string(), 0);
    loop {
        let loss = match work(&device) {
            Err(error) if device.gpu().is_lost() => error,
            result => return result,
        };
        let build_error = |reason: &str| Error::Device(format!("{loss}. {reason}. Any checkpoint is intact"));
        recovery_count += 1;
        if recovery_count > MAX_RECOVERIES {
            return Err(build_error(&format!("The device was lost {recovery_count} times")));
        }
        notify(format!("{loss}. Resuming from the last checkpoint ({recovery_count} of at most {MAX_RECOVERIES})."));
        drop(device);
        // While a GPU is unavailable, `open` may return a slower adapter.
        let mut attempts = (0..=RECONNECT_TIMEOUT_SECONDS).map(|attempt| {
            std::thread::sleep(Duration::from_secs(attempt.min(1).into()));
            open().ok().filter(|opened| opened.gpu().adapter().to_string() == adapter)
        });
        device = attempts.find_map(|opened| opened).ok_or_else(|| {
            build_error(&format!("Adapter {adapter} is unavailable after a {RECONNECT_TIMEOUT_SECONDS} s timeout"))
        })?;
    }
}

/// Adds the choices that were saved for this adapter.
pub fn load_tuning(device: &Device) {
    for (fingerprint, kernel) in read_cache(get_cache_path(device, "tuning", "")) {
        device.tuning().choices.entry(fingerprint).or_insert(kernel);
    }
}

/// Saves the device's choices, beside any that another process has saved meanwhile.
pub fn save_tuning(device: &Device) -> Result<()> {
    load_tuning(device);
    write_json(&get_cache_path(device, "tuning", "")?, &device.tuning().choices)
}

fn find_fault_cached(device: &Device, variant: KernelVariant) -> Result<Option<String>> {
    const PASSED: &str = "ok";
    // Metal's driver has no version of its own, and changes with the operating system.
    let os_version = [sysinfo::System::os_version().ok(), sysinfo::System::kernel_version().ok()];
    let target = Target::from_adapter(device.gpu().adapter());
    let suite = Suite::built_in();
    let sources: String = suite.shader_files.iter().map(|file| file.source()).collect();
    let cache_key = format!("{} {os_version:?} {target:?} {sources}", env!("CARGO_PKG_VERSION"));
    let get_path = || get_cache_path(device, "checked", &cache_key);
    if let Some(result) = read_cache(get_path()).remove(&variant.to_string()) {
        return Ok(Some(result).filter(|result| result != PASSED));
    }
    // The cache key covers only the built-in shaders.
    let fault = suite.find_fault(&device.with_shader_overrides(ShaderOverrides::default()), variant)?;
    let mut results = read_cache(get_path());
    results.insert(variant.to_string(), fault.clone().unwrap_or(PASSED.into()));
    // Without a writable cache, every process validates for itself.
    _ = get_path().and_then(|path| write_json(&path, &results));
    Ok(fault)
}

/// Each adapter has a separate file, and a new driver or `cache_key` selects another.
fn get_cache_path(device: &Device, kind: &str, cache_key: &str) -> Result<PathBuf> {
    Ok(get_cache_directory()?
        .join(format!("{kind}-{}.json", compute_digest(format!("{}{cache_key}", device.gpu().adapter())))))
}

/// A cache only saves time, so a missing or damaged file is no error.
fn read_cache(file: Result<PathBuf>) -> BTreeMap<String, String> {
    let text = file.ok().and_then(|path| std::fs::read(path).ok());
    text.and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default()
}

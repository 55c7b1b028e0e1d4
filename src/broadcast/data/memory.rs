//! Allocations that fail with a message instead of aborting the process.

use std::sync::LazyLock;

/// The maximum number of pixel bytes in one split.
pub const MAX_BYTES: usize = 16 << 30;

/// The host's memory plus swap. Linux overcommits allocations, and kills the process when it uses them.
static HOST_BYTES: LazyLock<Option<u64>> = LazyLock::new(|| {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let memory_bytes = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (memory_bytes > 0).then_some(memory_bytes + system.total_swap())
});

/// Fails if the host has fewer than `byte_count` bytes of memory.
pub fn require_memory(byte_count: usize) -> Result<(), String> {
    match *HOST_BYTES {
        Some(host_bytes) if byte_count as u64 > host_bytes => {
            Err(format!("needs {} MiB of memory, but this machine has {} MiB", byte_count >> 20, host_bytes >> 20))
        }
        _ => Ok(()),
    }
}

/// An empty vector with capacity for `capacity` elements.
pub fn allocate<T>(capacity: usize) -> Result<Vec<T>, String> {
    let (mut elements, byte_count) = (Vec::new(), capacity.saturating_mul(size_of::<T>()));
    require_memory(byte_count)?;
    match elements.try_reserve_exact(capacity) {
        Ok(()) => Ok(elements),
        Err(_) => Err(format!("failed to allocate {} MiB of memory", byte_count.div_ceil(1 << 20))),
    }
}

/// Fails if `count` images of `shape` exceed [`MAX_BYTES`] or the host's memory.
#[cfg(feature = "cli")]
pub fn require_within_limit(count: usize, shape: [usize; 3]) -> Result<(), String> {
    match count * shape.iter().product::<usize>() {
        // Splitting copies them once.
        byte_count @ ..=MAX_BYTES => require_memory(2 * byte_count),
        _ => Err(format!(
            "{count} images of shape {shape:?} exceed the limit of {} GiB; choose a smaller data.size",
            MAX_BYTES >> 30
        )),
    }
}

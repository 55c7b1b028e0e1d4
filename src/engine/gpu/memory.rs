//! Buffer allocation, memory accounting and memory limits.

use std::rc::{Rc, Weak};

use wgpu::BufferUsages;

use super::buffer::create_raw_buffer;
use super::replaceable::Replaceable;
use super::{Buffer, Gpu};
use crate::{Error, Result};

impl Gpu {
    /// The total size of this device's live buffers.
    pub fn allocated_bytes(&self) -> u64 {
        self.list_buffers().iter().map(Buffer::bytes).sum()
    }

    /// Makes compilation fail for any plan whose scratch memory would raise [`Gpu::allocated_bytes`] above `limit`.
    /// `None` selects [`Adapter::default_memory_limit`](super::Adapter::default_memory_limit).
    pub fn set_memory_limit(&self, limit: Option<u64>) {
        self.0.memory_limit.set(limit);
    }

    /// A buffer that kernels can read and write.
    pub(in crate::engine) fn create_storage_buffer(&self, bytes: u64) -> Result<Buffer> {
        self.allocate(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// A uniform buffer that contains `words`, padded to a multiple of 16 bytes.
    pub(in crate::engine) fn create_uniform_buffer(&self, words: &[u32]) -> Result<Buffer> {
        let size = (size_of_val(words) as u64).next_multiple_of(16);
        let buffer = self.allocate(size, BufferUsages::UNIFORM | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
        self.upload(&buffer, bytemuck::cast_slice(words));
        Ok(buffer)
    }

    /// Fails if allocating `bytes` more would exceed the memory limit.
    pub(in crate::engine) fn require_within_memory_limit(&self, bytes: u64) -> Result<()> {
        let (total, explicit_limit) = (self.allocated_bytes() + bytes, self.0.memory_limit.get());
        let limit = explicit_limit.or(self.adapter().default_memory_limit);
        let Some(limit) = limit.filter(|&limit| total > limit) else { return Ok(()) };
        let hint = explicit_limit.map_or(" by default on this adapter; set a memory limit to override it", |_| "");
        let (total, limit) = (format_size(total), format_size(limit));
        Err(Error::Memory(format!("this needs {total} of device memory, but the limit is {limit}{hint}")))
    }

    /// Fails if a tensor of `bytes` exceeds the adapter's maximum buffer size.
    pub(in crate::engine) fn require_within_buffer_limit(&self, tensor_name: &str, bytes: u64) -> Result<()> {
        let adapter = self.adapter();
        if bytes <= adapter.max_buffer_bytes {
            return Ok(());
        }
        let (size, max_size) = (format_size(bytes), format_size(adapter.max_buffer_bytes));
        Err(Error::Memory(format!(
            "{tensor_name} needs {size}, but the maximum buffer size of {} is {max_size}: use a smaller batch or model",
            adapter.name
        )))
    }

    pub(super) fn allocate(&self, size: u64, usage: BufferUsages) -> Result<Buffer> {
        self.require_within_buffer_limit("a tensor", size)?;
        let scope = self.0.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffer = Buffer(Rc::new(Replaceable::new(create_raw_buffer(&self.0.device, size, usage))));
        if pollster::block_on(scope.pop()).is_some() {
            let (name, requested, used) =
                (&self.adapter().name, format_size(size), format_size(self.allocated_bytes()));
            return Err(Error::Memory(format!(
                "{name} is out of memory: cannot allocate {requested} with {used} in use"
            )));
        }
        self.register_buffer(&buffer);
        Ok(buffer)
    }

    /// Every live buffer of this device.
    pub(super) fn list_buffers(&self) -> Vec<Buffer> {
        self.0.buffers.borrow().iter().filter_map(Weak::upgrade).map(Buffer).collect()
    }

    pub(super) fn register_buffer(&self, buffer: &Buffer) {
        let mut buffers = self.0.buffers.borrow_mut();
        if buffers.len() == buffers.capacity() {
            buffers.retain(|buffer| buffer.strong_count() > 0);
        }
        buffers.push(Rc::downgrade(&buffer.0));
    }
}

fn format_size(bytes: u64) -> String {
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    if mebibytes < 10.0 { format!("{mebibytes:.3} MiB") } else { format!("{} MiB", mebibytes.ceil()) }
}

#[cfg(test)]
mod tests {
    use super::super::Adapter;
    use super::super::open::open_test_gpu;
    use super::*;

    #[test]
    fn the_default_memory_limit_applies_unless_one_is_set() {
        let adapter = Adapter { default_memory_limit: Some(20 << 20), ..open_test_gpu().adapter().clone() };
        let gpu = Gpu::open_adapter(adapter, false).unwrap();
        let error = gpu.require_within_memory_limit(30 << 20).unwrap_err().to_string();
        assert!(error.contains("the limit is 20 MiB by default"), "{error}");

        gpu.set_memory_limit(Some(40 << 20));
        gpu.require_within_memory_limit(30 << 20).unwrap();
    }
}

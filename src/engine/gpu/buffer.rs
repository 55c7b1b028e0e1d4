//! A handle to device memory.

use std::rc::Rc;

use super::replaceable::Replaceable;

/// Device memory. It is zero-initialised, and freed when its last clone is dropped.
#[derive(Clone)]
pub struct Buffer(pub(super) Rc<Replaceable<wgpu::Buffer>>);

impl Buffer {
    pub fn bytes(&self) -> u64 {
        self.0.size()
    }

    pub(super) fn raw(&self) -> &wgpu::Buffer {
        &self.0
    }
}

pub(super) fn create_raw_buffer(device: &wgpu::Device, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    let mapped_at_creation = usage.contains(wgpu::BufferUsages::MAP_WRITE);
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation })
}

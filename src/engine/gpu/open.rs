//! Opening an adapter, and reopening it: after a device loss, to isolate untrusted shaders, or to enable matrix units.

use std::rc::Rc;

use super::{Adapter, Gpu, MatrixUnits};
use crate::{Error, Result};

impl Gpu {
    /// Opens the best adapter, or the one that `selector` identifies: an index into [`Adapter::list_all`], or a
    /// substring of its name.
    pub fn open(selector: Option<&str>) -> Result<Self> {
        Self::open_adapter(Adapter::choose(selector)?, false)
    }

    pub(super) fn open_adapter(adapter: Adapter, enable_matrix_units: bool) -> Result<Self> {
        use wgpu::Features;
        let mut requested_features = Features::SHADER_F16 | Features::SUBGROUP | Features::TIMESTAMP_QUERY;
        // Metal's buffers are always coherent within a workgroup.
        requested_features.set(Features::MEMORY_DECORATION_COHERENT, adapter.backend != "Metal");
        let mut experimental_features = wgpu::ExperimentalFeatures::disabled();
        // SAFETY: this accepts that wgpu's cooperative matrices may have bugs. Only built-in f16 shaders use them,
        // with a shape that the adapter lists.
        #[expect(unsafe_code, reason = "wgpu has no safe API for cooperative matrices")]
        if enable_matrix_units {
            requested_features |= MatrixUnits::FEATURES;
            experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let request = wgpu::DeviceDescriptor {
            required_limits: adapter.limits.clone(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            required_features: adapter.features & requested_features,
            experimental_features,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.raw.request_device(&request))
            .map_err(|error| Error::Device(format!("cannot open {adapter}: {error}")))?;
        let gpu = Self::new(adapter, device, queue);
        gpu.initialize_counter().map(|()| gpu)
    }

    /// Opens another device on the same adapter, with the same features and no buffers.
    pub(in crate::engine) fn reopen(&self) -> Result<Self> {
        Self::open_adapter(self.adapter().clone(), self.has_matrix_units_enabled())
    }

    /// A second device for shaders that the driver may reject, since on Vulkan a rejection loses the device. It is
    /// reopened if it is lost, and closed at this device's next [`Gpu::compile`].
    pub(in crate::engine) fn get_trial_gpu(&self) -> Result<Self> {
        let trial_gpu = self.0.trial_gpu.take().filter(|gpu| !gpu.is_lost()).map_or_else(|| self.reopen(), Ok)?;
        self.0.trial_gpu.set(Some(trial_gpu.clone()));
        Ok(trial_gpu)
    }

    /// Whether this device was opened with wgpu's experimental cooperative matrices.
    pub fn has_matrix_units_enabled(&self) -> bool {
        self.0.device.features().contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
    }

    /// Enables the adapter's matrix units, and returns whether they are enabled. A device's features are fixed, so its
    /// buffers move to a new one. Dispatches and readbacks cannot move: while any exists, nothing changes.
    pub(in crate::engine) fn enable_matrix_units(&self) -> bool {
        let can_migrate = || self.adapter().matrix_units.is_some() && !self.has_dispatches();
        self.has_matrix_units_enabled() || can_migrate() && self.migrate_to_matrix_device().unwrap_or(false)
    }

    fn migrate_to_matrix_device(&self) -> Result<bool> {
        let buffers = self.list_buffers();
        if buffers.iter().any(|buffer| !buffer.raw().usage().contains(wgpu::BufferUsages::COPY_SRC)) {
            return Ok(false);
        }
        self.0.trial_gpu.take();
        self.synchronize()?;
        let destination = Self::open_adapter(self.adapter().clone(), true)?;
        let mut copies = Vec::new();
        for buffer in buffers.into_iter().filter(|buffer| buffer.raw() != self.get_counter_buffer().raw()) {
            let copy = destination.allocate(buffer.bytes(), buffer.raw().usage())?;
            destination.upload(&copy, &self.download(&buffer, buffer.bytes())?);
            copies.push((buffer, copy));
        }
        destination.synchronize()?;

        // Nothing can fail after this point. Each handle, with all of its clones, is redirected to its copy.
        for (buffer, copy) in copies {
            buffer.0.replace(copy.raw().clone());
            destination.register_buffer(&buffer);
        }
        destination.set_memory_limit(self.0.memory_limit.get());
        self.destroy();
        self.poll(None);
        self.0.replace(Rc::into_inner(destination.0).expect("the new device has no clone").original);
        Ok(true)
    }
}

#[cfg(test)]
pub(super) fn open_test_gpu() -> Gpu {
    Gpu::open(std::env::var("SEMCAST_TEST_DEVICE").ok().as_deref()).unwrap()
}

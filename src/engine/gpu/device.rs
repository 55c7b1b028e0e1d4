//! An open device and its error state. Where wgpu would panic, the error is stored and returned by the next read.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::{Arc, OnceLock};

use super::budget::{SubmissionBudget, SubmissionHandle};
use super::dispatch::Recording;
use super::replaceable::Replaceable;
use super::staging::{UploadQueue, create_download_buffer};
use super::{Adapter, Dispatch};
use crate::{Error, Result};

/// An open device. Clones share it.
#[derive(Clone)]
pub struct Gpu(pub(super) Rc<Replaceable<DeviceState>>);

pub(super) struct DeviceState {
    adapter: Adapter,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub errors: Arc<DeviceErrors>,
    /// Compiled shaders, by their source and whether they have runtime checks.
    pub pipelines: RefCell<HashMap<(String, bool), Rc<wgpu::ComputePipeline>>>,
    pub recording: RefCell<Option<Recording>>,
    pub budget: RefCell<SubmissionBudget>,
    pub in_flight: RefCell<VecDeque<SubmissionHandle>>,
    /// The dispatch that increments the submission counter, which is its only buffer.
    pub counter_dispatch: OnceCell<Dispatch>,
    /// The counter's value once all recorded commands have run.
    pub expected_count: Cell<u64>,
    pub download_buffer: wgpu::Buffer,
    pub uploads: RefCell<UploadQueue>,
    pub buffers: RefCell<Vec<Weak<Replaceable<wgpu::Buffer>>>>,
    pub memory_limit: Cell<Option<u64>>,
    pub trial_gpu: Cell<Option<Gpu>>,
}

/// The first error message of each kind.
#[derive(Default)]
pub(super) struct DeviceErrors {
    pub device_loss: OnceLock<String>,
    pub other: OnceLock<String>,
}

impl Gpu {
    pub(super) fn new(adapter: Adapter, device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let errors = Arc::<DeviceErrors>::default();
        let (on_error, on_loss) = (errors.clone(), errors.clone());
        device.on_uncaptured_error(Arc::new(move |error| _ = on_error.other.set(error.to_string())));
        device.set_device_lost_callback(move |reason, message| {
            _ = on_loss.device_loss.set(if message.is_empty() { format!("{reason:?}") } else { message });
        });
        Self(Rc::new(Replaceable::new(DeviceState {
            download_buffer: create_download_buffer(&device),
            uploads: UploadQueue::new(&device).into(),
            adapter,
            device,
            queue,
            errors,
            pipelines: RefCell::default(),
            recording: RefCell::default(),
            budget: SubmissionBudget::new().into(),
            in_flight: RefCell::default(),
            counter_dispatch: OnceCell::new(),
            expected_count: Cell::default(),
            buffers: RefCell::default(),
            memory_limit: Cell::default(),
            trial_gpu: Cell::default(),
        })))
    }

    /// The adapter that this device runs on.
    pub fn adapter(&self) -> &Adapter {
        &self.0.adapter
    }

    /// Whether the driver has reset the device or dropped a submission. Its buffers are then invalid, but the adapter
    /// can be opened again.
    pub fn is_lost(&self) -> bool {
        self.poll(None);
        self.0.errors.device_loss.get().is_some()
    }

    /// Destroys the device, which then reports a device loss. This is for testing recovery.
    pub fn destroy(&self) {
        self.0.device.destroy();
    }

    /// Installs a process-wide panic hook that does not print the panic by which wgpu reports a device loss. That panic
    /// is always caught and returned as an error.
    pub fn suppress_device_loss_panics() {
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !panic.to_string().contains("Error in Device::poll") {
                previous_hook(panic);
            }
        }));
    }

    /// Waits for one submission, or for all if `submission_index` is `None`. A failure is stored.
    pub(super) fn poll(&self, submission_index: Option<wgpu::SubmissionIndex>) {
        let wait = || self.0.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        match catch_unwind(AssertUnwindSafe(wait)) {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => _ = self.0.errors.other.set(error.to_string()),
            Err(_) => _ = self.0.errors.device_loss.set("waiting for a submission failed".into()),
        }
    }

    /// Returns the stored error, if there is one.
    pub(super) fn check_errors(&self) -> Result<()> {
        match (self.0.errors.device_loss.get(), self.0.errors.other.get()) {
            (Some(cause), _) => Err(Error::Device(format!("{} was lost: {cause}", self.adapter().name))),
            (None, Some(cause)) => Err(self.create_error(cause)),
            (None, None) => Ok(()),
        }
    }

    pub(super) fn create_error(&self, cause: impl std::fmt::Display) -> Error {
        Error::Device(format!("{} failed: {cause}", self.adapter().name))
    }
}

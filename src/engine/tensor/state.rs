//! Tensors that persist in device memory between plans, and the host's access to them.

use std::ops::Deref;

use super::{Element, Op, Tensor};
use crate::Result;
use crate::gpu::{Buffer, Gpu, Readback};

/// A tensor that keeps its values between plans: a parameter, a counter, a data set. Clones share the memory.
#[derive(Clone)]
pub struct State(pub(super) Tensor);

impl State {
    /// The state as a graph reads it: its value when the plan starts.
    pub fn tensor(&self) -> Tensor {
        self.0.clone()
    }

    /// Whether both are clones of one state.
    pub(in crate::engine) fn is_same_as(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    /// Replaces the values, after everything queued so far.
    pub fn write<T: Element>(&self, values: &[T]) {
        let (expected_count, expected_dtype, count, dtype) = (self.elements(), self.dtype(), values.len(), T::DTYPE);
        assert!(
            (count, dtype) == (expected_count, expected_dtype),
            "State::write: expected {expected_count} {expected_dtype} elements, got {count} {dtype}"
        );
        self.write_bytes(bytemuck::cast_slice(values));
    }

    /// Replaces the leading bytes, whatever the element type. Their number must be a multiple of four.
    pub fn write_bytes(&self, bytes: &[u8]) {
        let (count, max_count) = (bytes.len() as u64, self.bytes());
        assert!(
            count <= max_count && count % 4 == 0,
            "State::write_bytes: expected whole elements in {max_count} bytes, got {count}"
        );
        let (gpu, buffer) = self.get_storage();
        gpu.upload(buffer, bytes);
    }

    /// Waits for everything queued so far, and returns the values.
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        assert!(T::DTYPE == self.dtype(), "State::read: expected element type {}, got {}", self.dtype(), T::DTYPE);
        self.read_bits()
    }

    /// The values' bits, whatever their type.
    pub(in crate::engine) fn read_bits<T: Element>(&self) -> Result<Vec<T>> {
        let (gpu, buffer) = self.get_storage();
        gpu.download(buffer, self.bytes())
    }

    fn get_storage(&self) -> (&Gpu, &Buffer) {
        let Op::State(gpu, buffer) = &self.0.0.op else { unreachable!("a State wraps a state node") };
        (gpu, buffer)
    }
}

impl Deref for State {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

/// Reads states repeatedly without stalling the device: a snapshot is requested, and received later.
pub struct AsyncReadback {
    readback: Readback,
    lengths: Vec<usize>,
}

impl AsyncReadback {
    /// A readback of one or more states of one device.
    pub fn new<'a>(states: impl IntoIterator<Item = &'a State>) -> Self {
        let states: Vec<_> = states.into_iter().collect();
        let sources = states.iter().map(|state| (state.get_storage().1.clone(), state.bytes())).collect();
        let lengths = states.iter().map(|state| state.elements()).collect();
        Self { readback: Readback::new(states[0].get_storage().0, sources), lengths }
    }

    /// Requests a snapshot of the states after everything queued so far. Does not wait.
    pub fn request(&mut self) -> Result<()> {
        self.readback.request()
    }

    /// Waits for the oldest snapshot if more than `max_pending` are pending, and returns each state's values.
    /// A `u32` arrives as the `f32` with the same bits.
    pub fn receive_oldest(&mut self, max_pending: usize) -> Result<Option<Vec<Vec<f32>>>> {
        if self.readback.count_pending() <= max_pending {
            return Ok(None);
        }
        let mut values = self.readback.take()?.into_iter();
        Ok(Some(self.lengths.iter().map(|&length| values.by_ref().take(length).collect()).collect()))
    }
}

//! Staging buffers. They are created with the device, so that transfers still work when its memory is full.
//!
//! `Queue::write_buffer` allocates staging memory for each call, and wgpu loses the device if that fails. Without
//! Resizable BAR, the heap that it allocates from has only about 256 MiB.

use wgpu::BufferUsages;

use super::budget::SubmissionHandle;
use super::buffer::create_raw_buffer;

/// Transfers are divided into chunks of this size.
pub(super) const CHUNK_BYTES: u64 = 4 << 20;
/// The size of the submission counter, which is copied to the end of every download buffer.
pub(super) const COUNTER_BYTES: u64 = 4;
pub(super) const DOWNLOAD_USAGE: BufferUsages = BufferUsages::MAP_READ.union(BufferUsages::COPY_DST);

pub(super) fn create_download_buffer(device: &wgpu::Device) -> wgpu::Buffer {
    create_raw_buffer(device, CHUNK_BYTES + COUNTER_BYTES, DOWNLOAD_USAGE)
}

/// Two staging buffers, used alternately, so that the host fills one while the device reads the other.
pub(super) struct UploadQueue {
    /// The first is being filled. Each has the submission that must complete before it is mapped again.
    pub buffers: [(wgpu::Buffer, Option<SubmissionHandle>); 2],
    pub used_bytes: u64,
}

impl UploadQueue {
    pub fn new(device: &wgpu::Device) -> Self {
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        Self { buffers: std::array::from_fn(|_| (create_raw_buffer(device, CHUNK_BYTES, usage), None)), used_bytes: 0 }
    }

    /// Calls `submit` with the staging buffer unmapped, as wgpu requires of a buffer that recorded copies read.
    pub fn flush_with(&mut self, submit: impl FnOnce() -> SubmissionHandle) -> SubmissionHandle {
        if std::mem::take(&mut self.used_bytes) == 0 {
            return submit();
        }
        let (staging, pending_submission) = &mut self.buffers[0];
        staging.unmap();
        let submission = submit();
        // A failure to map is reported by `get_mapped_range_mut`.
        staging.map_async(wgpu::MapMode::Write, .., drop);
        *pending_submission = Some(submission.clone());
        self.buffers.swap(0, 1);
        submission
    }
}

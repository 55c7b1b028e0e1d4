//! Copies between the host and the device: uploads, blocking downloads and asynchronous readbacks.

use std::collections::VecDeque;

use bytemuck::Pod;

use super::budget::SubmissionHandle;
use super::staging::{CHUNK_BYTES, COUNTER_BYTES, DOWNLOAD_USAGE, UploadQueue};
use super::{Buffer, Gpu};
use crate::Result;

impl Gpu {
    /// Overwrites the start of `buffer`, after all queued commands. Small uploads share one submission.
    pub(in crate::engine) fn upload(&self, buffer: &Buffer, bytes: &[u8]) {
        let mut chunks = bytes.chunks(CHUNK_BYTES as usize).zip((0..).step_by(CHUNK_BYTES as usize));
        if let Err(error) = chunks.try_for_each(|(chunk, offset)| self.upload_chunk(buffer, offset, chunk)) {
            _ = self.0.errors.other.set(error.to_string());
        }
    }

    fn upload_chunk(&self, buffer: &Buffer, offset: u64, chunk: &[u8]) -> Result<()> {
        let size = chunk.len() as u64;
        if self.0.uploads.borrow().used_bytes + size > CHUNK_BYTES {
            self.submit(None);
        }
        let UploadQueue { buffers: [(staging, pending_submission), _], used_bytes } = &mut *self.0.uploads.borrow_mut();
        if let Some(submission) = pending_submission.take() {
            self.wait_for_submission(&submission)?;
        }
        let range = *used_bytes..*used_bytes + size;
        staging.get_mapped_range_mut(range.clone()).map_err(|error| self.create_error(error))?.copy_from_slice(chunk);
        *used_bytes += size.next_multiple_of(wgpu::MAP_ALIGNMENT);
        self.copy_buffer(staging, range, buffer.raw(), offset);
        Ok(())
    }

    /// Waits until all queued commands have run.
    pub fn synchronize(&self) -> Result<()> {
        let staging = &self.0.download_buffer;
        self.read_mapped::<u32>(staging, 0, &self.submit_and_map(staging)).map(drop)
    }

    /// Waits for all queued commands, and returns the first `bytes` of `buffer`.
    pub(in crate::engine) fn download<T: Pod>(&self, buffer: &Buffer, bytes: u64) -> Result<Vec<T>> {
        let (staging, mut values) = (&self.0.download_buffer, Vec::with_capacity(bytes as usize / size_of::<T>()));
        for start in (0..bytes).step_by(CHUNK_BYTES as usize) {
            let size = CHUNK_BYTES.min(bytes - start);
            self.copy_buffer(buffer.raw(), start..start + size, staging, 0);
            values.extend(self.read_mapped::<T>(staging, size, &self.submit_and_map(staging))?);
        }
        Ok(values)
    }

    fn submit_and_map(&self, staging: &wgpu::Buffer) -> SubmissionHandle {
        let submission = self.submit(Some(staging));
        // A failure to map is reported by `get_mapped_range`.
        staging.map_async(wgpu::MapMode::Read, .., drop);
        submission
    }

    fn read_mapped<T: Pod>(&self, staging: &wgpu::Buffer, bytes: u64, submission: &SubmissionHandle) -> Result<Vec<T>> {
        self.wait_for_submission(submission)?;
        let mapped = staging.get_mapped_range(..).map_err(|error| self.create_error(error))?;
        let count = bytemuck::pod_read_unaligned(&mapped[mapped.len() - COUNTER_BYTES as usize..]);
        let values = bytemuck::cast_slice(&mapped[..bytes as usize]).to_vec();
        drop(mapped);
        staging.unmap();
        self.verify_counter(submission, count).map(|()| values)
    }
}

/// A queue of snapshots of the same buffers. Staging buffers are reused, so the steady state allocates nothing.
pub struct Readback {
    gpu: Gpu,
    /// Each buffer, and the number of bytes to read from it.
    sources: Vec<(Buffer, u64)>,
    in_flight: VecDeque<(Buffer, SubmissionHandle)>,
    free_buffers: Vec<Buffer>,
}

impl Readback {
    pub fn new(gpu: &Gpu, sources: Vec<(Buffer, u64)>) -> Self {
        Self { gpu: gpu.clone(), sources, in_flight: VecDeque::new(), free_buffers: Vec::new() }
    }

    /// The number of snapshots that are requested and not yet taken.
    pub fn count_pending(&self) -> usize {
        self.in_flight.len()
    }

    /// Requests a snapshot of the buffers after all queued commands, without waiting.
    pub fn request(&mut self) -> Result<()> {
        let total_bytes: u64 = self.sources.iter().map(|(_, bytes)| bytes).sum();
        let allocate = || self.gpu.allocate(total_bytes + COUNTER_BYTES, DOWNLOAD_USAGE);
        let staging = self.free_buffers.pop().map_or_else(allocate, Ok)?;
        let mut offset = 0;
        for (source, bytes) in &self.sources {
            self.gpu.copy_buffer(source.raw(), 0..*bytes, staging.raw(), offset);
            offset += bytes;
        }
        let submission = self.gpu.submit_and_map(staging.raw());
        self.in_flight.push_back((staging, submission));
        Ok(())
    }

    /// Waits for the oldest snapshot, and returns the concatenation of its buffers.
    pub fn take<T: Pod>(&mut self) -> Result<Vec<T>> {
        let (staging, submission) = self.in_flight.pop_front().expect("a snapshot was requested");
        let values = self.gpu.read_mapped(staging.raw(), staging.bytes() - COUNTER_BYTES, &submission)?;
        self.free_buffers.push(staging);
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::super::open::open_test_gpu;
    use super::*;

    #[test]
    fn an_upload_of_several_chunks_keeps_its_order_among_small_uploads() {
        let gpu = open_test_gpu();
        let mut words: Vec<u32> = (0..3 * CHUNK_BYTES as u32 / 4 + 5).collect();
        let buffer = gpu.create_storage_buffer(size_of_val(&words[..]) as u64).unwrap();
        gpu.upload(&buffer, bytemuck::cast_slice(&[7u32; 9]));
        gpu.upload(&buffer, bytemuck::cast_slice(&words));
        gpu.upload(&buffer, bytemuck::cast_slice(&[8u32; 3]));
        words[..3].fill(8);
        assert!(gpu.download::<u32>(&buffer, buffer.bytes()).unwrap() == words);
    }

    #[test]
    fn small_uploads_share_one_submission() {
        let gpu = open_test_gpu();
        let buffers: Vec<_> = (0..500).map(|index| gpu.create_uniform_buffer(&[index; 3]).unwrap()).collect();
        assert_eq!(gpu.0.uploads.borrow().used_bytes, 500 * 16);
        for index in [0, 1, 499] {
            assert_eq!(gpu.download::<u32>(&buffers[index], 12).unwrap(), [index as u32; 3]);
        }
    }

    #[test]
    fn an_upload_to_a_lost_device_fails_at_the_next_read() {
        let gpu = open_test_gpu();
        let buffer = gpu.create_storage_buffer(3 * CHUNK_BYTES).unwrap();
        gpu.upload(&buffer, &[1; 4]);
        gpu.destroy();
        gpu.upload(&buffer, &vec![1; buffer.bytes() as usize]);
        assert!(gpu.synchronize().unwrap_err().to_string().contains("was lost"));
    }
}

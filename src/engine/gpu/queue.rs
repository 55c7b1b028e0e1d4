//! Recording dispatches, dividing them into submissions, and waiting for those.
//!
//! A driver can drop a submission that timed out, and still report success. So each submission ends by incrementing a
//! counter on the device, and every readback includes that counter.

use std::cell::RefMut;
use std::ops::Range;
use std::time::Instant;

use super::budget::SubmissionHandle;
use super::dispatch::Recording;
use super::staging::COUNTER_BYTES;
use super::{Buffer, BufferAccess, Dispatch, Gpu, Grid, ShaderCode};
use crate::Result;

/// The maximum dispatch count per submission, so that a fast GPU is busy while the remaining ones are recorded.
const MAX_DISPATCHES: usize = 256;
/// The maximum number of incomplete submissions before the host waits. It bounds the memory of queued commands.
const MAX_IN_FLIGHT: usize = 32;

impl Gpu {
    /// Queues one dependency level: dispatches that do not depend on each other.
    pub(in crate::engine) fn run_level(&self, level: &[Dispatch]) {
        // A single dispatch has nothing to overlap with, and a pass costs the host more than a barrier does.
        if level.len() > 1 {
            self.begin_level();
        }
        for dispatch in level {
            self.submit_if_full(dispatch.cost);
            self.get_recording().add_dispatch(dispatch);
        }
    }

    /// Queues one dependency level as one pass that writes `timestamps`.
    pub(super) fn run_timed_level(&self, level: &[Dispatch], timestamps: wgpu::ComputePassTimestampWrites) {
        self.submit_if_full(level.iter().map(|dispatch| dispatch.cost).sum());
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(timestamps) };
        let pass = self.encode(|encoder| encoder.begin_compute_pass(&descriptor).forget_lifetime());
        let mut recording = self.get_recording();
        recording.pass = Some(pass);
        level.iter().for_each(|dispatch| recording.add_dispatch(dispatch));
        recording.pass = None;
    }

    /// Orders later dispatches after all recorded ones.
    fn begin_level(&self) {
        // wgpu gathers a pass's barriers at its start, so one pass per level lets the level's dispatches overlap.
        // Metal runs them sequentially in either case, and each pass adds overhead.
        if !self.is_metal() {
            self.get_recording().pass = None;
        }
    }

    fn is_metal(&self) -> bool {
        self.adapter().backend == "Metal"
    }

    /// Queues a copy of the byte `range` of `source` to `offset` in `destination`.
    pub(super) fn copy_buffer(
        &self,
        source: &wgpu::Buffer,
        range: Range<u64>,
        destination: &wgpu::Buffer,
        offset: u64,
    ) {
        let size = range.end - range.start;
        self.encode(|encoder| encoder.copy_buffer_to_buffer(source, range.start, destination, offset, size));
    }

    /// Ends the current pass, and records a `command` that is not allowed inside a pass.
    pub(super) fn encode<T>(&self, command: impl FnOnce(&mut wgpu::CommandEncoder) -> T) -> T {
        // On Metal each pass is a command buffer, which the driver can drop separately.
        if self.is_metal() && self.get_recording().pass.is_some() {
            self.increment_counter();
        }
        let mut recording = self.get_recording();
        recording.pass = None;
        command(&mut recording.encoder)
    }

    fn get_recording(&self) -> RefMut<'_, Recording> {
        RefMut::map(self.0.recording.borrow_mut(), |slot| slot.get_or_insert_with(|| Recording::new(&self.0.device)))
    }

    /// Submits the recorded commands if they are at the dispatch limit, or `additional_cost` would exceed the budget.
    fn submit_if_full(&self, additional_cost: u64) {
        let Recording { cost, dispatch_count, .. } = *self.get_recording();
        let exceeds_budget = cost + additional_cost > self.0.budget.borrow().get_max_cost();
        if dispatch_count >= MAX_DISPATCHES || dispatch_count > 0 && exceeds_budget {
            self.submit(None);
        }
    }

    /// Submits the recorded commands. If there is a `staging` buffer, the counter is copied to its end.
    pub(super) fn submit(&self, staging: Option<&wgpu::Buffer>) -> SubmissionHandle {
        self.increment_counter();
        if let Some(staging) = staging {
            self.copy_buffer(
                self.get_counter_buffer().raw(),
                0..COUNTER_BYTES,
                staging,
                staging.size() - COUNTER_BYTES,
            );
        }
        let Recording { encoder, cost, .. } = self.0.recording.take().expect("the counter increment is recorded");
        let commands = encoder.finish();
        let submission = self.0.uploads.borrow_mut().flush_with(|| {
            let (sequence_number, submit_time) = (self.0.expected_count.get(), Instant::now());
            SubmissionHandle { sequence_number, index: self.0.queue.submit([commands]), cost, submit_time }
        });
        self.0.in_flight.borrow_mut().push_back(submission.clone());
        let excess_submission = self.0.in_flight.borrow().iter().nth_back(MAX_IN_FLIGHT).cloned();
        // A failure is stored, and returned by the next read.
        excess_submission.inspect(|oldest| _ = self.wait_for_submission(oldest));
        submission
    }

    pub(super) fn wait_for_submission(&self, submission: &SubmissionHandle) -> Result<()> {
        let wait_start = Instant::now();
        self.poll(submission.index.clone());
        let mut in_flight = self.0.in_flight.borrow_mut();
        let completed_count = in_flight.partition_point(|other| other.sequence_number <= submission.sequence_number);
        if completed_count > 0 {
            let age = in_flight[0].submit_time.elapsed();
            let cost = in_flight.drain(..completed_count).map(|completed| completed.cost).sum();
            self.0.budget.borrow_mut().add_measurement(cost, age, wait_start.elapsed());
        }
        self.check_errors()
    }

    pub(super) fn initialize_counter(&self) -> Result<()> {
        let wgsl = include_str!("../../../shaders/engine/count.wgsl");
        let code = ShaderCode { wgsl, bindings: vec![BufferAccess::ReadWrite], has_runtime_checks: true };
        _ = self.0.counter_dispatch.set(self.create_dispatch(
            code,
            vec![self.create_storage_buffer(COUNTER_BYTES)?],
            Grid::new(1),
            0,
        )?);
        Ok(())
    }

    fn get_counter_dispatch(&self) -> &Dispatch {
        self.0.counter_dispatch.get().expect("the counter is initialised when the device is opened")
    }

    pub(super) fn get_counter_buffer(&self) -> &Buffer {
        &self.get_counter_dispatch().buffers[0]
    }

    /// Records an increment of the counter after all recorded commands, and ends the pass.
    fn increment_counter(&self) {
        self.begin_level();
        self.get_recording().add_dispatch(self.get_counter_dispatch());
        self.get_recording().pass = None;
        self.0.expected_count.update(|count| count + 1);
    }

    /// Marks the device as lost unless the `count` that was read back with `submission` includes every submission.
    pub(super) fn verify_counter(&self, submission: &SubmissionHandle, count: u32) -> Result<()> {
        let expected_count = submission.sequence_number;
        if count != expected_count as u32 {
            _ = self.0.errors.device_loss.set(format!("it completed {count} of {expected_count} submissions"));
        }
        self.check_errors()
    }
}

#[cfg(test)]
mod tests {
    use super::super::open::open_test_gpu;

    #[test]
    fn a_dropped_submission_is_detected_at_the_next_read() {
        let gpu = open_test_gpu();
        gpu.synchronize().unwrap();
        assert!(!gpu.is_lost());

        gpu.0.expected_count.update(|count| count + 1);
        let error = gpu.synchronize().unwrap_err().to_string();
        assert!(error.contains("it completed 2 of 3 submissions") && gpu.is_lost(), "{error}");
    }
}

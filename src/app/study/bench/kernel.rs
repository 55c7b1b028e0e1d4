//! One operation at one shape, such as `matmul 512x512x512` or `conv+backward 64x14x14x32x64x3x2`.

use super::comparison::Comparison;
use super::timing::Timing;
use crate::Result;
use crate::check::{Case, Passes, Suite, measure_milliseconds};
use crate::tensor::{Device, Schedule};

pub struct KernelCase {
    pub case: Case,
    passes: Passes,
}

impl KernelCase {
    /// `None` if `suite` has no benchmark of `operation`.
    pub fn parse(suite: &Suite, operation: &str, shape: &str) -> Result<Option<Self>> {
        let forward = operation.strip_suffix("+backward");
        let passes = if forward.is_some() { Passes::Both } else { Passes::Forward };
        Ok(suite.build_benchmark(forward.unwrap_or(operation), shape)?.map(|case| Self { case, passes }))
    }

    /// A backward pass has two matmuls for each of the forward pass's.
    fn count_flops(&self) -> u64 {
        self.case.flops * if self.passes == Passes::Both { 3 } else { 1 }
    }

    pub fn build_schedule(&self, device: &Device) -> Result<Schedule> {
        device.schedule(&self.case.prepare(device, self.passes)?.program)
    }

    /// The plan that is timed is the one that was checked.
    pub fn time(&self, device: &Device, profile: bool) -> Result<Timing> {
        let plan = self.case.compile_checked(device, self.passes)?;
        let times = measure_milliseconds(&mut |run_count| plan.time(run_count))?;
        let timing =
            Timing { times, flops: self.count_flops(), bytes: plan.schedule().state_bytes(), ..Timing::default() };
        timing.with_profile(profile.then_some(&[&plan]))
    }

    /// Checks it on both devices, and times them in alternation.
    pub fn compare(&self, devices: [&Device; 2]) -> Result<Comparison> {
        let [baseline, edited] = devices.map(|device| self.case.compile_checked(device, self.passes));
        let (baseline, edited) = (baseline?, edited?);
        Comparison::measure(&mut |run_count| baseline.time(run_count), &mut |run_count| edited.time(run_count))
    }
}

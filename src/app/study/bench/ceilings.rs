//! The measured peak arithmetic rate and memory bandwidth of a device.

use serde::{Deserialize, Serialize};

use super::peak::run_multiply_adds;
use crate::Result;
use crate::check::measure_milliseconds;
use crate::kernels::Precision;
use crate::tensor::{Device, Plan, Program, Tensor};

/// Larger than any cache but a few servers'.
const COPY_BYTES: u64 = 128 << 20;

/// The rates that no kernel on a device can exceed, unless its data fits in a cache.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ceilings {
    /// Multiply-adds in f32, counted as two operations each.
    pub f32_gflops: f64,
    /// The same on the matrix units, if f16 matmuls would use them.
    pub f16_gflops: Option<f64>,
    /// A copy, counting what is read and what is written.
    pub gb_per_s: f64,
}

impl Ceilings {
    /// Takes a few seconds. A ceiling is the best round, not the median.
    pub fn measure(device: &Device) -> Result<Self> {
        let (target, adapter) = (device.target(), device.gpu().adapter());
        let time_operation =
            |device: &Device, elements: usize, operation: fn(&Tensor) -> Tensor| -> Result<(Plan, f64)> {
                let mut program = Program::default();
                program.keep(device, &operation(&device.state(&[elements], &vec![0.5f32; elements])?.tensor()))?;
                let plan = device.compile(&program)?;
                plan.run();
                measure_milliseconds(&mut |run_count| plan.time(run_count)).map(|[min_ms, ..]| (plan, min_ms * 1e6))
            };
        let measure_gflops = |precision| -> Result<f64> {
            let elements = if target.is_software { 1 << 15 } else { 1 << 20 };
            let (plan, nanoseconds) = time_operation(&device.with_precision(precision)?, elements, run_multiply_adds)?;
            Ok(plan.schedule().flops() as f64 / nanoseconds)
        };
        let (copy, nanoseconds) =
            time_operation(device, COPY_BYTES.min(adapter.max_buffer_bytes) as usize / 4, Tensor::clone)?;
        Ok(Self {
            f32_gflops: measure_gflops(Precision::F32)?,
            // A driver that rejects matrix code shows in the f16 cases, and does not prevent the others.
            f16_gflops: target
                .matrix_units
                .filter(|_| !target.is_software)
                .and_then(|_| measure_gflops(Precision::F16).ok()),
            gb_per_s: copy.schedule().state_bytes() as f64 / nanoseconds,
        })
    }

    /// The ceiling for matmuls in `precision`.
    pub fn gflops(&self, precision: Precision) -> f64 {
        self.f16_gflops.filter(|_| precision == Precision::F16).unwrap_or(self.f32_gflops)
    }
}

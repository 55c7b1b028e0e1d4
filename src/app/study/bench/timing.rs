//! The times of a case, and timing on the host's clock.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use crate::Result;
use crate::tensor::Plan;

/// A timer on the host's clock, after a first run. `work` runs a given number of times, and waits for the last.
pub fn create_host_timer(mut work: impl FnMut(usize) -> Result<()>) -> Result<impl FnMut(usize) -> Result<Duration>> {
    work(1)?;
    Ok(move |run_count| {
        let start = Instant::now();
        work(run_count).map(|()| start.elapsed() / run_count as u32)
    })
}

/// The times of a case, before they are compared with the ceilings.
#[derive(Default)]
pub struct Timing {
    pub times: [f64; 3],
    pub flops: u64,
    pub bytes: u64,
    pub kernels: IndexMap<String, f64>,
}

impl Timing {
    /// Adds the time of each kernel in `plans`, as the minimum of three runs.
    pub fn with_profile(mut self, plans: Option<&[&Plan]>) -> Result<Self> {
        let Some(plans) = plans else { return Ok(self) };
        let runs: Vec<_> = (0..3).map(|_| Plan::trace(plans).map(|trace| trace.concat())).collect::<Result<_>>()?;
        for (index, timed) in runs[0].iter().enumerate() {
            let times = runs.iter().map(|run| run[index].seconds.end - run[index].seconds.start);
            *self.kernels.entry(timed.name.into()).or_default() += times.fold(f64::INFINITY, f64::min) * 1e3;
        }
        self.kernels.sort_by(|_, a, _, b| b.total_cmp(a));
        Ok(self)
    }
}

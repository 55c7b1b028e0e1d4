//! Timing: warm-up, rounds, and their median.

use std::time::Duration;

use super::{Case, Passes};
use crate::tensor::{Device, Plan};
use crate::{Error, Result};

/// A round repeats its work until it is about this long, which amortises the cost of a submission.
const ROUND_DURATION: Duration = Duration::from_millis(100);
const MAX_RUNS_PER_ROUND: usize = 2000;
/// Work that takes longer than this varies little, and gets fewer rounds.
const LONG_RUN_DURATION: Duration = Duration::from_secs(2);

/// Runs some work a given number of times, and returns the mean duration of a run.
pub type Timer<'a> = dyn FnMut(usize) -> Result<Duration> + 'a;

/// Warms up the work of `timer`. Returns the number of runs in a round, and whether a single run is long.
pub fn calibrate_rounds(timer: &mut Timer) -> Result<(usize, bool)> {
    let count_runs =
        |run: Duration| (ROUND_DURATION.div_duration_f64(run).ceil() as usize).clamp(1, MAX_RUNS_PER_ROUND);
    let first = timer(1)?;
    // A GPU raises its clock rate during this second call.
    let run_count = if first < ROUND_DURATION { count_runs(timer(count_runs(first))?) } else { 1 };
    Ok((run_count, first > LONG_RUN_DURATION))
}

/// The minimum, median and maximum time of one run, in milliseconds. The work must have run once already, because
/// drivers compile a shader at its first dispatch.
pub fn measure_milliseconds(timer: &mut Timer) -> Result<[f64; 3]> {
    let (run_count, is_long) = calibrate_rounds(timer)?;
    let round_count = if is_long { 3 } else { 7 };
    let mut times: Vec<_> = (0..round_count).map(|_| timer(run_count)).collect::<Result<_>>()?;
    times.sort();
    Ok([0, round_count / 2, round_count - 1].map(|index| times[index].as_secs_f64() * 1e3))
}

impl Case {
    /// Compiles the case for `device`, runs it once, and returns the plan if its results match the reference.
    pub fn compile_checked(&self, device: &Device, passes: Passes) -> Result<Plan> {
        let device = device.clone().with_guards();
        let prepared = self.prepare(&device, passes)?;
        let plan = device.compile(&prepared.program)?;
        plan.run();
        match prepared.compute_outcome()? {
            outcome if outcome.passed => Ok(plan),
            outcome => Err(Error::Numbers(format!("the result is wrong, so it was not timed: {outcome}"))),
        }
    }
}

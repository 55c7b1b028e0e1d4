//! The maximum cost of one submission, derived from the device's measured throughput.

use std::time::{Duration, Instant};

/// Windows resets a driver after 2 s. The margin covers kernels that are slower than their estimated cost.
const TARGET_SECONDS: f64 = 0.05;
/// The throughput that is assumed before the first measurement. It is lower than any GPU's.
const INITIAL_THROUGHPUT: f64 = 1e10;
/// A shorter wait measures the host's scheduler more than the device.
const MIN_SIGNIFICANT_WAIT: Duration = Duration::from_millis(20);

/// A submission that the host can wait for.
#[derive(Clone)]
pub(super) struct SubmissionHandle {
    /// The value of the submission counter once it has completed.
    pub sequence_number: u64,
    pub index: Option<wgpu::SubmissionIndex>,
    pub cost: u64,
    pub submit_time: Instant,
}

/// Estimates throughput from waits that occur anyway, and so adds no stall.
pub(super) struct SubmissionBudget {
    /// In FLOPs per second.
    throughput: f64,
}

impl SubmissionBudget {
    pub fn new() -> Self {
        Self { throughput: INITIAL_THROUGHPUT }
    }

    pub fn get_max_cost(&self) -> u64 {
        (self.throughput * TARGET_SECONDS) as u64
    }

    /// Updates the estimate from completed submissions with a total of `cost`. Their duration is at most their `age`,
    /// the time since they were submitted, and at least the host's `wait_time`.
    pub fn add_measurement(&mut self, cost: u64, age: Duration, wait_time: Duration) {
        let compute_throughput = |duration: Duration| cost as f64 / duration.as_secs_f64().max(1e-6);
        self.throughput = self.throughput.max(compute_throughput(age));
        // A wait with zero cost was for a copy, or for another process.
        if wait_time >= MIN_SIGNIFICANT_WAIT && cost > 0 {
            self.throughput = self.throughput.min(compute_throughput(wait_time).max(INITIAL_THROUGHPUT / 10.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_tracks_device_throughput_and_ignores_host_idle_time() {
        let (mut budget, milliseconds) = (SubmissionBudget::new(), Duration::from_millis);
        budget.add_measurement(500_000_000_000, milliseconds(500), milliseconds(400));
        assert_eq!(budget.get_max_cost(), 50_000_000_000);

        // A submission that completed long before the poll, a short wait, and a long wait with zero cost.
        budget.add_measurement(1_000, milliseconds(60_000), milliseconds(0));
        budget.add_measurement(1_000, milliseconds(1), milliseconds(1));
        budget.add_measurement(0, milliseconds(90), milliseconds(90));
        assert_eq!(budget.get_max_cost(), 50_000_000_000);

        // The device is throttled to a tenth of its throughput.
        budget.add_measurement(50_000_000_000, milliseconds(2_000), milliseconds(500));
        assert_eq!(budget.get_max_cost(), 5_000_000_000);
    }
}

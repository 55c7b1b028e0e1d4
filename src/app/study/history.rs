//! Training logs, downsampled for plotting.

use serde_json::Value;

use super::points::compute_mean_and_ci95;
use crate::Result;
use crate::error::InFile;
use crate::run::{Run, read_text};

/// Cycles are averaged in blocks, so that a curve has at most this many points.
const MAX_POINT_COUNT: usize = 60;

/// The log records of runs that differ only in their seeds.
pub struct History(Vec<Vec<Value>>);

impl History {
    pub fn load<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Result<Self> {
        let read_records = |run: &Run| {
            let (path, text) = (run.metrics_path(), read_text(&run.metrics_path())?);
            // The last line may be incomplete if the run is training or was killed.
            text.split_inclusive('\n')
                .filter(|line| line.ends_with('\n'))
                .map(|line| serde_json::from_str(line).in_file(&path))
                .collect()
        };
        runs.into_iter().map(read_records).collect::<Result<_>>().map(Self)
    }

    /// Returns `[cycle, mean, ci95]` over the seeds for each block, for the quantity that `get_value` reads from a
    /// record.
    pub fn compute_series(&self, get_value: impl Fn(&Value) -> Option<f64>) -> Vec<[f64; 3]> {
        let cycle_count = self.0.iter().map(Vec::len).min().unwrap_or(0);
        let block_length = cycle_count.div_ceil(MAX_POINT_COUNT).max(1);
        let average_block = |start: usize| {
            let end = cycle_count.min(start + block_length);
            let average_run = |records: &Vec<Value>| {
                Some(records[start..end].iter().map(&get_value).sum::<Option<f64>>()? / (end - start) as f64)
            };
            let (mean, ci95) = compute_mean_and_ci95(&self.0.iter().map(average_run).collect::<Option<Vec<_>>>()?);
            Some([(start + 1 + end) as f64 / 2.0, mean, ci95.unwrap_or(0.0)])
        };
        (0..cycle_count).step_by(block_length).filter_map(average_block).collect()
    }
}

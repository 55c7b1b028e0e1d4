//! Timing dispatches with timestamp queries, or with the host's clock where those are unsupported.

use std::ops::Range;
use std::time::Instant;

use wgpu::{BufferUsages, ComputePassTimestampWrites};

use super::{Dispatch, Gpu};
use crate::Result;

/// Dependency levels that are timed together.
pub type Span<'a> = Vec<&'a [Dispatch]>;

/// A span takes two timestamps, and wgpu's maximum query set has 4,096.
const SPANS_PER_QUERY_SET: usize = 2048;

impl Gpu {
    /// Runs `spans` in order, and returns the start and end time of each, in seconds after the first start.
    pub(in crate::engine) fn time_spans(&self, spans: &[Span]) -> Result<Vec<Range<f64>>> {
        self.synchronize()?;
        if !self.adapter().has_timestamps {
            return self.time_on_host(spans);
        }
        let mut ticks = Vec::new();
        for spans in spans.chunks(SPANS_PER_QUERY_SET) {
            ticks.extend(self.query_timestamps(spans)?);
        }
        let period = f64::from(self.0.queue.get_timestamp_period()) * 1e-9;
        let to_seconds = |tick: u64| tick.saturating_sub(ticks[0]) as f64 * period;
        Ok(ticks.chunks(2).map(|pair| to_seconds(pair[0])..to_seconds(pair[1])).collect())
    }

    fn query_timestamps(&self, spans: &[Span]) -> Result<Vec<u64>> {
        let (count, ty) = (2 * spans.len() as u32, wgpu::QueryType::Timestamp);
        let query_set = &self.0.device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count });
        for (levels, first_query) in spans.iter().zip((0..).step_by(2)) {
            for (index, level) in levels.iter().enumerate() {
                let (is_first, is_last) = (index == 0, index + 1 == levels.len());
                let timestamps = ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: is_first.then_some(first_query),
                    end_of_pass_write_index: is_last.then_some(first_query + 1),
                };
                if is_first || is_last { self.run_timed_level(level, timestamps) } else { self.run_level(level) }
            }
        }
        // Metal may resolve a query that the same submission has not written yet.
        self.synchronize()?;
        let resolved = self.allocate(8 * u64::from(count), BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
        self.encode(|encoder| encoder.resolve_query_set(query_set, 0..count, resolved.raw(), 0));
        self.download(&resolved, resolved.bytes())
    }

    fn time_on_host(&self, spans: &[Span]) -> Result<Vec<Range<f64>>> {
        let origin = Instant::now();
        let time_span = |levels: &Span| {
            let start = origin.elapsed().as_secs_f64();
            levels.iter().for_each(|level| self.run_level(level));
            self.synchronize().map(|()| start..origin.elapsed().as_secs_f64())
        };
        spans.iter().map(time_span).collect()
    }
}

//! The time of one cycle: by stage, by kernel, and as a trace for Perfetto.

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::tensor::DispatchTiming;
use crate::train::Stage;

/// All the runs of one stage in a cycle.
#[derive(Clone, Debug, Default)]
pub struct StageTime {
    /// The number of times that the stage ran.
    pub run_count: usize,
    /// The dispatches of one run.
    pub dispatch_count: usize,
    /// The length of the longest chain of dependent dispatches in one run.
    pub dependency_level_count: usize,
    /// The total time of the dispatches of all runs.
    pub seconds: f64,
}

/// All the dispatches of one kernel in a cycle.
#[derive(Clone, Debug, Default)]
pub struct KernelTime {
    /// The number of dispatches.
    pub call_count: usize,
    /// Their total FLOP count.
    pub flops: u64,
    /// Their total time.
    pub seconds: f64,
}

/// One cycle, in which every dispatch was timed individually.
pub struct Profile {
    /// The stages, in execution order.
    pub stages: IndexMap<String, StageTime>,
    /// The kernels by name, slowest first.
    pub kernels: IndexMap<String, KernelTime>,
    /// The trace in the Trace Event format, which Perfetto opens.
    pub trace: Value,
}

impl Profile {
    /// Aggregates the timings from [`Trainer::run_profiled_cycle`](crate::train::Trainer::run_profiled_cycle).
    pub fn new(cycle: &[(Stage, Vec<DispatchTiming>)]) -> Self {
        let (mut stages, mut kernels) = (IndexMap::<_, StageTime>::new(), IndexMap::<_, KernelTime>::new());
        let mut events = Vec::new();
        // A GPU may run dispatches concurrently, and the slices of one track must not overlap.
        let mut track_end_times: Vec<f64> = Vec::new();
        let mut stage_end = 0f64;
        for (stage, dispatches) in cycle.iter().filter(|(_, dispatches)| !dispatches.is_empty()) {
            let total = stages.entry(format!("{stage:?}")).or_default();
            total.run_count += 1;
            total.dispatch_count = dispatches.len();
            total.dependency_level_count = dispatches.chunk_by(|a, b| a.dependency_level == b.dependency_level).count();
            let stage_start = stage_end.max(dispatches[0].seconds.start);
            for DispatchTiming { name, dependency_level: level, flops, seconds } in dispatches {
                let kernel = kernels.entry(name.to_string()).or_default();
                kernel.call_count += 1;
                kernel.flops += flops;
                kernel.seconds += seconds.end - seconds.start;
                total.seconds += seconds.end - seconds.start;

                let track =
                    track_end_times.iter().position(|&end_time| end_time <= seconds.start).unwrap_or_else(|| {
                        track_end_times.push(0.0);
                        track_end_times.len() - 1
                    });
                track_end_times[track] = seconds.end;
                stage_end = stage_end.max(seconds.end);
                events.push(create_slice_event(
                    name,
                    track + 2,
                    [seconds.start, seconds.end],
                    json!({ "wave": level, "flops": flops }),
                ));
            }
            events.push(create_slice_event(&format!("{stage:?}"), 1, [stage_start, stage_end], json!({})));
        }
        let names = ["stages"].into_iter().chain(track_end_times.iter().map(|_| "dispatches"));
        let create_name_event = |(name, track)| json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": { "name": name } });
        events.extend(names.zip(1..).map(create_name_event));
        kernels.sort_by(|_, a, _, b| b.seconds.total_cmp(&a.seconds));
        Self { stages, kernels, trace: json!({ "traceEvents": events }) }
    }
}

fn create_slice_event(name: &str, track: usize, seconds: [f64; 2], arguments: Value) -> Value {
    let [start, end] = seconds.map(|time| (time * 1e9).round());
    json!({ "ph": "X", "name": name, "pid": 1, "tid": track, "ts": start / 1e3, "dur": (end - start) / 1e3, "args": arguments })
}

//! A compiled program, and its execution and timing.

use std::ops::Range;
use std::time::Duration;

use super::Schedule;
use super::linking::Shader;
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Gpu};

/// A compiled program: pipelines and bind groups, ready to be queued any number of times.
pub struct Plan {
    gpu: Gpu,
    levels: Vec<Vec<Dispatch>>,
    schedule: Schedule,
}

impl Plan {
    pub(super) fn new(gpu: &Gpu, schedule: Schedule, scratch: &[Buffer]) -> Result<Self> {
        let dispatch = |shader: &Shader| shader.create_dispatch(gpu, schedule.list_buffers(shader, scratch));
        let levels = schedule.levels.iter().map(|level| level.iter().map(dispatch).collect()).collect::<Result<_>>()?;
        Ok(Self { gpu: gpu.clone(), levels, schedule })
    }

    /// A plan that has a schedule and no dispatches.
    pub(super) fn without_dispatches(gpu: &Gpu, schedule: Schedule) -> Self {
        Self { gpu: gpu.clone(), levels: Vec::new(), schedule }
    }

    /// Queues the program. Does not wait: a failure is reported by the next read.
    pub fn run(&self) {
        self.levels.iter().for_each(|level| self.gpu.run_level(level));
    }

    /// The schedule that the plan was compiled from.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Runs the program `run_count` times, and returns how long a run took on the device's clock.
    pub fn time(&self, run_count: usize) -> Result<Duration> {
        let levels = (0..run_count).flat_map(|_| &self.levels).map(Vec::as_slice).collect();
        let seconds = self.gpu.time_spans(&[levels])?.remove(0);
        Ok(Duration::from_secs_f64((seconds.end - seconds.start).max(0.0) / run_count as f64))
    }

    /// Runs `plans` in turn, one dispatch at a time, and returns the dispatches of each.
    pub fn trace<'a>(plans: &[&'a Self]) -> Result<Vec<Vec<DispatchTiming<'a>>>> {
        let dispatches = plans.iter().flat_map(|plan| plan.levels.iter().flatten());
        let spans: Vec<_> = dispatches.map(|dispatch| vec![std::slice::from_ref(dispatch)]).collect();
        let mut times = plans.first().map_or(Ok(Vec::new()), |plan| plan.gpu.time_spans(&spans))?.into_iter();
        let trace_plan = |plan: &&'a Self| {
            let levels = plan.schedule.levels.iter().enumerate();
            let shaders = levels.flat_map(|(level, shaders)| shaders.iter().map(move |shader| (level, shader)));
            let timed = |((level, shader), seconds): ((usize, &'a Shader), _)| DispatchTiming {
                name: &shader.name,
                dependency_level: level,
                flops: shader.flops,
                seconds,
            };
            shaders.zip(&mut times).map(timed).collect()
        };
        Ok(plans.iter().map(trace_plan).collect())
    }
}

/// One dispatch of a trace.
#[derive(Clone, Debug)]
pub struct DispatchTiming<'a> {
    /// Its kernel, variant and size, and the functions that are fused into it.
    pub name: &'a str,
    /// Its dependency level within its plan.
    pub dependency_level: usize,
    /// Its FLOP count.
    pub flops: u64,
    /// When it ran, counted from the start of the trace.
    pub seconds: Range<f64>,
}

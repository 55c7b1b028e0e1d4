//! The benchmarks of whole training steps and commands, as opposed to single operations.

mod gpt;
mod preset;

use gpt::GptStep;
use preset::PresetWorkload;

use super::comparison::Comparison;
use super::timing::Timing;
use crate::check::{Timer, measure_milliseconds};
use crate::tensor::{Device, Plan};
use crate::{Error, Result};

pub enum Workload {
    Gpt(GptStep),
    Preset(Box<PresetWorkload>),
}

impl Workload {
    /// `name` is `gpt` or a preset. `arguments` is what to time, and its options. `None` if it names nothing to time.
    pub fn parse(name: &str, arguments: &str) -> Result<Option<Self>> {
        let mut words = arguments.split_whitespace();
        Ok(match (name, words.next().unwrap_or_default()) {
            ("gpt", "step") => Some(Self::Gpt(GptStep::parse(words)?)),
            (preset, activity) => PresetWorkload::parse(preset, activity, words)?.map(Box::new).map(Self::Preset),
        })
    }

    /// Whether it consists of training steps, and so depends on the precision.
    pub fn is_training(&self) -> bool {
        match self {
            Self::Gpt(_) => true,
            Self::Preset(workload) => workload.is_training(),
        }
    }

    /// Calls `inspect` with the plans of one run, in order.
    pub fn inspect_plans<T>(&self, device: &Device, inspect: impl FnOnce(&[&Plan]) -> T) -> Result<T> {
        match self {
            Self::Gpt(step) => Ok(inspect(&[&step.compile(device)?.0])),
            Self::Preset(workload) => workload.inspect_plans(device, inspect),
        }
    }

    /// Times it on the host's clock, so that recording and submission count.
    pub fn time(&self, device: &Device, profile: bool) -> Result<Timing> {
        let timing = Timing { times: self.run_timer(device, measure_milliseconds)?, ..Timing::default() };
        if !self.is_training() {
            return Ok(timing);
        }
        self.inspect_plans(device, |plans| {
            let flops = plans.iter().map(|plan| plan.schedule().flops()).sum();
            Timing { flops, ..timing }.with_profile(profile.then_some(plans))
        })?
    }

    /// Times it on both devices in alternation.
    pub fn compare(&self, [baseline, edited]: [&Device; 2]) -> Result<Comparison> {
        if !self.is_training() {
            return Err(Error::Setting("--baseline: expected a kernel, a training step or a cycle".into()));
        }
        self.run_timer(baseline, |baseline| self.run_timer(edited, |edited| Comparison::measure(baseline, edited)))
    }

    /// Calls `measure` with a timer of the work, and then verifies that its results are finite.
    fn run_timer<T>(&self, device: &Device, measure: impl FnOnce(&mut Timer) -> Result<T>) -> Result<T> {
        match self {
            Self::Gpt(step) => step.run_timer(device, measure),
            Self::Preset(workload) => workload.run_timer(device, measure),
        }
    }
}

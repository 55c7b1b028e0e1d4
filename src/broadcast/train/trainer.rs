//! The trainer: it fits a cycle into device memory, compiles it, and queues its plans.

use std::sync::Arc;

use super::algorithm::trace_algorithm_1;
use super::batch_source::WindowLoader;
use super::context::Context;
use super::end_to_end::trace_end_to_end;
use super::log::{MetricLog, Record};
use super::settings::TrainSettings;
use super::stage::{CompiledStage, Stage, StageBuilder, StageBuilders, StageStates, compile_stages};
use crate::data::Images;
use crate::models::System;
use crate::nn::NamedState;
use crate::radio::ChannelHandle;
use crate::tensor::{Device, DispatchTiming, Plan, State};
use crate::{Error, Result};

/// The interval of the check for non-finite gradients, which reads every parameter and costs as much as a small step.
const STEPS_PER_FAULT_CHECK: usize = 32;

/// Trains a [`System`] in place.
pub struct Trainer {
    settings: TrainSettings,
    /// Indexed by [`Stage`].
    compiled_stages: [CompiledStage; 5],
    stages: Vec<Stage>,
    fault_check: CompiledStage,
    steps_since_fault_check: usize,
    /// `Some` if any receiver's channel is a black box.
    black_box: Option<ChannelHandle>,
    /// `Some` if the images are streamed.
    window_loader: Option<WindowLoader>,
    micro_batch_count: usize,
    checkpointed_states: Vec<NamedState>,
    transient_states: Vec<NamedState>,
    cycle_count: State,
    receiver_step_count: State,
    log: MetricLog,
}

impl Trainer {
    /// Copies `images` to the device, and traces and compiles the cycle. All device memory is allocated here. If it
    /// does not fit, the images are streamed, which changes no result. If it still does not, each batch is split into
    /// the fewest equal micro-batches that fit, which changes results only by rounding. A batch whose examples are
    /// coupled, by a `BatchNorm` or by [`Task::couples_batch`](crate::models::Task::couples_batch), is never split.
    pub fn new(
        device: &Device,
        system: &System,
        images: impl Into<Arc<Images>>,
        settings: &TrainSettings,
    ) -> Result<Self> {
        Self::with_min_micro_batches(device, system, images, settings, 1)
    }

    /// [`Trainer::new`] with at least `min_count` micro-batches.
    pub fn with_min_micro_batches(
        device: &Device,
        system: &System,
        images: impl Into<Arc<Images>>,
        settings: &TrainSettings,
        mut min_count: usize,
    ) -> Result<Self> {
        let images = images.into();
        settings.validate()?;
        settings.validate_for_system(system, images.count())?;
        let class_count = system.data.classes;
        if let Some(label) = system.data.find_unknown_label(&images.labels) {
            return Err(Error::Setting(format!(
                "the system has {class_count} classes, but the data has a label {label}"
            )));
        }
        let coupling = system.find_batch_coupling(settings.freeze_encoder);
        let coupling = coupling.map(|cause| format!("{cause}, so a batch cannot be split into micro-batches"));
        if let Some(coupling) = coupling.clone().filter(|_| min_count > 1) {
            return Err(Error::Setting(coupling));
        }
        let settings = &settings.to_effective();
        let device = &device.with_precision(settings.precision)?;
        let (batch_size, mut prefer_streaming) = (settings.batch, min_count > 1);
        loop {
            let count = (min_count..batch_size).find(|&count| batch_size.is_multiple_of(count)).unwrap_or(batch_size);
            match Context::new(device, system, &images, settings, count, prefer_streaming).and_then(Self::compile) {
                Err(Error::Memory(_)) if !prefer_streaming => prefer_streaming = true,
                Err(Error::Memory(message)) if let Some(coupling) = &coupling => {
                    return Err(Error::Memory(format!("{message}. Lower train.batch: {coupling}")));
                }
                Err(Error::Memory(_)) if count < batch_size => min_count = count + 1,
                result => return result,
            }
            // The driver frees the failed attempt's buffers once the device is idle.
            device.gpu().synchronize()?;
        }
    }

    fn compile(context: Context) -> Result<Self> {
        let Context { device, system, settings, .. } = context;
        let create_builder = || StageBuilder::new(device, &context.micro_batches, context.loss_scale.clone());
        let mut builders = StageBuilders::new(create_builder);
        let trace_cycle = if settings.is_end_to_end() { trace_end_to_end } else { trace_algorithm_1 };
        trace_cycle(&context, &mut builders)?;
        builders.weight_step.increment_counter(&context.cycle_count);

        let stages = builders.get_execution_order();
        let StageBuilders { broadcast, receiver_step, roll_out, inner_step, weight_step } = builders;
        let mut builders = [broadcast, receiver_step, roll_out, inner_step, weight_step, create_builder()];
        let mut states = StageStates::default();
        if let Some(loss_scale) = &context.loss_scale {
            states.fault_counts.push(("a gradient in f16, at any loss scale".into(), loss_scale.is_at_minimum()));
        }
        builders.iter_mut().for_each(|builder| states.append(&mut builder.states));
        let [.., fault_check] = &mut builders;
        let log = MetricLog::new(&context, &states, fault_check)?;
        let [compiled_stages @ .., fault_check] = compile_stages(device, builders)?;

        let mut trainer = Self {
            settings: settings.clone(),
            compiled_stages,
            stages,
            fault_check,
            steps_since_fault_check: 0,
            black_box: system.needs_black_box().then(|| system.black_box.clone()),
            window_loader: context.batch_source.into_loader(device, &context.seed, &context.cycle_count)?,
            micro_batch_count: context.micro_batches.count(),
            checkpointed_states: [context.checkpointed_states, states.checkpointed].concat(),
            transient_states: states.transient,
            cycle_count: context.cycle_count,
            receiver_step_count: context.receiver_step_count,
            log,
        };
        let plans = trainer.stages.iter().flat_map(|&stage| trainer.get_plans(stage));
        trainer.log.set_cycle_flops(plans.map(|plan| plan.schedule().flops()).sum());
        Ok(trainer)
    }

    /// The stages of one cycle in execution order. A stage that the settings do not need has no plans.
    pub fn stages(&self) -> Vec<Stage> {
        self.stages.clone()
    }

    /// The plans of `stage` in execution order, each repeated as often as it runs.
    pub fn get_plans(&self, stage: Stage) -> impl Iterator<Item = &Plan> {
        self.compiled_stages[stage as usize].get_plans().into_iter().flatten()
    }

    /// The number of micro-batches that each batch is split into, to fit in memory.
    pub fn micro_batch_count(&self) -> usize {
        self.micro_batch_count
    }

    /// Whether the images stay on the host, and are uploaded as they are needed.
    pub fn is_streaming(&self) -> bool {
        self.window_loader.is_some()
    }

    /// Queues one cycle. A few cycles are in flight at once, so this returns an earlier cycle's record, or `None`;
    /// [`Trainer::finish`] returns the remaining records. If a black box fails, the state stays consistent, and the
    /// next call resumes at the step that failed. A loss or a gradient that is not finite is an error that names it.
    pub fn cycle(&mut self) -> Result<Option<Record>> {
        self.run_stages(self.get_remaining_stages()?, |plans| {
            plans.iter().for_each(|(_, plan)| plan.run());
            Ok(())
        })?;
        self.end_cycle()
    }

    /// [`Trainer::cycle`] with every dispatch timed. `inspect` receives each stage with its dispatches.
    pub fn run_profiled_cycle(
        &mut self,
        inspect: impl FnOnce(&[(Stage, Vec<DispatchTiming>)]) -> Result<()>,
    ) -> Result<Option<Record>> {
        let stages = self.get_remaining_stages()?;
        let mut traces: Vec<_> = stages.iter().map(|&stage| (stage, Vec::new())).collect();
        let mut elapsed = 0.0;
        self.run_stages(stages, |plans| {
            let (origin, (stage_indices, plans)): (f64, (Vec<usize>, Vec<_>)) = (elapsed, plans.into_iter().unzip());
            for (stage_index, trace) in stage_indices.into_iter().zip(Plan::trace(&plans)?) {
                for dispatch in trace {
                    elapsed = origin + dispatch.seconds.end;
                    traces[stage_index]
                        .1
                        .push(DispatchTiming { seconds: origin + dispatch.seconds.start..elapsed, ..dispatch });
                }
            }
            Ok(())
        })?;
        inspect(&traces)?;
        self.end_cycle()
    }

    fn end_cycle(&mut self) -> Result<Option<Record>> {
        self.steps_since_fault_check += self.settings.kappa + 1;
        if self.steps_since_fault_check >= STEPS_PER_FAULT_CHECK {
            self.fault_check.get_plans().into_iter().flatten().for_each(Plan::run);
            self.steps_since_fault_check = 0;
        }
        self.log.request_record()
    }

    /// The stages of a cycle, without the receiver steps that completed before a black box failed.
    fn get_remaining_stages(&self) -> Result<&[Stage]> {
        let completed_step_count = if self.black_box.is_some() { self.read_progress()?.1 } else { 0 };
        // With a black box, each receiver step has its own broadcast.
        Ok(&self.stages[2 * completed_step_count..])
    }

    /// Passes the plans of `stages` to `run`, each with its stage's index, in as few calls as the transfers allow.
    fn run_stages<'a>(
        &'a self,
        stages: &[Stage],
        mut run: impl FnMut(Vec<(usize, &'a Plan)>) -> Result<()>,
    ) -> Result<()> {
        self.window_loader.iter().try_for_each(WindowLoader::begin_cycle)?;
        let mut plan_batch = Vec::new();
        for (index, &stage) in stages.iter().enumerate() {
            let stage = &self.compiled_stages[stage as usize];
            let [before_transfers, after_transfers] =
                stage.get_plans().map(|plans| plans.map(move |plan| (index, plan)));
            plan_batch.extend(before_transfers);
            if let Some(black_box) = self.black_box.as_ref().filter(|_| !stage.transfers.is_empty()) {
                run(std::mem::take(&mut plan_batch))?;
                stage.transfers.iter().try_for_each(|transfer| transfer.transmit(black_box))?;
            }
            plan_batch.extend(after_transfers);
        }
        run(plan_batch).map(|()| self.window_loader.iter().for_each(WindowLoader::end_cycle))
    }

    /// Waits for the queued cycles, and returns their records.
    pub fn finish(&mut self) -> Result<Vec<Record>> {
        self.log.drain_records()
    }

    /// Every state that the next cycle depends on. Another trainer with the same settings that is given these values
    /// continues bit for bit.
    pub fn state(&self) -> &[NamedState] {
        &self.checkpointed_states
    }

    /// The optimiser of the encoder's copy, for inspection between stages. Empty with `keep_inner`.
    pub fn inner_state(&self) -> &[NamedState] {
        &self.transient_states
    }

    /// Waits for the queued cycles, and returns the number of completed cycles, including those of a loaded checkpoint.
    pub fn read_cycle_count(&self) -> Result<usize> {
        Ok(self.read_progress()?.0)
    }

    /// The number of completed cycles, and the number of receiver steps since the last of them.
    fn read_progress(&self) -> Result<(usize, usize)> {
        let cycle_count = self.cycle_count.read::<u32>()?[0] as usize;
        let step_count = self.receiver_step_count.read::<u32>()?[0] as usize;
        let steps_per_cycle = self.settings.get_receiver_step_count();
        let expected_count = cycle_count * steps_per_cycle;
        // Only the failure of a black box interrupts a cycle.
        let max_extra_count = if self.black_box.is_some() { steps_per_cycle } else { 0 };
        match step_count.checked_sub(expected_count) {
            Some(extra_count) if extra_count <= max_extra_count => Ok((cycle_count, extra_count)),
            _ => Err(Error::Setting(format!(
                "the state counts {step_count} receiver steps in {cycle_count} cycles, but a cycle has \
                 {steps_per_cycle}, so {expected_count} were expected"
            ))),
        }
    }
}

//! The stages of a cycle: how they are built, and how they are compiled into plans.
//!
//! A stage is traced for one micro-batch, on an [`Accumulator`]. If a channel is a black box, the stage begins with
//! a program that computes the inputs of its transfers, which the host then performs.

use std::iter::{once, repeat_n};

use crate::Result;
use crate::nn::{Accumulator, Adam, Layout, LossScale, MicroBatches, NamedState, Network, StatisticUpdates, StepSize};
use crate::radio::ChannelTransfer;
use crate::tensor::{Device, Plan, Program, Random, State, Tensor};

/// The steps that make up a cycle. Each is one plan, or a few if the batch is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The frozen encoder turns the next few batches into bits, once for all receivers.
    Broadcast,
    /// Every receiver takes a step on the next of those batches. In an end-to-end scheme, so does the encoder.
    ReceiverStep,
    /// One batch is rolled out, and the encoder's first inner step and the critic's step are taken on it.
    RollOut,
    /// Another inner step on the same rollout.
    InnerStep,
    /// Lambda, the step of the task weights, and the encoder's outer step, where the settings have them.
    WeightStep,
}

/// A builder for each [`Stage`].
pub struct StageBuilders {
    pub broadcast: StageBuilder,
    pub receiver_step: StageBuilder,
    pub roll_out: StageBuilder,
    pub inner_step: StageBuilder,
    pub weight_step: StageBuilder,
}

impl StageBuilders {
    pub fn new(create_builder: impl Fn() -> StageBuilder) -> Self {
        let [broadcast, receiver_step, roll_out, inner_step, weight_step] = std::array::from_fn(|_| create_builder());
        Self { broadcast, receiver_step, roll_out, inner_step, weight_step }
    }

    /// The stages of one cycle in execution order. The broadcasts are spaced evenly among the receiver steps.
    pub fn get_execution_order(&self) -> Vec<Stage> {
        let steps_per_broadcast = self.receiver_step.run_count / self.broadcast.run_count;
        let group = once(Stage::Broadcast).chain(repeat_n(Stage::ReceiverStep, steps_per_broadcast));
        let level_1 = repeat_n(group, self.broadcast.run_count).flatten();
        let level_2 = once(Stage::RollOut).chain(repeat_n(Stage::InnerStep, self.inner_step.run_count));
        level_1.chain(level_2).chain([Stage::WeightStep]).collect()
    }
}

/// The states that stages create and that the host needs.
#[derive(Default)]
pub struct StageStates {
    /// Saved in checkpoints.
    pub checkpointed: Vec<NamedState>,
    /// Written before they are read in each cycle, so checkpoints omit them.
    pub transient: Vec<NamedState>,
    /// Each receiver's loss, read back after every cycle.
    pub losses: Vec<State>,
    /// Named scalars, read back after every cycle.
    pub metrics: Vec<(&'static str, State)>,
    /// Scalars that are 0 while the quantity that they are named after is finite.
    pub fault_counts: Vec<(String, Tensor)>,
}

impl StageStates {
    pub fn append(&mut self, other: &mut Self) {
        self.checkpointed.append(&mut other.checkpointed);
        self.transient.append(&mut other.transient);
        self.losses.append(&mut other.losses);
        self.metrics.append(&mut other.metrics);
        self.fault_counts.append(&mut other.fault_counts);
    }
}

/// Collects the work of one stage. Every state that it sets changes at the end of the stage.
pub struct StageBuilder {
    /// How many times the stage runs in a cycle. It starts as 1.
    pub run_count: usize,
    pub states: StageStates,
    device: Device,
    micro_batches: MicroBatches,
    accumulator: Accumulator,
    transfer_inputs: Accumulator,
    transfers: Vec<ChannelTransfer>,
    loss_scale: Option<LossScale>,
    /// With a loss scale, a scalar for each optimiser that is 1 if it skipped its step.
    skip_flags: Vec<Tensor>,
}

impl StageBuilder {
    pub fn new(device: &Device, micro_batches: &MicroBatches, loss_scale: Option<LossScale>) -> Self {
        Self {
            run_count: 1,
            states: StageStates::default(),
            device: device.clone(),
            micro_batches: micro_batches.clone(),
            accumulator: Accumulator::new(micro_batches),
            transfer_inputs: Accumulator::new(micro_batches),
            transfers: Vec::new(),
            loss_scale,
            skip_flags: Vec::new(),
        }
    }

    /// The mean of `value` over the micro-batches, for this stage's updates.
    pub fn average(&mut self, value: &Tensor) -> Result<Tensor> {
        self.accumulator.average(value)
    }

    pub fn average_all(&mut self, values: &[Tensor]) -> Result<Vec<Tensor>> {
        self.accumulator.average_all(values)
    }

    /// [`StageBuilder::average`] for a result that the graph of each micro-batch reads.
    pub fn average_in_separate_pass(&mut self, value: &Tensor) -> Result<Tensor> {
        self.accumulator.average(value).inspect(|_| self.accumulator.begin_pass())
    }

    /// Stores a value of the whole batch, and returns it for later stages.
    pub fn persist_tensor(&mut self, value: &Tensor) -> Result<Tensor> {
        Ok(self.store_in_state(value)?.tensor())
    }

    /// Stores `value` for every micro-batch, and returns the current micro-batch's for later stages.
    pub fn persist_examples(&mut self, value: &Tensor) -> Result<Tensor> {
        Ok(self.micro_batches.select_rows(&self.accumulator.collect_rows(value)?.tensor()))
    }

    /// Stores a value of the whole batch in a new state.
    pub fn store_in_state(&mut self, value: &Tensor) -> Result<State> {
        self.accumulator.updates.keep(&self.device, value)
    }

    pub fn set_state(&mut self, state: &State, value: Tensor) {
        self.accumulator.updates.set(state, value);
    }

    pub fn increment_counter(&mut self, counter: &State) {
        self.set_state(counter, counter.tensor() + 1u32);
    }

    pub fn update_statistics(&mut self, statistics: &StatisticUpdates) {
        statistics.add_to(&mut self.accumulator.updates);
    }

    /// A state of zeros that checkpoints hold as `train.{name}`.
    pub fn create_checkpointed_state(&mut self, name: &str, shape: &[usize]) -> Result<State> {
        let zeros = vec![0f32; shape.iter().product()];
        let named = NamedState::new(&self.device, format!("train.{name}"), Layout::identity(shape), &zeros)?;
        self.states.checkpointed.push(named.clone());
        Ok(named.state)
    }

    /// An optimiser that checkpoints hold, and whose gradients are checked for non-finite values.
    pub fn create_optimizer<Output>(&mut self, network: &Network<Output>) -> Result<Adam> {
        let optimizer = Adam::new(&self.device, network)?;
        self.states.checkpointed.extend(optimizer.list_states());
        self.states.fault_counts.push((format!("a gradient of {}", network.name), optimizer.count_non_finite()));
        Ok(optimizer)
    }

    /// An Adam step from `source` into `destination`, which may be the same. In f16 it is skipped on overflow.
    pub fn apply_optimizer_step(&mut self, [source, destination]: [&Adam; 2], gradients: &[Tensor], size: &StepSize) {
        let updates = &mut self.accumulator.updates;
        match self.loss_scale {
            Some(_) => self.skip_flags.push(source.step_unless_overflowed(destination, updates, gradients, size)),
            None => source.step_into(destination, updates, gradients, size),
        }
    }

    /// Logs a scalar of the whole batch. If the stage runs several times in a cycle, the last value is logged.
    pub fn log_metric(&mut self, name: &'static str, value: Tensor) -> Result<()> {
        self.store_in_state(&value).map(|state| self.states.metrics.push((name, state)))
    }

    pub fn log_metrics(&mut self, metrics: impl IntoIterator<Item = (&'static str, Tensor)>) -> Result<()> {
        metrics.into_iter().try_for_each(|(name, value)| self.log_metric(name, value))
    }

    /// Logs the mean of a scalar over the micro-batches, and returns that mean.
    pub fn log_average(&mut self, name: &'static str, value: &Tensor) -> Result<Tensor> {
        let mean = self.average(value)?;
        self.log_metric(name, mean.clone()).map(|()| mean)
    }

    /// Logs each receiver's loss, averaged over the micro-batches.
    pub fn log_losses(&mut self, losses: &[Tensor]) -> Result<()> {
        for loss in self.average_all(losses)? {
            let state = self.store_in_state(&loss)?;
            self.states.losses.push(state);
        }
        Ok(())
    }

    /// Makes the stage begin by sending every micro-batch's `bits` through the black box, as one batch. Returns the
    /// soft values that receiver `receiver_index` gets for the current micro-batch.
    pub fn add_transfer(
        &mut self,
        receiver_index: usize,
        bits: &Tensor,
        snr_db: &Tensor,
        random: &Random,
    ) -> Result<Tensor> {
        let store_input = |value: &Tensor| self.transfer_inputs.collect_rows(value);
        let transfer = ChannelTransfer::new(&self.device, receiver_index, bits, snr_db, random, store_input)?;
        let received = self.micro_batches.select_rows(&transfer.received);
        self.transfers.push(transfer);
        Ok(received)
    }

    /// The programs before and after the transfers, each with its run count, and the transfers.
    fn finish(mut self) -> ([Vec<(Program, usize)>; 2], Vec<ChannelTransfer>) {
        if let Some(loss_scale) = self.loss_scale.filter(|_| !self.skip_flags.is_empty()) {
            loss_scale.update(&mut self.accumulator.updates, &Tensor::add_all(self.skip_flags));
        }
        ([self.transfer_inputs, self.accumulator].map(Accumulator::into_programs), self.transfers)
    }
}

/// A stage that is ready to run.
pub struct CompiledStage {
    /// The plans before and after the transfers, each with its run count.
    plans: [Vec<(Plan, usize)>; 2],
    pub transfers: Vec<ChannelTransfer>,
}

impl CompiledStage {
    /// The plans that run before the transfers, and those that run after, each repeated by its run count.
    pub fn get_plans(&self) -> [impl Iterator<Item = &Plan>; 2] {
        self.plans.each_ref().map(|plans| plans.iter().flat_map(|(plan, run_count)| repeat_n(plan, *run_count)))
    }
}

/// Compiles stages that run sequentially, and so share their scratch memory.
pub fn compile_stages<const COUNT: usize>(
    device: &Device,
    builders: [StageBuilder; COUNT],
) -> Result<[CompiledStage; COUNT]> {
    let stages = builders.map(StageBuilder::finish);
    let programs = stages.iter().flat_map(|(programs, _)| programs).flatten().map(|(program, _)| program);
    let mut plans = device.compile_together(programs)?.into_iter();
    let mut take_plans = |programs: Vec<(Program, usize)>| {
        programs.iter().zip(&mut plans).map(|(&(_, run_count), plan)| (plan, run_count)).collect()
    };
    Ok(stages.map(|(programs, transfers)| CompiledStage { plans: programs.map(&mut take_plans), transfers }))
}

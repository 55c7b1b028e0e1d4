//! Gradient accumulation: one optimiser step on a batch that is evaluated as several micro-batches.

use crate::tensor::{DType, Device, Program, State, Tensor};
use crate::{Error, Result};

/// A division of a batch into equal micro-batches along its first axis. Clones share the index.
#[derive(Clone)]
pub struct MicroBatches {
    device: Device,
    count: usize,
    index: State,
}

impl MicroBatches {
    /// A division into `count` micro-batches.
    pub fn new(device: &Device, count: usize) -> Result<Self> {
        if count == 0 {
            return Err(Error::Setting("MicroBatches::new: expected a count of 1 or more, got 0".into()));
        }
        Ok(Self { device: device.clone(), count, index: device.zeros(&[], DType::U32)? })
    }

    /// The number of micro-batches.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The index of the current micro-batch, a `u32` scalar. Each run of an [`Accumulator`]'s pass advances it.
    pub fn index(&self) -> &Tensor {
        &self.index
    }

    /// The current micro-batch's rows of `batch`. If there are several micro-batches, it has no gradient rule.
    pub fn select_rows(&self, batch: &Tensor) -> Tensor {
        let (shape, count) = (batch.shape(), self.count);
        assert!(
            shape.first().is_some_and(|row_count| row_count.is_multiple_of(count)),
            "select_rows: expected a first axis that is a multiple of {count}, got shape {shape:?}"
        );
        if count == 1 { batch.clone() } else { batch.block(&self.index, &batch.get_shape_with(0, shape[0] / count)) }
    }
}

/// Builds the programs of one step from a graph of one micro-batch.
///
/// A *pass* is a program that runs once per micro-batch and accumulates results. [`Accumulator::updates`] runs after
/// the passes. With one micro-batch there are no passes, so the step is a single program with no overhead.
///
/// ```
/// use semcast::nn::{Accumulator, MicroBatches};
///
/// let device = semcast::tensor::Device::open(None)?;
/// let (weight, batch) = (device.state(&[], &[0f32])?, device.state(&[4], &[1f32, 2.0, 3.0, 6.0])?);
/// let micro_batches = MicroBatches::new(&device, 2)?;
/// let loss = (weight.tensor() - micro_batches.select_rows(&batch)).square().mean();
///
/// let mut step = Accumulator::new(&micro_batches);
/// let gradients = step.average_all(&loss.gradients(&[weight.tensor()]))?;
/// step.updates.set(&weight, weight.tensor() - &gradients[0] * 0.5);
/// for (program, run_count) in step.into_programs() {
///     let plan = device.compile(&program)?;
///     (0..run_count).for_each(|_| plan.run());
/// }
/// assert_eq!(weight.read::<f32>()?, [3.0]);
/// # Ok::<(), semcast::Error>(())
/// ```
pub struct Accumulator {
    micro_batches: MicroBatches,
    earlier_passes: Vec<Program>,
    pass: Program,
    /// Runs once, after the passes, which therefore read the states that it sets with their previous values.
    pub updates: Program,
}

impl Accumulator {
    /// An empty step.
    pub fn new(micro_batches: &MicroBatches) -> Self {
        let (earlier_passes, pass, updates) = Default::default();
        Self { micro_batches: micro_batches.clone(), earlier_passes, pass, updates }
    }

    /// The mean of `value` over the micro-batches, which later passes and the updates can read.
    pub fn average(&mut self, value: &Tensor) -> Result<Tensor> {
        let MicroBatches { device, count, index } = &self.micro_batches;
        if *count == 1 {
            return Ok(value.clone());
        }
        let sum = device.zeros(value.shape(), DType::F32)?;
        let previous_sum = Tensor::where_equal([index, &0u32.into()], &0f32.into(), &sum);
        self.pass.set(&sum, previous_sum + value / *count as f32);
        Ok(sum.tensor())
    }

    /// [`Accumulator::average`] of each of `values`, such as a network's gradients.
    pub fn average_all(&mut self, values: &[Tensor]) -> Result<Vec<Tensor>> {
        values.iter().map(|value| self.average(value)).collect()
    }

    /// A state that holds every micro-batch's `value` after the step, concatenated along the first axis.
    pub fn collect_rows(&mut self, value: &Tensor) -> Result<State> {
        let MicroBatches { device, count, index } = &self.micro_batches;
        assert!(!value.shape().is_empty(), "collect_rows: expected one or more axes, got a scalar");
        if *count == 1 {
            return self.updates.keep(device, value);
        }
        let batch = device.zeros(&value.get_shape_with(0, count * value.shape()[0]), value.dtype())?;
        let (new, old) = (value.reshape(&[value.elements()]), batch.reshape(&[*count, value.elements()]));
        let rows = Tensor::where_equal([&Tensor::arange(&[*count, 1]), index], &new, &old);
        self.pass.set(&batch, rows.reshape(batch.shape()));
        Ok(batch)
    }

    /// Begins another pass over the micro-batches, which can read the results of all earlier passes.
    pub fn begin_pass(&mut self) {
        self.earlier_passes.push(std::mem::take(&mut self.pass));
    }

    /// The non-empty programs in execution order, each with the number of times that it must run.
    pub fn into_programs(self) -> Vec<(Program, usize)> {
        let MicroBatches { count, index, .. } = self.micro_batches;
        let passes = self.earlier_passes.into_iter().chain([self.pass]).filter(|pass| !pass.is_empty());
        let passes = passes.map(|mut pass| {
            pass.set(&index, (index.tensor() + 1u32) % count as u32);
            (pass, count)
        });
        passes.chain((!self.updates.is_empty()).then_some((self.updates, 1))).collect()
    }
}

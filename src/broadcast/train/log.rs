//! The metrics of each cycle, read back without stalling the device and checked for non-finite values.

use super::context::Context;
use super::stage::{StageBuilder, StageStates};
use crate::tensor::AsyncReadback;
use crate::{Error, Result};

/// The maximum number of cycles that are queued and not yet read back.
const MAX_CYCLES_IN_FLIGHT: usize = 3;
/// One cycle of this many FLOPs saturates any device, so more cycles in flight would only delay a checkpoint.
const LONG_CYCLE_FLOPS: u64 = 50_000_000_000;

/// The results of one cycle.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// The number of completed cycles, including this one.
    pub cycle: usize,
    /// Each receiver's loss on the rollout.
    pub losses: Vec<f32>,
    /// Each receiver's task weight after the cycle.
    pub weights: Vec<f32>,
    /// `reward`, `encoder_loss` and `clipped`; with the paper's weighting, also `lambda`, `g` and `psi`.
    pub metrics: Vec<(&'static str, f32)>,
}

pub struct MetricLog {
    /// Reads the cycle count, the task weights, the losses, the metrics and the fault counts, in that order.
    readback: AsyncReadback,
    metric_names: Vec<&'static str>,
    /// A description of each value after the cycle count, for error messages.
    descriptions: Vec<String>,
    max_in_flight: usize,
}

impl MetricLog {
    /// Also makes the `fault_check` stage compute the fault counts of `states`.
    pub fn new(context: &Context, states: &StageStates, fault_check: &mut StageBuilder) -> Result<Self> {
        let mut fault_states = Vec::new();
        for (_, fault_count) in &states.fault_counts {
            // These are read before the first check, so they must start as 0.
            let state = context.device.state(&[], &[0f32])?;
            fault_check.set_state(&state, fault_count.clone());
            fault_states.push(state);
        }
        let (metric_names, metric_states): (Vec<_>, Vec<_>) = states.metrics.iter().cloned().unzip();
        let sources = [&context.cycle_count, &context.weights].into_iter().chain(&states.losses);
        let readback = AsyncReadback::new(sources.chain(&metric_states).chain(&fault_states));

        let describe_per_receiver = |quantity| {
            context.system.receivers.iter().map(move |receiver| format!("the {quantity} of {}", receiver.name))
        };
        let descriptions = describe_per_receiver("task weight")
            .chain(describe_per_receiver("loss"))
            .chain(metric_names.iter().map(|&name| name.into()))
            .chain(states.fault_counts.iter().map(|(description, _)| description.clone()))
            .collect();
        Ok(Self { readback, metric_names, descriptions, max_in_flight: 1 })
    }

    /// Sets the number of cycles in flight to suit cycles of `flops`.
    pub fn set_cycle_flops(&mut self, flops: u64) {
        self.max_in_flight = if flops < LONG_CYCLE_FLOPS { MAX_CYCLES_IN_FLIGHT } else { 1 };
    }

    /// Requests the record of the cycle that was just queued, and returns an earlier one if too many are in flight.
    pub fn request_record(&mut self) -> Result<Option<Record>> {
        self.readback.request()?;
        self.take_record(self.max_in_flight)
    }

    pub fn drain_records(&mut self) -> Result<Vec<Record>> {
        std::iter::from_fn(|| self.take_record(0).transpose()).collect()
    }

    /// Waits for the oldest record if more than `max_in_flight` are pending.
    fn take_record(&mut self, max_in_flight: usize) -> Result<Option<Record>> {
        let Some(states) = self.readback.receive_oldest(max_in_flight)? else { return Ok(None) };
        let (cycle, receiver_count, values) = (states[0][0].to_bits() as usize, states[1].len(), states[1..].concat());
        let (logged, fault_counts) = values.split_at(2 * receiver_count + self.metric_names.len());

        let is_finite =
            logged.iter().map(|value| value.is_finite()).chain(fault_counts.iter().map(|&count| count == 0.0));
        let non_finite = self.descriptions.iter().zip(is_finite).filter(|(_, is_finite)| !is_finite);
        let non_finite: Vec<_> = non_finite.map(|(description, _)| description.as_str()).collect();
        if !non_finite.is_empty() {
            return Err(Error::Numbers(format!(
                "training diverged by cycle {cycle}; not finite: {}. No checkpoint was overwritten, and a lower \
                 train.lr may help",
                non_finite.join(", ")
            )));
        }
        let (weights, losses) = logged[..2 * receiver_count].split_at(receiver_count);
        let metrics = self.metric_names.iter().copied().zip(logged[2 * receiver_count..].iter().copied());
        Ok(Some(Record { cycle, losses: losses.to_vec(), weights: weights.to_vec(), metrics: metrics.collect() }))
    }
}

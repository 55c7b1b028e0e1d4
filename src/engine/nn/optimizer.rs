//! What the optimisers share: the step size and its schedule, gradient clipping, step skipping and per-parameter state.

use super::{NamedState, Network};
use crate::kernels::wgsl;
use crate::tensor::{Device, Library, Program, Tensor};
use crate::{Error, Result};

pub(super) const SGD: Library = Library::from_file(wgsl::SGD);

/// The hyperparameters that determine the size of an optimiser's step.
pub struct StepSize {
    /// The learning rate, a scalar.
    pub rate: Tensor,
    /// `Adam` applies it as AdamW's decoupled decay, only to parameters with two or more axes. `Sgd` adds it, times the
    /// parameter, to the gradient of every parameter. 0 disables it.
    pub weight_decay: f32,
    /// The maximum L2 norm of a network's gradient, as in PyTorch's `clip_grad_norm_`. 0 disables clipping.
    pub clip_norm: f32,
}

/// The learning rate multiplier at `step`, a `u32` tensor that counts from 0: a linear warm-up over `warm_up_steps`,
/// times a cosine decay that reaches zero at `total_steps` and stays there.
pub fn cosine_schedule(step: &Tensor, total_steps: usize, warm_up_steps: usize) -> Tensor {
    SGD.call("cosine_schedule", &[step, &(total_steps as f32).into(), &(warm_up_steps.max(1) as f32).into()])
}

/// Clips a network's gradients, and optionally skips the step if they are not finite.
pub(super) struct GradientGuard {
    /// The factor for every gradient, or `None` for 1. If `may_skip`, a factor of 0 marks a skipped step.
    factor: Option<Tensor>,
    may_skip: bool,
}

impl GradientGuard {
    pub fn new(gradients: &[Tensor], clip_norm: f32, may_skip: bool) -> Self {
        let squared_norm = Tensor::add_all(gradients.iter().map(|gradient| gradient.square().sum()));
        let mut factor = (clip_norm > 0.0).then(|| SGD.call("clipping_factor", &[&squared_norm, &clip_norm.into()]));
        if may_skip {
            factor = Some(SGD.call("factor_unless_overflowed", &[&factor.unwrap_or(1f32.into()), &squared_norm]));
        }
        Self { factor, may_skip }
    }

    pub fn clip(&self, gradient: &Tensor) -> Tensor {
        self.factor.as_ref().map_or(gradient.clone(), |factor| gradient * factor)
    }

    /// `updated`, or `previous` if the step is skipped.
    pub fn select(&self, updated: Tensor, previous: &Tensor) -> Tensor {
        match &self.factor {
            Some(factor) if self.may_skip => SGD.call("select_unless_skipped", &[factor, &updated, previous]),
            _ => updated,
        }
    }

    /// A scalar that is 1 if the step is skipped, and otherwise 0.
    pub fn is_skipped(&self) -> Tensor {
        self.select(0f32.into(), &1f32.into())
    }
}

/// One slot for each parameter of a network: the parameter, followed by an optimiser's `N - 1` buffers for it.
pub(super) struct Slots<const N: usize>(Vec<[NamedState; N]>);

impl<const N: usize> Slots<N> {
    /// The buffers start as zeros, and are named `{prefix}.{parameter}.{buffer_name}`.
    pub fn new<Output>(
        device: &Device,
        network: &Network<Output>,
        prefix: &str,
        buffer_names: &[&str],
    ) -> Result<Self> {
        let mut slots = Vec::new();
        for parameter in &network.parameters {
            let mut slot = std::array::repeat::<_, N>(parameter.clone());
            for (buffer, name) in slot[1..].iter_mut().zip(buffer_names) {
                *buffer = parameter.zeros_like(device, format!("{prefix}.{}.{name}", parameter.name))?;
            }
            slots.push(slot);
        }
        Ok(Self(slots))
    }

    pub fn list_buffers(&self) -> Vec<NamedState> {
        self.0.iter().flat_map(|slot| &slot[1..]).cloned().collect()
    }

    pub fn to_tensors(&self) -> Vec<[Tensor; N]> {
        self.0.iter().map(|slot| slot.each_ref().map(|named| named.state.tensor())).collect()
    }

    /// Makes `program` assign `values` to the slots, with one dispatch for each slot.
    pub fn assign(&self, program: &mut Program, values: &[[Tensor; N]]) {
        for (slot, values) in self.0.iter().zip(values) {
            program.set_together::<N>(std::array::from_fn(|index| (&slot[index].state, values[index].clone())));
        }
    }
}

/// Applies `update` to each slot and its clipped gradient. If the step is skipped, the slots keep their values.
pub(super) fn update_slots<const N: usize>(
    slots: &[[Tensor; N]],
    gradients: &[Tensor],
    guard: &GradientGuard,
    update: impl Fn(&[Tensor; N], &Tensor) -> [Tensor; N],
) -> Vec<[Tensor; N]> {
    let (expected, actual) = (slots.len(), gradients.len());
    assert!(actual == expected, "optimiser step: expected {expected} gradients, one for each parameter, got {actual}");
    let update_slot = |(slot, gradient)| {
        let updated = update(slot, &guard.clip(gradient));
        std::array::from_fn(|index| guard.select(updated[index].clone(), &slot[index]))
    };
    slots.iter().zip(gradients).map(update_slot).collect()
}

/// Fails unless the moving average's coefficient `name` is in `[0, 1)`.
pub(super) fn require_decay_coefficient(name: &str, value: f64) -> Result<()> {
    if (0.0..1.0).contains(&value) {
        return Ok(());
    }
    Err(Error::Setting(format!("{name}: expected a value of at least 0 and less than 1, got {value}")))
}

//! Stochastic gradient descent with momentum.

use super::optimizer::{GradientGuard, SGD, Slots, require_decay_coefficient, update_slots};
use super::{NamedState, Network, StepSize};
use crate::Result;
use crate::tensor::{Device, Program, Tensor};

/// PyTorch's `SGD` for one network, without dampening or Nesterov momentum.
pub struct Sgd {
    /// Each parameter, with its momentum buffer.
    slots: Slots<2>,
    momentum: f32,
}

impl Sgd {
    /// An optimiser that has taken no step. `momentum` is in `[0, 1)`.
    pub fn new<Output>(device: &Device, network: &Network<Output>, momentum: f64) -> Result<Self> {
        require_decay_coefficient("momentum", momentum)?;
        Ok(Self { slots: Slots::new(device, network, "sgd", &["momentum_buffer"])?, momentum: momentum as f32 })
    }

    /// The states that a checkpoint needs in addition to the parameters.
    pub fn list_states(&self) -> Vec<NamedState> {
        self.slots.list_buffers()
    }

    /// Makes `program` take one step, given a gradient for each parameter.
    pub fn step(&self, program: &mut Program, gradients: &[Tensor], size: &StepSize) {
        self.add_step(program, gradients, size, false);
    }

    /// [`Sgd::step`], unless a gradient is not finite. Returns a scalar that is 1 if the step is skipped, else 0.
    pub fn step_unless_overflowed(&self, program: &mut Program, gradients: &[Tensor], size: &StepSize) -> Tensor {
        self.add_step(program, gradients, size, true)
    }

    fn add_step(&self, program: &mut Program, gradients: &[Tensor], size: &StepSize, may_skip: bool) -> Tensor {
        let (slots, is_skipped) = compute_sgd_step(&self.slots.to_tensors(), gradients, self.momentum, size, may_skip);
        self.slots.assign(program, &slots);
        is_skipped
    }
}

/// Returns the updated `slots`, and whether the step is skipped.
pub fn compute_sgd_step(
    slots: &[[Tensor; 2]],
    gradients: &[Tensor],
    momentum: f32,
    size: &StepSize,
    may_skip: bool,
) -> (Vec<[Tensor; 2]>, Tensor) {
    let guard = GradientGuard::new(gradients, size.clip_norm, may_skip);
    let slots = update_slots(slots, gradients, &guard, |[parameter, buffer], gradient| {
        let buffer =
            SGD.call("sgd_momentum", &[buffer, gradient, parameter, &momentum.into(), &size.weight_decay.into()]);
        [parameter - &buffer * &size.rate, buffer]
    });
    (slots, guard.is_skipped())
}

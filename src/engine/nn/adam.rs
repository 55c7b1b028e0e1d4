//! The Adam optimiser.

use super::optimizer::{GradientGuard, Slots, require_decay_coefficient, update_slots};
use super::{Layout, NamedState, Network, StepSize};
use crate::Result;
use crate::kernels::wgsl;
use crate::tensor::{Device, Library, Program, Tensor};

const ADAM: Library = Library::from_file(wgsl::ADAM);
pub const DEFAULT_BETAS: [f64; 2] = [0.9, 0.999];

/// Adam for one network, with PyTorch's defaults: betas of 0.9 and 0.999, and an epsilon of 1e-8.
///
/// Each parameter is updated separately, in the dispatch that completes its gradient or in a later one. On a GPU, the
/// updates of many parameters share a dispatch.
pub struct Adam {
    /// Each parameter, with its first and second moment.
    slots: Slots<3>,
    /// The bias correction `1 - beta^t` of each moment.
    corrections: NamedState,
    betas: [f64; 2],
}

impl Adam {
    /// An optimiser that has taken no step.
    pub fn new<Output>(device: &Device, network: &Network<Output>) -> Result<Self> {
        let name = format!("adam.{}.corrections", network.name);
        Ok(Self {
            corrections: NamedState::new(device, name, Layout::identity(&[2]), &[0.0f32; 2])?,
            slots: Slots::new(device, network, "adam", &["exp_avg", "exp_avg_sq"])?,
            betas: DEFAULT_BETAS,
        })
    }

    /// Sets the decay coefficients of the first and second moment, each in `[0, 1)`.
    pub fn with_betas(self, beta1: f64, beta2: f64) -> Result<Self> {
        require_decay_coefficient("beta1", beta1)?;
        require_decay_coefficient("beta2", beta2)?;
        Ok(Self { betas: [beta1, beta2], ..self })
    }

    /// The states that a checkpoint needs in addition to the parameters.
    pub fn list_states(&self) -> Vec<NamedState> {
        [self.slots.list_buffers(), vec![self.corrections.clone()]].concat()
    }

    /// The number of second moments that are not finite, as a scalar. It is 0 while every gradient has been finite.
    pub fn count_non_finite(&self) -> Tensor {
        Tensor::add_all(
            self.slots.to_tensors().iter().map(|[.., second]| ADAM.call("adam_is_not_finite", &[second]).sum()),
        )
    }

    /// Makes `program` take one step, given a gradient for each parameter.
    pub fn step(&self, program: &mut Program, gradients: &[Tensor], size: &StepSize) {
        self.step_into(self, program, gradients, size);
    }

    /// [`Adam::step`] that writes its result to `destination` and its network, which must have the same shapes.
    pub fn step_into(&self, destination: &Adam, program: &mut Program, gradients: &[Tensor], size: &StepSize) {
        self.add_step(destination, program, gradients, size, false);
    }

    /// [`Adam::step_into`], except that if a gradient is not finite, `destination` receives the unchanged values.
    /// Returns a scalar that is 1 if the step is skipped, and otherwise 0.
    pub fn step_unless_overflowed(
        &self,
        destination: &Adam,
        program: &mut Program,
        gradients: &[Tensor],
        size: &StepSize,
    ) -> Tensor {
        self.add_step(destination, program, gradients, size, true)
    }

    fn add_step(
        &self,
        destination: &Adam,
        program: &mut Program,
        gradients: &[Tensor],
        size: &StepSize,
        may_skip: bool,
    ) -> Tensor {
        let (slots, corrections, is_skipped) =
            compute_adam_step(&self.slots.to_tensors(), gradients, &self.corrections.state, self.betas, size, may_skip);
        destination.slots.assign(program, &slots);
        program.set(&destination.corrections.state, corrections);
        is_skipped
    }
}

/// Returns the updated `slots` and `corrections`, and whether the step is skipped.
pub fn compute_adam_step(
    slots: &[[Tensor; 3]],
    gradients: &[Tensor],
    corrections: &Tensor,
    betas: [f64; 2],
    size: &StepSize,
    may_skip: bool,
) -> (Vec<[Tensor; 3]>, Tensor, Tensor) {
    // In f32, the subtraction would lose most digits of a beta that is close to 1.
    let [first_weight, second_weight] = betas.map(|beta| Tensor::from((1.0 - beta) as f32));
    let moment_index = Tensor::arange(&[2]);
    let next_corrections = ADAM.call("adam_correction", &[corrections, &moment_index, &first_weight, &second_weight]);
    let factors = ADAM.call("adam_factor", &[&next_corrections, &moment_index, &size.rate]);
    let (step_size, second_factor) = (factors.select_index(0, 0), factors.select_index(0, 1));
    let decay_factor = (size.weight_decay > 0.0).then(|| &size.rate * -size.weight_decay + 1.0);

    let guard = GradientGuard::new(gradients, size.clip_norm, may_skip);
    let slots = update_slots(slots, gradients, &guard, |[parameter, first, second], gradient| {
        let decay_factor = decay_factor.as_ref().filter(|_| parameter.shape().len() > 1);
        let decayed = decay_factor.map_or(parameter.clone(), |factor| parameter * factor);
        let first = ADAM.call("adam_first", &[first, gradient, &first_weight]);
        let second = ADAM.call("adam_second", &[second, gradient, &second_weight]);
        [ADAM.call("adam_parameter", &[&decayed, &first, &second, &step_size, &second_factor]), first, second]
    });
    (slots, guard.select(next_corrections, corrections), guard.is_skipped())
}

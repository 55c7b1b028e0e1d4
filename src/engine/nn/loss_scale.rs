//! Dynamic loss scaling, which keeps small gradients from vanishing when they are rounded to f16.

use super::{Layout, NamedState};
use crate::Result;
use crate::kernels::wgsl;
use crate::tensor::{Device, Library, Program, Tensor, gradients};

const LOSS_SCALE: Library = Library::from_file(wgsl::LOSS_SCALE);

/// A factor that multiplies gradients during the backward pass. It halves when a gradient overflows, and doubles after
/// 1,000 steps without overflow. It is a power of two, so it adds no rounding error.
#[derive(Clone)]
pub struct LossScale {
    scale: NamedState,
    finite_steps: NamedState,
}

impl LossScale {
    /// A scale that starts at 65,536.
    pub fn new(device: &Device, name: &str) -> Result<Self> {
        let create_scalar = |name: String, value: f32| NamedState::new(device, name, Layout::identity(&[]), &[value]);
        Ok(Self {
            scale: create_scalar(name.to_owned(), 65_536.0)?,
            finite_steps: create_scalar(format!("{name}.clean_steps"), 0.0)?,
        })
    }

    /// The states that a checkpoint needs.
    pub fn list_states(&self) -> [NamedState; 2] {
        [self.scale.clone(), self.finite_steps.clone()]
    }

    /// As [`gradients`], with the scale applied before the backward pass and divided out after it.
    pub fn gradients(&self, seeds: &[(Tensor, Tensor)], inputs: &[Tensor]) -> Vec<Tensor> {
        let scale = self.scale.state.tensor();
        let seeds: Vec<_> = seeds.iter().map(|(tensor, gradient)| (tensor.clone(), gradient * &scale)).collect();
        gradients(&seeds, inputs).into_iter().map(|gradient| gradient / &scale).collect()
    }

    /// A scalar that is 1 if gradients have overflowed down to the minimum scale, and otherwise 0.
    pub fn is_at_minimum(&self) -> Tensor {
        LOSS_SCALE.call("is_min_loss_scale", &[&self.scale.state])
    }

    /// Makes `program` update the scale, given the number of optimisers that skipped their step.
    pub fn update(&self, program: &mut Program, skip_count: &Tensor) {
        let (scale, finite_steps) = (&self.scale.state, &self.finite_steps.state);
        program.set_together([
            (scale, LOSS_SCALE.call("update_loss_scale", &[scale, finite_steps, skip_count])),
            (finite_steps, LOSS_SCALE.call("update_finite_steps", &[finite_steps, skip_count])),
        ]);
    }
}

//! The inputs of a weighting rule, and the trait for user-defined rules.

use crate::Result;
use crate::tensor::Tensor;
use crate::train::stage::StageBuilder;

/// A rule for the task weights. It is traced once, and then runs on the device before every step of the encoder.
pub trait Weighting {
    /// A positive number for each receiver. The task weights are these numbers divided by their sum.
    fn weigh(&self, weighing: &mut Weighing) -> Result<Tensor>;
}

/// The batch that the encoder is about to step on. Each vector has one value per receiver, for the whole batch.
pub struct Weighing<'a> {
    pub(super) stage: &'a mut StageBuilder,
    pub(super) priorities: Tensor,
    /// L_n on the current micro-batch.
    pub(super) losses: Tensor,
    /// For each receiver, dL_n/dbits or its advantages on the current micro-batch.
    pub(super) feedback: Vec<Tensor>,
}

impl Weighing<'_> {
    /// The receivers' `priority` settings.
    pub fn priorities(&self) -> Tensor {
        self.priorities.clone()
    }

    /// The losses L_n.
    pub fn losses(&mut self) -> Result<Tensor> {
        self.stage.average_in_separate_pass(&self.losses)
    }

    /// The norm of each receiver's gradient dL_n/dbits. With `train.aux = 0`, the standard deviation of its advantages.
    pub fn pulls(&mut self) -> Result<Tensor> {
        let squared_norms = Tensor::stack(self.feedback.iter().map(|feedback| feedback.square().sum()));
        Ok(self.stage.average_in_separate_pass(&squared_norms)?.sqrt())
    }

    /// A vector that persists across steps, and that checkpoints hold under a unique `name`. It starts as zeros.
    /// `update` computes the new value from the previous one, and the new value is returned.
    pub fn remember(&mut self, name: &str, update: impl FnOnce(&Tensor) -> Tensor) -> Result<Tensor> {
        let state = self.stage.create_checkpointed_state(name, self.priorities.shape())?;
        let value = update(&state);
        self.stage.set_state(&state, value.clone());
        Ok(value)
    }
}

/// Scales `weights` so that they sum to 1.
pub fn normalise_weights(weights: &Tensor) -> Tensor {
    weights / weights.sum()
}

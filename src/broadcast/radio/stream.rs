//! The random number streams of a seed. Each purpose has its own, so evaluation never reuses the noise of training.

use crate::tensor::{Random, Tensor};

/// The purpose of a stream. Resuming a stored run depends on these values, so they must not change.
#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    /// The batches of the receivers' optimiser steps.
    Receivers = 0,
    /// The batches of the encoder's optimiser steps.
    Rollout = 1,
    /// The noise of evaluation and of simulated signal files.
    #[cfg(feature = "cli")]
    Evaluation = 2,
    /// Batches of the images that a weighting rule holds out.
    HeldOut = 3,
    /// The classical link.
    Modem = 4,
}

impl Stream {
    /// The stream's generator for `seed` at `steps`.
    pub fn to_random(self, seed: &Tensor, steps: &Tensor) -> Random {
        Random::new(seed, steps).stream(self as u32)
    }
}

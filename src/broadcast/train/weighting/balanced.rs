//! Balanced weighting: each receiver's weight is its priority divided by the running norm of its feedback.

use super::shader::WEIGHTS;
use super::weighing::{Weighing, normalise_weights};
use crate::Result;
use crate::tensor::Tensor;

/// The fraction of a norm's running mean that one step replaces.
const AVERAGING_RATE: f32 = 0.01;

pub fn compute_balanced_weights(weighing: &mut Weighing) -> Result<Tensor> {
    let norms = weighing.pulls()?;
    let running_norms =
        weighing.remember("pulls", |mean| WEIGHTS.call("running_mean", &[mean, &norms, &AVERAGING_RATE.into()]))?;
    Ok(normalise_weights(&(weighing.priorities() / (running_norms + 1e-12))))
}

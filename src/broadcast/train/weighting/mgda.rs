//! The multiple-gradient descent algorithm, on the gradients at the shared bits (Sener and Koltun's upper bound).
//! To first order, a step against their convex combination of minimum norm increases no receiver's loss.

use super::weighing::Weighing;
use crate::Result;
use crate::tensor::Tensor;

pub fn compute_mgda_weights(weighing: &mut Weighing) -> Result<Tensor> {
    let rows: Vec<_> = weighing.feedback.iter().map(|feedback| feedback.reshape(&[1, feedback.elements()])).collect();
    let gram = weighing.stage.average_in_separate_pass(&Tensor::concat(&rows, 0).gram())?;
    // If a gradient overflows in f16, the encoder skips its step, so any finite weights are acceptable.
    Ok(gram.finite_or(&0f32.into()).min_norm_weights())
}

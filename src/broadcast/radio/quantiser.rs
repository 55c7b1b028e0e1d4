//! The sign quantiser.

use super::channel::RADIO;
use crate::tensor::Tensor;

/// +1 where `action` is at least zero and -1 elsewhere. Its gradient is the straight-through estimator.
pub fn quantise(action: &Tensor) -> Tensor {
    RADIO.call("quantise", &[action]).with_gradient(0, |op| op.gradient.clone())
}

/// [`quantise`], with the gradient of tanh.
pub fn quantise_with_tanh_slope(action: &Tensor) -> Tensor {
    RADIO
        .call("quantise", &[action])
        .with_gradient(0, |op| RADIO.call("quantise_backward_tanh", &[op.gradient, &op.inputs[0]]))
}

//! Activation functions.

use super::Library;
use crate::kernels::wgsl;
use crate::tensor::Tensor;

const ACTIVATIONS: Library = Library::from_file(wgsl::ACTIVATIONS);

impl Tensor {
    /// Replaces negative elements by zero.
    pub fn relu(&self) -> Tensor {
        self.apply_activation("relu", "relu_backward")
    }

    /// Multiplies negative elements by `slope`, which broadcasts against them.
    pub fn prelu(&self, slope: &Tensor) -> Tensor {
        // The second argument only selects the branch. `broadcast` rejects a slope that would enlarge the result.
        ACTIVATIONS
            .call("prelu", &[self, self, &slope.broadcast(self.shape())])
            .with_zero_gradient(1)
            .with_gradient(0, |op| ACTIVATIONS.call("prelu", &[op.gradient, &op.inputs[1], &op.inputs[2]]))
            .with_gradient(2, |op| op.gradient * ACTIVATIONS.call("negative_part", &[&op.inputs[1]]))
    }

    /// The logistic function.
    pub fn sigmoid(&self) -> Tensor {
        self.apply_activation("sigmoid", "sigmoid_backward")
    }

    /// The hyperbolic tangent.
    pub fn tanh(&self) -> Tensor {
        self.apply_activation("safe_tanh", "tanh_backward")
    }

    /// The exact Gaussian error linear unit.
    pub fn gelu(&self) -> Tensor {
        ACTIVATIONS
            .call("gelu", &[self])
            .with_gradient(0, |op| ACTIVATIONS.call("gelu_backward", &[op.gradient, &op.inputs[0]]))
    }

    /// An activation whose derivative is a function of its output.
    fn apply_activation(&self, forward: &'static str, backward: &'static str) -> Tensor {
        ACTIVATIONS
            .call(forward, &[self])
            .with_gradient(0, move |op| ACTIVATIONS.call(backward, &[op.gradient, op.output]))
    }
}

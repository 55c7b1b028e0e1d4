//! Batch normalisation.

use super::parameters::TrainingMode;
use super::{Init, Layout, Parameters};
use crate::Result;
use crate::tensor::{State, Tensor};

const EPSILON: f32 = 1e-5;
/// The weight of one batch in a running statistic's moving average.
const MOMENTUM: f32 = 0.1;

/// Normalises each channel, as PyTorch's `BatchNorm` does. In training mode, such as in
/// [`Network::forward_training`](super::Network::forward_training), it uses the batch's statistics, so each output
/// depends on every example. Otherwise it uses the running statistics.
pub struct BatchNorm {
    weight: Tensor,
    bias: Tensor,
    running_mean: State,
    running_variance: State,
    training: TrainingMode,
}

impl BatchNorm {
    /// A layer over `channels` that starts with a weight of 1 and a bias of 0.
    pub fn new(parameters: &mut Parameters, name: &str, channels: usize) -> Result<Self> {
        let create_layout = || Layout::identity(&[channels]);
        Ok(Self {
            weight: parameters.add(&format!("{name}.weight"), create_layout(), Init::Constant(1.0))?,
            bias: parameters.add(&format!("{name}.bias"), create_layout(), Init::Constant(0.0))?,
            running_mean: parameters.add_buffer(&format!("{name}.running_mean"), &vec![0.0; channels])?,
            running_variance: parameters.add_buffer(&format!("{name}.running_var"), &vec![1.0; channels])?,
            training: parameters.training.clone(),
        })
    }

    /// `[..., channels]` to the same.
    pub fn forward(&self, input: &Tensor) -> Tensor {
        let (shape, channels) = (input.shape(), self.weight.elements());
        assert!(
            shape.last() == Some(&channels),
            "BatchNorm: expected an input of shape [..., {channels}], got {shape:?}"
        );
        let mut training = self.training.borrow_mut();
        let Some(updates) = training.as_mut() else {
            let scale = &self.weight / (self.running_variance.tensor() + EPSILON).sqrt();
            return (input - self.running_mean.tensor()) * scale + &self.bias;
        };
        let count = input.elements() / channels;
        assert!(count > 1, "BatchNorm: expected at least 2 values per channel in training mode, got shape {shape:?}");
        let rows = input.reshape(&[count, channels]);
        let mean = rows.mean_axis(0);
        let centred = &rows - &mean;
        // The variance's derivative with respect to the mean is zero, so this gradient rule omits that reduction.
        let variance = centred.square().mean_axis(0).to_single_op("variance", &[&rows]);
        let variance = variance.with_gradient(0, move |op| op.gradient * (2.0 / count as f32) * &centred);
        let unbiased = &variance * (count as f32 / (count - 1) as f32);
        for (running, value) in [(&self.running_mean, &mean), (&self.running_variance, &unbiased)] {
            updates.apply(running, |previous| previous * (1.0 - MOMENTUM) + value * MOMENTUM);
        }
        (input - mean) * (&self.weight / (variance + EPSILON).sqrt()) + &self.bias
    }
}

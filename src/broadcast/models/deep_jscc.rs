//! The additions of Deep JSCC (Lyu et al.) to any networks: coding rate reduction, a subspace classifier, and a gate.

use serde::{Deserialize, Serialize};

use super::architecture::Architecture;
use super::task::{Classify, DecodedOutput, Task};
use crate::Result;
use crate::data::{Batch, DataShape};
use crate::error::require_within;
use crate::nn::{Forward, Init, Layout, Linear, Parameters};
use crate::tensor::Tensor;

/// The `[model.deep_jscc]` settings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeepJscc {
    /// The dimensions of each class's subspace.
    pub rank: usize,
    /// The coding rate's epsilon squared: the allowed distortion of features of unit norm.
    pub distortion: f64,
    /// The width of the gate's hidden layer.
    pub gate: usize,
}

impl Default for DeepJscc {
    fn default() -> Self {
        Self { rank: 1, distortion: 64.0, gate: 16 }
    }
}

impl DeepJscc {
    pub(super) fn validate(&self) -> Result<()> {
        require_within("model.deep_jscc.rank", self.rank, 1, 256)?;
        require_within("model.deep_jscc.distortion", self.distortion, 0.01, 1000.0)?;
        require_within("model.deep_jscc.gate", self.gate, 1, 16_384)
    }

    /// From `[count, 1, 1]` SNRs in dB to a mask over the bits, from 0 to 1.
    pub(super) fn build_gate(&self, parameters: &mut Parameters, bits: usize) -> Result<Forward> {
        let hidden = Linear::new(parameters, "gate.hidden", 1, self.gate)?;
        let mask = Linear::new(parameters, "gate.mask", self.gate, bits)?;
        Ok(Box::new(move |snr_db| mask.forward(&hidden.forward(&(snr_db * 0.1)).tanh()).sigmoid()))
    }
}

/// Classifies by the nearest of the classes' subspaces, and trains the encoder to separate the classes.
///
/// An output holds the negated squared distance to each class's subspace, then the received features at unit norm.
pub(super) struct NearestSubspace {
    pub classifier: Classify,
    pub class_count: usize,
    pub settings: DeepJscc,
}

impl Task for NearestSubspace {
    fn network(&self, _: &dyn Architecture, parameters: &mut Parameters, _: DataShape, bits: usize) -> Result<Forward> {
        let (class_count, rank) = (self.class_count, self.settings.rank);
        let bases = parameters.add("bases", Layout::identity(&[class_count * rank, bits]), Init::for_fan_in(bits))?;
        Ok(Box::new(move |received| {
            let [count, _] = received.dims();
            let features = received / (received.square().sum_axis(1) + 1e-12).sqrt().reshape(&[count, 1]);
            // With c = U z, |z - U'c|^2 is 1 - 2 |c|^2 + c' U U' c. The principal components minimise it.
            let coefficients = features.detach().linear(&bases).reshape(&[count, class_count, 1, rank]);
            let basis_gram = (bases.reshape(&[class_count, rank, 1, bits])
                * bases.reshape(&[class_count, 1, rank, bits]))
            .sum_axis(3);
            let factors =
                coefficients.reshape(&[count, class_count, rank]) * 2.0 - (&coefficients * basis_gram).sum_axis(3);
            let negated_distances = (factors * coefficients.reshape(&[count, class_count, rank])).sum_axis(2) - 1.0;
            Tensor::concat(&[negated_distances, features], 1)
        }))
    }

    /// The distance to the label's subspace trains only that subspace. The rate reduction trains all earlier layers.
    fn loss(&self, output: &Tensor, batch: &Batch) -> Tensor {
        let ([count, width], labels) = (output.dims(), self.classifier.get_labels(batch));
        let one_hot = mask_equal(&labels.reshape(&[count, 1]), &Tensor::arange(&[self.class_count]));
        let reduction =
            compute_rate_reduction(&output.slice(1, self.class_count..width), &labels, self.settings.distortion);
        -(output.slice(1, 0..self.class_count) * one_hot).sum_axis(1) - reduction
    }

    fn metric(&self, output: &Tensor, batch: &Batch) -> Tensor {
        self.classifier.metric(&output.slice(1, 0..self.class_count), batch)
    }

    fn scores(&self, output: &Tensor, batch: &Batch) -> Vec<(&'static str, Tensor)> {
        self.classifier.scores(&output.slice(1, 0..self.class_count), batch)
    }

    /// A class's probability is proportional to the energy of the projection onto its subspace.
    fn convert_output(&self, output: &Tensor) -> Option<DecodedOutput> {
        Some(DecodedOutput::Logits(((output.slice(1, 0..self.class_count) + 1.0).relu() + 1e-9).ln()))
    }
}

fn mask_equal(left: &Tensor, right: &Tensor) -> Tensor {
    Tensor::where_equal([left, right], &1f32.into(), &0f32.into())
}

/// Yu et al.'s coding rate of all `[count, width]` features, minus the class rates weighted by class frequency.
///
/// The rate of n features Z is half of log det(I + width / (n distortion) Z Z'). That matrix has a row for each
/// example rather than each feature, so the work does not grow with the cube of the bit count.
fn compute_rate_reduction(features: &Tensor, labels: &Tensor, distortion: f64) -> Tensor {
    let [count, width] = features.dims();
    let products = features.matmul_in_f32(&features.permute(&[1, 0])) * (width as f64 / distortion) as f32;
    let identity = mask_equal(&Tensor::arange(&[count, 1]), &Tensor::arange(&[count]));
    let same_class = mask_equal(&labels.reshape(&[count, 1]), labels);
    let class_sizes = same_class.sum_axis(1);

    let total_rate = (&products / count as f32 + &identity).log_determinant();
    let class_rates =
        (products * same_class / &class_sizes + identity).weighted_log_determinants(&(class_sizes / count as f32));
    (total_rate - class_rates) * 0.5
}

//! The interface of a family of networks, and the layers and checks that the families share.

use super::policy::Policy;
use crate::Result;
use crate::data::DataShape;
use crate::error::require_within;
use crate::nn::{Forward, Init, Linear, Parameters, chain_layers};
use crate::tensor::Tensor;

/// A family of networks: an encoder, and a receiver for each kind of output.
pub trait Architecture {
    /// Rejects invalid widths.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// From images to an [`Encoding`].
    fn encoder(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward<Encoding>>;

    /// From `[count, bits]` soft values to images with values from 0 to 1.
    fn viewer(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward>;

    /// From `[count, bits]` soft values to `[count, classes]` logits.
    fn classifier(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward>;
}

/// The output of an encoder for a batch.
pub struct Encoding {
    /// `[count, any width]`: the critic's input.
    pub features: Tensor,
    /// `[count, bits]`: the policy's mean. Evaluation sends its signs.
    pub mean: Tensor,
    /// `[count, bits]`: any real numbers, which scale the policy's deviation by a factor from 1/e to e.
    pub spread: Tensor,
}

impl Encoding {
    /// Normalises `mean` over its bits, so that its distance from the sign's threshold stays bounded.
    pub fn new(features: Tensor, mean: &Tensor, spread: Tensor) -> Self {
        Self { features, mean: mean.layer_norm(), spread }
    }

    /// The policy over `[count, 1, bits]`, which broadcasts against several samples of each image.
    pub fn policy(&self, sigma: f64) -> Policy {
        let [count, bits] = self.mean.dims();
        let deviation = self.spread.tanh().exp() * sigma as f32;
        Policy { mean: self.mean.reshape(&[count, 1, bits]), deviation: deviation.reshape(&[count, 1, bits]) }
    }
}

/// The last layers of an encoder: from features to the policy.
pub struct PolicyHead {
    mean: Linear,
    spread: Linear,
}

impl PolicyHead {
    /// Layers called `mean` and `spread`.
    pub fn new(parameters: &mut Parameters, features: usize, bits: usize) -> Result<Self> {
        let mean = Linear::new(parameters, "mean", features, bits)?;
        Ok(Self { mean, spread: Linear::with_init(parameters, "spread", [features, bits], Init::Constant(0.0))? })
    }

    /// From `[count, features]`.
    pub fn forward(&self, features: Tensor) -> Encoding {
        let (mean, spread) = (self.mean.forward(&features), self.spread.forward(&features));
        Encoding::new(features, &mean, spread)
    }
}

/// Dense ReLU layers over all `input_width` values: the first layers of the classifiers of Table V and of JSCC.
pub(super) fn build_relu_layers(
    parameters: &mut Parameters,
    mut input_width: usize,
    widths: &[usize],
) -> Result<Forward> {
    let mut layers: Vec<Forward> = Vec::new();
    for (index, &width) in widths.iter().enumerate() {
        let dense = Linear::new(parameters, &format!("hidden.{index}"), input_width, width)?;
        layers.push(Box::new(move |values| dense.forward(&values.flatten()).relu()));
        input_width = width;
    }
    Ok(chain_layers(layers))
}

/// Rejects a layer count or a width that is out of range. `key` names the setting.
pub(super) fn require_widths(key: &str, widths: &[usize]) -> Result<()> {
    require_within(&format!("the number of layers in {key}"), widths.len(), 1, 16)?;
    widths.iter().try_for_each(|&width| require_within(key, width, 1, 16_384))
}

//! Our networks for small images: dense layers with LayerNorm and GELU.

use serde::{Deserialize, Serialize};

use super::architecture::{Architecture, Encoding, PolicyHead, require_widths};
use crate::Result;
use crate::data::DataShape;
use crate::nn::{Conv, Forward, LayerNorm, Linear, Parameters, chain_layers};

/// The widths of each network's hidden layers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DenseNetworks {
    /// The channels of any 3x3 convolutions of stride 2, with ReLU, that the encoder begins with.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub convolutions: Vec<usize>,
    /// From those convolutions, or from the pixels, to the features.
    pub encoder: Vec<usize>,
    /// From the soft values to the last layer, which gives the pixels.
    pub viewer: Vec<usize>,
    /// From the soft values to the last layer, which gives the logits.
    pub classifier: Vec<usize>,
}

impl Default for DenseNetworks {
    fn default() -> Self {
        Self { convolutions: Vec::new(), encoder: vec![512, 256], viewer: vec![256, 512], classifier: vec![256] }
    }
}

/// Hidden layers of `widths` over `input_width` values, and the width of their result.
fn build_hidden_layers(
    parameters: &mut Parameters,
    mut input_width: usize,
    widths: &[usize],
) -> Result<(Forward, usize)> {
    let mut layers: Vec<Forward> = Vec::new();
    for (index, &width) in widths.iter().enumerate() {
        let dense = Linear::new(parameters, &format!("hidden.{index}.dense"), input_width, width)?;
        let norm = LayerNorm::new(parameters, &format!("hidden.{index}.norm"), width)?;
        layers.push(Box::new(move |values| norm.forward(&dense.forward(values)).gelu()));
        input_width = width;
    }
    Ok((chain_layers(layers), input_width))
}

impl Architecture for DenseNetworks {
    fn validate(&self) -> Result<()> {
        if !self.convolutions.is_empty() {
            require_widths("model.dense.convolutions", &self.convolutions)?;
        }
        require_widths("model.dense.encoder", &self.encoder)?;
        require_widths("model.dense.viewer", &self.viewer)?;
        require_widths("model.dense.classifier", &self.classifier)
    }

    fn encoder(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward<Encoding>> {
        let (mut layers, mut grid): (Vec<Forward>, _) = (Vec::new(), data.image);
        for (index, &channels) in self.convolutions.iter().enumerate() {
            let conv = Conv::new(parameters, &format!("convolutions.{index}"), [grid[2], channels], 3, 2)?;
            layers.push(Box::new(move |images| conv.forward(images).relu()));
            grid = [grid[0].div_ceil(2), grid[1].div_ceil(2), channels];
        }
        let (hidden, features) = build_hidden_layers(parameters, grid.iter().product(), &self.encoder)?;
        let (stem, head) = (chain_layers(layers), PolicyHead::new(parameters, features, bits)?);
        Ok(Box::new(move |images| head.forward(hidden(&stem(images).permute(&[0, 3, 1, 2]).flatten()))))
    }

    fn viewer(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let [height, width, image_channels] = data.image;
        let (hidden, features) = build_hidden_layers(parameters, bits, &self.viewer)?;
        let pixels = Linear::to_image(parameters, "pixels", features, data.image)?;
        Ok(Box::new(move |received| {
            pixels.forward(&hidden(received)).sigmoid().reshape(&[received.shape()[0], height, width, image_channels])
        }))
    }

    fn classifier(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let (hidden, features) = build_hidden_layers(parameters, bits, &self.classifier)?;
        let logits = Linear::new(parameters, "logits", features, data.classes)?;
        Ok(Box::new(move |received| logits.forward(&hidden(received))))
    }
}

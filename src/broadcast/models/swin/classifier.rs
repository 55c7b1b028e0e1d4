//! The classifiers' features, from a grid of received tokens.

use crate::Result;
use crate::nn::{Conv, Forward, LayerNorm, Linear, Parameters, chain_layers};

const BLOCKS_PER_STAGE: usize = 2;

/// Residual convolutions and a mean over the grid. Tokens keep their spatial positions, and sharing weights
/// across positions lets the classifier learn from 45,000 examples.
pub fn build_convolutional_layers(
    parameters: &mut Parameters,
    mut input_channels: usize,
    widths: &[usize],
) -> Result<Forward> {
    let mut layers: Vec<Forward> = Vec::new();
    for (stage, &width) in widths.iter().enumerate() {
        let stride = if stage == 0 { 1 } else { 2 };
        let entry = Conv::new(parameters, &format!("stages.{stage}.entry"), [input_channels, width], 3, stride)?;
        layers.push(Box::new(move |grid| entry.forward(grid)));
        for index in 0..BLOCKS_PER_STAGE {
            let name = format!("stages.{stage}.blocks.{index}");
            let norm = LayerNorm::new(parameters, &format!("{name}.norm"), width)?;
            let spatial = Conv::new(parameters, &format!("{name}.conv"), [width, width], 3, 1)?;
            let mix = Linear::new(parameters, &format!("{name}.mix"), width, width)?;
            layers.push(Box::new(move |grid| grid + mix.forward(&spatial.forward(&norm.forward(grid)).gelu())));
        }
        input_channels = width;
    }
    let norm = LayerNorm::new(parameters, "norm", input_channels)?;
    layers.push(Box::new(move |grid| {
        let [count, height, width, channels] = grid.dims();
        norm.forward(grid).gelu().reshape(&[count, height * width, channels]).mean_axis(1)
    }));
    Ok(chain_layers(layers))
}

//! The Swin stages of the encoder, and their mirror image in the viewer.

use super::settings::{BitMapping, SwinNetworks};
use crate::Result;
use crate::data::DataShape;
use crate::nn::{
    Conv, Forward, LayerNorm, Linear, Parameters, PatchExpanding, PatchMerging, SwinBlock, Windows, chain_layers,
};

/// From images to the last stage's grid, with `output_channels` values for each token.
pub fn build_encoder_stages(
    swin: &SwinNetworks,
    parameters: &mut Parameters,
    data: DataShape,
    output_channels: usize,
) -> Result<Forward> {
    let [height, width] = swin.get_grid_size(data).map(|tokens| tokens << swin.widths.len());
    let embed = Conv::new(parameters, "embed", [data.image[2], swin.widths[0]], 2, 2)?;
    let is_centred = swin.mapping == BitMapping::Tokens;
    let mut layers: Vec<Forward> = vec![Box::new(move |images| {
        // Near zero mean and unit variance, so that the initial bits depend on the image more than on the biases.
        let images = if is_centred { (images - 0.5) * 4.0 } else { images.clone() };
        embed.forward(&images.pad(1, height).pad(2, width))
    })];
    for (stage, &channels) in swin.widths.iter().enumerate() {
        if stage > 0 {
            let merge =
                PatchMerging::new(parameters, &format!("stages.{stage}.merge"), swin.widths[stage - 1], channels)?;
            layers.push(Box::new(move |tokens| merge.forward(tokens)));
        }
        layers.push(build_blocks(swin, parameters, stage)?);
    }
    let last_width = swin.widths[swin.widths.len() - 1];
    let (norm, head) = (
        LayerNorm::new(parameters, "norm", last_width)?,
        Linear::new(parameters, "head", last_width, output_channels)?,
    );
    layers.push(Box::new(move |tokens| head.forward(&norm.forward(tokens))));
    Ok(chain_layers(layers))
}

/// From the last stage's grid, with `input_channels` values for each token, to the logits of images.
pub fn build_viewer_stages(
    swin: &SwinNetworks,
    parameters: &mut Parameters,
    data: DataShape,
    input_channels: usize,
) -> Result<Forward> {
    let [height, width, image_channels] = data.image;
    let head = Linear::new(parameters, "head", input_channels, swin.widths[swin.widths.len() - 1])?;
    let mut layers: Vec<Forward> = vec![Box::new(move |tokens| head.forward(tokens))];
    for (stage, &channels) in swin.widths.iter().enumerate().rev() {
        layers.push(build_blocks(swin, parameters, stage)?);
        let next_width = if stage > 0 { swin.widths[stage - 1] } else { image_channels };
        let expand = PatchExpanding::new(parameters, &format!("stages.{stage}.expand"), channels, next_width)?;
        layers.push(Box::new(move |tokens| expand.forward(tokens)));
    }
    layers.push(Box::new(move |padded| padded.slice(1, 0..height).slice(2, 0..width)));
    Ok(chain_layers(layers))
}

fn build_blocks(swin: &SwinNetworks, parameters: &mut Parameters, stage: usize) -> Result<Forward> {
    let mut layers: Vec<Forward> = Vec::new();
    for index in 0..swin.depths[stage] {
        let windows = Windows { size: swin.window, head_count: swin.heads[stage], is_shifted: index % 2 == 1 };
        let block = SwinBlock::new(parameters, &format!("stages.{stage}.blocks.{index}"), swin.widths[stage], windows)?;
        layers.push(Box::new(move |tokens| block.forward(tokens)));
    }
    Ok(chain_layers(layers))
}

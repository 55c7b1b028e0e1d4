//! The classifiers of decoded images.

use crate::Result;
use crate::data::DataShape;
use crate::nn::{BatchNorm, Conv, Forward, Init, Linear, Network, Parameters, chain_layers};
use crate::tensor::{Device, Tensor};

/// A small CNN for grey images, and ResNet-20 for colour.
pub fn build_classifier_network(device: &Device, data: DataShape) -> Result<Network> {
    let build = if data.image[2] == 1 { build_small_cnn } else { build_resnet20 };
    Network::new(device, "classifier", 0, |parameters| build(parameters, data))
}

fn build_small_cnn(parameters: &mut Parameters, data: DataShape) -> Result<Forward> {
    let [height, width, channel_count] = data.image;
    let conv1 = Conv::new(parameters, "conv1", [channel_count, 32], 5, 2)?;
    let conv2 = Conv::new(parameters, "conv2", [32, 64], 3, 2)?;
    let dense = Linear::from_image(parameters, "dense", [height.div_ceil(4), width.div_ceil(4), 64], 128)?;
    let logits = Linear::new(parameters, "logits", 128, data.classes)?;
    Ok(Box::new(move |images| {
        logits.forward(&dense.forward(&conv2.forward(&conv1.forward(images).relu()).relu().flatten()).relu())
    }))
}

/// He et al.'s network for CIFAR-10: three stages of three blocks, whose shortcuts have no parameters.
fn build_resnet20(parameters: &mut Parameters, data: DataShape) -> Result<Forward> {
    let stem = build_conv_batch_norm(parameters, "stem", [data.image[2], 16], 1)?;
    let (mut layers, mut input_channels): (Vec<Forward>, _) =
        (vec![Box::new(move |images| stem(&(images - 0.5)).relu())], 16);
    for (block, output_channels) in [16, 16, 16, 32, 32, 32, 64, 64, 64].into_iter().enumerate() {
        let stride = output_channels / input_channels;
        let first = build_conv_batch_norm(
            parameters,
            &format!("blocks.{block}.first"),
            [input_channels, output_channels],
            stride,
        )?;
        let second = build_conv_batch_norm(parameters, &format!("blocks.{block}.second"), [output_channels; 2], 1)?;
        layers.push(Box::new(move |feature_map| {
            (second(&first(feature_map).relu()) + subsample(stride, feature_map).pad(3, output_channels)).relu()
        }));
        input_channels = output_channels;
    }
    let (features, logits) = (chain_layers(layers), Linear::new(parameters, "logits", input_channels, data.classes)?);
    Ok(Box::new(move |images| {
        let feature_map = features(images);
        let [batch_size, height, width, channels] = feature_map.dims();
        logits.forward(&feature_map.reshape(&[batch_size, height * width, channels]).mean_axis(1))
    }))
}

fn build_conv_batch_norm(
    parameters: &mut Parameters,
    name: &str,
    channels: [usize; 2],
    stride: usize,
) -> Result<Forward> {
    let conv = Conv::with_init(
        parameters,
        &format!("{name}.conv"),
        channels,
        [3, stride],
        None,
        (Init::kaiming_uniform(9 * channels[0]), None),
    )?;
    let norm = BatchNorm::new(parameters, &format!("{name}.norm"), channels[1])?;
    Ok(Box::new(move |feature_map| norm.forward(&conv.forward(feature_map))))
}

/// Every `stride`-th pixel of every `stride`-th row.
fn subsample(stride: usize, feature_map: &Tensor) -> Tensor {
    let [batch_size, height, width, channels] = feature_map.dims();
    let [output_height, output_width] = [height, width].map(|size| size.div_ceil(stride));
    let cells = feature_map.pad(1, output_height * stride).pad(2, output_width * stride).reshape(&[
        batch_size,
        output_height,
        stride,
        output_width,
        stride,
        channels,
    ]);
    cells.select_index(4, 0).select_index(2, 0)
}

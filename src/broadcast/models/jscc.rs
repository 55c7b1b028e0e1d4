//! The networks of Bourtsoulatze, Kurka and Gündüz, which the paper calls JSCC.

use serde::{Deserialize, Serialize};

use super::architecture::{Architecture, Encoding, build_relu_layers, require_widths};
use super::token_bits::TokenBits;
use crate::Result;
use crate::data::DataShape;
use crate::nn::{Conv, Forward, Init, Linear, Parameters, Prelu, chain_layers};
use crate::tensor::Tensor;

const KERNEL_SIZE: usize = 5;
const STRIDES: [usize; 5] = [2, 2, 1, 1, 1];

/// Five 5x5 convolutions with PReLU, mirrored by the viewer. The last has as many channels as the bits need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JsccNetworks {
    /// The channels after each of the first four convolutions.
    pub channels: [usize; 4],
    /// The classifier's hidden layers.
    pub classifier: Vec<usize>,
}

impl Default for JsccNetworks {
    fn default() -> Self {
        Self { channels: [16, 32, 32, 32], classifier: vec![256] }
    }
}

impl JsccNetworks {
    /// The feature map's shape before each convolution and after the last, and the layout of the bits in the last.
    fn get_shapes(&self, data: DataShape, bits: usize) -> (Vec<[usize; 3]>, TokenBits) {
        let token_bits = TokenBits::new([data.image[0].div_ceil(4), data.image[1].div_ceil(4)], bits);
        let mut shapes = vec![data.image];
        for (stride, &channels) in STRIDES.into_iter().zip(self.channels.iter().chain([&token_bits.per_token])) {
            let [height, width, _] = shapes[shapes.len() - 1];
            shapes.push([height.div_ceil(stride), width.div_ceil(stride), channels]);
        }
        (shapes, token_bits)
    }
}

impl Architecture for JsccNetworks {
    fn validate(&self) -> Result<()> {
        require_widths("model.jscc.channels", &self.channels)?;
        require_widths("model.jscc.classifier", &self.classifier)
    }

    fn encoder(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward<Encoding>> {
        let ((shapes, token_bits), mut layers) = (self.get_shapes(data, bits), Vec::<Forward>::new());
        for (index, stride) in STRIDES.into_iter().enumerate() {
            let (name, channels) = (format!("convolutions.{index}"), [shapes[index][2], shapes[index + 1][2]]);
            let init = (Init::kaiming_uniform(channels[0] * KERNEL_SIZE.pow(2)), Some(Init::Constant(0.0)));
            let conv = Conv::with_init(parameters, &name, channels, [KERNEL_SIZE, stride], None, init)?;
            let prelu = Prelu::new(parameters, &format!("prelus.{index}"), channels[1])?;
            layers.push(Box::new(move |images| prelu.forward(&conv.forward(images))));
        }
        let layers = chain_layers(layers);
        Ok(Box::new(move |images| {
            let mean = token_bits.gather(&layers(images));
            Encoding::new(mean.clone(), &mean, Tensor::full(mean.shape(), 0f32))
        }))
    }

    fn viewer(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let (shapes, token_bits) = self.get_shapes(data, bits);
        let mut layers: Vec<Forward> = vec![Box::new(move |received| token_bits.scatter(received))];
        for (index, (encoder_index, stride)) in STRIDES.into_iter().enumerate().rev().enumerate() {
            let ([height, width, output_channels], name) = (shapes[encoder_index], format!("convolutions.{index}"));
            let (channels, output_size) = ([shapes[encoder_index + 1][2], output_channels], Some([height, width]));
            // Greyscale data sets are mostly black. With a zero bias, training overshoots and saturates the sigmoid.
            let bias = if (encoder_index, output_channels) == (0, 1) { -2.0 } else { 0.0 };
            let init =
                (Init::kaiming_uniform(channels[0] * KERNEL_SIZE.pow(2) / stride.pow(2)), Some(Init::Constant(bias)));
            let conv = Conv::with_init(parameters, &name, channels, [KERNEL_SIZE, stride], output_size, init)?;
            layers.push(match encoder_index {
                0 => Box::new(move |grid| conv.forward(grid).sigmoid()),
                _ => {
                    let prelu = Prelu::new(parameters, &format!("prelus.{index}"), output_channels)?;
                    Box::new(move |grid| prelu.forward(&conv.forward(grid)))
                }
            });
        }
        Ok(chain_layers(layers))
    }

    fn classifier(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let hidden = build_relu_layers(parameters, bits, &self.classifier)?;
        let logits = Linear::new(parameters, "logits", *self.classifier.last().unwrap_or(&bits), data.classes)?;
        Ok(Box::new(move |received| logits.forward(&hidden(received))))
    }
}

//! The paper's MNIST networks: Table IV.

use serde::{Deserialize, Serialize};

use super::architecture::{Architecture, Encoding, PolicyHead, require_widths};
use crate::Result;
use crate::data::DataShape;
use crate::nn::{Conv, Forward, Linear, Parameters};

/// Table IV's networks. The default widths are the paper's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConvNetworks {
    /// The channels after the first and after the second convolution.
    pub channels: [usize; 2],
    /// The width of the encoder's dense layer.
    pub features: usize,
    /// The width of every receiver's first layer, the paper's Q_RX.
    pub dequantised: usize,
    /// The width of the classifier's hidden layer.
    pub classifier: usize,
}

impl Default for ConvNetworks {
    fn default() -> Self {
        Self { channels: [32, 64], features: 128, dequantised: 64, classifier: 32 }
    }
}

impl ConvNetworks {
    /// The shape of the feature map after both convolutions.
    fn get_grid_shape(&self, [height, width, _]: [usize; 3]) -> [usize; 3] {
        [height.div_ceil(4), width.div_ceil(4), self.channels[1]]
    }
}

impl Architecture for ConvNetworks {
    fn validate(&self) -> Result<()> {
        require_widths("model.conv.channels", &self.channels)?;
        require_widths("model.conv.features", &[self.features])?;
        require_widths("model.conv.dequantised", &[self.dequantised])?;
        require_widths("model.conv.classifier", &[self.classifier])
    }

    fn encoder(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward<Encoding>> {
        let conv1 = Conv::new(parameters, "conv1", [data.image[2], self.channels[0]], 3, 2)?;
        let conv2 = Conv::new(parameters, "conv2", self.channels, 3, 2)?;
        let dense = Linear::from_image(parameters, "dense", self.get_grid_shape(data.image), self.features)?;
        let head = PolicyHead::new(parameters, self.features, bits)?;
        Ok(Box::new(move |images| {
            let grid = conv2.forward(&conv1.forward(images).relu()).relu();
            head.forward(dense.forward(&grid.flatten()))
        }))
    }

    fn viewer(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let ([height, width, image_channels], [channels1, channels2]) = (data.image, self.channels);
        let (grid_shape, half_size) = (self.get_grid_shape(data.image), [height.div_ceil(2), width.div_ceil(2)]);
        let dequantise = Linear::new(parameters, "dequantise", bits, self.dequantised)?;
        let dense = Linear::to_image(parameters, "dense", self.dequantised, grid_shape)?;
        let deconv1 = Conv::transposed(parameters, "deconv1", [channels2, channels1], 3, 2, half_size)?;
        let deconv2 = Conv::transposed(parameters, "deconv2", [channels1, image_channels], 3, 2, [height, width])?;
        Ok(Box::new(move |received| {
            let shape = [&received.shape()[..1], &grid_shape].concat();
            let grid = dense.forward(&dequantise.forward(received)).reshape(&shape);
            deconv2.forward(&deconv1.forward(&grid).relu()).sigmoid()
        }))
    }

    fn classifier(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let dequantise = Linear::new(parameters, "dequantise", bits, self.dequantised)?;
        let dense = Linear::new(parameters, "dense", self.dequantised, self.classifier)?;
        let logits = Linear::new(parameters, "logits", self.classifier, data.classes)?;
        Ok(Box::new(move |received| logits.forward(&dense.forward(&dequantise.forward(received)).relu())))
    }
}

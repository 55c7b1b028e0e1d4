//! Layers, named and initialised as PyTorch's are.

use super::{Init, Layout, Parameters};
use crate::tensor::Tensor;
use crate::{Error, Result};

/// A fully connected layer over the last axis.
pub struct Linear {
    weight: Tensor,
    bias: Tensor,
}

impl Linear {
    /// A layer from `in_features` to `out_features` values.
    pub fn new(parameters: &mut Parameters, name: &str, in_features: usize, out_features: usize) -> Result<Self> {
        Self::with_init(parameters, name, [in_features, out_features], Init::for_fan_in(in_features))
    }

    /// A layer whose weight and bias are initialised by `init`.
    pub fn with_init(
        parameters: &mut Parameters,
        name: &str,
        [in_features, out_features]: [usize; 2],
        init: Init,
    ) -> Result<Self> {
        Self::with_layouts(
            parameters,
            name,
            [Layout::identity(&[out_features, in_features]), Layout::identity(&[out_features])],
            init,
        )
    }

    /// A layer that reads a flattened `[height, width, channels]` image.
    pub fn from_image(parameters: &mut Parameters, name: &str, image: [usize; 3], out_features: usize) -> Result<Self> {
        let in_features = image.iter().product();
        let layouts = [Layout::flattened(&[out_features, in_features], 1, image[2]), Layout::identity(&[out_features])];
        Self::with_layouts(parameters, name, layouts, Init::for_fan_in(in_features))
    }

    /// A layer that writes a flattened `[height, width, channels]` image.
    pub fn to_image(parameters: &mut Parameters, name: &str, in_features: usize, image: [usize; 3]) -> Result<Self> {
        let out_features = image.iter().product();
        let layouts = [
            Layout::flattened(&[out_features, in_features], 0, image[2]),
            Layout::flattened(&[out_features], 0, image[2]),
        ];
        Self::with_layouts(parameters, name, layouts, Init::for_fan_in(in_features))
    }

    fn with_layouts(parameters: &mut Parameters, name: &str, [weight, bias]: [Layout; 2], init: Init) -> Result<Self> {
        let weight = parameters.add(&format!("{name}.weight"), weight, init)?;
        Ok(Self { weight, bias: parameters.add(&format!("{name}.bias"), bias, init)? })
    }

    /// Maps `[..., in_features]` to `[..., out_features]`.
    pub fn forward(&self, input: &Tensor) -> Tensor {
        input.linear(&self.weight).add_bias(&self.bias)
    }
}

/// A convolution or a transposed convolution over `[batch, height, width, channels]` images.
///
/// Its constructors take `channels` as `[in, out]`, and pad by `(kernel_size - 1) / 2`. With an odd `kernel_size`, a
/// convolution then divides the height and width by `stride`, rounding up.
pub struct Conv {
    filter: Tensor,
    bias: Option<Tensor>,
    stride: usize,
    groups: usize,
    /// The output height and width of a transposed convolution.
    transposed_size: Option<[usize; 2]>,
}

impl Conv {
    /// A convolution with a bias.
    pub fn new(
        parameters: &mut Parameters,
        name: &str,
        channels: [usize; 2],
        kernel_size: usize,
        stride: usize,
    ) -> Result<Self> {
        Self::grouped(parameters, name, channels, [kernel_size, stride], 1, true)
    }

    /// A convolution with PyTorch's `groups`. It is depthwise if `groups` equals the number of input channels.
    pub fn grouped(
        parameters: &mut Parameters,
        name: &str,
        channels: [usize; 2],
        window @ [kernel_size, _]: [usize; 2],
        groups: usize,
        has_bias: bool,
    ) -> Result<Self> {
        if groups == 0 || channels.iter().any(|count| count % groups != 0) {
            return Err(Error::Setting(format!(
                "{name}: expected groups to divide {channels:?} channels, got {groups}"
            )));
        }
        let filter_channels = [channels[0] / groups, channels[1]];
        let init = Init::for_fan_in(filter_channels[0] * kernel_size * kernel_size);
        let init = (init, has_bias.then_some(init));
        Ok(Self { groups, ..Self::with_init(parameters, name, filter_channels, window, None, init)? })
    }

    /// The transposed convolution that restores images of `output_size` from the output size of a [`Conv::new`].
    pub fn transposed(
        parameters: &mut Parameters,
        name: &str,
        channels: [usize; 2],
        kernel_size: usize,
        stride: usize,
        output_size: [usize; 2],
    ) -> Result<Self> {
        let init = Init::for_fan_in(channels[1] * kernel_size * kernel_size);
        Self::with_init(parameters, name, channels, [kernel_size, stride], Some(output_size), (init, Some(init)))
    }

    /// A layer with the given initialisers. It is transposed if it has a `transposed_size`, which is its output's
    /// height and width, and has a bias if it has a `bias_init`.
    pub fn with_init(
        parameters: &mut Parameters,
        name: &str,
        [in_channels, out_channels]: [usize; 2],
        [kernel_size, stride]: [usize; 2],
        transposed_size: Option<[usize; 2]>,
        (filter_init, bias_init): (Init, Option<Init>),
    ) -> Result<Self> {
        let layout = match transposed_size {
            Some(_) => Layout::filter(in_channels, out_channels, kernel_size),
            None => Layout::filter(out_channels, in_channels, kernel_size),
        };
        let filter = parameters.add(&format!("{name}.weight"), layout, filter_init)?;
        let bias =
            bias_init.map(|init| parameters.add(&format!("{name}.bias"), Layout::identity(&[out_channels]), init));
        Ok(Self { filter, bias: bias.transpose()?, stride, groups: 1, transposed_size })
    }

    /// Convolves `images` and adds the bias.
    pub fn forward(&self, images: &Tensor) -> Tensor {
        let padding = (self.filter.shape()[1] - 1) / 2;
        let output = match self.transposed_size {
            Some(size) => images.conv_transpose2d(&self.filter, self.stride, padding, size),
            None => images.grouped_conv2d(&self.filter, self.stride, padding, self.groups),
        };
        self.bias.iter().fold(output, |output, bias| output.add_bias(bias))
    }
}

/// LayerNorm over the last axis, with a learned scale and shift.
pub struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
}

impl LayerNorm {
    /// A layer over `width` values, with an initial scale of 1 and shift of 0.
    pub fn new(parameters: &mut Parameters, name: &str, width: usize) -> Result<Self> {
        let mut add = |key, value| parameters.add(&format!("{name}.{key}"), Layout::identity(&[width]), value);
        Ok(Self { weight: add("weight", Init::Constant(1.0))?, bias: add("bias", Init::Constant(0.0))? })
    }

    /// Normalises, scales and shifts.
    pub fn forward(&self, input: &Tensor) -> Tensor {
        let (shape, width) = (input.shape(), self.weight.elements());
        assert!(shape.ends_with(&[width]), "LayerNorm: expected input shape [..., {width}], got {shape:?}");
        input.layer_norm() * &self.weight + &self.bias
    }
}

/// ReLU with a learned slope below zero, one for each channel.
pub struct Prelu {
    slope: Tensor,
}

impl Prelu {
    /// A layer whose slopes are initialised to 0.25.
    pub fn new(parameters: &mut Parameters, name: &str, channels: usize) -> Result<Self> {
        Ok(Self {
            slope: parameters.add(&format!("{name}.weight"), Layout::identity(&[channels]), Init::Constant(0.25))?,
        })
    }

    /// Applies the activation to a `[..., channels]` tensor.
    pub fn forward(&self, input: &Tensor) -> Tensor {
        input.prelu(&self.slope)
    }
}

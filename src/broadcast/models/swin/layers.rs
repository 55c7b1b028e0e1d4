//! The layers of a Swin transformer, over `[batch, height, width, channels]`, with torchvision's names.

use crate::Result;
use crate::nn::{Init, LayerNorm, Layout, Linear, Parameters};
use crate::tensor::Tensor;

/// The parameters of a block's window attention.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// The height and width of a window: 2, 4 or 8 tokens.
    pub size: usize,
    /// The number of attention heads, which must divide the width.
    pub head_count: usize,
    /// Whether the windows are shifted by half their size.
    pub is_shifted: bool,
}

/// A pre-norm block: window attention with a relative position bias, then a GELU MLP four times as wide.
pub struct SwinBlock {
    windows: Windows,
    norm1: LayerNorm,
    qkv: Linear,
    position_bias: Tensor,
    projection: Linear,
    norm2: LayerNorm,
    mlp_input: Linear,
    mlp_output: Linear,
}

impl SwinBlock {
    /// A block over tokens of `width` channels.
    pub fn new(parameters: &mut Parameters, name: &str, width: usize, windows: Windows) -> Result<Self> {
        let bias_layout = Layout::identity(&[(2 * windows.size - 1).pow(2), windows.head_count]);
        // The bound gives the usual standard deviation of 0.02.
        let bias_init = Init::Uniform(0.02 * 3f32.sqrt());
        Ok(Self {
            windows,
            norm1: LayerNorm::new(parameters, &format!("{name}.norm1"), width)?,
            qkv: Linear::new(parameters, &format!("{name}.attn.qkv"), width, 3 * width)?,
            position_bias: parameters.add(
                &format!("{name}.attn.relative_position_bias_table"),
                bias_layout,
                bias_init,
            )?,
            projection: Linear::new(parameters, &format!("{name}.attn.proj"), width, width)?,
            norm2: LayerNorm::new(parameters, &format!("{name}.norm2"), width)?,
            mlp_input: Linear::new(parameters, &format!("{name}.mlp.0"), width, 4 * width)?,
            mlp_output: Linear::new(parameters, &format!("{name}.mlp.3"), 4 * width, width)?,
        })
    }

    /// The grid's height and width must be multiples of the window size.
    pub fn forward(&self, tokens: &Tensor) -> Tensor {
        let qkv = self.qkv.forward(&self.norm1.forward(tokens));
        let attended = qkv.window_attention(&self.position_bias, self.windows.size, self.windows.is_shifted);
        let tokens = tokens + self.projection.forward(&attended);
        &tokens + self.mlp_output.forward(&self.mlp_input.forward(&self.norm2.forward(&tokens)).gelu())
    }
}

/// Merges each 2x2 patch of tokens into one token.
pub struct PatchMerging {
    norm: LayerNorm,
    reduction: Tensor,
}

impl PatchMerging {
    /// A layer from tokens with `in_channels` to a quarter as many tokens with `out_channels`.
    pub fn new(parameters: &mut Parameters, name: &str, in_channels: usize, out_channels: usize) -> Result<Self> {
        let (layout, init) = (Layout::identity(&[out_channels, 4 * in_channels]), Init::for_fan_in(4 * in_channels));
        let reduction = parameters.add(&format!("{name}.reduction.weight"), layout, init)?;
        Ok(Self { norm: LayerNorm::new(parameters, &format!("{name}.norm"), 4 * in_channels)?, reduction })
    }

    /// Halves the height and the width, which must be even.
    pub fn forward(&self, tokens: &Tensor) -> Tensor {
        let [batch, height, width, channels] = tokens.dims();
        // Swin concatenates a patch's tokens in column-major order.
        let patches = tokens.reshape(&[batch, height / 2, 2, width / 2, 2, channels]).permute(&[0, 1, 3, 4, 2, 5]);
        self.norm.forward(&patches.reshape(&[batch, height / 2, width / 2, 4 * channels])).linear(&self.reduction)
    }
}

/// Expands each token into a 2x2 patch, by a dense layer and PyTorch's pixel shuffle.
pub struct PatchExpanding {
    norm: LayerNorm,
    expansion: Linear,
}

impl PatchExpanding {
    /// A layer from tokens with `in_channels` to four times as many tokens with `out_channels`.
    pub fn new(parameters: &mut Parameters, name: &str, in_channels: usize, out_channels: usize) -> Result<Self> {
        let norm = LayerNorm::new(parameters, &format!("{name}.norm"), in_channels)?;
        Ok(Self {
            norm,
            expansion: Linear::to_image(parameters, &format!("{name}.expansion"), in_channels, [2, 2, out_channels])?,
        })
    }

    /// Doubles the height and the width.
    pub fn forward(&self, tokens: &Tensor) -> Tensor {
        let patches = self.expansion.forward(&self.norm.forward(tokens));
        let [batch, height, width, patch_channels] = patches.dims();
        let rows = patches.reshape(&[batch * height, width, 2, patch_channels / 2]).permute(&[0, 2, 1, 3]);
        rows.reshape(&[batch, 2 * height, 2 * width, patch_channels / 4])
    }
}

//! The settings of the Swin networks, and the shapes that follow from them.

use serde::{Deserialize, Serialize};

use crate::data::DataShape;
use crate::models::token_bits::TokenBits;

/// How tokens become bits, and bits tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BitMapping {
    /// Through dense layers over all tokens, as in Table V.
    Dense,
    /// Each token maps to a separate subset of the bits, so no parameter depends on the image's size.
    Tokens,
}

/// Swin networks. The defaults are Table V's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SwinNetworks {
    /// Each stage's channels. The first has a token for each 2x2 patch, and each next one a quarter as many.
    pub widths: Vec<usize>,
    /// Each stage's number of blocks.
    pub depths: Vec<usize>,
    /// Each stage's number of attention heads.
    pub heads: Vec<usize>,
    /// The height and width of the attention windows: 2, 4 or 8.
    pub window: usize,
    /// How tokens become bits.
    pub mapping: BitMapping,
    /// With the dense mapping, the number of values that each token contributes to it.
    pub token_values: usize,
    /// With the dense mapping, the classifier's hidden layers. Otherwise the channels of its convolutional stages.
    pub classifier: Vec<usize>,
}

impl Default for SwinNetworks {
    fn default() -> Self {
        Self {
            widths: vec![128, 256],
            depths: vec![2, 4],
            heads: vec![4, 8],
            window: 2,
            mapping: BitMapping::Dense,
            token_values: 48,
            classifier: vec![128],
        }
    }
}

impl SwinNetworks {
    /// The height and width of the last stage. Images are padded until its windows fit.
    pub(super) fn get_grid_size(&self, data: DataShape) -> [usize; 2] {
        [data.image[0], data.image[1]]
            .map(|pixels| pixels.div_ceil(1 << self.widths.len()).next_multiple_of(self.window))
    }

    /// The number of values in one token of the layer adjacent to the bits, and in all of its tokens.
    pub(super) fn get_code_sizes(&self, data: DataShape, bits: usize) -> (usize, usize) {
        let per_token = match self.mapping {
            BitMapping::Dense => self.token_values,
            BitMapping::Tokens => TokenBits::new(self.get_grid_size(data), bits).per_token,
        };
        (per_token, per_token * self.get_grid_size(data).iter().product::<usize>())
    }
}

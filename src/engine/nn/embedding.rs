//! The embedding layer.

use super::{Init, Layout, Parameters};
use crate::Result;
use crate::tensor::Tensor;

/// A table with a learned vector for each index.
pub struct Embedding {
    weight: Tensor,
}

impl Embedding {
    /// A table of `row_count` vectors of `width` values, which start as standard normal values.
    pub fn new(parameters: &mut Parameters, name: &str, row_count: usize, width: usize) -> Result<Self> {
        Self::with_init(parameters, name, [row_count, width], Init::Normal(1.0))
    }

    /// A table of `shape`, which is `[row_count, width]`, whose initial values come from `init`.
    pub fn with_init(parameters: &mut Parameters, name: &str, shape: [usize; 2], init: Init) -> Result<Self> {
        Ok(Self { weight: parameters.add(&format!("{name}.weight"), Layout::identity(&shape), init)? })
    }

    /// `u32` indices of shape `[...]` to `[..., width]`. See [`Tensor::embedding`].
    pub fn forward(&self, indices: &Tensor) -> Tensor {
        indices.embedding(&self.weight)
    }
}

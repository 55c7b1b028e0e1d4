//! The assignment of bits to tokens.

use crate::tensor::Tensor;

/// The order of the bits: every token's first value, then every token's second, and so on. Where the bits do not
/// divide evenly, the last tokens have one bit fewer. This interleaving keeps a fade from erasing a whole token.
#[derive(Clone, Copy)]
pub struct TokenBits {
    grid: [usize; 2],
    bit_count: usize,
    pub per_token: usize,
}

impl TokenBits {
    pub fn new(grid: [usize; 2], bit_count: usize) -> Self {
        Self { grid, bit_count, per_token: bit_count.div_ceil(grid[0] * grid[1]) }
    }

    /// `[count, height, width, per_token]` to `[count, bits]`.
    pub fn gather(&self, tokens: &Tensor) -> Tensor {
        tokens.permute(&[0, 3, 1, 2]).flatten().slice(1, 0..self.bit_count)
    }

    /// The inverse of [`TokenBits::gather`], with zeros for the values that were not sent.
    pub fn scatter(&self, bits: &Tensor) -> Tensor {
        let [height, width] = self.grid;
        let planes =
            bits.pad(1, self.per_token * height * width).reshape(&[bits.shape()[0], self.per_token, height, width]);
        planes.permute(&[0, 2, 3, 1])
    }
}

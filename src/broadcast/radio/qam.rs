//! Gray QAM as in 3GPP TS 38.211, with exact soft demapping.

use serde::Serialize;

use super::channel::RADIO;
use crate::broadcast::wgsl;
use crate::tensor::{DType, Library, Tensor};
use crate::{Error, Result};

const QAM: Library = Library::from_file(wgsl::QAM);

/// A square constellation. Its levels are in the channels' units, where 4-QAM's are +1 and -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Qam(usize);

impl Qam {
    /// 4-, 16- and 64-QAM.
    pub const ALL: [Self; 3] = [Self(4), Self(16), Self(64)];

    /// The constellation of `order` points.
    pub fn new(order: usize) -> Result<Self> {
        let qam = Self::ALL.into_iter().find(|qam| qam.0 == order);
        qam.ok_or_else(|| Error::Setting(format!("the QAM order must be 4, 16 or 64, not {order}")))
    }

    /// The number of bits per symbol.
    pub fn bits_per_symbol(self) -> usize {
        self.0.ilog2() as usize
    }

    /// Maps `[blocks, length]` zeros and ones to `[blocks, 1, 2 * symbols]` interleaved real and imaginary parts.
    pub fn modulate(self, bits: &Tensor) -> Tensor {
        let ([block_count, length], bits_per_axis) = (bits.dims(), self.bits_per_symbol() / 2);
        let axis_bits = bits.reshape(&[block_count, length / self.bits_per_symbol(), bits_per_axis, 2]);
        let bit_indices = Tensor::arange(&[bits_per_axis, 1]);
        let labels = QAM.call_as(DType::U32, "shift_qam_label_bit", &[&axis_bits, &bit_indices]).sum_axis(2);
        let levels = QAM.call("compute_qam_level", &[&labels, &(bits_per_axis as u32).into()]);
        levels.reshape(&[block_count, 1, length / bits_per_axis])
    }

    /// The log-likelihood ratio ln P(0) / P(1) of each bit, from the output of [`super::Channel::send_matched`].
    pub fn demap(self, [matched, power]: [&Tensor; 2], snr_db: &Tensor) -> Tensor {
        let ([block_count, _, length], bits_per_axis) = (matched.dims(), self.bits_per_symbol() / 2);
        let split_axes = |values: &Tensor| values.broadcast(matched.shape()).reshape(&[block_count, length / 2, 1, 2]);
        let (n0, bit_indices) = (RADIO.call("compute_noise_power", &[snr_db]), Tensor::arange(&[bits_per_axis, 1]));
        let arguments = [&split_axes(matched), &split_axes(power), &n0, &bit_indices, &(bits_per_axis as u32).into()];
        QAM.call("compute_qam_llr", &arguments).reshape(&[block_count, length * bits_per_axis])
    }

    /// The standard's interleaver of a `[blocks, n]` codeword, which maps its first bits to the most reliable bit of
    /// each symbol.
    pub fn interleave(self, bits: &Tensor) -> Tensor {
        transpose_blocks(bits, self.bits_per_symbol())
    }

    /// Undoes [`Qam::interleave`].
    pub fn deinterleave(self, llrs: &Tensor) -> Tensor {
        transpose_blocks(llrs, llrs.shape()[1] / self.bits_per_symbol())
    }
}

impl std::fmt::Display for Qam {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}-QAM", self.0)
    }
}

fn transpose_blocks(blocks: &Tensor, row_count: usize) -> Tensor {
    let [block_count, length] = blocks.dims();
    blocks.reshape(&[block_count, row_count, length / row_count]).permute(&[0, 2, 1]).flatten()
}

/// For each row of `bits`, the number of hard decisions on `llrs` that differ from them.
pub(super) fn count_bit_errors(llrs: &Tensor, bits: &Tensor) -> Tensor {
    QAM.call("is_bit_error", &[llrs, bits]).sum_axis(1)
}

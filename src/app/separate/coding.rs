//! The channel coding of an image: a constellation and a code rate.

use crate::radio::{BaseGraph, Channel, Ldpc, Modem, Qam};
use crate::tensor::Device;
use crate::{Error, Result};

/// A code rate, as a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(usize, usize);

impl Rate {
    /// The rate that the paper uses.
    pub const TWO_THIRDS: Self = Self(2, 3);
    /// The candidates when the best rate is requested.
    pub const CANDIDATES: [Self; 13] = [
        Self(1, 16),
        Self(1, 10),
        Self(1, 7),
        Self(1, 5),
        Self(1, 4),
        Self(1, 3),
        Self(2, 5),
        Self(1, 2),
        Self(3, 5),
        Self(2, 3),
        Self(3, 4),
        Self(5, 6),
        Self(9, 10),
    ];

    /// The rate as a floating-point number.
    pub fn value(self) -> f64 {
        self.0 as f64 / self.1 as f64
    }
}

impl std::str::FromStr for Rate {
    type Err = Error;

    /// Parses a fraction such as `2/3` or a decimal such as `0.667`.
    fn from_str(text: &str) -> Result<Self> {
        let parse_integer = |term: &str| term.trim().parse::<u16>().ok().map(usize::from);
        let rate = match text.split_once('/') {
            Some((k, n)) => parse_integer(k).zip(parse_integer(n)).map(|(k, n)| Self(k, n)),
            None => text.trim().parse::<f64>().ok().map(|value| Self((value * 1e6).round() as usize, 1_000_000)),
        };
        let create_error =
            || Error::Setting(format!("expected a code rate from 0.01 to 0.95, such as 2/3 or 0.5, got `{text}`"));
        rate.filter(|rate| (0.01..=0.95).contains(&rate.value())).ok_or_else(create_error)
    }
}

/// An LDPC code and a constellation that fill an image's channel uses.
#[derive(Clone, Debug)]
pub struct Coding {
    /// The requested rate.
    pub rate: Rate,
    /// The modem that sends each block.
    pub modem: Modem,
    /// The number of equal blocks per image. It is 1 unless the message exceeds the standard's maximum length.
    pub block_count: usize,
}

impl Coding {
    /// Fails if `channel_uses` is too small for a code of this `rate`.
    pub fn new(qam: Qam, rate: Rate, channel: Channel, channel_uses: usize) -> Result<Self> {
        let get_code_size =
            |uses: usize| (uses * qam.bits_per_symbol() * rate.0 / rate.1, uses * qam.bits_per_symbol());
        let (k, n) = get_code_size(channel_uses);
        let block_count = k.div_ceil(BaseGraph::for_code(k, n).get_max_message_length()).max(1);
        let (k, n) = get_code_size(channel_uses / block_count);
        let modem = Modem { code: Some(Ldpc::new(k, n)?), iterations: Ldpc::DEFAULT_ITERATIONS, qam, channel };
        modem.validate().map(|()| Self { rate, modem, block_count })
    }

    /// The number of information bits per image.
    pub fn payload_bits(&self) -> usize {
        self.block_count * self.modem.get_block_lengths()[0]
    }

    /// Sends the `slices` that are `Some`, padded with zeros. Returns for each whether it has a bit error.
    pub(super) fn find_failures(
        &self,
        device: &Device,
        slices: &[Option<Vec<u8>>],
        snr_db: f64,
        seed: u32,
    ) -> Result<Vec<bool>> {
        let ([k, _], mut failed) = (self.modem.get_block_lengths(), vec![false; slices.len()]);
        let indices = (0..slices.len() * self.block_count).filter(|index| slices[index / self.block_count].is_some());
        let indices: Vec<_> = indices.map(|index| index as u32).collect();
        if indices.is_empty() {
            return Ok(failed);
        }
        let get_message = |index: u32| {
            let (image, offset) = (index as usize / self.block_count, index as usize % self.block_count * k);
            let get_byte = |bit: usize| slices[image].as_ref().and_then(|slice| slice.get(bit / 8)).unwrap_or(&0);
            (offset..offset + k).map(|bit| get_byte(bit) >> (7 - bit % 8) & 1).collect()
        };
        let errors =
            self.modem.build_transmitter(device, indices.len(), seed)?.count_errors(&indices, snr_db, get_message)?;
        indices
            .iter()
            .zip(errors)
            .for_each(|(&index, error_count)| failed[index as usize / self.block_count] |= error_count > 0);
        Ok(failed)
    }
}

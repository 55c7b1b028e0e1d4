//! Simulates the bit and block error rates of a classical link.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use super::points::SNR_AXIS_LABEL;
use super::{Axis, Plot, Series, Style};
use crate::Result;
use crate::radio::{Modem, Transmitter};
use crate::run::compute_wilson_interval;
use crate::tensor::Device;

/// Bounds the memory use, whatever the block count.
const BLOCKS_PER_CHUNK: usize = 1 << 18;

/// The error rates at one SNR.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ErrorRates {
    /// Es/N0 in dB.
    pub snr_db: f64,
    /// The number of message bits that were sent.
    pub bits: usize,
    /// The bit error rate.
    pub ber: f64,
    /// The bounds of the 95% confidence interval of `ber`.
    pub ber_interval: [f64; 2],
    /// The fields that depend on whether the link is coded.
    #[serde(flatten)]
    pub coding: Coding,
}

/// The part of [`ErrorRates`] that depends on whether there is a code.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[expect(missing_docs, reason = "the fields are as in ErrorRates")]
pub enum Coding {
    /// The closed-form bit error rate.
    Uncoded { ber_theory: f64 },
    /// The block count, the block error rate and its 95% confidence interval.
    Coded { blocks: usize, bler: f64, bler_interval: [f64; 2] },
}

/// Sends the same random messages through a link at any SNR.
pub struct ErrorCounter<'a> {
    modem: &'a Modem,
    transmitter: Transmitter<'a>,
    block_count: usize,
    seed: u32,
}

impl<'a> ErrorCounter<'a> {
    /// `block_count` is the number of blocks per SNR. The default gives at least a million bits and 500 blocks.
    pub fn new(device: &Device, modem: &'a Modem, block_count: Option<usize>, seed: u32) -> Result<Self> {
        let block_count = block_count.unwrap_or(1_000_000usize.div_ceil(modem.get_block_lengths()[0]).max(500));
        Ok(Self { modem, transmitter: modem.build_transmitter(device, block_count, seed)?, block_count, seed })
    }

    /// Measures the error rates at `snr_db`.
    pub fn measure_rates(&self, snr_db: f64) -> Result<ErrorRates> {
        let ([k, _], block_count) = (self.modem.get_block_lengths(), self.block_count);
        let generate_message = |block_index: u32| {
            let mut bits = vec![0u8; k];
            ChaCha8Rng::seed_from_u64(u64::from(self.seed) << 32 | u64::from(block_index)).fill(&mut bits[..]);
            bits.into_iter().map(|byte| byte & 1).collect()
        };
        let (mut bit_error_count, mut squared_error_sum, mut block_error_count) = (0u128, 0u128, 0usize);
        for start in (0..block_count).step_by(BLOCKS_PER_CHUNK) {
            let block_indices = Vec::from_iter(start as u32..block_count.min(start + BLOCKS_PER_CHUNK) as u32);
            for error_count in
                self.transmitter.count_errors(&block_indices, snr_db, generate_message)?.into_iter().map(u128::from)
            {
                bit_error_count += error_count;
                squared_error_sum += error_count * error_count;
                block_error_count += usize::from(error_count > 0);
            }
        }
        let (count, bits) = (block_count as f64, block_count * k);
        let ber = bit_error_count as f64 / bits as f64;

        // Errors occur in bursts, so the effective number of independent trials is derived from the variance between
        // blocks.
        let scaled_variance = block_count as u128 * squared_error_sum - bit_error_count * bit_error_count;
        let variance = scaled_variance as f64 / (bits as f64).powi(2) / (count - 1.0);
        let fallback_trial_count = if self.modem.code.is_some() { count } else { bits as f64 };
        let trial_count =
            if variance > 0.0 { (ber * (1.0 - ber) / variance).min(bits as f64) } else { fallback_trial_count };

        let bler = block_error_count as f64 / count;
        let coding = match self.modem.code {
            Some(_) => Coding::Coded { blocks: block_count, bler, bler_interval: compute_wilson_interval(bler, count) },
            None => Coding::Uncoded { ber_theory: self.modem.channel.compute_bit_error_rate(self.modem.qam, snr_db) },
        };
        Ok(ErrorRates { snr_db, bits, ber, ber_interval: compute_wilson_interval(ber, trial_count), coding })
    }
}

impl ErrorRates {
    /// Plots the rates against SNR, with their intervals as bands. Rates of zero are omitted from the logarithmic axis.
    pub fn plot(title: String, rows: &[Self]) -> Plot {
        let mut series =
            [("bit error rate", Style::Marked), ("block error rate", Style::Marked), ("theory", Style::Dashed)]
                .map(|(name, style)| Series::new(name, style, Vec::new()));
        for row in rows {
            let mut add_point = |series_index: usize, rate: f64, band: Option<[f64; 2]>| {
                series[series_index].points.extend((rate > 0.0).then_some([row.snr_db, rate]));
                series[series_index].band.extend(band.filter(|_| rate > 0.0));
            };
            add_point(0, row.ber, Some(row.ber_interval));
            match row.coding {
                Coding::Coded { bler, bler_interval, .. } => add_point(1, bler, Some(bler_interval)),
                Coding::Uncoded { ber_theory } if ber_theory * row.bits as f64 > 0.01 => add_point(2, ber_theory, None),
                Coding::Uncoded { .. } => {}
            }
        }
        let series = series.into_iter().filter(|series| !series.points.is_empty()).collect();
        Plot { title, axes: [Axis::linear(SNR_AXIS_LABEL), Axis::logarithmic("error rate")], series }
    }
}

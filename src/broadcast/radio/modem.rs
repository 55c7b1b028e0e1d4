//! A classical link: an LDPC code or none, QAM, and a channel.

use super::qam::count_bit_errors;
use super::{Channel, Ldpc, Qam, Stream};
use crate::tensor::{DType, Device, Plan, Program, State};
use crate::{Error, Result};

/// The length of an uncoded block, in bits: a multiple of every QAM order's bits per symbol.
const UNCODED_BLOCK_LENGTH: usize = 1200;
/// The approximate batch size in bits. It fills a GPU, and stays far below the driver's timeout.
const BITS_PER_BATCH: usize = 1 << 20;

/// The code, modulation and channel of a classical link.
#[derive(Clone, Debug)]
pub struct Modem {
    /// The code, whose bits are interleaved as in 3GPP TS 38.212.
    pub code: Option<Ldpc>,
    /// The maximum number of decoder iterations.
    pub iterations: usize,
    /// The constellation.
    pub qam: Qam,
    /// The channel, whose fading gain the receiver knows.
    pub channel: Channel,
}

/// A [`Modem`] on a device.
pub struct Transmitter<'a> {
    modem: &'a Modem,
    plan: Plan,
    /// Each block's message, and then its codeword if there is a code.
    bits: State,
    block_indices: State,
    snr_db: State,
    error_counts: State,
}

impl Modem {
    /// The message length and the transmitted length of a block, in bits.
    pub fn get_block_lengths(&self) -> [usize; 2] {
        self.code.as_ref().map_or([UNCODED_BLOCK_LENGTH; 2], |code| [code.k(), code.n()])
    }

    /// Returns an error if the link cannot be simulated.
    pub fn validate(&self) -> Result<()> {
        let (qam, [_, n]) = (self.qam, self.get_block_lengths());
        if !n.is_multiple_of(qam.bits_per_symbol()) {
            return Err(Error::Setting(format!(
                "{n} bits are not whole symbols of {qam}: N must be a multiple of {}",
                qam.bits_per_symbol()
            )));
        }
        self.channel.require_simulated()
    }

    /// Compiles the link, with a batch size that suits sending `block_count` blocks per call.
    pub fn build_transmitter(&self, device: &Device, block_count: usize, seed: u32) -> Result<Transmitter<'_>> {
        self.validate()?;
        let (qam, [k, n]) = (self.qam, self.get_block_lengths());
        let batch_size = block_count.div_ceil(block_count.div_ceil(BITS_PER_BATCH.div_ceil(n)));
        let bits = device.zeros(&[batch_size, if self.code.is_some() { k + n } else { k }], DType::F32)?;
        let (block_indices, snr_db) = (device.zeros(&[batch_size], DType::U32)?, device.zeros(&[], DType::F32)?);
        let random = Stream::Modem.to_random(&device.state(&[], &[seed])?.tensor(), &block_indices);

        let transmit = |bits| self.channel.send_matched(&qam.modulate(bits), &snr_db, &random);
        let llrs = match &self.code {
            Some(code) => {
                let llrs = qam.demap(transmit(&qam.interleave(&bits.slice(1, k..k + n))).each_ref(), &snr_db);
                code.decode(&qam.deinterleave(&llrs), self.iterations)
            }
            // At a very high assumed SNR, the demapper selects the nearest point, as the closed forms assume.
            None => qam.demap(transmit(&bits).each_ref(), &100f32.into()),
        };
        let mut program = Program::default();
        let error_counts = program.keep(device, &count_bit_errors(&llrs, &bits.slice(1, 0..k)))?;
        Ok(Transmitter { modem: self, plan: device.compile(&program)?, bits, block_indices, snr_db, error_counts })
    }
}

impl Transmitter<'_> {
    /// Sends a block for each of `block_indices`, and counts its bit errors. `get_message` returns the bits for a
    /// block index, one per byte. A block's noise and fading depend only on the seed and its index.
    pub fn count_errors(
        &self,
        block_indices: &[u32],
        snr_db: f64,
        get_message: impl Fn(u32) -> Vec<u8>,
    ) -> Result<Vec<u32>> {
        self.snr_db.write(&[snr_db as f32]);
        let (batch_size, mut error_counts) = (self.block_indices.elements(), Vec::new());
        for batch in block_indices.chunks(batch_size) {
            let mut bits = Vec::with_capacity(self.bits.elements());
            for message in batch.iter().map(|&index| get_message(index)) {
                let codeword = self.modem.code.as_ref().map(|code| code.encode(&message)).unwrap_or_default();
                bits.extend(message.into_iter().chain(codeword).map(f32::from));
            }
            bits.resize(self.bits.elements(), 0.0);
            self.bits.write(&bits);
            self.block_indices.write(&Vec::from_iter(batch.iter().copied().cycle().take(batch_size)));
            self.plan.run();
            error_counts.extend(self.error_counts.read::<f32>()?[..batch.len()].iter().map(|&count| count as u32));
        }
        Ok(error_counts)
    }
}

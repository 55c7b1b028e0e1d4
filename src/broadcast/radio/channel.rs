//! AWGN, Rayleigh and Rician channels.

use serde::{Deserialize, Serialize};

use crate::broadcast::wgsl;
use crate::tensor::{Library, Random, Tensor};
use crate::{Error, Result};

pub(super) const RADIO: Library = Library::from_file(wgsl::RADIO);

/// The channel model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum ChannelKind {
    /// Additive white Gaussian noise, without fading
    #[default]
    Awgn,
    /// Fading with no line of sight
    Rayleigh,
    /// Fading with a line of sight
    Rician,
    /// An external program, given by --channel-command
    Command,
}

impl std::fmt::Display for ChannelKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The channel to one receiver. The fading gain h has a mean power of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Channel {
    /// The kind of fading, if any.
    pub kind: ChannelKind,
    /// For Rician fading, the ratio of the line-of-sight power to the scattered power.
    pub rician_k: f64,
    /// The number of consecutive symbols that share one h.
    pub coherence: usize,
    /// Whether the receiver knows h, and equalises.
    pub is_gain_known: bool,
}

impl Channel {
    /// A channel whose fading is drawn for each symbol and known to the receiver, with a Rician factor of 3.
    pub const fn from_kind(kind: ChannelKind) -> Self {
        Self { kind, rician_k: 3.0, coherence: 1, is_gain_known: true }
    }

    /// The received soft values for `[images, versions, bits]`. All versions of an image get the same noise and
    /// fading, so that they differ only by what was sent. `snr_db` is a scalar or `[images, 1, 1]`.
    pub fn send(&self, bits: &Tensor, snr_db: &Tensor, random: &Random) -> Tensor {
        match self.sample_noise_and_gain(bits, random) {
            (noise, Some(h)) => apply_fading(bits, h.each_ref(), &noise, snr_db, self.is_gain_known),
            (noise, None) => add_noise(bits, &noise, snr_db),
        }
    }

    /// As [`Channel::send`], but returns the matched filter's output y h* and |h|^2, which give exact likelihoods.
    pub fn send_matched(&self, symbols: &Tensor, snr_db: &Tensor, random: &Random) -> [Tensor; 2] {
        match self.sample_noise_and_gain(symbols, random) {
            (noise, Some(h)) => {
                let received = apply_fading(symbols, h.each_ref(), &noise, snr_db, false);
                [multiply_complex(&received, [&h[0], &-&h[1]]), h[0].square() + h[1].square()]
            }
            (noise, None) => [add_noise(symbols, &noise, snr_db), 1f32.into()],
        }
    }

    /// Returns an error for a black box. Callers need the channel's statistics.
    pub fn require_simulated(&self) -> Result<()> {
        match self.kind {
            ChannelKind::Command => Err(Error::Setting(
                "the channel must be a simulated channel (awgn, rayleigh or rician), not command".into(),
            )),
            _ => Ok(()),
        }
    }

    /// The Rician factor, if there is fading.
    pub(super) fn get_rician_factor(&self) -> Option<f64> {
        match self.kind {
            ChannelKind::Awgn => None,
            ChannelKind::Rayleigh => Some(0.0),
            ChannelKind::Rician => Some(self.rician_k),
            ChannelKind::Command => panic!("expected a simulated channel, got a black box, which has no model"),
        }
    }

    /// Standard normal noise for each of `bits`, and with fading, the real and imaginary parts of h.
    fn sample_noise_and_gain(&self, bits: &Tensor, random: &Random) -> (Tensor, Option<[Tensor; 2]>) {
        let [image_count, _, length] = bits.dims();
        let noise = random.stream(0).normal(&[image_count, 1, length]);
        let Some(k) = self.get_rician_factor() else { return (noise, None) };
        let block_length = length.min(2 * self.coherence);
        let block_count = length.div_ceil(block_length);
        let sample_gain_component = |stream, line_of_sight: f64| {
            let scattered =
                random.stream(stream).normal(&[image_count, block_count, 1]) * (0.5 / (k + 1.0)).sqrt() as f32;
            let repeated = (scattered + line_of_sight as f32).broadcast(&[image_count, block_count, block_length]);
            repeated.reshape(&[image_count, 1, block_count * block_length]).slice(2, 0..length)
        };
        (noise, Some([sample_gain_component(1, (k / (k + 1.0)).sqrt()), sample_gain_component(2, 0.0)]))
    }
}

/// y = h x + n, equalised if `equalises`. `h` holds the gain's real and imaginary parts for every bit.
pub(crate) fn apply_fading(bits: &Tensor, h: [&Tensor; 2], noise: &Tensor, snr_db: &Tensor, equalises: bool) -> Tensor {
    let received = add_noise(&multiply_complex(bits, h), noise, snr_db);
    if !equalises {
        return received;
    }
    multiply_complex(&received, [h[0], &-h[1]]) * RADIO.call("compute_equaliser_gain", &[h[0], h[1], snr_db])
}

/// `signal` plus standard `normal` noise, scaled for `snr_db`.
pub(crate) fn add_noise(signal: &Tensor, normal: &Tensor, snr_db: &Tensor) -> Tensor {
    RADIO.call("add_noise", &[signal, normal, snr_db]).with_gradient(0, |op| op.gradient.clone())
}

fn multiply_complex(x: &Tensor, [real, imaginary]: [&Tensor; 2]) -> Tensor {
    let swapped = x.reshape(&[x.elements() / 2, 2]).reverse(1).reshape(x.shape());
    RADIO
        .call("multiply_complex", &[x, &swapped, &Tensor::arange(x.shape()), real, imaginary])
        .with_gradient(0, |op| op.gradient * &op.inputs[3])
        .with_gradient(1, |op| {
            RADIO.call("multiply_complex", &[&0f32.into(), op.gradient, &op.inputs[2], &op.inputs[3], &op.inputs[4]])
        })
}

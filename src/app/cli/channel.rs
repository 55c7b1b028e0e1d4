//! `semcast channel`

use std::path::PathBuf;

use super::device_setup::open_device;
use super::output::{print_line, print_notice};
use crate::error::require_within;
use crate::radio::{Channel, ChannelKind};
use crate::signal::{Destination, Recording, apply_channel};
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  semcast channel sent.sigmf-meta --snr 5 --channel rayleigh --out received.sigmf-meta"
)]
pub struct Arguments {
    /// A SigMF recording or archive, or packed bits
    signal: PathBuf,
    /// Es/N0 in dB
    #[arg(long, value_name = "DB", allow_hyphen_values = true)]
    snr: f64,
    /// awgn, rayleigh or rician
    #[arg(long, value_name = "KIND", ignore_case = true, default_value = "awgn", hide_possible_values = true)]
    channel: ChannelKind,
    /// With rician: the ratio of line-of-sight power to scattered power [default: 3]
    #[arg(long, value_name = "K")]
    rician_k: Option<f64>,
    /// With fading: the number of consecutive symbols that share one gain, within a tile [default: 1]
    #[arg(long, value_name = "SYMBOLS", value_parser = clap::value_parser!(u16).range(1..))]
    coherence: Option<u16>,
    /// Do not equalise the fading, as for receivers with channel_known = false [default: equalise it]
    #[arg(long)]
    raw: bool,
    /// The random seed of the noise and the fading
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    /// NAME.sigmf-meta for soft values, or NAME.bits for hard decisions
    #[arg(long, value_name = "SIGNAL")]
    out: PathBuf,
}

impl Arguments {
    /// Builds the channel from the flags. Fails on a flag that has no effect for the channel's kind.
    pub fn resolve_channel(&self) -> Result<Channel> {
        let (kind, has_fading) = (self.channel, self.channel != ChannelKind::Awgn);
        for (flag, is_ignored, required_kinds) in [
            ("--rician-k", self.rician_k.is_some() && kind != ChannelKind::Rician, "rician"),
            ("--coherence", self.coherence.is_some() && !has_fading, "rayleigh or rician"),
            ("--raw", self.raw && !has_fading, "rayleigh or rician"),
        ] {
            if is_ignored {
                return Err(Error::Setting(format!(
                    "{flag} has no effect with --channel {kind}; it needs --channel {required_kinds}"
                )));
            }
        }
        let default = Channel::from_kind(kind);
        let rician_k = self.rician_k.unwrap_or(default.rician_k);
        require_within("--rician-k", rician_k, 0.0, 1e6)?;
        Ok(Channel {
            kind,
            rician_k,
            coherence: self.coherence.map_or(default.coherence, usize::from),
            is_gain_known: !self.raw,
        })
    }
}

pub fn run(arguments: Arguments, device: Option<&str>) -> Result<()> {
    let channel = arguments.resolve_channel()?;
    let Arguments { signal, snr, channel: kind, raw, seed, out, .. } = arguments;
    let (recording, destination) = (Recording::open(&signal)?, Destination::new(&out)?);
    apply_channel(&open_device(device)?, &recording, (channel, snr, seed), &destination, print_notice)?;
    let equalised = if kind == ChannelKind::Awgn || raw { "" } else { ", and equalised" };
    let symbol_count = recording.count_signal_values() / 2;
    print_line(format_args!(
        "Symbols: {symbol_count}, through {kind} at {snr} dB{equalised}\nSignal: {}",
        destination.get_primary_path().display()
    ))
}

//! The link: the sign quantiser and the channels; and for the classical baseline, LDPC codes and QAM.
//!
//! Bits are represented as +1 and -1, two per complex symbol of unit energy. SNR is Es/N0.

mod black_box;
mod channel;
mod ldpc;
mod modem;
mod qam;
mod quantiser;
mod settings;
mod snr;
mod snr_parsing;
mod stream;
mod theory;

pub(crate) use black_box::ChannelTransfer;
pub use black_box::{BlackBox, ChannelHandle, Signals};
pub use channel::{Channel, ChannelKind};
pub(crate) use channel::{add_noise, apply_fading};
pub use ldpc::{BaseGraph, Ldpc};
pub(crate) use ldpc::{DECODER_NAME, LiftedGraph, count_decoder_flops};
pub use modem::{Modem, Transmitter};
pub use qam::Qam;
pub use quantiser::{quantise, quantise_with_tanh_slope};
pub use settings::LinkSettings;
pub use snr::Snr;
pub(crate) use stream::Stream;

//! The LDPC codes of 5G NR: one code block, redundancy version 0, and no CRC.

mod code;
mod decoder;
mod graph;

pub use code::Ldpc;
pub(crate) use decoder::{DECODER_NAME, count_decoder_flops};
pub use graph::BaseGraph;
pub(crate) use graph::LiftedGraph;

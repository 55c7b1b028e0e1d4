//! The link as files: images become a recording of symbols, a channel impairs it, and receivers decode it.
//!
//! All three steps stream the signal one batch of tiles at a time. docs/signals.md describes the formats.

mod align;
mod aligned;
mod decode;
mod directory;
mod encode;
mod impair;
mod levels;
mod manifest;
mod names;
mod reader;
mod reference;
mod samples;
mod sigmf;
mod writer;

pub use decode::{Answer, Decoded, Decoder};
pub(crate) use directory::{ANSWERS_NAME, DecodingDirectory};
pub use encode::{InputFile, encode, encode_with_reader, list_input_files};
pub use impair::apply_channel;
pub use manifest::{AppliedChannel, Manifest, Model, SentImage};
pub(crate) use names::assign_image_paths;
pub use reader::Recording;
pub use reference::Segment;
pub use writer::Destination;

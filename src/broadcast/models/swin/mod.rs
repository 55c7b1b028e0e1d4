//! Swin transformers for colour images: the paper's Table V, and ours.

mod classifier;
pub mod layers;
mod networks;
mod settings;
mod stages;

pub use settings::{BitMapping, SwinNetworks};

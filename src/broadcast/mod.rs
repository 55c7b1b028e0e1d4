//! The paper's system: channels, data sets, models and their training, on the engine's public API.

pub mod cases;
pub mod data;
pub mod models;
mod ops;
pub mod radio;
pub mod train;
mod wgsl;

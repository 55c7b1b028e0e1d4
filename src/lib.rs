//! A GPU training engine in Rust and WGSL, and multi-task semantic broadcast on it.
//!
//! The crate has three layers. Each uses only the public API of the layers before it.
//!
//! | Layer | Cargo feature | Modules |
//! |---|---|---|
//! | The engine | none | [`gpu`], [`kernels`], [`tensor`], [`nn`], [`check`] |
//! | The paper's system | `broadcast` | `radio`, `data`, `models`, `train` |
//! | The application | `cli` | `run`, `separate`, `signal`, `study`, `cli` |
//!
//! Start at [`tensor`] for the engine, and at `train` for the paper's Algorithm 1.

#![warn(missing_docs)]

#[cfg(feature = "cli")]
mod app;
#[cfg(feature = "broadcast")]
mod broadcast;
mod built_in;
mod engine;
mod error;

#[cfg(feature = "cli")]
pub use app::{cli, run, separate, signal, study};
#[cfg(feature = "broadcast")]
pub use broadcast::{data, models, radio, train};
pub use engine::{check, gpu, kernels, tensor};
pub use error::{Error, Result};

/// Networks: parameters, layers, optimisers and safetensors files. The feature `broadcast` adds Swin's layers.
pub mod nn {
    #[cfg(feature = "broadcast")]
    pub use crate::broadcast::models::swin::layers::{PatchExpanding, PatchMerging, SwinBlock, Windows};
    pub use crate::engine::nn::*;
}

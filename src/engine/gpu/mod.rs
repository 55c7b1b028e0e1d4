//! Adapters, buffers, pipelines and submission: the only code that uses wgpu.
//!
//! `device.rs` defines [`Gpu`]. `open`, `memory`, `pipeline`, `queue`, `transfer` and `timing` each add a group of
//! methods to it, and the other files define the types that it contains.

mod adapter;
mod adapter_kind;
mod budget;
mod buffer;
mod device;
mod dispatch;
mod memory;
mod open;
mod pipeline;
mod queue;
mod replaceable;
mod slurm;
mod staging;
mod timing;
mod transfer;

pub use adapter::{Adapter, MatrixUnits};
pub use adapter_kind::AdapterKind;
pub(in crate::engine) use buffer::Buffer;
pub use device::Gpu;
pub(in crate::engine) use dispatch::{Dispatch, Grid};
pub(in crate::engine) use pipeline::{BufferAccess, ShaderCode};
pub(in crate::engine) use transfer::Readback;

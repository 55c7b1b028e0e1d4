//! Tensor graphs, their gradients, and the compiler that turns them into [`Plan`]s.
//!
//! Operations on a [`Tensor`] only build a graph. A [`Program`] assigns values to [`State`]s, and
//! [`Device::compile`] fuses, schedules and binds it once. Running the plan allocates and compiles nothing.
//!
//! ```
//! use semcast::tensor::{Device, Program};
//!
//! let device = Device::open(None)?;
//! let x = device.state(&[2], &[3.0f32, -4.0])?;
//! let gradient = &x.square().sum().gradients(&[x.tensor()])[0];
//!
//! let mut program = Program::default();
//! program.set(&x, x.tensor() - gradient * 0.25);
//! let step = device.compile(&program)?;
//! step.run();
//! step.run();
//! assert_eq!(x.read::<f32>()?, [0.75, -1.0]);
//! # Ok::<(), semcast::Error>(())
//! ```
//!
//! A shape mismatch, or a gradient through an operation that has no gradient rule, is a mistake in the calling
//! code, and panics while the graph is being built.

mod autodiff;
mod binding;
mod codegen;
mod device;
mod fusion;
mod linking;
mod materialization;
mod merging;
mod node;
mod ops;
mod plan;
mod program;
mod schedule;
mod state;
mod tuning;
mod validation;

pub use autodiff::gradients;
pub use device::Device;
use node::Op;
pub use node::{Backward, Element, Tensor};
pub use ops::{Library, Random};
pub use plan::{DispatchTiming, Plan};
pub use program::Program;
pub use schedule::Schedule;
pub use state::{AsyncReadback, State};
pub use tuning::Tuning;

pub use crate::kernels::DType;

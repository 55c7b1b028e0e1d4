//! Kernels as plain data: WGSL templates, their constants, and the addresses that they load from and store to.
//!
//! A template accesses memory only through its [`Port`]s, the functions `load_*` and `store`. The compiler generates
//! those, so any view is fused into a load, and any elementwise operation into a store.
//!
//! A template defines `fn run_workgroup(invocation: Invocation)`, where `invocation.workgroup` and `invocation.thread`
//! are indices. `examples/custom_kernel.rs` adds a kernel with its gradient, its check case and its benchmark.

pub(in crate::engine) mod causal_attention;
mod conv;
pub(in crate::engine) mod embedding;
mod expr;
mod index;
mod kernel;
mod matmul;
mod pooling;
mod reduction_layout;
mod rows;
mod shader_file;
mod target;
mod template;
mod tile;
mod tile_core;
mod variant;
pub(in crate::engine) mod wgsl;

pub(in crate::engine) use conv::Convolution;
pub use expr::DType;
pub(in crate::engine) use expr::{Body, Expr};
pub(in crate::engine) use index::Size;
pub use index::{Address, Index};
pub use kernel::{DEFAULT_WORKGROUP_SIZE, Kernel, Port, WorkgroupArray, find_largest_divisor};
pub(in crate::engine) use matmul::{Matmul, Operand};
/// Builds the value of [`Kernel::constants`].
pub use minijinja::context;
pub use reduction_layout::ReductionLayout;
pub use rows::Rows;
pub(crate) use shader_file::embed_shaders;
pub use shader_file::{ShaderFile, ShaderOverrides};
pub use target::{Target, Vendor};
pub(in crate::engine) use template::{render_template, replace_identifiers};
pub use tile::Tile;
pub use variant::{KernelVariant, KernelVariants, Precision};

/// WGSL functions that multiply 4x4 blocks in registers, for use among a kernel's templates.
pub const BLOCK_PRODUCT: ShaderFile = wgsl::BLOCK_PRODUCT;

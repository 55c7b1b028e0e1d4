//! The kernels and the compiler, against references that share no code with them.

#[path = "../common/engine.rs"]
mod common;
#[path = "../common/translation.rs"]
mod translation;

mod custom_kernel;
mod gpt;
mod graphs;
mod kernels;
mod layers;
mod misuse;
mod pooled_resnet;
mod precision;
mod reductions;
mod shaders;
mod validation;

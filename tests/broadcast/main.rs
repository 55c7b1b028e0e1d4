//! The operations, channels and networks of the paper's system, against references that share no code with them.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/translation.rs"]
mod translation;

mod channels;
mod coding;
mod metrics;
mod resnet;
mod shaders;
mod swin;

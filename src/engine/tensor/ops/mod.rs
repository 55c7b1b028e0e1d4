//! The operations on tensors, each with its gradient.

mod activations;
mod arithmetic;
mod attention;
mod comparison;
mod embedding;
mod function;
mod pooling;
mod products;
mod random;
mod rows;
mod views;

pub use function::Library;
pub use random::Random;

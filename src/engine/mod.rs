//! The engine: tensors, gradients, layers and optimisers on a GPU. Each module uses only those before it, in the order
//! `gpu`, `kernels`, `tensor`, `nn`, `check`.

pub mod check;
pub mod gpu;
pub mod kernels;
pub mod nn;
pub mod tensor;

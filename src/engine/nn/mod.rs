//! Networks: parameters, layers, optimisers, and safetensors files.

mod accumulation;
mod adam;
mod batch_norm;
mod embedding;
mod layers;
mod loss_scale;
mod named_state;
mod optimizer;
mod parameters;
mod sgd;
mod state_dict;

pub use accumulation::{Accumulator, MicroBatches};
pub use adam::Adam;
pub(in crate::engine) use adam::{DEFAULT_BETAS, compute_adam_step};
pub use batch_norm::BatchNorm;
pub use embedding::Embedding;
pub use layers::{Conv, LayerNorm, Linear, Prelu};
pub use loss_scale::LossScale;
pub use named_state::{Layout, NamedState};
pub use optimizer::{StepSize, cosine_schedule};
pub use parameters::{DeferredInitializer, Forward, Init, Network, Parameters, StatisticUpdates, chain_layers};
pub use sgd::Sgd;
pub(in crate::engine) use sgd::compute_sgd_step;
pub use state_dict::{StateDict, serialize_states};

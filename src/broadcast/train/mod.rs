//! Algorithm 1: receivers, encoder and task weights, trained in three alternating levels.
//!
//! Start at `trace_algorithm_1` in `algorithm.rs`. It is traced once, into plans over persistent state. A cycle of the
//! [`Trainer`] only queues those plans: batches, noise, losses, rewards, lambda and learning rates stay on the device.

mod algorithm;
mod batch_source;
mod context;
mod critic;
mod encoder;
mod end_to_end;
mod forward_pass;
mod link;
mod log;
mod objective;
mod receivers;
mod rollout;
mod scheme;
mod settings;
mod stage;
mod trainer;
mod upper_objective;
mod weighting;

pub use log::Record;
pub use scheme::Scheme;
pub use settings::{Ratio, Reward, SignSlope, TrainSettings};
pub use stage::Stage;
pub use trainer::Trainer;
pub(crate) use weighting::{EncoderProducts, step_task_weights};
pub use weighting::{Weighing, Weighting, WeightingRule};

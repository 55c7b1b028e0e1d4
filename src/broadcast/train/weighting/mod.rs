//! The rules that choose the task weights.

mod balanced;
mod feedback;
mod mgda;
mod paper;
mod rule;
mod selection;
mod shader;
mod targets;
mod weighing;

pub(super) use balanced::compute_balanced_weights;
pub(super) use feedback::create_weighing;
pub(crate) use paper::{EncoderProducts, step_task_weights};
pub use rule::WeightingRule;
pub(super) use selection::select_task_weights;
pub use weighing::{Weighing, Weighting};

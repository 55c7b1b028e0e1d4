//! The adapter and the duration of a run's training. They are stored separately from the model, which depends on
//! neither.

use serde::{Deserialize, Serialize};

/// The training that one process did, up to its last checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrainingTiming {
    /// The adapter and its driver.
    pub device: String,
    /// The cycles that it added.
    pub cycles: usize,
    /// The wall-clock time.
    pub seconds: f64,
}

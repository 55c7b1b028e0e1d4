//! The values of `train.weighting`.

use serde::{Deserialize, Serialize};

/// How the task weights are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WeightingRule {
    /// Lines 13 to 19 of Algorithm 1.
    Paper,
    /// The weights stay equal: the paper's TriRL-EW.
    Equal,
    /// The weights stay proportional to the receivers' priorities.
    Fixed,
    /// The norm of each receiver's weighted gradient is proportional to its priority.
    Balanced,
    /// The weights minimise the norm of the weighted sum of the receivers' gradients.
    Mgda,
    /// The paper's rule with its upper objective on held-out images.
    Forum,
    /// Receivers that are below their targets get more weight.
    Targets,
    /// A user-defined [`Weighting`](crate::train::Weighting).
    Custom,
}

impl WeightingRule {
    /// Whether the weights step in level 3, under the constraint g (9). That replays the rollout after the inner steps.
    pub(in crate::broadcast::train) fn uses_constraint(self) -> bool {
        matches!(self, Self::Paper | Self::Forum)
    }

    /// Whether the rule reserves a tenth of the training images.
    pub(in crate::broadcast::train) fn holds_images_out(self) -> bool {
        matches!(self, Self::Forum | Self::Targets)
    }

    /// Whether the rule reads the receivers' feedback: dL_n/dbits, or their advantages.
    pub(in crate::broadcast::train) fn reads_feedback(self) -> bool {
        matches!(self, Self::Balanced | Self::Mgda | Self::Forum | Self::Targets)
    }
}

impl std::fmt::Display for WeightingRule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

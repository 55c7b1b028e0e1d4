//! The time budget of a study. The figures and the baseline's classifier derive their limits from it.

use serde::{Deserialize, Serialize};

/// The time budget of a study.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Budget {
    /// Only enough to see that everything works
    Smoke,
    /// Enough to see how things compare
    Quick,
    /// For final figures
    Full,
}

impl Budget {
    /// The maximum epoch count and the maximum seconds of the classifier's training, which stops at the first of them.
    pub(crate) fn get_classifier_limits(self) -> (f64, f64) {
        match self {
            Self::Smoke => (1.0, 10.0),
            Self::Quick => (20.0, 120.0),
            Self::Full => (200.0, 3600.0),
        }
    }
}

impl std::fmt::Display for Budget {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

//! The SNR that a receiver trains at.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::require_within;
use crate::tensor::{Random, Tensor};
use crate::{Error, Result};

/// Es/N0 in dB.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected an SNR in dB, such as 5, or a range, such as [0, 10]")]
pub enum Snr {
    /// The same for every image.
    Fixed(f64),
    /// Drawn uniformly between two values for each image.
    Range([f64; 2]),
}

impl Snr {
    /// The minimum and the maximum.
    pub fn get_bounds(self) -> [f64; 2] {
        match self {
            Self::Fixed(db) => [db, db],
            Self::Range(bounds) => bounds,
        }
    }

    /// Returns an error, which names `key`, unless the bounds are in range and in order.
    pub fn validate(self, key: &str) -> Result<()> {
        let [low, high] = self.get_bounds();
        [low, high].into_iter().try_for_each(|db| require_within(key, db, -50.0, 100.0))?;
        if low > high {
            return Err(Error::Setting(format!("{key} must run from low to high, not from {low} to {high}")));
        }
        Ok(())
    }

    /// The SNR of each image, as `[images, 1, 1]` or as a scalar.
    pub fn sample(self, random: &Random, image_count: usize) -> Tensor {
        match self {
            Self::Fixed(db) => (db as f32).into(),
            Self::Range([low, high]) => random.uniform(&[image_count, 1, 1]) * (high - low) as f32 + low as f32,
        }
    }
}

impl fmt::Display for Snr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(db) => write!(f, "{db} dB"),
            Self::Range([low, high]) => write!(f, "{low} to {high} dB"),
        }
    }
}

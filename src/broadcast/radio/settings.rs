//! The settings of the link.

use serde::{Deserialize, Serialize};

use crate::error::require_within;
use crate::{Error, Result};

/// The `[link]` settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkSettings {
    /// The paper's B: the number of bits sent per image.
    pub bits: usize,
}

impl LinkSettings {
    /// Returns an error unless `bits` is even and in range.
    pub fn validate(&self) -> Result<()> {
        require_within("link.bits", self.bits, 2, 65_536)?;
        if !self.bits.is_multiple_of(2) {
            return Err(Error::Setting(format!(
                "link.bits must be even, because a symbol carries two bits, but is {}",
                self.bits
            )));
        }
        Ok(())
    }

    /// The number of complex symbols sent per image.
    pub fn count_channel_uses(&self) -> usize {
        self.bits / 2
    }

    /// The paper's channel bandwidth ratio: the bits sent, divided by the bits of an 8-bit image.
    pub fn compute_cbr(&self, image_shape: [usize; 3]) -> f64 {
        self.bits as f64 / (8 * image_shape.iter().product::<usize>()) as f64
    }
}

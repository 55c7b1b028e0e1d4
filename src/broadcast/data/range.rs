//! The sample values that represent black and white.

use serde::{Deserialize, Serialize};

/// The `data.range` setting.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected the value of white, such as 4095, or black and white, such as [-1, 1]")]
pub enum PixelRange {
    /// White, with black at 0.
    White(f32),
    /// Black and white.
    Bounds([f32; 2]),
}

impl PixelRange {
    /// Black and white.
    pub fn get_bounds(self) -> [f32; 2] {
        match self {
            Self::White(white) => [0.0, white],
            Self::Bounds(bounds) => bounds,
        }
    }

    pub(super) fn validate(self) -> Result<Self, String> {
        match self.get_bounds() {
            [black, white] if black < white && (white - black).is_finite() => Ok(self),
            [black, white] => Err(format!("expected finite values with black below white, got {black} and {white}")),
        }
    }
}

impl std::str::FromStr for PixelRange {
    type Err = String;

    /// `WHITE` or `BLACK:WHITE`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (black, white) = text.split_once([':', ',']).unwrap_or(("0", text));
        match [black, white].map(|bound| bound.trim().parse()) {
            [Ok(black), Ok(white)] => Self::Bounds([black, white]).validate(),
            _ => Err("expected the value of white, such as 4095, or black and white, such as -1:1".into()),
        }
    }
}

/// How samples are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SampleType {
    U8,
    U16,
    /// Any other integer type.
    Integer,
    Float,
}

/// The range that was applied to the samples of one type. A model stores these, and reads other data by them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedRange {
    pub sample_type: SampleType,
    pub bounds: [f32; 2],
    /// Whether `bounds` equal the inferred range. If not, they also apply to other data whose inferred range differs.
    pub is_inferred: bool,
}

/// Fails if an explicit `range` was applied to none of the samples.
#[cfg(feature = "cli")]
pub fn require_range_used(range: Option<PixelRange>, applied: &[AppliedRange]) -> crate::Result<()> {
    match range.map(PixelRange::get_bounds) {
        Some(bounds @ [black, white]) if applied.iter().all(|range| range.bounds != bounds) => {
            Err(crate::Error::Setting(format!(
                "the range {black} to {white} from data.range or --range has no effect, since the images have 8 bits"
            )))
        }
        _ => Ok(()),
    }
}

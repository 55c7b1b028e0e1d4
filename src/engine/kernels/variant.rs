//! Identifiers of the kernel variants, by which they are forced, validated and excluded.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ReductionLayout, Tile};

/// The type that matmuls and convolutions round their operands to. Accumulators and all other operations use f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Precision {
    /// Single precision
    #[default]
    F32,
    /// Half precision, on matrix units where there are any
    F16,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// One implementation of a kernel, which a driver can compute incorrectly independently of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelVariant {
    /// A variant of the matmul kernel, which also runs convolutions.
    Tile(Tile, Precision),
    /// A variant of the row kernels.
    ReductionLayout(ReductionLayout),
    /// A kernel that has no alternative. [`crate::check::Suite::validations`] holds its case under this name.
    Named(&'static str),
    /// The detection of an f16 overflow by loss scaling, which has no alternative.
    OverflowDetection,
}

impl KernelVariant {
    /// Every variant apart from the named ones, whether or not an adapter can run it.
    pub fn iter_all() -> impl Iterator<Item = Self> {
        let tiles = [Precision::F32, Precision::F16]
            .map(|precision| Tile::ALL.iter().map(move |&tile| Self::Tile(tile, precision)));
        tiles
            .into_iter()
            .flatten()
            .chain(ReductionLayout::ALL.map(Self::ReductionLayout))
            .chain([Self::OverflowDetection])
    }

    /// A named variant has no bit, because nothing could replace it if it were excluded.
    fn to_bit_mask(self) -> u128 {
        Self::iter_all().position(|variant| variant == self).map_or(0, |index| 1 << index)
    }
}

impl fmt::Display for KernelVariant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tile(tile, precision) => write!(f, "matmul {tile} in {precision}"),
            Self::ReductionLayout(layout) => write!(f, "rows by a {layout}"),
            Self::Named(name) => f.write_str(name),
            Self::OverflowDetection => f.write_str("f16 overflow detection"),
        }
    }
}

/// A set of variants. It never contains a [`KernelVariant::Named`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelVariants(u128);

impl KernelVariants {
    /// The union of this set and `variant`.
    pub fn with_variant(self, variant: KernelVariant) -> Self {
        Self(self.0 | variant.to_bit_mask())
    }

    /// Whether the set contains `variant`.
    pub fn contains(self, variant: KernelVariant) -> bool {
        self.0 != 0 && self.0 & variant.to_bit_mask() != 0
    }
}

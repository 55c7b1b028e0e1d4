//! The variants that a case is run in.

use crate::kernels::{KernelVariant, Precision, ReductionLayout, Target, Tile};

/// Which kernels a case exercises.
#[derive(Clone, Copy)]
pub(super) enum KernelFamily {
    Matmul,
    Rows,
    /// A kernel with a single variant.
    Single,
}

/// A target with one of a kernel family's variants forced.
#[derive(Clone, Debug)]
pub struct Variant {
    /// As a table shows it.
    pub name: String,
    /// What to compile for.
    pub target: Target,
}

impl KernelFamily {
    /// The variants that `target` can run, whether or not it would choose them.
    pub(super) fn list_variants(self, target: &Target) -> Vec<Variant> {
        let (target, variant) = (*target, |name: String, target| Variant { name, target });
        match self {
            Self::Matmul => {
                let list_tiles = |precision| {
                    Tile::ALL.iter().map(move |&tile| (tile, KernelVariant::Tile(tile, precision).apply_to(&target)))
                };
                let mut in_f16 = Vec::from_iter(list_tiles(Precision::F16));
                in_f16.retain(|(tile, forced)| target.has_f16 && tile.is_supported_by(forced));
                // Outside the matrix units, f16 changes only how a kind of tile loads, so one tile of each kind is checked.
                in_f16.reverse();
                in_f16.dedup_by_key(
                    |(tile, _)| if tile.kind() == "cooperative" { tile.to_string() } else { tile.kind().into() },
                );
                let in_f32 = list_tiles(Precision::F32).filter(|(tile, forced)| tile.is_supported_by(forced));
                in_f32.chain(in_f16.into_iter().rev()).map(|(tile, forced)| variant(tile.to_string(), forced)).collect()
            }
            Self::Rows => ReductionLayout::ALL
                .map(|layout| variant(layout.to_string(), KernelVariant::ReductionLayout(layout).apply_to(&target)))
                .into(),
            Self::Single => vec![variant("-".into(), target)],
        }
    }
}

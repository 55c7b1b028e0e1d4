//! The variants of the matmul kernel, and a cost model for each.

use std::fmt;

use super::{DEFAULT_WORKGROUP_SIZE, find_largest_divisor};

/// How a tile's threads load their operands and multiply them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Through workgroup memory, with this many 4x4 blocks of results for each thread, in m and in n.
    Staged { block_k: usize, thread_blocks: [usize; 2] },
    /// Through workgroup memory, on matrix units.
    Cooperative { block_k: usize },
    /// From device memory, with A shared by subgroup broadcast.
    Broadcast,
    /// From device memory.
    Direct,
}

/// A variant of the matmul kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub(super) method: Method,
    /// The `[m, n]` results that one workgroup computes.
    pub(super) size: [usize; 2],
}

const fn define_staged([m, n, block_k]: [usize; 3], thread_blocks: [usize; 2]) -> Tile {
    Tile { method: Method::Staged { block_k, thread_blocks }, size: [m, n] }
}

const fn define_cooperative([m, n, block_k]: [usize; 3]) -> Tile {
    Tile { method: Method::Cooperative { block_k }, size: [m, n] }
}

impl Tile {
    /// Every tile. The first runs on any adapter.
    pub const ALL: &[Self] = &[
        define_staged([64, 64, 16], [1, 1]),
        define_staged([128, 128, 16], [2, 2]),
        define_staged([128, 64, 16], [2, 1]),
        define_staged([128, 32, 32], [1, 1]),
        define_staged([32, 32, 64], [1, 1]),
        define_staged([16, 16, 128], [1, 1]),
        Self { method: Method::Broadcast, size: [64, 32] },
        Self { method: Method::Broadcast, size: [32, 64] },
        Self { method: Method::Broadcast, size: [32, 32] },
        Self { method: Method::Broadcast, size: [16, 32] },
        Self { method: Method::Direct, size: [16, 32] },
        Self { method: Method::Direct, size: [1, 32] },
        define_cooperative([128, 128, 32]),
        define_cooperative([64, 64, 64]),
        define_cooperative([32, 32, 128]),
    ];

    /// How the tile loads its operands: `staged`, `broadcast`, `direct` or `cooperative`.
    pub fn kind(&self) -> &'static str {
        match self.method {
            Method::Staged { .. } => "staged",
            Method::Broadcast => "broadcast",
            Method::Direct => "direct",
            Method::Cooperative { .. } => "cooperative",
        }
    }

    /// Whether operands pass through workgroup memory, and all loads and stores are vectors.
    pub(super) fn is_staged(&self) -> bool {
        matches!(self.method, Method::Staged { .. } | Method::Cooperative { .. })
    }

    pub(super) fn is_cooperative(&self) -> bool {
        matches!(self.method, Method::Cooperative { .. })
    }

    /// The length of a block of k, for operands whose addresses are linear within segments of `k_segment`.
    pub(super) fn get_block_k(&self, k_segment: usize) -> usize {
        match self.method {
            Method::Staged { block_k, .. } | Method::Cooperative { block_k } => block_k,
            Method::Broadcast | Method::Direct => find_largest_divisor(k_segment, 64),
        }
    }

    /// The number of thread slices that divide a block's k. Tiles of equal kind and slice count are bitwise equivalent.
    pub(super) fn count_slices(&self) -> usize {
        let Method::Staged { thread_blocks: [m, n], .. } = self.method else { return 1 };
        DEFAULT_WORKGROUP_SIZE * 16 * m * n / (self.size[0] * self.size[1])
    }

    /// The clock cycles that a compute unit spends on one k of one tile. A convolution's loads cost more, because of
    /// their address arithmetic.
    pub(super) fn estimate_cycles_per_k(&self, is_convolution: bool) -> f64 {
        let [m, n] = self.size.map(|size| size as f64);
        let load_cycles = (m + n) / if is_convolution { 8.0 } else { 16.0 };
        match self.method {
            // Multiply-adds, reads of workgroup memory, and reads of device memory.
            Method::Staged { thread_blocks, .. } => {
                let reads_per_block: f64 = thread_blocks.iter().map(|&blocks| 1.0 / blocks as f64).sum();
                m * n / 128.0 * (0.9 + 0.4 * reads_per_block) + load_cycles
            }
            Method::Cooperative { .. } => m * n / 1024.0 + 2.0 * load_cycles,
            // On a CPU, a gather across the lanes takes as long as about forty multiplications.
            Method::Broadcast => m * n / 8.0 + 5.0 * (m + n),
            Method::Direct => m * n / 8.0 + 16.0 * m + 5.0 * n,
        }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}x{}", self.kind(), self.size[0], self.size[1])?;
        match self.method {
            Method::Staged { block_k, .. } | Method::Cooperative { block_k } => write!(f, "x{block_k}"),
            Method::Broadcast | Method::Direct => Ok(()),
        }
    }
}

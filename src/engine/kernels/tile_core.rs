//! Adapts a matmul tile to a target: whether it is supported, and its shader's constants and workgroup memory.

use minijinja::{Value, context};

use super::tile::Method;
use super::{
    DEFAULT_WORKGROUP_SIZE, KernelVariant, Precision, ShaderFile, Target, Tile, WorkgroupArray, find_largest_divisor,
    wgsl,
};

/// The part of a matmul kernel that depends on its tile.
pub(super) struct TileCore {
    pub templates: Vec<ShaderFile>,
    pub constants: Value,
    pub threads: usize,
    pub workgroup_arrays: Vec<WorkgroupArray>,
}

/// On a software adapter, matmuls below this FLOP count get a short shader, because compilation dominates their time.
const MIN_UNROLLED_FLOPS: u64 = 5_000_000;
/// The workgroup size of the tiles for software adapters, which is the width of their subgroups.
const SOFTWARE_THREADS: usize = 8;

impl Tile {
    /// Whether `target` has the features and the workgroup memory that this tile needs.
    pub fn is_supported_by(&self, target: &Target) -> bool {
        match self.method {
            Method::Direct => true,
            Method::Broadcast => target.subgroup_width == Some(SOFTWARE_THREADS as u32),
            Method::Cooperative { .. } if target.precision != Precision::F16 || target.matrix_units.is_none() => false,
            _ => {
                let arrays = self.build_core(target, [true; 2], 1, 0).workgroup_arrays;
                arrays.iter().map(|array| array.bytes).sum::<usize>() <= target.max_workgroup_bytes
            }
        }
    }

    /// The candidates for a matmul of `flops`. If all preferred tiles are excluded, a slower kind is the fallback.
    pub(super) fn list_candidates(target: &Target, flops: u64) -> Vec<Self> {
        if let Some(forced) = target.tile {
            return vec![forced];
        }
        let is_excluded = |tile: &Self| target.excluded_variants.contains(KernelVariant::Tile(*tile, target.precision));
        let mut tiles: Vec<_> =
            Self::ALL.iter().copied().filter(|tile| tile.is_supported_by(target) && !is_excluded(tile)).collect();
        let Some(first) = tiles.first().copied() else { return vec![Self::ALL[0]] };
        let has_preferred = tiles.iter().any(|tile| tile.is_preferred_by(target, flops));
        tiles.retain(
            |tile| if has_preferred { tile.is_preferred_by(target, flops) } else { tile.kind() == first.kind() },
        );
        tiles
    }

    /// Whether this tile is of the fastest kind for `target` at `flops`.
    fn is_preferred_by(&self, target: &Target, flops: u64) -> bool {
        let has_matrix_units = target.precision == Precision::F16 && target.matrix_units.is_some();
        match self.method {
            Method::Broadcast | Method::Direct => {
                target.is_software && (flops >= MIN_UNROLLED_FLOPS || self.size[0] * self.size[1] <= 1024)
            }
            Method::Staged { .. } => !target.is_software && !has_matrix_units,
            Method::Cooperative { .. } => !target.is_software,
        }
    }

    /// `is_k_contiguous` is the layout of A and of B.
    pub(super) fn build_core(
        &self,
        target: &Target,
        is_k_contiguous: [bool; 2],
        block_k: usize,
        flops: u64,
    ) -> TileCore {
        match self.method {
            Method::Staged { block_k, thread_blocks } => {
                // One vector of padding per row avoids bank conflicts between writes along k.
                let panels = self.size.map(|size| [block_k, size / 4 + 1]);
                let (staging, length) = self.lay_out_panels(panels, is_k_contiguous, block_k);
                let slice_count = self.count_slices();
                let reduction_length = if slice_count > 1 { 4 * DEFAULT_WORKGROUP_SIZE } else { 0 };
                TileCore {
                    templates: vec![wgsl::MATMUL_STAGED, wgsl::BLOCK_PRODUCT, wgsl::MATMUL_REGISTERS],
                    constants: context! {
                        THREAD_BLOCKS_M => thread_blocks[0], THREAD_BLOCKS_N => thread_blocks[1],
                        SLICE_COUNT => slice_count, STEP_COUNT => block_k / 4 / slice_count, ..staging
                    },
                    threads: DEFAULT_WORKGROUP_SIZE,
                    workgroup_arrays: vec![WorkgroupArray::for_vectors(length.max(reduction_length))],
                }
            }
            Method::Cooperative { block_k } => self.build_cooperative_core(target, is_k_contiguous, block_k),
            Method::Broadcast | Method::Direct => {
                let minimizes_code_size = target.is_software && flops < MIN_UNROLLED_FLOPS;
                let rows_per_load = if self.method == Method::Broadcast { SOFTWARE_THREADS } else { 1 };
                let thread_n = self.size[1] / SOFTWARE_THREADS;
                TileCore {
                    templates: vec![wgsl::MATMUL_DIRECT],
                    constants: context! {
                        THREAD_N => thread_n, VECTORS_N => thread_n / 4,
                        ROWS_PER_LOAD => rows_per_load, LOAD_COUNT => self.size[0] / rows_per_load,
                        STEP_K => find_largest_divisor(block_k, if minimizes_code_size { 1 } else { 4 }),
                        ROWS_PER_STORE => if minimizes_code_size { 1 } else { self.size[0].min(16 / thread_n) },
                    },
                    threads: SOFTWARE_THREADS,
                    workgroup_arrays: Vec::new(),
                }
            }
        }
    }

    fn build_cooperative_core(&self, target: &Target, is_k_contiguous: [bool; 2], block_k: usize) -> TileCore {
        let units = target.matrix_units.expect("a cooperative tile requires target.matrix_units");
        // Two vectors of padding per row avoid bank conflicts between reads, and keep rows aligned to 16 bytes.
        let panels = self.size.map(|size| [size, block_k / 4 + 2]);
        let (staging, length) = self.lay_out_panels(panels, is_k_contiguous, block_k);

        // Each subgroup's region of the tile is as close to square as possible.
        let (mut fragments, mut subgroup_count) = (self.size.map(|size| size / units.fragment_size), 1);
        while subgroup_count < (DEFAULT_WORKGROUP_SIZE / units.subgroup_width).min(8) && fragments != [1, 1] {
            fragments[usize::from(fragments[1] >= fragments[0])] /= 2;
            subgroup_count *= 2;
        }
        let strip_fragments = fragments[1].min(32 / units.fragment_size);
        let (strip_rows, strip_vectors) =
            (subgroup_count * units.fragment_size, strip_fragments * units.fragment_size / 4);
        let (step_count, result_length) = (block_k / units.fragment_size, strip_rows * (strip_vectors + 1));
        // Only Metal and software adapters have 8x8 fragments.
        let (elements_per_vector, [operand_type, result_type]) =
            if units.fragment_size == 8 { (4, ["f16", "f32"]) } else { (1, ["vec4h", "vec4f"]) };
        TileCore {
            templates: vec![wgsl::MATMUL_STAGED, wgsl::MATMUL_COOPERATIVE],
            constants: context! {
                fragment_type => format!("coop_mat{0}x{0}", units.fragment_size), FRAGMENT_SIZE => units.fragment_size,
                FRAGMENTS_M => fragments[0], FRAGMENTS_N => fragments[1], SUBGROUP_COUNT => subgroup_count,
                STEP_COUNT => step_count, STEP_UNROLL_FACTOR => if target.is_software { 1 } else { step_count },
                ELEMENTS_PER_VECTOR => elements_per_vector,
                STRIP_FRAGMENTS => strip_fragments, STRIP_STRIDE => strip_vectors + 1,
                STORE_COUNT => (strip_rows * strip_vectors).div_ceil(DEFAULT_WORKGROUP_SIZE), ..staging
            },
            threads: DEFAULT_WORKGROUP_SIZE,
            workgroup_arrays: vec![
                WorkgroupArray { name: "workgroup_operands", element_type: operand_type, bytes: 8 * length },
                WorkgroupArray { element_type: result_type, ..WorkgroupArray::for_vectors(result_length) },
            ],
        }
    }

    /// The constants of matmul_staged.wgsl for panels of `[rows, stride]`, and their total length in vectors.
    fn lay_out_panels(&self, panels: [[usize; 2]; 2], is_k_contiguous: [bool; 2], block_k: usize) -> (Value, usize) {
        let [length_a, length_b] = panels.map(|[rows, stride]| rows * stride);
        let [fetch_count_a, fetch_count_b] = self.size.map(|size| size * block_k / 4 / DEFAULT_WORKGROUP_SIZE);
        let count_squares = |operand: usize| match self.is_cooperative() && !is_k_contiguous[operand] {
            true => [fetch_count_a, fetch_count_b][operand] / 4,
            false => 0,
        };
        let constants = context! {
            IS_A_K_CONTIGUOUS => is_k_contiguous[0], IS_B_K_CONTIGUOUS => is_k_contiguous[1],
            STRIDE_A => panels[0][1], STRIDE_B => panels[1][1], OFFSET_B => length_a,
            FETCH_COUNT_A => fetch_count_a, FETCH_COUNT_B => fetch_count_b,
            SQUARE_COUNT_A => count_squares(0), SQUARE_COUNT_B => count_squares(1),
        };
        (constants, length_a + length_b)
    }
}

//! The matmul kernel, and the selection of its tile and its split-K count.

use minijinja::context;

use super::{Address, Index, Kernel, KernelVariant, Port, Precision, Target, Tile, wgsl};

/// The maximum number of variants that autotuning times in addition to the cost model's selection.
const MAX_ALTERNATIVES: usize = 4;

type Locate<'a> = Box<dyn Fn(Index, Index, Index) -> Address + 'a>;

/// One input of a matmul.
pub struct Operand<'a> {
    /// m for A, and n for B.
    pub size: usize,
    /// Maps a group, an m or n index, and a k index to the element's address.
    pub locate: Locate<'a>,
    /// Whether k is the contiguous axis in memory, rather than m or n.
    pub is_k_contiguous: bool,
}

impl Operand<'_> {
    /// A row-major `[groups, size, k]` tensor, or a `[groups, k, size]` one if not `is_k_contiguous`.
    pub fn dense(size: usize, k: usize, is_k_contiguous: bool) -> Self {
        let locate = move |group: Index, index: Index, k_index: Index| {
            (group * (size * k) + if is_k_contiguous { index * k + k_index } else { k_index * size + index }).into()
        };
        Self { size, locate: Box::new(locate), is_k_contiguous }
    }
}

/// A batch of matmuls with arbitrary addressing: `C[g, m, n] = sum over k of A[g, m, k] B[g, n, k]`.
pub struct Matmul<'a> {
    pub name: &'static str,
    pub group_count: usize,
    pub k: usize,
    /// Addresses are linear in k within segments of this length.
    pub k_segment: usize,
    pub a: Operand<'a>,
    pub b: Operand<'a>,
    /// Maps a group, a row and a column to the result's address.
    pub locate_result: Locate<'a>,
    pub result_len: usize,
}

/// A candidate configuration of the kernel.
#[derive(Clone, Copy)]
struct Tiling {
    tile: Tile,
    /// Whether the tile computes the transposed product, with A and B swapped.
    is_transposed: bool,
    /// The length of k that one workgroup sums. With split-K it is less than all of k.
    split_k: usize,
}

impl<'a> Matmul<'a> {
    /// A matmul with a row-major `[group_count, m, n]` result.
    pub fn new(name: &'static str, group_count: usize, a: Operand<'a>, b: Operand<'a>, k: usize) -> Self {
        let shape = [group_count, a.size, b.size];
        let locate_result = Box::new(move |group, row, column| Index::join([group, row, column], &shape).into());
        Self { name, group_count, k, k_segment: k, a, b, locate_result, result_len: shape.iter().product() }
    }

    /// The kernel for `target` and its split count. The caller sums its `[split_count, result_len]` output.
    pub fn select_kernel(&self, target: &Target) -> (Kernel, usize) {
        let mut tilings = self.list_tilings(target);
        tilings.sort_by_cached_key(|tiling| self.estimate_cycles(target, tiling) as u64);
        let best = tilings[0];
        // An alternative must add the products in the same order, and so keeps the split.
        let mut alternatives: Vec<Tiling> = Vec::new();
        for tiling @ &Tiling { tile, is_transposed, .. } in &tilings {
            let is_listed = |other: &Tiling| (other.tile, other.is_transposed) == (tile, is_transposed);
            let is_block_aligned =
                best.split_k >= self.k || best.split_k.is_multiple_of(tile.get_block_k(self.k_segment));
            let has_same_order = is_block_aligned && tile.count_slices() == best.tile.count_slices();
            if target.tile.is_none() && has_same_order && !is_listed(&best) && !alternatives.iter().any(is_listed) {
                alternatives.push(Tiling { split_k: best.split_k, ..*tiling });
            }
        }
        let alternatives =
            alternatives.iter().take(MAX_ALTERNATIVES).map(|tiling| self.build_kernel(target, tiling)).collect();
        (Kernel { alternatives, ..self.build_kernel(target, &best) }, self.k.div_ceil(best.split_k))
    }

    fn build_kernel(&self, target: &Target, tiling @ &Tiling { tile, is_transposed, split_k }: &Tiling) -> Kernel {
        let (a, b) = if is_transposed { (&self.b, &self.a) } else { (&self.a, &self.b) };
        let (block_k, split_count) = (tile.get_block_k(self.k_segment), self.k.div_ceil(split_k));
        let (block_count, width) = (self.k.div_ceil(block_k), if tile.is_staged() { 4 } else { 1 });
        let group = Index::variable("group", self.group_count);

        let mut block_conditions = Vec::new();
        let mut build_load = |name, operand: &Operand, other: &Operand, block_count: usize| {
            // A vector's components are contiguous in memory.
            let [size_width, k_width] = if operand.is_k_contiguous { [1, width] } else { [width, 1] };
            let mut port = Port::with_width(name, &["group", "index", "block", "offset"], width, |component| {
                let index =
                    Index::variable("index", operand.size.div_ceil(size_width)) * size_width + component % size_width;
                let offset = Index::variable("offset", block_k / k_width) * k_width + component % k_width;
                let k = Index::variable("block", block_count) * block_k + offset;
                (operand.locate)(group.clone(), index, k.clone()).with_condition(k, self.k)
            });
            // With a partial last block, a staged tile's two ports for an operand can differ in their conditions.
            if !tile.is_staged() || self.k.is_multiple_of(block_k) {
                let hoisted = Address::hoist_shared_conditions(&mut port.addresses, &["index", "offset"]);
                block_conditions.extend(hoisted.format_condition());
            }
            // Every tile along the other operand loads this one again, and so does every tap of a filter.
            let prefers_half_copy = tile.is_cooperative() && (other.size > 64 || self.k_segment != self.k);
            Port { rounds_to_half: target.precision == Precision::F16, prefers_half_copy, ..port }
        };
        let mut build_loads = |mut names: [&'static str; 2], block_count| {
            names.rotate_left(usize::from(is_transposed));
            [build_load(names[0], &self.a, &self.b, block_count), build_load(names[1], &self.b, &self.a, block_count)]
        };
        let loads = match tile.is_staged() {
            true => {
                let unchecked_loads = build_loads(["load_a", "load_b"], (self.k / block_k).max(1));
                unchecked_loads
                    .into_iter()
                    .chain(build_loads(["load_a_checked", "load_b_checked"], block_count))
                    .collect()
            }
            false => build_loads(["load_a", "load_b"], block_count).into(),
        };
        block_conditions.sort();
        block_conditions.dedup();
        let condition = if block_conditions.is_empty() { "true".into() } else { block_conditions.join(" & ") };

        let store = Port::with_width("store", &["split", "group", "row", "column"], width, |component| {
            let row = Index::variable("row", a.size);
            let column = Index::variable("column", b.size.div_ceil(width)) * width + component;
            let [m, n] = if is_transposed { [column.clone(), row] } else { [row, column.clone()] };
            let mut address = (self.locate_result)(group.clone(), m, n).with_condition(column, b.size);
            address.index = Index::variable("split", split_count) * self.result_len + address.index;
            address
        });

        let core = tile.build_core(target, [a.is_k_contiguous, b.is_k_contiguous], block_k, self.count_flops());
        let ([tile_m, tile_n], [tile_count_m, tile_count_n]) = (tile.size, self.count_tiles(tiling));
        let transposition = if is_transposed { ", transposed" } else { "" };
        let splits = if split_count > 1 { format!(", {split_count} splits") } else { String::new() };
        let (name, k) = (self.name, self.k);
        let kernel = Kernel::new(
            format!("{name} {}x{}x{k} ({tile}{transposition}{splits})", self.group_count * self.a.size, self.b.size),
            &[&[wgsl::OPERAND, wgsl::MATMUL][..], &core.templates].concat(),
            self.group_count * tile_count_m * tile_count_n * split_count,
            loads,
            store,
        );
        Kernel {
            constants: context! {
                is_half => target.precision == Precision::F16,
                nonzero_block_condition => condition, GROUP_COUNT => self.group_count,
                TILE_M => tile_m, TILE_N => tile_n, BLOCK_K => block_k, ..core.constants
            },
            sizes: vec![
                ("M", a.size),
                ("N", b.size),
                ("TILE_COUNT_M", tile_count_m),
                ("TILE_COUNT_N", tile_count_n),
                ("BLOCK_COUNT", block_count),
                ("BLOCKS_PER_SPLIT", split_k.div_ceil(block_k)),
            ],
            workgroup_size: core.threads,
            workgroup_arrays: core.workgroup_arrays,
            uses_subgroups: tile.is_cooperative(),
            is_tiled: true,
            flops: self.count_flops(),
            variant: Some(KernelVariant::Tile(tile, target.precision)),
            ..kernel
        }
    }

    fn list_tilings(&self, target: &Target) -> Vec<Tiling> {
        let mut tilings = Vec::new();
        for tile in Tile::list_candidates(target, self.count_flops()) {
            // A staged tile stores vectors along n, which a transposition would scatter.
            for is_transposed in [false, true].into_iter().take(if tile.is_staged() { 1 } else { 2 }) {
                let unsplit = Tiling { tile, is_transposed, split_k: self.k };
                tilings.extend(self.list_split_counts(target, &unsplit).into_iter().map(|split_count| Tiling {
                    split_k: self.k.div_ceil(split_count).next_multiple_of(tile.get_block_k(self.k_segment)),
                    ..unsplit
                }));
            }
        }
        tilings
    }

    /// Split-K: a matmul with a large k and few tiles is partitioned along k, so that it saturates the adapter.
    fn list_split_counts(&self, target: &Target, unsplit: &Tiling) -> Vec<usize> {
        /// Below this k, summing the splits costs more than splitting saves.
        const MIN_K: usize = 512;
        const MIN_SPLIT_K: usize = 128;
        const CACHED_K: usize = 512;
        // A weight gradient reads both operands with a stride. On a CPU, each of its splits must fit in the cache.
        let is_cache_bound = target.is_software && !self.a.is_k_contiguous && !self.b.is_k_contiguous;
        let min_count = self.k.div_ceil(if is_cache_bound { CACHED_K } else { Target::MAX_LOOP_ITERATIONS });
        let max_count = if self.k < MIN_K { 1 } else { self.k / MIN_SPLIT_K };
        let tile_count = self.group_count * self.count_tiles(unsplit).iter().product::<usize>();
        let saturating_count = (target.count_saturating_workgroups() / tile_count).clamp(1, max_count);
        let counts = match target.split_count {
            Some(forced) => vec![forced],
            None if target.is_software => vec![saturating_count],
            None => (0..=saturating_count.ilog2()).rev().map(|shift| saturating_count >> shift).collect(),
        };
        counts.into_iter().map(|count| count.max(min_count)).collect()
    }

    fn estimate_cycles(&self, target: &Target, tiling @ &Tiling { tile, split_k, .. }: &Tiling) -> f64 {
        /// The latency of a load from device memory.
        const LATENCY_CYCLES: f64 = 600.0;
        /// The cost of one more dependency level: a barrier, a launch, and a kernel's first loads.
        const LEVEL_CYCLES: f64 = 8000.0;
        const BYTES_PER_UNIT_CYCLE: f64 = 8.0;
        const MAX_TINY_FLOPS: u64 = 400_000;
        let split_count = self.k.div_ceil(split_k);
        let workgroups = self.group_count * self.count_tiles(tiling).iter().product::<usize>() * split_count;
        let workgroup_cycles = tile.estimate_cycles_per_k(self.k_segment != self.k) * split_k as f64;
        if target.is_software {
            // Launch overhead dominates a tiny matmul in any tile, and the smallest tile compiles fastest.
            let is_tiny = self.count_flops() < MAX_TINY_FLOPS;
            let compilation_cycles = if is_tiny { 1e4 * tile.size.iter().product::<usize>() as f64 } else { 0.0 };
            return workgroups as f64 * workgroup_cycles + compilation_cycles;
        }
        // A compute unit runs its workgroups concurrently, but each block waits for its loads.
        let throughput_cycles = (workgroups as f64 / target.compute_units as f64).max(1.0) * workgroup_cycles;
        let latency_cycles = split_k.div_ceil(tile.get_block_k(self.k_segment)) as f64 * LATENCY_CYCLES;
        let summing_cycles = LEVEL_CYCLES
            + (8 * split_count * self.result_len) as f64 / BYTES_PER_UNIT_CYCLE / target.compute_units as f64;
        throughput_cycles.hypot(latency_cycles) + if split_count > 1 { summing_cycles } else { 0.0 }
    }

    fn count_flops(&self) -> u64 {
        2 * (self.group_count * self.a.size * self.b.size) as u64 * self.k as u64
    }

    /// The number of tiles in one group, along m and along n.
    fn count_tiles(&self, &Tiling { tile, is_transposed, .. }: &Tiling) -> [usize; 2] {
        let sizes = if is_transposed { [self.b.size, self.a.size] } else { [self.a.size, self.b.size] };
        [0, 1].map(|axis| sizes[axis].div_ceil(tile.size[axis]))
    }
}

//! The properties of an adapter that determine which kernel variants are selected.

use super::{KernelVariant, KernelVariants, Precision, ReductionLayout, Tile};
use crate::gpu::{Adapter, AdapterKind, MatrixUnits};

/// The kind of adapter to compile for, and any variants that are forced rather than selected.
///
/// The selection depends only on the target and on shapes, so a graph's results are bitwise reproducible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Whether shaders run on the CPU, where barriers are expensive and a few workgroups occupy all cores.
    pub is_software: bool,
    /// Whether this describes a GPU other than the open one. Its plans can be inspected, but running them does nothing.
    pub is_plan_only: bool,
    /// The estimated number of compute units (SMs, CUs or cores).
    pub compute_units: usize,
    /// The maximum number of storage buffers that one shader binds.
    pub max_buffers: usize,
    /// The maximum size of one shader's workgroup memory.
    pub max_workgroup_bytes: usize,
    /// The maximum FLOP count of one dispatch. A larger one is split to avoid the driver's watchdog timeout.
    pub max_dispatch_work: u64,
    /// Whether independent steps may share a dispatch.
    pub merges_steps: bool,
    /// Whether shaders can use subgroup operations.
    pub has_subgroups: bool,
    /// The subgroup width, if the adapter has a fixed one.
    pub subgroup_width: Option<u32>,
    /// Whether the adapter can round to f16.
    pub has_f16: bool,
    /// The adapter's cooperative matrices, if it has any that kernels can use.
    pub matrix_units: Option<MatrixUnits>,
    /// The precision of matmul and convolution operands.
    pub precision: Precision,
    /// Forces every matmul and convolution to use this tile.
    pub tile: Option<Tile>,
    /// Forces every row kernel to use this layout.
    pub reduction_layout: Option<ReductionLayout>,
    /// Keeps naga's bounds, loop and division checks in built-in shaders too.
    pub forces_runtime_checks: bool,
    /// Forces this split count on matmuls and sums, or the nearest that their reduction length allows.
    pub split_count: Option<usize>,
    /// The variants that are selected only if their kernel has no alternative.
    pub excluded_variants: KernelVariants,
}

/// A vendor of laptop GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Vendor {
    /// A GeForce RTX under Vulkan
    Nvidia,
    /// An RDNA 3 GPU under Vulkan
    Radeon,
    /// An Arc or Iris Xe GPU under Vulkan
    Intel,
    /// An M-series GPU under Metal
    Apple,
}

impl Default for Target {
    /// A GPU with WebGPU's default limits and no optional feature.
    fn default() -> Self {
        Self {
            is_software: false,
            is_plan_only: false,
            compute_units: Self::LAPTOP_COMPUTE_UNITS,
            max_buffers: 8,
            max_workgroup_bytes: 16 << 10,
            max_dispatch_work: Self::MAX_INTEGRATED_WORK,
            merges_steps: true,
            has_subgroups: false,
            subgroup_width: None,
            has_f16: false,
            matrix_units: None,
            precision: Precision::F32,
            tile: None,
            reduction_layout: None,
            forces_runtime_checks: false,
            split_count: None,
            excluded_variants: KernelVariants::default(),
        }
    }
}

impl Target {
    const LAPTOP_COMPUTE_UNITS: usize = 32;
    /// More bindings would save few dispatches, and make shaders slow to compile.
    const MAX_BUFFERS: usize = 256;
    /// Windows resets a driver after 2 s. These FLOP counts take 1 s on an integrated GPU at 25 GFLOP/s, and on a
    /// discrete one at 250 GFLOP/s.
    const MAX_INTEGRATED_WORK: u64 = 25_000_000_000;
    const MAX_DISCRETE_WORK: u64 = 250_000_000_000;

    /// Mesa 22's software driver silently ends all loops after 65,535 iterations of one invocation, so no
    /// single loop may exceed this count.
    pub(super) const MAX_LOOP_ITERATIONS: usize = 8192;

    /// The target for `adapter`, with no variant forced.
    pub fn from_adapter(adapter: &Adapter) -> Self {
        Self {
            is_software: adapter.kind == AdapterKind::Software,
            compute_units: Self::estimate_compute_units(adapter.kind, &adapter.name),
            max_buffers: adapter.max_storage_buffers.min(Self::MAX_BUFFERS),
            max_workgroup_bytes: adapter.max_workgroup_bytes,
            max_dispatch_work: match adapter.kind {
                AdapterKind::Discrete | AdapterKind::Software => Self::MAX_DISCRETE_WORK,
                AdapterKind::Integrated | AdapterKind::Other => Self::MAX_INTEGRATED_WORK,
            },
            has_subgroups: adapter.has_subgroups,
            subgroup_width: adapter.subgroup_width,
            has_f16: adapter.has_f16,
            matrix_units: adapter.matrix_units,
            ..Self::default()
        }
    }

    /// The target of a recent laptop GPU by `vendor`.
    pub fn for_vendor(vendor: Vendor) -> Self {
        let build_units = |size, subgroup_width| Some(MatrixUnits { fragment_size: size, subgroup_width });
        let (max_buffers, workgroup_kib, max_dispatch_work, subgroup_width, matrix_units) = match vendor {
            Vendor::Nvidia => (Self::MAX_BUFFERS, 48, Self::MAX_DISCRETE_WORK, Some(32), build_units(16, 32)),
            Vendor::Radeon => (Self::MAX_BUFFERS, 64, Self::MAX_DISCRETE_WORK, None, build_units(16, 64)),
            Vendor::Intel => (Self::MAX_BUFFERS, 32, Self::MAX_INTEGRATED_WORK, None, None),
            Vendor::Apple => (28, 32, Self::MAX_INTEGRATED_WORK, None, build_units(8, 32)),
        };
        Self {
            max_buffers,
            max_workgroup_bytes: workgroup_kib << 10,
            max_dispatch_work,
            has_subgroups: true,
            subgroup_width,
            has_f16: true,
            matrix_units,
            ..Self::default()
        }
    }

    /// The number of workgroups that saturates the adapter.
    pub(super) fn count_saturating_workgroups(&self) -> usize {
        2 * self.compute_units
    }

    /// wgpu does not report the count. An overestimate slows a small GPU slightly, and an underestimate leaves most
    /// of a large one idle, so a discrete GPU counts as large unless `name` indicates a laptop model.
    fn estimate_compute_units(kind: AdapterKind, name: &str) -> usize {
        let is_mobile_model = |word: &str| word.starts_with(char::is_numeric) && word.ends_with(['M', 'S']);
        let is_mobile = |word: &str| ["Laptop", "Mobile", "Max-Q"].contains(&word) || is_mobile_model(word);
        match kind {
            AdapterKind::Software => 8,
            AdapterKind::Integrated => Self::LAPTOP_COMPUTE_UNITS,
            _ if name.split_whitespace().any(is_mobile) => Self::LAPTOP_COMPUTE_UNITS,
            _ => 128,
        }
    }
}

impl KernelVariant {
    /// A copy of `target` that forces this variant on every kernel of its family.
    pub fn apply_to(self, target: &Target) -> Target {
        match self {
            Self::Tile(tile, precision) => Target { tile: Some(tile), precision, ..*target },
            Self::ReductionLayout(layout) => Target { reduction_layout: Some(layout), ..*target },
            Self::Named(_) => *target,
            Self::OverflowDetection => Target { precision: Precision::F16, ..*target },
        }
    }

    pub(in crate::engine) fn is_forced_on(self, target: &Target) -> bool {
        !matches!(self, Self::Named(_)) && Target { precision: target.precision, ..self.apply_to(target) } == *target
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_discrete_gpu_without_a_laptops_name_counts_as_large() {
        let is_large = |kind, name| Target::estimate_compute_units(kind, name) > Target::LAPTOP_COMPUTE_UNITS;
        assert!(is_large(AdapterKind::Discrete, "NVIDIA H100 80GB HBM3"));
        assert!(is_large(AdapterKind::Discrete, "AMD Radeon RX 7900 XTX (RADV NAVI31)"));
        assert!(!is_large(AdapterKind::Discrete, "NVIDIA GeForce RTX 4060 Laptop GPU"));
        assert!(!is_large(AdapterKind::Discrete, "AMD Radeon RX 7600S (RADV NAVI33)"));
        assert!(!is_large(AdapterKind::Integrated, "Apple M3"));
    }
}

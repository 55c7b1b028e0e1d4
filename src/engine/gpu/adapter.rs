//! Adapter enumeration, capabilities and selection.

use std::fmt;
use std::path::Path;

use super::AdapterKind;
use super::slurm::{Allocation, NVIDIA_DIRECTORY, PciDevice, Selection};
use crate::{Error, Result};

const BACKENDS: wgpu::Backends = wgpu::Backends::VULKAN.union(wgpu::Backends::METAL).union(wgpu::Backends::DX12);
/// If this variable is 1, every adapter has WebGPU's default limits and no optional features.
const BASELINE_VARIABLE: &str = "SEMCAST_PLAIN";

/// Hardware that multiplies small square f16 matrices with f32 accumulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixUnits {
    /// The row and column count of a matrix fragment: 16 or 8.
    pub fragment_size: usize,
    /// The maximum number of threads that share a fragment.
    pub subgroup_width: usize,
}

/// A GPU, or a software driver that emulates one.
#[derive(Clone, Debug)]
pub struct Adapter {
    /// The name that the driver reports.
    pub name: String,
    /// Its type, which determines its rank.
    pub kind: AdapterKind,
    /// Vulkan, Metal or DX12.
    pub backend: &'static str,
    /// The driver and its version, if the back end reports them.
    pub driver: String,
    /// The maximum size of one buffer, and so of one tensor.
    pub max_buffer_bytes: u64,
    /// The maximum number of storage buffers that one shader can bind.
    pub max_storage_buffers: usize,
    /// The maximum size of one shader's workgroup memory.
    pub max_workgroup_bytes: usize,
    /// Whether shaders can use subgroup operations.
    pub has_subgroups: bool,
    /// The width of a subgroup, if subgroups are supported and have only one width.
    pub subgroup_width: Option<u32>,
    /// Whether shaders can use f16.
    pub has_f16: bool,
    /// Its cooperative matrices, if it has a shape that kernels can use.
    pub matrix_units: Option<MatrixUnits>,
    /// Whether it supports timestamp queries. Without them, timing uses the host's clock.
    pub has_timestamps: bool,
    /// The memory limit in bytes that applies unless one is set, for drivers that page instead of failing allocations.
    pub default_memory_limit: Option<u64>,
    pub(super) raw: wgpu::Adapter,
    /// The features and limits that a device may request.
    pub(super) features: wgpu::Features,
    pub(super) limits: wgpu::Limits,
}

impl Adapter {
    /// Every adapter on this machine, best first. Inside a Slurm job, the GPUs of other jobs are omitted.
    pub fn list_all() -> Vec<Self> {
        Self::list_allocated().0
    }

    /// Also returns the error message that applies if no adapter may be the default.
    fn list_allocated() -> (Vec<Self>, Option<String>) {
        let adapters = Self::enumerate();
        let Some(allocation) = Allocation::from_environment(|name| std::env::var(name).ok()) else {
            return (adapters, None);
        };
        let identify = |adapter: &Self| {
            let info = adapter.raw.get_info();
            PciDevice { kind: adapter.kind, vendor: info.vendor, bus_id: info.device_pci_bus_id }
        };
        let devices: Vec<_> = adapters.iter().map(identify).collect();
        let Selection { indices, error } = allocation.select(&devices, Path::new(NVIDIA_DIRECTORY));
        (indices.into_iter().map(|index| adapters[index].clone()).collect(), error)
    }

    fn enumerate() -> Vec<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends: BACKENDS,
            flags: wgpu::InstanceFlags::empty().with_env(),
            backend_options: wgpu::BackendOptions::from_env_or_default(),
            // Many drivers page instead of failing an allocation. An early error lets the caller use smaller batches.
            memory_budget_thresholds: wgpu::MemoryBudgetThresholds {
                for_resource_creation: Some(95),
                for_device_loss: None,
            },
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let raw_adapters = pollster::block_on(instance.enumerate_adapters(BACKENDS));
        let mut adapters: Vec<_> = raw_adapters.into_iter().map(Self::from_wgpu).collect();
        // Vulkan ranks before DX12, because DX12's default shader compiler is slow.
        adapters.sort_by_key(|adapter| (adapter.kind, adapter.raw.get_info().backend == wgpu::Backend::Dx12));
        adapters
    }

    /// The best adapter, or the one that `selector` identifies: an index into [`Adapter::list_all`], or a
    /// substring of its name.
    pub fn choose(selector: Option<&str>) -> Result<Self> {
        let (mut adapters, error) = Self::list_allocated();
        if let Some(error) = error.filter(|_| selector.is_none() || adapters.is_empty()) {
            return Err(Error::Device(error));
        }
        if adapters.is_empty() {
            return Err(Error::Device(
                "no Vulkan, Metal or DX12 adapter found. Install your GPU's driver, or on Linux Mesa's software one \
                 (Debian and Ubuntu: apt install mesa-vulkan-drivers libvulkan1)"
                    .into(),
            ));
        }
        let Some(selector) = selector else { return Ok(adapters.remove(0)) };
        // A single digit is always an index: as a substring of a name it would match by accident.
        let substring = selector.to_lowercase();
        let matches_name = |adapter: &Self| substring.len() > 1 && adapter.name.to_lowercase().contains(&substring);
        let index = selector.parse().ok().filter(|&index| index < adapters.len());
        let Some(index) = index.or_else(|| adapters.iter().position(matches_name)) else {
            let list: String = (0..).zip(&adapters).map(|(index, adapter)| format!("\n  {index}  {adapter}")).collect();
            return Err(Error::Setting(format!("no device matches `{selector}`; the devices are:{list}")));
        };
        Ok(adapters.remove(index))
    }

    fn from_wgpu(raw: wgpu::Adapter) -> Self {
        let (info, is_baseline) =
            (raw.get_info(), std::env::var_os(BASELINE_VARIABLE).is_some_and(|value| value == "1"));
        let (features, limits) = if is_baseline { Default::default() } else { (raw.features(), raw.limits()) };
        let has_fixed_width =
            features.contains(wgpu::Features::SUBGROUP) && info.subgroup_min_size == info.subgroup_max_size;
        Self {
            kind: match info.device_type {
                wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
                wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
                wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => AdapterKind::Other,
                wgpu::DeviceType::Cpu => AdapterKind::Software,
            },
            backend: match info.backend {
                wgpu::Backend::Metal => "Metal",
                wgpu::Backend::Dx12 => "DX12",
                _ => "Vulkan",
            },
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            // Kernels index with 32 bits, signed on some back ends.
            max_buffer_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31),
            // On Metal, the uniform buffer of a dispatch's sizes counts against the same limit.
            max_storage_buffers: (limits.max_storage_buffers_per_shader_stage)
                .min(limits.max_buffers_and_acceleration_structures_per_shader_stage - 1)
                as usize,
            max_workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            has_subgroups: features.contains(wgpu::Features::SUBGROUP),
            subgroup_width: has_fixed_width.then_some(info.subgroup_min_size),
            has_f16: features.contains(wgpu::Features::SHADER_F16),
            matrix_units: MatrixUnits::detect(&raw).filter(|_| !is_baseline),
            has_timestamps: features.contains(wgpu::Features::TIMESTAMP_QUERY),
            default_memory_limit: get_default_memory_limit(&info, Path::new("/sys/bus/pci/devices")),
            name: info.name,
            raw,
            features,
            limits,
        }
    }
}

/// wgpu enforces no memory budget on Metal or RADV, and reports no memory size.
fn get_default_memory_limit(info: &wgpu::AdapterInfo, pci_directory: &Path) -> Option<u64> {
    if info.backend != wgpu::Backend::Metal && info.driver != "radv" {
        return None;
    }
    let read_vram_bytes = || {
        let path = pci_directory.join(&info.device_pci_bus_id).join("mem_info_vram_total");
        std::fs::read_to_string(path).ok()?.trim().parse::<u64>().ok()
    };
    let read_host_bytes = || {
        let mut system = sysinfo::System::new().ok()?;
        system.refresh_memory();
        Some(system.total_memory()).filter(|&bytes| bytes > 0)
    };
    // The remainder is for the driver and other processes. An integrated GPU's VRAM is only a small carve-out.
    let vram_bytes = read_vram_bytes().filter(|_| info.device_type == wgpu::DeviceType::DiscreteGpu);
    vram_bytes.map(|bytes| bytes / 5 * 4).or_else(|| Some(read_host_bytes()? / 2))
}

impl MatrixUnits {
    pub(super) const FEATURES: wgpu::Features = wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX
        .union(wgpu::Features::SHADER_F16)
        .union(wgpu::Features::SUBGROUP);

    fn detect(adapter: &wgpu::Adapter) -> Option<Self> {
        use wgpu::CooperativeScalarType::{F16, F32};
        let (info, shapes) = (adapter.get_info(), adapter.cooperative_matrix_properties());
        let is_supported = |size: &u32| {
            let mut f16_shapes = shapes.iter().filter(|shape| (shape.ab_type, shape.cr_type) == (F16, F32));
            f16_shapes.any(|shape| [shape.m_size, shape.n_size, shape.k_size] == [*size; 3])
        };
        let subgroup_width = Self::get_subgroup_width(&info)?;
        let fits_kernel = subgroup_width <= 64 && adapter.limits().max_compute_workgroup_storage_size >= 32 << 10;
        let size = [16, 8].into_iter().find(is_supported)? as usize;
        (fits_kernel && adapter.features().contains(Self::FEATURES))
            .then_some(Self { fragment_size: size, subgroup_width })
    }

    /// `None` for a Mac's GPU that is not Apple silicon: wgpu also lists matrices for Intel's and AMD's.
    fn get_subgroup_width(info: &wgpu::AdapterInfo) -> Option<usize> {
        match info.backend {
            // For every Metal adapter, wgpu reports the maximum subgroup width of all Macs.
            wgpu::Backend::Metal => {
                ["Apple M", "Apple A"].iter().any(|prefix| info.name.starts_with(prefix)).then_some(32)
            }
            _ => Some(info.subgroup_max_size as usize),
        }
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let details = format!("{}, {}, {}", self.kind, self.backend, self.driver);
        write!(f, "{} [{}]", self.name, details.trim_end_matches([',', ' ']))
    }
}

#[cfg(test)]
mod tests {
    use wgpu::{AdapterInfo, Backend, DeviceType};

    use super::*;

    #[test]
    fn only_metal_and_radv_have_a_default_memory_limit() {
        let (pci_directory, bus_id) = (tempfile::tempdir().unwrap(), "bus-id");
        std::fs::create_dir(pci_directory.path().join(bus_id)).unwrap();
        std::fs::write(pci_directory.path().join(bus_id).join("mem_info_vram_total"), "1000\n").unwrap();
        let get_limit = |device_type, backend, driver: &str| {
            let (driver, device_pci_bus_id) = (driver.into(), bus_id.into());
            let info = AdapterInfo { driver, device_pci_bus_id, ..AdapterInfo::new(device_type, backend) };
            get_default_memory_limit(&info, pci_directory.path())
        };
        assert_eq!(get_limit(DeviceType::DiscreteGpu, Backend::Vulkan, "NVIDIA"), None);
        assert_eq!(get_limit(DeviceType::DiscreteGpu, Backend::Vulkan, "radv"), Some(800));
        let host_limit = get_limit(DeviceType::IntegratedGpu, Backend::Metal, "");
        assert!(host_limit > Some(256 << 20));
        assert_eq!(get_limit(DeviceType::IntegratedGpu, Backend::Vulkan, "radv"), host_limit);
    }

    #[test]
    fn on_metal_only_apple_silicon_has_matrix_units() {
        let get_width = |name: &str, backend| {
            let defaults = AdapterInfo::new(DeviceType::IntegratedGpu, backend);
            MatrixUnits::get_subgroup_width(&AdapterInfo { name: name.into(), subgroup_max_size: 64, ..defaults })
        };
        assert_eq!(get_width("Apple M2 Pro", Backend::Metal), Some(32));
        assert_eq!(get_width("Apple Paravirtual device", Backend::Metal), None);
        assert_eq!(get_width("AMD Radeon Pro 5500M", Backend::Metal), None);
        assert_eq!(get_width("AMD Radeon RX 7600S", Backend::Vulkan), Some(64));
    }
}

//! The GPUs that Slurm has allocated to this job. Slurm leaves other jobs' GPUs visible by default, and Vulkan ignores
//! the variables that name the allocation.

use std::collections::BTreeSet;
use std::path::Path;

use super::AdapterKind;

/// In order of preference. The first three count only the GPUs that the job can see, and the others all of the node's.
const VARIABLES: [&str; 5] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"];
pub(super) const NVIDIA_DIRECTORY: &str = "/proc/driver/nvidia/gpus";

/// The properties that match an adapter to a GPU of Slurm.
pub(super) struct PciDevice {
    pub kind: AdapterKind,
    pub vendor: u32,
    /// Such as `0000:3b:00.0`, or empty if the driver reports none.
    pub bus_id: String,
}

/// The GPUs of a Slurm job.
#[derive(Debug, PartialEq)]
pub(super) enum Allocation {
    /// The job has none, or the cluster does not schedule GPUs.
    Empty,
    /// The indices or UUIDs in an environment `variable`, separated by commas.
    Gpus { variable: &'static str, value: String },
}

/// The adapters that a job may use.
#[derive(Debug, PartialEq)]
pub(super) struct Selection {
    /// Indices into the adapters.
    pub indices: Vec<usize>,
    /// The error message that applies if no adapter may be the default.
    pub error: Option<String>,
}

impl Allocation {
    /// `None` outside a Slurm job.
    pub fn from_environment(get_variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        get_variable("SLURM_JOB_ID")?;
        let read_variable = |variable| {
            let value = get_variable(variable).filter(|value| !["", "NoDevFiles", "-1"].contains(&value.trim()))?;
            Some(Self::Gpus { variable, value })
        };
        Some(VARIABLES.into_iter().find_map(read_variable).unwrap_or(Self::Empty))
    }

    pub fn select(&self, devices: &[PciDevice], nvidia_directory: &Path) -> Selection {
        let (software, hardware): (Vec<_>, Vec<_>) =
            (0..devices.len()).partition(|&index| devices[index].kind == AdapterKind::Software);
        let Self::Gpus { variable, value } = self else {
            let error = "this Slurm job has no GPU allocated, so this node's GPUs may belong to other jobs. Request \
                         one, for example with --gpus=1, or select a device";
            let error = (!hardware.is_empty()).then(|| error.into());
            return Selection { indices: (0..devices.len()).collect(), error };
        };
        match find_allocated(devices, hardware, variable, value, nvidia_directory) {
            Ok(allocated) => Selection { indices: [allocated, software].concat(), error: None },
            Err(cause) => {
                let error = format!("cannot find the GPU that Slurm allocated ({variable}={value}): {cause}");
                Selection { indices: software, error: Some(error) }
            }
        }
    }
}

/// Slurm and the vendors' libraries number GPUs in the order of their PCI bus ids, which Vulkan does not.
fn find_allocated(
    devices: &[PciDevice],
    mut gpus: Vec<usize>,
    variable: &str,
    value: &str,
    nvidia_directory: &Path,
) -> Result<Vec<usize>, String> {
    // An integrated GPU in a node with discrete ones drives the console, and is not scheduled.
    let best_kind = gpus.iter().map(|&index| devices[index].kind).min();
    let best_kind = best_kind.ok_or("Vulkan lists no GPU on this node; install the GPU's Vulkan driver")?;
    gpus.retain(|&index| devices[index].kind == best_kind);
    gpus.sort_by_key(|&index| &devices[index].bus_id);
    let has_bus_ids = gpus.iter().all(|&index| !devices[index].bus_id.is_empty());
    // Two drivers may list one GPU.
    if has_bus_ids {
        gpus.dedup_by_key(|index| &devices[*index].bus_id);
    }

    let identifiers: BTreeSet<_> = value.split(',').map(str::trim).collect();
    let ordinals: Option<Vec<usize>> = identifiers.iter().map(|identifier| identifier.parse().ok()).collect();
    let Some(ordinals) = ordinals else {
        let find_by_uuid = |uuid: &&str| {
            let gpu = gpus.iter().find(|&&index| has_uuid(nvidia_directory, &devices[index].bus_id, uuid));
            gpu.copied().ok_or_else(|| format!("no adapter has the identifier {uuid}"))
        };
        return identifiers.iter().map(find_by_uuid).collect();
    };
    // Where a cgroup hides the other GPUs, the node's numbering no longer applies.
    let is_renumbered = variable.starts_with("SLURM_") || ordinals.iter().all(|&ordinal| ordinal < gpus.len());
    if ordinals.len() == gpus.len() && is_renumbered {
        return Ok(gpus);
    }
    if !has_bus_ids && gpus.len() > 1 {
        return Err("the driver reports no PCI bus ids".into());
    }
    if gpus.iter().any(|&index| devices[index].vendor != devices[gpus[0]].vendor) {
        return Err("this node has GPUs of several vendors, so the index is ambiguous".into());
    }
    let get_gpu = |ordinal: usize| gpus.get(ordinal).copied().ok_or(format!("Vulkan lists only {} GPUs", gpus.len()));
    ordinals.into_iter().map(get_gpu).collect()
}

fn has_uuid(nvidia_directory: &Path, bus_id: &str, uuid: &str) -> bool {
    let information = std::fs::read_to_string(nvidia_directory.join(bus_id).join("information")).unwrap_or_default();
    information.lines().any(|line| line.strip_prefix("GPU UUID:").is_some_and(|value| value.trim() == uuid))
}

#[cfg(test)]
mod tests {
    use AdapterKind::{Discrete, Integrated, Software};

    use super::*;

    fn create_devices(devices: &[(AdapterKind, &str)]) -> Vec<PciDevice> {
        devices.iter().map(|&(kind, bus_id)| PciDevice { kind, vendor: 0x10de, bus_id: bus_id.into() }).collect()
    }

    fn parse_environment(variables: &str) -> Option<Allocation> {
        Allocation::from_environment(|name| {
            variables.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        })
    }

    fn select(variables: &str, devices: &[PciDevice]) -> Selection {
        parse_environment(&format!("SLURM_JOB_ID=7 {variables}")).unwrap().select(devices, Path::new(NVIDIA_DIRECTORY))
    }

    #[test]
    fn gpus_are_numbered_by_bus_id() {
        let devices = create_devices(&[
            (Discrete, "0000:af:00.0"),
            (Discrete, "0000:3b:00.0"),
            (Discrete, "0000:5e:00.0"),
            (Discrete, "0000:3b:00.0"),
            (Integrated, "0000:00:02.0"),
            (Software, ""),
        ]);
        for (variables, expected) in [
            ("CUDA_VISIBLE_DEVICES=0", vec![1, 5]),
            ("CUDA_VISIBLE_DEVICES=2 SLURM_JOB_GPUS=1,2", vec![0, 5]),
            ("ROCR_VISIBLE_DEVICES=1,2", vec![2, 0, 5]),
            ("SLURM_STEP_GPUS=1 SLURM_JOB_GPUS=0,1", vec![2, 5]),
        ] {
            assert_eq!(select(variables, &devices), Selection { indices: expected, error: None }, "{variables}");
        }
        assert_eq!(parse_environment("CUDA_VISIBLE_DEVICES=1"), None);
    }

    #[test]
    fn a_cgroup_leaves_only_the_allocated_gpu() {
        let devices = create_devices(&[(Discrete, "")]);
        for variables in ["CUDA_VISIBLE_DEVICES=0 SLURM_JOB_GPUS=3", "SLURM_JOB_GPUS=3"] {
            assert_eq!(select(variables, &devices), Selection { indices: vec![0], error: None });
        }
    }

    #[test]
    fn a_uuid_is_resolved_through_the_driver() {
        let (directory, devices) = (tempfile::tempdir().unwrap(), create_devices(&[(Discrete, "a"), (Discrete, "b")]));
        std::fs::create_dir(directory.path().join("b")).unwrap();
        std::fs::write(directory.path().join("b/information"), "Model: \t X\nGPU UUID: \t GPU-12ab\n").unwrap();
        let allocation = parse_environment("SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=GPU-12ab").unwrap();
        assert_eq!(allocation.select(&devices, directory.path()).indices, [1]);
    }

    #[test]
    fn an_unidentified_gpu_is_rejected() {
        let create_pair = || create_devices(&[(Discrete, "a"), (Discrete, "b")]);
        let mut mixed_pair = create_pair();
        mixed_pair[1].vendor = 0x1002;
        for (value, devices, cause) in [
            ("2", create_pair(), "only 2 GPUs"),
            ("1", create_devices(&[(Discrete, "a")]), "only 1 GPUs"),
            ("MIG-12ab", create_pair(), "identifier MIG-12ab"),
            ("1", mixed_pair, "several vendors"),
            ("1", create_devices(&[(Discrete, ""), (Discrete, "")]), "no PCI bus ids"),
            ("0", create_devices(&[(Software, "")]), "lists no GPU"),
        ] {
            let Selection { indices, error } = select(&format!("CUDA_VISIBLE_DEVICES={value}"), &devices);
            assert!(error.unwrap().contains(cause) && indices.iter().all(|&index| devices[index].kind == Software));
        }
        assert!(select("CUDA_VISIBLE_DEVICES=NoDevFiles", &create_pair()).error.unwrap().contains("--gpus=1"));
        assert_eq!(select("", &create_devices(&[(Software, "")])).error, None);
    }
}

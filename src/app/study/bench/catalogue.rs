//! Which cases run, and in which variants.

use std::collections::HashSet;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};

use super::kernel::KernelCase;
use super::results::AUTO_VARIANT;
use super::timing::Timing;
use super::workload::Workload;
use super::{Ceilings, Comparison, Measurement};
use crate::check::{Suite, Variant};
use crate::kernels::{Precision, Target};
use crate::tensor::{Device, Schedule};
use crate::{Error, Result};

const CASES: &str = include_str!("../../../../data/benchmarks.txt");
const HARDWARE_ONLY: &str = "[not on a software adapter]";

/// The engine's choice of kernels, with a dispatch for each step.
const UNMERGED_VARIANT: &str = "unmerged";

/// A GPU's driver resets it if one dispatch takes two seconds, and a kernel may reach only a tenth of the ceiling.
const MAX_SECONDS_AT_PEAK: f64 = 0.2;

/// Which benchmarks to run. The default is all that suit the device.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// Part of the names of the cases to run, or the whole name of one, listed or not. Commas join several
    pub filter: Option<String>,
    /// Run FILTER's operation at this shape instead, such as 4096x4096x4096
    #[arg(long, requires = "filter")]
    pub shape: Option<String>,
    /// Part of the names of the variants to run; `auto` is the engine's choice, and `all` is every one
    #[arg(long)]
    pub variant: Option<String>,
    /// The precision that matmuls round their operands to [default: both]
    #[arg(long, ignore_case = true)]
    pub precision: Option<Precision>,
}

enum Work {
    Kernel(Box<KernelCase>),
    Training(Box<Workload>),
}

/// One case in one variant.
pub struct Job {
    /// The case's name.
    pub case: String,
    /// Its name, and what to compile for.
    pub variant: Variant,
    work: Rc<Work>,
}

/// What one run of a job dispatches.
#[derive(Clone, Debug, serde::Serialize)]
pub struct PlanSummary {
    /// The case's name.
    pub case: String,
    /// The kernel variant; `auto` is the engine's choice.
    pub variant: String,
    /// The precision of matmuls.
    pub precision: Precision,
    /// The number of dispatches.
    pub dispatches: usize,
    /// The length of the longest chain of dispatches that depend on each other.
    pub dependency_levels: usize,
    /// The number of distinct shaders, each of which is compiled once.
    pub shaders: usize,
}

/// The name of each distinct shader's first dispatch, by its source.
fn list_shaders<'a>(schedules: &[&'a Schedule]) -> IndexMap<&'a str, &'a str> {
    let mut names = IndexMap::new();
    for (name, source) in schedules.iter().flat_map(|schedule| schedule.shaders()) {
        names.entry(source).or_insert(name);
    }
    names
}

impl Selection {
    /// What to run on `device`, in order. It is an error to select nothing.
    pub fn list_jobs(&self, device: &Device) -> Result<Vec<Job>> {
        self.precision.iter().try_for_each(|&precision| device.with_precision(precision).map(drop))?;
        let (mut jobs, mut operations, mut skipped_variants) = (Vec::new(), HashSet::new(), IndexSet::new());
        let suite = Suite::built_in();
        for case in self.list_case_names(device.target()) {
            let (first, rest) = case.split_once(' ').unwrap_or((&case, ""));
            let work = match KernelCase::parse(&suite, first, rest)? {
                Some(kernel) => Work::Kernel(kernel.into()),
                None => {
                    Work::Training(Workload::parse(first, rest)?.ok_or_else(|| build_unknown_case_error(&case))?.into())
                }
            };
            let (work, is_first_of_operation) = (Rc::new(work), operations.insert(first.replace("+backward", "")));
            for variant in work.list_variants(device) {
                if self.is_selected(&variant, is_first_of_operation, device.target()) {
                    jobs.push(Job { case: case.clone(), variant, work: work.clone() });
                } else {
                    skipped_variants.insert(format!("{} ({})", variant.name, variant.target.precision));
                }
            }
        }
        if jobs.is_empty() {
            let available = Vec::from_iter(skipped_variants).join(", ");
            return Err(Error::Setting(format!(
                "no variant of the selected cases matches --variant and --precision on this device; they have {available}"
            )));
        }
        Ok(jobs)
    }

    fn list_case_names(&self, target: &Target) -> IndexSet<String> {
        let lines = CASES.lines().take_while(|&line| !(target.is_software && line == HARDWARE_ONLY));
        let all: Vec<_> = lines.filter(|line| line.starts_with(char::is_alphabetic)).collect();
        let expand_filter = |filter: &str| {
            // A number is matched in full, so that `gelu 1048` is a separate case from `gelu 1048576`.
            let splits_number = |rest: &str| filter.ends_with(char::is_numeric) && rest.starts_with(char::is_numeric);
            let matches = |name: &&&str| {
                name.match_indices(filter).any(|(start, _)| !splits_number(&name[start + filter.len()..]))
            };
            let listed: Vec<_> = all.iter().filter(matches).map(|&name| name.to_owned()).collect();
            match &self.shape {
                Some(shape) => vec![format!("{filter} {shape}")],
                None if listed.is_empty() || all.contains(&filter) => vec![filter.to_owned()],
                None => listed,
            }
        };
        self.filter.as_deref().unwrap_or_default().split(',').map(str::trim).flat_map(expand_filter).collect()
    }

    fn is_selected(&self, variant: &Variant, is_first_of_operation: bool, target: &Target) -> bool {
        let precision = variant.target.precision;
        // On a processor f16 is only emulated, so its speed is not informative.
        let is_emulated = target.is_software && precision == Precision::F16 && variant.name == AUTO_VARIANT;
        self.precision.map_or(!is_emulated, |only| only == precision)
            && match self.variant.as_deref() {
                None => variant.name == AUTO_VARIANT || is_first_of_operation && variant.name != UNMERGED_VARIANT,
                Some(pattern) => pattern == "all" || variant.name.contains(pattern),
            }
    }
}

fn build_unknown_case_error(name: &str) -> Error {
    let operations = Suite::built_in().list_benchmarks().join(", ");
    Error::Setting(format!(
        "no case matches `{name}`; `semcast bench --list` shows them. The operations are {operations}"
    ))
}

impl Work {
    fn list_variants(&self, device: &Device) -> Vec<Variant> {
        let uses_matmul = match self {
            Self::Kernel(kernel) => kernel.case.uses_matmul(),
            Self::Training(workload) => workload.is_training(),
        };
        let build_auto_variant = |target: Target| Variant { name: AUTO_VARIANT.into(), target };
        let in_f16 = device.with_precision(Precision::F16).ok().filter(|_| uses_matmul);
        let mut variants: Vec<_> =
            [device].into_iter().chain(&in_f16).map(|device| build_auto_variant(*device.target())).collect();
        if let Self::Kernel(kernel) = self {
            let forced = kernel.case.variants_for(device.target());
            variants.extend(forced.into_iter().filter(|variant| variant.target != *device.target()));
            let unsplit =
                Variant { name: "unsplit".into(), target: Target { split_count: Some(1), ..*device.target() } };
            variants.extend(uses_matmul.then_some(unsplit));
        } else if uses_matmul && !device.target().is_software {
            let unmerged = |variant: &Variant| Variant {
                name: UNMERGED_VARIANT.into(),
                target: Target { merges_steps: false, ..variant.target },
            };
            variants.extend(variants.iter().map(unmerged).collect::<Vec<_>>());
        }
        variants
    }
}

impl Job {
    /// Whether its variant is the engine's choice.
    pub fn is_auto_variant(&self) -> bool {
        self.variant.name == AUTO_VARIANT
    }

    /// Calls `inspect` with the schedules of one run, in order. Nothing is compiled or run.
    fn inspect_schedules<T>(&self, device: &Device, inspect: impl FnOnce(&[&Schedule]) -> T) -> Result<T> {
        let device = device.with_target(Target { is_plan_only: true, ..self.variant.target });
        match &*self.work {
            Work::Kernel(kernel) => Ok(inspect(&[&kernel.build_schedule(&device)?])),
            Work::Training(workload) => workload
                .inspect_plans(&device, |plans| inspect(&Vec::from_iter(plans.iter().map(|plan| plan.schedule())))),
        }
    }

    /// The WGSL of each distinct shader, with the name of its first dispatch.
    pub fn emit_shaders(&self, device: &Device) -> Result<Vec<(String, String)>> {
        self.inspect_schedules(device, |schedules| {
            list_shaders(schedules).into_iter().map(|(source, name)| (name.into(), source.into())).collect()
        })
    }

    /// Counts what one run would dispatch.
    pub fn summarize_plan(&self, device: &Device) -> Result<PlanSummary> {
        self.inspect_schedules(device, |schedules| PlanSummary {
            case: self.case.clone(),
            variant: self.variant.name.clone(),
            precision: self.variant.target.precision,
            dispatches: schedules.iter().map(|schedule| schedule.shaders().count()).sum(),
            dependency_levels: schedules.iter().map(|schedule| schedule.count_dependency_levels()).sum(),
            shaders: list_shaders(schedules).len(),
        })
    }

    /// Whether it can be run without the risk that the driver resets the GPU.
    pub fn is_safe(&self, ceilings: &Ceilings) -> bool {
        let Work::Kernel(kernel) = &*self.work else { return true };
        let target = self.variant.target;
        target.is_software || kernel.case.flops as f64 / ceilings.gflops(target.precision) < MAX_SECONDS_AT_PEAK * 1e9
    }

    /// Checks it on a baseline device and on an edited one, and times both in alternation.
    pub fn compare(&self, devices: [&Device; 2]) -> Result<Comparison> {
        let devices = devices.map(|device| device.with_target(self.variant.target));
        match &*self.work {
            Work::Kernel(kernel) => kernel.compare(devices.each_ref()),
            Work::Training(workload) => workload.compare(devices.each_ref()),
        }
    }

    /// Checks it and times it. With `profile`, each of its kernels is also timed by itself.
    pub fn measure(&self, device: &Device, ceilings: &Ceilings, profile: bool) -> Result<Measurement> {
        let (device, precision) = (device.with_target(self.variant.target), self.variant.target.precision);
        let Timing { times: [min_ms, median_ms, max_ms], flops, bytes, kernels } = match &*self.work {
            Work::Kernel(kernel) => kernel.time(&device, profile)?,
            Work::Training(workload) => workload.time(&device, profile)?,
        };
        let [gflops, gb_per_s] = [flops, bytes].map(|amount| (amount > 0).then(|| amount as f64 / median_ms / 1e6));
        let shares =
            [gflops.map(|rate| rate / ceilings.gflops(precision)), gb_per_s.map(|rate| rate / ceilings.gb_per_s)];
        Ok(Measurement {
            case: self.case.clone(),
            variant: self.variant.name.clone(),
            precision: precision.to_string(),
            median_ms,
            min_ms,
            max_ms,
            gflops,
            gb_per_s,
            share: shares.into_iter().flatten().reduce(f64::max),
            kernels,
        })
    }
}

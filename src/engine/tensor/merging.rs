//! Horizontal fusion: which independent steps share a dispatch.
//!
//! A small model is bound by its number of dispatches. So the steps of one dependency level are packed into as few as
//! the adapter's limits allow, and untiled steps that nothing depends on, such as Adam's, are first gathered in a late level.

use super::fusion::Step;
use super::linking::{StepCode, merge_bindings, merge_workgroup_arrays};
use super::materialization::MaterializationPlan;
use crate::kernels::{DEFAULT_WORKGROUP_SIZE, Target};

/// A tiled step with more work, in FLOPs, takes much longer than a launch. It gets a separate dispatch, whose shader
/// other layers can use too.
const MAX_MERGED_TILED_WORK: u64 = 400_000_000;
/// An untiled step with more work is bound by memory, and needs the occupancy that a tile's registers would take.
const MAX_UNTILED_WORK_IN_TILED_DISPATCH: u64 = 1_200_000_000;
/// A step that would keep more scratch memory alive is not delayed.
const MAX_DELAYED_BYTES: u64 = 3 << 20;

/// For each dependency level, the steps of each dispatch.
pub fn merge_steps<'a>(
    materialization: &MaterializationPlan,
    steps: &[Step],
    codes: &'a [StepCode],
    target: &Target,
) -> Vec<Vec<Vec<&'a StepCode>>> {
    let mut levels: Vec<Vec<&StepCode>> = Vec::new();
    for (code, level) in codes.iter().zip(assign_levels(materialization, steps, codes, target)) {
        levels.resize_with(levels.len().max(level + 1), Vec::new);
        levels[level].push(code);
    }
    levels.into_iter().map(|level| pack_level(level, target)).collect()
}

/// Each step starts in the earliest level that its inputs allow. An untiled one then moves to the latest.
fn assign_levels(
    materialization: &MaterializationPlan,
    steps: &[Step],
    codes: &[StepCode],
    target: &Target,
) -> Vec<usize> {
    let mut levels: Vec<_> = steps.iter().map(|step| step.dependency_level).collect();
    let mut latest_levels = vec![levels.iter().copied().max().unwrap_or(0); steps.len()];
    let mut order: Vec<_> = (0..steps.len()).collect();
    order.sort_by_key(|&step| std::cmp::Reverse(levels[step]));
    for step in order {
        let sum_scratch_bytes = |written: bool| -> u64 {
            let bindings = codes[step].bindings.iter().filter(|binding| binding.written == written);
            bindings.filter(|binding| materialization.is_scratch(binding)).map(|binding| binding.bytes).sum()
        };
        let is_cheap_to_delay = sum_scratch_bytes(false) <= MAX_DELAYED_BYTES + sum_scratch_bytes(true);
        // The copies of states in f16 are all in the first level already.
        let copies_state = steps[step].nodes.first().is_some_and(|&node| materialization.is_state(node));
        if is_merging(target) && !codes[step].is_tiled && !copies_state && is_cheap_to_delay {
            levels[step] = latest_levels[step];
        }
        for &dependency in &steps[step].dependencies {
            latest_levels[dependency] = latest_levels[dependency].min(levels[step] - 1);
        }
    }
    levels
}

fn pack_level<'a>(mut level: Vec<&'a StepCode>, target: &Target) -> Vec<Vec<&'a StepCode>> {
    // Tiled steps take longest, and so start first. Sorting by code makes equal dispatches more likely.
    level.sort_by_key(|step| (!step.is_tiled, step.get_generic_text()));
    // Equal steps first fill separate dispatches, which then share one shader.
    let (mut full, mut mixed) = (Vec::new(), Vec::new());
    for equal_steps in level.chunk_by(|a, b| a.get_generic_text() == b.get_generic_text()) {
        let mut dispatches = pack_first_fit(equal_steps, target);
        mixed.extend(dispatches.pop().into_iter().flatten());
        full.extend(dispatches);
    }
    [pack_first_fit(&mixed, target), full].concat()
}

fn pack_first_fit<'a>(steps: &[&'a StepCode], target: &Target) -> Vec<Vec<&'a StepCode>> {
    let mut dispatches: Vec<Vec<&StepCode>> = Vec::new();
    for &step in steps {
        match dispatches.iter_mut().find(|others| can_share_dispatch(&[&others[..], &[step]].concat(), target)) {
            Some(others) => others.push(step),
            None => dispatches.push(vec![step]),
        }
    }
    dispatches
}

/// A software driver gives each of its threads an equal run of workgroups, however unequal their work.
fn is_merging(target: &Target) -> bool {
    target.merges_steps && !target.is_software
}

fn can_share_dispatch(steps: &[&StepCode], target: &Target) -> bool {
    let has_tiles = steps.iter().any(|step| step.is_tiled);
    let allows_others = |step: &&StepCode| {
        let max_work = if step.is_tiled { MAX_MERGED_TILED_WORK } else { MAX_UNTILED_WORK_IN_TILED_DISPATCH };
        // One step's runtime checks would slow the others.
        step.threads == DEFAULT_WORKGROUP_SIZE
            && !step.has_runtime_checks
            && (!has_tiles || step.estimate_work() <= max_work)
    };
    is_merging(target)
        && steps.iter().all(allows_others)
        && merge_bindings(steps).len() <= target.max_buffers
        && merge_workgroup_arrays(steps).iter().map(|array| array.bytes).sum::<usize>() <= target.max_workgroup_bytes
}

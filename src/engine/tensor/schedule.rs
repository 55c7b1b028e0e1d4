//! Orders a program's shaders into dependency levels, and plans the memory of its intermediate results.

use std::collections::{HashMap, HashSet};

use super::binding::Binding;
use super::codegen::StepDraft;
use super::fusion::fuse_steps;
use super::linking::{Shader, StepCode, resolve_sizes};
use super::materialization::MaterializationPlan;
use super::merging::merge_steps;
use super::{Op, Program};
use crate::Result;
use crate::gpu::{Buffer, ShaderCode};
use crate::kernels::{Kernel, ShaderOverrides, Target};

type Drafts<'a, 'b> = &'a mut dyn Iterator<Item = StepDraft<'b>>;

/// A program that is fused, ordered and translated to WGSL, and whose memory is planned. It needs no device.
pub struct Schedule {
    materialization: MaterializationPlan,
    pub(super) levels: Vec<Vec<Shader>>,
    /// The size of each scratch buffer, largest first, and the one that each intermediate result is stored in.
    slot_bytes: Vec<u64>,
    slots: HashMap<(usize, bool), usize>,
}

impl Schedule {
    /// Schedules `program` with the kernel variants of `target`, untuned.
    pub fn new(program: &Program, target: &Target) -> Self {
        let overrides = ShaderOverrides::default();
        let choose_default = |variants: Drafts| variants.next().expect("a step has a kernel").finish(&overrides);
        let mut schedule = Self::build(MaterializationPlan::new(program, target), target, &overrides, choose_default)
            .unwrap_or_else(|error| panic!("{error}"));
        Self::share_shaders(std::slice::from_mut(&mut schedule));
        schedule
    }

    /// `choose` generates each step's code from one of its variants, of which the default comes first. The shaders have no
    /// source until [`Schedule::share_shaders`] is called.
    pub(super) fn build(
        materialization: MaterializationPlan,
        target: &Target,
        overrides: &ShaderOverrides,
        mut choose: impl FnMut(Drafts) -> Result<StepCode>,
    ) -> Result<Self> {
        let steps = fuse_steps(&materialization);
        let needed: HashSet<_> = steps.iter().flat_map(|step| step.reads.keys().copied()).collect();
        let mut codes = Vec::new();
        for step in &steps {
            let kernel = match step.nodes.first().map(|&node| &materialization.nodes[node].0.op) {
                Some(Op::Kernel(kernel)) => &**kernel,
                _ => &Kernel::elementwise(step.elements, target),
            };
            let kernels = [kernel].into_iter().chain(&kernel.alternatives);
            codes.push(choose(&mut kernels.map(|kernel| StepDraft::new(&materialization, step, &needed, kernel)))?);
        }
        let mut levels = Vec::new();
        for level in merge_steps(&materialization, &steps, &codes, target) {
            let linked = level.iter().map(|steps| Shader::link(steps, overrides, target));
            levels.push(linked.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect());
        }
        let mut schedule = Self { materialization, levels, slot_bytes: Vec::new(), slots: HashMap::new() };
        schedule.plan_memory();
        Ok(schedule)
    }

    /// Completes the shaders of `schedules`, so that dispatches which differ only in their sizes share one.
    pub(super) fn share_shaders(schedules: &mut [Self]) {
        let shaders = schedules.iter_mut().flat_map(|schedule| schedule.levels.iter_mut().flatten());
        resolve_sizes(shaders);
    }

    /// The length of the longest chain of dispatches that depend on each other.
    pub fn count_dependency_levels(&self) -> usize {
        self.levels.len()
    }

    /// The name and the WGSL of every dispatch, in order.
    pub fn shaders(&self) -> impl Iterator<Item = (&str, &str)> {
        self.levels.iter().flatten().map(|shader| (&*shader.name, &*shader.source))
    }

    /// The memory that intermediate results need.
    pub fn scratch_bytes(&self) -> u64 {
        self.slot_bytes.iter().sum()
    }

    /// The arithmetic of one run, nearly all of it in matmuls and attention.
    pub fn flops(&self) -> u64 {
        self.levels.iter().flatten().map(|shader| shader.flops).sum()
    }

    /// The minimum memory traffic of the program: each state read once, and written once.
    pub fn state_bytes(&self) -> u64 {
        let bindings = self.levels.iter().flatten().flat_map(|shader| &shader.bindings);
        let transfers = bindings.filter(|binding| !self.materialization.is_scratch(binding)).flat_map(|binding| {
            [(binding.read, "read"), (binding.written, "written")]
                .map(|(is_transferred, direction)| is_transferred.then_some(((binding.node, direction), binding.bytes)))
        });
        transfers.flatten().collect::<HashMap<_, _>>().values().sum()
    }

    /// The size of each scratch buffer, largest first.
    pub fn slot_bytes(&self) -> &[u64] {
        &self.slot_bytes
    }

    /// Pools whole buffers by liveness. wgpu tracks hazards per buffer, so a single arena would serialise every
    /// dispatch. A buffer is free again in the level after its last read.
    fn plan_memory(&mut self) {
        let get_bindings = |level: usize| self.levels[level].iter().flat_map(|shader| shader.bindings.iter().copied());
        let last_uses: HashMap<_, _> = (0..self.levels.len())
            .flat_map(|level| get_bindings(level).map(move |binding| (binding.get_key(), level)))
            .collect();
        let mut last_levels: Vec<usize> = Vec::new();
        for level in 0..self.levels.len() {
            for binding in
                get_bindings(level).filter(|binding| binding.written && self.materialization.is_scratch(binding))
            {
                let (key, bytes) = (binding.get_key(), binding.bytes);
                // The dispatches of a step that was split all write the same buffer.
                if self.slots.contains_key(&key) {
                    continue;
                }
                // A buffer of a very different size is reserved for a node of similar size.
                let is_reusable =
                    |slot: &usize| last_levels[*slot] < level && self.slot_bytes[*slot].abs_diff(bytes) <= bytes * 3;
                let nearest = (0..last_levels.len())
                    .filter(is_reusable)
                    .min_by_key(|&slot| self.slot_bytes[slot].abs_diff(bytes));
                let slot = nearest.unwrap_or_else(|| {
                    self.slot_bytes.push(0);
                    last_levels.push(0);
                    last_levels.len() - 1
                });
                self.slot_bytes[slot] = self.slot_bytes[slot].max(bytes);
                last_levels[slot] = last_uses[&key];
                self.slots.insert(key, slot);
            }
        }

        // In order of size, so that plans which share buffers pair large with large.
        let mut by_size: Vec<_> = (0..self.slot_bytes.len()).collect();
        by_size.sort_by_key(|&slot| std::cmp::Reverse(self.slot_bytes[slot]));
        let ranks: HashMap<_, _> = by_size.iter().copied().zip(0..).collect();
        self.slots.values_mut().for_each(|slot| *slot = ranks[slot]);
        self.slot_bytes = by_size.into_iter().map(|slot| self.slot_bytes[slot]).collect();
    }

    pub(super) fn get_shader_code(&self) -> impl Iterator<Item = ShaderCode<'_>> {
        self.levels.iter().flatten().map(Shader::get_shader_code)
    }

    /// The buffers that `shader` binds, with intermediate results in `scratch`.
    pub(super) fn list_buffers(&self, shader: &Shader, scratch: &[Buffer]) -> Vec<Buffer> {
        let get_buffer = |binding: &Binding| match &self.materialization.nodes[binding.node].0.op {
            Op::State(_, buffer) if !binding.half => buffer.clone(),
            _ => scratch[self.slots[&binding.get_key()]].clone(),
        };
        shader.bindings.iter().map(get_buffer).collect()
    }
}

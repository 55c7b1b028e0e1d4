//! The second half of fusion: steps are assigned dependency levels, and elementwise steps become epilogues.
//!
//! A step is fused into its last dependency if it reads that step's results element for element. So a bias,
//! an activation, and even the next loss's gradient are all computed in a matmul's `store`.

use std::collections::{BTreeSet, HashMap};

use super::Op;
use super::materialization::{MaterializationPlan, Reads, merge_reads};

/// One kernel with its epilogue. Nodes and updates are identified by their indices in the [`MaterializationPlan`].
#[derive(Default)]
pub struct Step {
    /// Materialized nodes computed here, in order. Only the first can be a kernel.
    pub nodes: Vec<usize>,
    pub side_output: Option<usize>,
    pub updates: Vec<usize>,
    /// The states that the updates write.
    pub states: Vec<usize>,
    pub reads: Reads,
    pub elements: usize,
    /// Steps of one level do not depend on each other.
    pub dependency_level: usize,
    /// The steps that must finish before it starts.
    pub dependencies: BTreeSet<usize>,
    /// It accepts no epilogue, because its kernel reads its output or it copies a state.
    rejects_epilogue: bool,
}

pub fn fuse_steps(materialization: &MaterializationPlan) -> Vec<Step> {
    let mut list = StepList::default();
    for (node, tensor) in materialization.nodes.iter().enumerate() {
        if matches!(tensor.0.op, Op::SideOutput) {
            let kernel_step = list.producers[&materialization.get_source_node(&tensor.0.inputs[0])];
            list.steps[kernel_step].side_output = Some(node);
            list.producers.insert(node, kernel_step);
        } else if materialization.is_materialized(node)
            && (!materialization.is_state(node) || materialization.has_f16_buffer(node))
        {
            // A state has a step if it needs a copy in f16.
            let reads = materialization.get_node_reads(node).clone();
            let rejects_epilogue = matches!(&tensor.0.op, Op::Kernel(kernel) if kernel.store.is_read_write);
            let rejects_epilogue = rejects_epilogue || materialization.is_state(node);
            let step =
                Step { nodes: vec![node], reads, rejects_epilogue, elements: tensor.elements(), ..Step::default() };
            list.add_step(materialization, step, !matches!(tensor.0.op, Op::Kernel(_)));
        }
    }
    for (index, update) in materialization.updates.iter().enumerate() {
        let (states, reads) = (materialization.list_updated_states(update), materialization.list_update_reads(update));
        list.add_step(
            materialization,
            Step { updates: vec![index], states, reads, elements: update[0].0.elements(), ..Step::default() },
            true,
        );
    }
    list.steps
}

#[derive(Default)]
struct StepList {
    steps: Vec<Step>,
    /// The step that computes each node.
    producers: HashMap<usize, usize>,
}

impl StepList {
    fn add_step(&mut self, materialization: &MaterializationPlan, step: Step, is_elementwise: bool) {
        // A step depends on the producers of its inputs, and on the readers of the states that it overwrites.
        let producers = step.reads.keys().filter_map(|node| self.producers.get(node).copied());
        let reads_old_state =
            |other: &usize| step.states.iter().any(|state| self.steps[*other].reads.contains_key(state));
        let mut last_dependencies: Vec<_> = producers.chain((0..self.steps.len()).filter(reads_old_state)).collect();
        let dependency_level =
            last_dependencies.iter().map(|&other| self.steps[other].dependency_level + 1).max().unwrap_or(0);
        let dependencies = last_dependencies.clone();
        last_dependencies.retain(|&other| self.steps[other].dependency_level + 1 == dependency_level);
        last_dependencies.sort_unstable();
        last_dependencies.dedup();

        let target_step = match last_dependencies[..] {
            [last] if is_elementwise && self.steps[last].can_fuse(materialization, &step) => last,
            _ => {
                self.steps.push(Step {
                    elements: step.elements,
                    dependency_level,
                    rejects_epilogue: step.rejects_epilogue,
                    ..Step::default()
                });
                self.steps.len() - 1
            }
        };
        self.producers.extend(step.nodes.iter().map(|&node| (node, target_step)));
        self.steps[target_step].dependencies.extend(dependencies.into_iter().filter(|&other| other != target_step));
        self.steps[target_step].fuse_epilogue(step);
    }
}

impl Step {
    fn can_fuse(&self, materialization: &MaterializationPlan, other: &Step) -> bool {
        let is_aligned = |reads: &Reads, node: &usize| reads.get(node).is_none_or(|&is_aligned| is_aligned);
        let mut buffers: Vec<_> =
            [self, other].iter().flat_map(|step| step.reads.keys().chain(&step.nodes).chain(&step.states)).collect();
        buffers.sort_unstable();
        buffers.dedup();
        let is_kernel_with_side_output = |node: &usize| matches!(&materialization.nodes[*node].0.op, Op::Kernel(kernel) if kernel.side_store.is_some());
        let buffer_count: usize = buffers.iter().map(|&&node| materialization.count_buffers(node)).sum();
        !self.rejects_epilogue
            && self.side_output.is_none_or(|node| !other.reads.contains_key(&node))
            && self.elements == other.elements
            && self.nodes.iter().all(|node| is_aligned(&other.reads, node))
            && other.states.iter().all(|state| is_aligned(&self.reads, state))
            && buffer_count + usize::from(self.nodes.first().is_some_and(is_kernel_with_side_output))
                <= materialization.max_step_buffers
    }

    fn fuse_epilogue(&mut self, other: Step) {
        merge_reads(&mut self.reads, other.reads.into_iter().filter(|(node, _)| !self.nodes.contains(node)));
        self.nodes.extend(other.nodes);
        self.updates.extend(other.updates);
        self.states.extend(other.states);
    }
}

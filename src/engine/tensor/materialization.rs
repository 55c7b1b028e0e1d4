//! The first half of fusion: which nodes get a buffer, and which are computed inside their consumer.
//!
//! Views never get one. An elementwise node is computed inside its consumer when that repeats no work: it has one
//! consuming step, which fetches each element once.

use std::collections::{BTreeMap, HashMap};

use super::binding::Binding;
use super::node::{NodeId, sort_topologically};
use super::program::Update;
use super::{DType, Op, Program, Tensor};
use crate::kernels::{DEFAULT_WORKGROUP_SIZE, Target};

/// Materialized nodes by index, each with whether element `i` is read only for the reader's element `i`.
pub type Reads = BTreeMap<usize, bool>;

pub fn merge_reads(target_reads: &mut Reads, reads: impl IntoIterator<Item = (usize, bool)>) {
    for (node, aligned) in reads {
        *target_reads.entry(node).or_insert(true) &= aligned;
    }
}

/// A use of a node, looking through any views in between.
#[derive(Clone, Copy)]
struct Edge {
    node: usize,
    /// Element `i` is read for the consumer's element `i`.
    aligned: bool,
    /// Elements are fetched several times.
    repeated: bool,
    /// Elements are rounded to f16 as they are fetched.
    half: bool,
    /// They are fetched so often that a copy in f16 reduces traffic.
    prefers_half_copy: bool,
}

/// Where a node is computed.
#[derive(Clone, Copy, PartialEq)]
enum Location {
    Unused,
    /// In the step of this materialized node.
    Node(usize),
    /// In the step of this update.
    Update(usize),
    /// In every consumer, since it reads no memory.
    Anywhere,
}

/// A program's nodes, in topological order, and where each is computed.
pub struct MaterializationPlan {
    pub nodes: Vec<Tensor>,
    pub updates: Vec<Update>,
    node_indices: HashMap<NodeId, usize>,
    expansions: HashMap<NodeId, Tensor>,
    /// Nodes that were given a buffer only to keep a step within `max_step_buffers`, or to copy a state.
    forced: Vec<NodeId>,
    locations: Vec<Location>,
    /// What computing each node reads.
    reads: Vec<Reads>,
    /// Whether any use of each node needs more than f16.
    needs_f32: Vec<bool>,
    /// Whether any use of each node prefers a copy in f16.
    prefers_f16_copy: Vec<bool>,
    /// The maximum number of buffers that one step binds.
    pub max_step_buffers: usize,
    /// Whether a step can also bind an f16 copy of each of those.
    allows_half_copies: bool,
}

impl MaterializationPlan {
    pub fn new(program: &Program, target: &Target) -> Self {
        let (nodes, node_indices, expansions, forced, locations, reads, needs_f32, prefers_f16_copy) =
            Default::default();
        // WebGPU guarantees eight storage buffers.
        let max_step_buffers = (target.max_buffers / 2).clamp(8, 14);
        let mut materialization = Self {
            updates: program.updates.clone(),
            nodes,
            node_indices,
            expansions,
            forced,
            locations,
            reads,
            needs_f32,
            prefers_f16_copy,
            max_step_buffers,
            allows_half_copies: 2 * max_step_buffers <= target.max_buffers,
        };
        loop {
            materialization.sort_nodes(target);
            materialization.assign_locations();
            if !materialization.split_oversized_steps() && !materialization.stage_conflicting_updates() {
                return materialization;
            }
        }
    }

    pub fn get_node_index(&self, tensor: &Tensor) -> usize {
        self.node_indices[&tensor.id()]
    }

    /// A node's inputs. A deferred node has only its expansion.
    pub fn get_inputs<'a>(&'a self, tensor: &'a Tensor) -> &'a [Tensor] {
        self.expansions.get(&tensor.id()).map_or(&tensor.0.inputs, std::slice::from_ref)
    }

    pub fn is_materialized(&self, node: usize) -> bool {
        self.locations[node] == Location::Node(node)
    }

    pub fn is_state(&self, node: usize) -> bool {
        matches!(self.nodes[node].0.op, Op::State(..))
    }

    /// An intermediate result that only f16 products read is stored as f16, which halves their traffic.
    pub fn has_f32_buffer(&self, node: usize) -> bool {
        self.is_state(node) || self.needs_f32[node]
    }

    /// Whether a materialized node has a buffer in f16, either alone or as a copy.
    pub fn has_f16_buffer(&self, node: usize) -> bool {
        self.is_materialized(node)
            && (!self.has_f32_buffer(node) || self.allows_half_copies && self.prefers_f16_copy[node])
    }

    pub fn count_buffers(&self, node: usize) -> usize {
        usize::from(self.has_f32_buffer(node)) + usize::from(self.has_f16_buffer(node))
    }

    /// Whether a buffer lives only while the plan runs.
    pub fn is_scratch(&self, binding: &Binding) -> bool {
        binding.half || !self.is_state(binding.node)
    }

    /// The node that `tensor` is, or is a view of.
    pub fn get_source_node(&self, tensor: &Tensor) -> usize {
        self.get_edge(tensor).node
    }

    pub fn get_node_reads(&self, node: usize) -> &Reads {
        &self.reads[node]
    }

    pub fn list_update_reads(&self, update: &Update) -> Reads {
        self.collect_reads(update.iter().map(|(_, value)| self.get_edge(value)))
    }

    pub fn list_updated_states(&self, update: &Update) -> Vec<usize> {
        update.iter().map(|(state, _)| self.get_node_index(state)).collect()
    }

    fn sort_nodes(&mut self, target: &Target) {
        let roots: Vec<_> =
            self.updates.iter().flatten().flat_map(|(state, value)| [value.clone(), state.tensor()]).collect();
        self.nodes = sort_topologically(&roots, |tensor| match &tensor.0.op {
            Op::Deferred(expand) => {
                vec![self.expansions.entry(tensor.id()).or_insert_with(|| expand(target, &tensor.0.inputs)).clone()]
            }
            _ => tensor.0.inputs.clone(),
        });
        self.node_indices = self.nodes.iter().enumerate().map(|(index, tensor)| (tensor.id(), index)).collect();
    }

    fn get_edge(&self, tensor: &Tensor) -> Edge {
        match &tensor.0.op {
            Op::Reshape | Op::Deferred(_) => self.get_edge(&self.get_inputs(tensor)[0]),
            Op::View(_) => {
                let input = &tensor.0.inputs[0];
                let edge = self.get_edge(input);
                // Arithmetic on one counter, or for one workgroup, costs less to repeat than another dependency level.
                let is_counter = input.elements() == 1 && input.dtype() == DType::U32;
                let is_cheap = is_counter || tensor.elements() <= DEFAULT_WORKGROUP_SIZE;
                let repeated = edge.repeated || (tensor.elements() > input.elements() && !is_cheap);
                Edge { aligned: false, repeated, ..edge }
            }
            _ => Edge {
                node: self.get_node_index(tensor),
                aligned: true,
                repeated: false,
                half: false,
                prefers_half_copy: false,
            },
        }
    }

    fn list_edges(&self, node: usize) -> Vec<Edge> {
        let tensor = &self.nodes[node];
        let build_edge = |(input_index, input): (usize, _)| {
            let edge = self.get_edge(input);
            match &tensor.0.op {
                Op::Kernel(kernel) => {
                    let port = &kernel.loads[input_index];
                    let repeated = edge.repeated || !port.is_single_use;
                    Edge {
                        aligned: false,
                        repeated,
                        half: port.rounds_to_half,
                        prefers_half_copy: port.prefers_half_copy,
                        ..edge
                    }
                }
                Op::Gather if input_index == 0 => Edge { aligned: false, repeated: true, ..edge },
                _ => edge,
            }
        };
        // A side output is written beside its kernel's result, and does not read it.
        let inputs = if matches!(tensor.0.op, Op::SideOutput) { &[] } else { self.get_inputs(tensor) };
        inputs.iter().enumerate().map(build_edge).collect()
    }

    fn assign_locations(&mut self) {
        let edges: Vec<_> = (0..self.nodes.len()).map(|node| self.list_edges(node)).collect();
        let mut locations = Vec::new();
        for (node, tensor) in self.nodes.iter().enumerate() {
            locations.push(match tensor.0.op {
                Op::State(..) | Op::Kernel(_) | Op::SideOutput => Location::Node(node),
                _ if self.forced.contains(&tensor.id()) => Location::Node(node),
                Op::Reshape | Op::View(_) | Op::Deferred(_) => Location::Unused,
                _ if edges[node].iter().all(|edge| locations[edge.node] == Location::Anywhere) => Location::Anywhere,
                _ => Location::Unused,
            });
        }

        let record_use = |locations: &mut [Location], edge: Edge, consumer: Location| {
            locations[edge.node] = match locations[edge.node] {
                Location::Anywhere => Location::Anywhere,
                location if !edge.repeated && (location == Location::Unused || location == consumer) => consumer,
                _ => Location::Node(edge.node),
            }
        };
        for (index, update) in self.updates.iter().enumerate() {
            update
                .iter()
                .for_each(|(_, value)| record_use(&mut locations, self.get_edge(value), Location::Update(index)));
        }
        for node in (0..self.nodes.len()).rev() {
            let location = locations[node];
            if location != Location::Unused {
                edges[node].iter().for_each(|&edge| record_use(&mut locations, edge, location));
            }
        }

        let node_entries = edges.iter().zip(&locations).filter(|(_, location)| **location != Location::Unused);
        let update_entries = self.updates.iter().flatten().map(|(_, value)| self.get_edge(value));
        let (mut needs_f32, mut prefers_f16_copy) = (vec![false; locations.len()], vec![false; locations.len()]);
        for edge in node_entries.flat_map(|(edges, _)| edges.iter().copied()).chain(update_entries) {
            needs_f32[edge.node] |= !edge.half;
            prefers_f16_copy[edge.node] |= edge.prefers_half_copy;
        }

        (self.locations, self.needs_f32, self.prefers_f16_copy) = (locations, needs_f32, prefers_f16_copy);
        self.reads.clear();
        for edges in edges {
            self.reads.push(self.collect_reads(edges));
        }
    }

    fn collect_reads(&self, edges: impl IntoIterator<Item = Edge>) -> Reads {
        let mut reads = Reads::new();
        for edge in edges {
            if self.is_materialized(edge.node) {
                merge_reads(&mut reads, [(edge.node, edge.aligned)]);
            } else {
                let inner = self.reads[edge.node].iter();
                merge_reads(&mut reads, inner.map(|(&node, &aligned)| (node, aligned && edge.aligned)));
            }
        }
        reads
    }

    /// Splits each step that binds more than `max_step_buffers`. Returns whether there was any.
    fn split_oversized_steps(&mut self) -> bool {
        let node_entries = (0..self.nodes.len())
            .filter(|&node| self.is_materialized(node))
            .map(|node| (Location::Node(node), self.reads[node].len() + 1));
        let update_entries = self.updates.iter().enumerate().map(|(index, update)| {
            let mut buffers = self.list_update_reads(update);
            merge_reads(&mut buffers, self.list_updated_states(update).into_iter().map(|state| (state, true)));
            (Location::Update(index), buffers.len())
        });
        let choose_split = |(step, buffers): (Location, usize)| {
            let fused_nodes =
                (0..self.nodes.len()).filter(|&node| self.locations[node] == step && !self.is_materialized(node));
            // The smallest split that is sufficient, or else the largest that fits in one step.
            let node = fused_nodes.filter(|&node| self.reads[node].len() < self.max_step_buffers).min_by_key(|&node| {
                let freed = self.reads[node].len() - 1;
                (buffers.saturating_sub(freed).max(self.max_step_buffers), freed)
            });
            self.nodes[node.expect("no operation has more inputs than a shader has bindings")].id()
        };
        let splits: Vec<_> = node_entries
            .chain(update_entries)
            .filter(|&(_, buffers)| buffers > self.max_step_buffers)
            .map(choose_split)
            .collect();
        self.forced.extend(&splits);
        !splits.is_empty()
    }

    /// Every read returns a state's old value. An update that could read a new one, written by an earlier update or by
    /// another of its threads, is computed into scratch buffers first. Returns whether there was any.
    fn stage_conflicting_updates(&mut self) -> bool {
        let (mut written, mut conflicting) = (Vec::new(), Vec::new());
        for (index, update) in self.updates.iter().enumerate() {
            let states = self.list_updated_states(update);
            let conflicts =
                |(node, aligned): (usize, bool)| written.contains(&node) || (states.contains(&node) && !aligned);
            if self.list_update_reads(update).into_iter().any(conflicts) {
                conflicting.push(index);
            }
            written.extend(states);
        }
        for &index in &conflicting {
            for (_, value) in &mut self.updates[index] {
                *value = value.to_copy();
                self.forced.push(value.id());
            }
        }
        !conflicting.is_empty()
    }
}

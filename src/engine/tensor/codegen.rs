//! Generates the load and store functions of a fused step, which complete its kernel.

use std::collections::{HashMap, HashSet};

use super::binding::Binding;
use super::fusion::Step;
use super::linking::StepCode;
use super::materialization::MaterializationPlan;
use super::{DType, Op, Tensor};
use crate::Result;
use crate::kernels::{Address, Body, Expr, Index, Kernel, Port, ShaderFile, ShaderOverrides, wgsl};

/// A step's code for one kernel variant, with its ports generated and its templates not yet rendered.
pub struct StepDraft<'a> {
    pub kernel: &'a Kernel,
    ports: String,
    bindings: Vec<Binding>,
    libraries: Vec<ShaderFile>,
    functions: Vec<&'static str>,
}

impl<'a> StepDraft<'a> {
    /// `read_nodes` holds the nodes that some step reads. The others never leave registers.
    pub fn new(
        materialization: &MaterializationPlan,
        step: &Step,
        read_nodes: &HashSet<usize>,
        kernel: &'a Kernel,
    ) -> Self {
        let inputs = step.nodes.first().map_or(&[][..], |&node| &materialization.nodes[node].0.inputs);
        let mut scalar_nodes = HashSet::new();
        loop {
            let (bindings, libraries, functions, body, computed) = Default::default();
            let mut generator = PortGenerator {
                materialization,
                bindings,
                libraries,
                functions,
                scalar_nodes,
                body,
                computed,
                is_vector_port: false,
                half_source: None,
            };
            let mut ports: String =
                kernel.loads.iter().zip(inputs).map(|(port, input)| generator.generate_load(port, input)).collect();
            ports += &generator.generate_store(&kernel.store, &step.nodes, &step.updates, read_nodes);
            if let Some(port) = &kernel.side_store {
                ports += &generator.generate_store(port, step.side_output.as_slice(), &[], read_nodes);
            }
            if kernel.store.is_read_write {
                ports += &generator.generate_stored_load(&kernel.store, step.nodes[0]);
            }
            let result_type = if kernel.store.addresses.len() > 1 { "vec4f" } else { "f32" };
            ports += &format!("alias StoredValue = {result_type};\n");

            // A buffer holds vectors only if every access allows it. If a later one did not, the ports are regenerated.
            let PortGenerator { bindings, libraries, functions, .. } = generator;
            scalar_nodes = generator.scalar_nodes;
            if bindings.iter().all(|binding| !binding.is_vectorized || !scalar_nodes.contains(&binding.node)) {
                return Self { kernel, ports, bindings, libraries, functions };
            }
        }
    }

    /// Identifies this code without rendering it. Fingerprints are saved, so the hash function must be stable.
    pub fn compute_fingerprint(&self, overrides: &ShaderOverrides) -> String {
        let mut checksum = flate2::Crc::new();
        let templates = self.kernel.templates.iter().map(|template| overrides.get_source(template));
        templates.chain([&*self.kernel.name, &*self.ports]).for_each(|text| checksum.update(text.as_bytes()));
        format!("{:08x}{:08x}", checksum.sum(), checksum.amount())
    }

    pub fn finish(&self, overrides: &ShaderOverrides) -> Result<StepCode> {
        let name = format!("{} {}", self.kernel.name, self.functions.join(" ")).trim_end().to_owned();
        let wgsl = format!("{}\n{}", self.ports, self.kernel.render(overrides)?);
        Ok(StepCode::new(name, &wgsl, self.libraries.clone(), self.bindings.clone(), self.kernel, overrides))
    }
}

struct PortGenerator<'a> {
    materialization: &'a MaterializationPlan,
    bindings: Vec<Binding>,
    libraries: Vec<ShaderFile>,
    functions: Vec<&'static str>,
    /// Nodes with an access that is not part of an aligned vector.
    scalar_nodes: HashSet<usize>,
    /// The function being generated, and the elements that it has computed.
    body: Body,
    computed: HashMap<(usize, Index), Expr>,
    is_vector_port: bool,
    /// The node that this function reads from its f16 buffer.
    half_source: Option<usize>,
}

impl PortGenerator<'_> {
    fn generate_load(&mut self, port: &Port, input: &Tensor) -> String {
        self.is_vector_port = port.addresses.len() > 1;
        self.half_source = Some(self.materialization.get_source_node(input))
            .filter(|&node| port.rounds_to_half && self.materialization.has_f16_buffer(node));
        let scalar_type = if port.rounds_to_half { "f16".into() } else { input.dtype().to_string() };
        let result_type = if self.is_vector_port { format!("vec4<{scalar_type}>") } else { scalar_type };

        let shared_condition = find_shared_condition(&port.addresses);
        let mut components = Vec::new();
        for address in &port.addresses {
            let mut value = self.get_element(input, &address.index);
            if port.rounds_to_half && self.half_source.is_none() {
                value = self.round_to_half(value);
            }
            components.push(self.body.zero_unless(
                address.format_condition().filter(|_| shared_condition.is_none()),
                value,
                "0",
            ));
        }
        let value = self.body.join_components(&components);
        let value = match shared_condition.flatten() {
            // Selecting two words takes half the instructions of selecting four f16 values.
            Some(condition) if port.prefers_half_copy => {
                let words = self.body.emit_call("bitcast<vec2u>", &[value]);
                let words = self.body.zero_unless(Some(condition), words, "vec2u()");
                self.body.emit_call("bitcast<vec4h>", &[words])
            }
            condition => self.body.zero_unless(condition, value, &format!("{result_type}()")),
        };
        self.body.emit_statement(&format!("return {value};"));
        self.finish_function(&format!("{}({}) -> {result_type}", port.name, join_parameters(port)))
    }

    fn round_to_half(&mut self, value: Expr) -> Expr {
        push_unique(&mut self.libraries, wgsl::HALF);
        self.body.emit_call("to_half", &[value])
    }

    /// The function that computes `nodes` and `updates` from a kernel's result, and writes those that are needed.
    fn generate_store(
        &mut self,
        port: &Port,
        nodes: &[usize],
        updates: &[usize],
        read_nodes: &HashSet<usize>,
    ) -> String {
        self.is_vector_port = port.addresses.len() > 1;
        let result = Expr::parameter("result");
        let get_result =
            |component| if port.addresses.len() > 1 { result.get_component(component) } else { result.clone() };
        let components: Vec<_> =
            port.addresses.iter().enumerate().map(|(index, address)| (address, get_result(index))).collect();
        // Components are written together, unless the tensor's edge can fall between them.
        let group_size = if find_shared_condition(&port.addresses).is_some() { components.len() } else { 1 };
        for group in components.chunks(group_size) {
            self.body.emit_statement(
                &group[0].0.format_condition().map_or("{".into(), |condition| format!("if {condition} {{")),
            );
            let values: Vec<_> = group
                .iter()
                .map(|(address, result)| self.compute_outputs(nodes, updates, &address.index, result))
                .collect();
            // Writes come last, so that every read above returns the old values.
            for (output, &(node, _)) in values[0].iter().enumerate() {
                let elements: Vec<_> = group
                    .iter()
                    .zip(&values)
                    .map(|((address, _), values)| (&address.index, &values[output].1))
                    .collect();
                if output >= nodes.len() {
                    self.store_elements(node, false, &elements);
                } else if read_nodes.contains(&node) {
                    let (has_f32_buffer, has_f16_buffer) =
                        (self.materialization.has_f32_buffer(node), self.materialization.has_f16_buffer(node));
                    // The step of a state only writes its f16 copy.
                    if has_f32_buffer && !self.materialization.is_state(node) {
                        self.store_elements(node, false, &elements);
                    }
                    if has_f16_buffer {
                        self.store_elements(node, true, &elements);
                    }
                }
            }
            self.body.end_block();
            self.computed.clear();
        }
        let result_type = if self.is_vector_port { "vec4f" } else { "f32" };
        self.finish_function(&format!("{}({}, result: {result_type})", port.name, join_parameters(port)))
    }

    /// One element of each of `nodes`, and then of each state that `updates` set.
    fn compute_outputs(
        &mut self,
        nodes: &[usize],
        updates: &[usize],
        index: &Index,
        result: &Expr,
    ) -> Vec<(usize, Expr)> {
        let mut outputs = Vec::new();
        for &node in nodes {
            let tensor = &self.materialization.nodes[node];
            let value = match tensor.0.op {
                Op::Kernel(_) | Op::SideOutput => result.clone(),
                Op::State(..) => self.get_element(tensor, index),
                _ => self.compute_element(tensor, index),
            };
            self.computed.insert((node, index.clone()), value.clone());
            outputs.push((node, value));
        }
        for (state, value) in updates.iter().flat_map(|&update| &self.materialization.updates[update]) {
            outputs.push((self.materialization.get_node_index(state), self.get_element(value, index)));
        }
        outputs
    }

    /// Writes some elements of a node, as one access if they are an aligned vector.
    fn store_elements(&mut self, node: usize, half: bool, elements: &[(&Index, &Expr)]) {
        let first = elements[0].0;
        let is_aligned_vector = elements.len() == 4
            && (first.clone() % 4).get_constant() == Some(0)
            && elements.iter().zip(0..).all(|((index, _), component)| **index == first.clone() + component);
        let (buffer, is_vectorized) = self.bind_buffer(node, half, true, is_aligned_vector);
        let convert =
            |(_, value): &(_, &Expr)| if half { self.round_to_half(Expr::clone(value)) } else { Expr::clone(value) };
        let values: Vec<_> = elements.iter().map(convert).collect();
        if is_vectorized {
            let vector = self.body.join_components(&values);
            self.body.emit_statement(&format!("{buffer}[{}] = {vector};", first.clone() / 4));
        } else {
            elements
                .iter()
                .zip(values)
                .for_each(|((index, _), value)| self.body.emit_statement(&format!("{buffer}[{index}] = {value};")));
        }
    }

    fn generate_stored_load(&mut self, port: &Port, node: usize) -> String {
        let (buffer, _) = self.bind_buffer(node, false, false, false);
        self.body.emit_statement(&format!("return {buffer}[{}];", port.addresses[0].index));
        self.finish_function(&format!("stored({}) -> f32", join_parameters(port)))
    }

    fn finish_function(&mut self, signature: &str) -> String {
        self.computed.clear();
        self.half_source = None;
        std::mem::take(&mut self.body).into_function(signature) + "\n"
    }

    /// One element of `tensor`, from its buffer if it has one.
    fn get_element(&mut self, tensor: &Tensor, index: &Index) -> Expr {
        let key = (self.materialization.get_node_index(tensor), index.clone());
        if let Some(computed) = self.computed.get(&key) {
            return computed.clone();
        }
        let value = if self.materialization.is_materialized(key.0) {
            self.load_element(key.0, index)
        } else {
            self.compute_element(tensor, index)
        };
        self.computed.insert(key, value.clone());
        value
    }

    /// The components of one vector generate the same load, which the body deduplicates.
    fn load_element(&mut self, node: usize, index: &Index) -> Expr {
        let component = self.is_vector_port.then(|| (index.clone() % 4).get_constant()).flatten();
        let (buffer, is_vectorized) =
            self.bind_buffer(node, self.half_source == Some(node), false, component.is_some());
        let length = self.materialization.nodes[node].elements();
        match component.filter(|_| is_vectorized) {
            Some(component) => {
                self.body.emit_load(&buffer, &(index.clone() / 4), length / 4).get_component(component as usize)
            }
            None => self.body.emit_load(&buffer, index, length),
        }
    }

    /// One element of `tensor`, from its inputs.
    fn compute_element(&mut self, tensor: &Tensor, index: &Index) -> Expr {
        let inputs = self.materialization.get_inputs(tensor);
        match &tensor.0.op {
            Op::State(..) | Op::Kernel(_) | Op::SideOutput => {
                unreachable!("states and kernel outputs are always materialized")
            }
            Op::Constant(bits) => self.body.emit_literal(tensor.dtype(), *bits),
            Op::Arange => self.body.emit_index(index),
            Op::Reshape | Op::Deferred(_) => self.get_element(&inputs[0], index),
            Op::View(locate) => {
                let address = locate(index);
                let value = self.get_element(&inputs[0], &address.index);
                self.body.zero_unless(address.format_condition(), value, "0")
            }
            Op::Gather => {
                let (source_index, length) = (self.get_element(&inputs[1], index), inputs[0].elements());
                let clamped = self.body.clamp_index(&source_index, length);
                let value = self.get_element(&inputs[0], &Index::variable(&clamped.to_string(), length));
                let function =
                    if tensor.dtype() == DType::U32 { "invalidate_clamped_u32" } else { "invalidate_clamped" };
                self.body.emit_call(function, &[value, source_index, clamped])
            }
            Op::Function(library, name) => {
                let arguments: Vec<_> = inputs.iter().map(|input| self.get_element(input, index)).collect();
                push_unique(&mut self.libraries, *library);
                push_unique(&mut self.functions, name);
                self.body.emit_call(name, &arguments)
            }
        }
    }

    /// The buffer's name, and whether this access is to an array of vectors.
    fn bind_buffer(&mut self, node: usize, half: bool, written: bool, is_aligned: bool) -> (String, bool) {
        let tensor = &self.materialization.nodes[node];
        if !is_aligned || !tensor.elements().is_multiple_of(4) {
            self.scalar_nodes.insert(node);
        }
        let is_vectorized = !self.scalar_nodes.contains(&node);
        let index = self.bindings.iter().position(|binding| binding.get_key() == (node, half)).unwrap_or_else(|| {
            let bytes = if half { (tensor.bytes() / 2).next_multiple_of(4) } else { tensor.bytes() };
            let dtype = tensor.dtype();
            self.bindings.push(Binding { node, read: false, written: false, dtype, half, is_vectorized, bytes });
            self.bindings.len() - 1
        });
        let binding = &mut self.bindings[index];
        *(if written { &mut binding.written } else { &mut binding.read }) = true;
        if half {
            push_unique(&mut self.libraries, wgsl::HALF);
        }
        (format!("buffer{index}"), is_vectorized)
    }
}

/// The condition of all `addresses`, which may be none, unless they differ in it.
fn find_shared_condition(addresses: &[Address]) -> Option<Option<String>> {
    let first = addresses[0].format_condition();
    addresses[1..].iter().all(|address| address.format_condition() == first).then_some(first)
}

fn join_parameters(port: &Port) -> String {
    port.parameters.iter().map(|name| format!("{name}: u32")).collect::<Vec<_>>().join(", ")
}

fn push_unique<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

//! Joins the code of one or more independent steps into a shader, and lets dispatches share shaders.
//!
//! Code is stored with a placeholder for each size. Dispatches whose code is then the same get one shader, in which a
//! size is a literal if they all agree on it, and otherwise a field of a uniform buffer.

use std::collections::HashMap;
use std::ops::Range;

use indexmap::{IndexMap, IndexSet};
use minijinja::context;

use super::binding::Binding;
use crate::Result;
use crate::gpu::{Buffer, BufferAccess, Dispatch, Gpu, Grid, ShaderCode};
use crate::kernels::{
    Kernel, ShaderFile, ShaderOverrides, Size, Target, WorkgroupArray, render_template, replace_identifiers, wgsl,
};

const PLACEHOLDER: char = '\0';
/// About what a GPU can compute in the time that it moves a byte.
const FLOPS_PER_BYTE: u64 = 16;
/// A software driver compiles slowly, and a dispatch with less work gains little from literal sizes.
const MAX_GENERIC_WORK: u64 = 30_000_000;

/// WGSL with a placeholder for each size, and the sizes in order.
#[derive(Clone, Default)]
struct GenericCode {
    text: String,
    sizes: Vec<u32>,
}

impl GenericCode {
    fn parse(wgsl: &str) -> Self {
        let mut sizes = Vec::new();
        let text = replace_identifiers(wgsl, |name| {
            sizes.push(Size::parse_token(name)?);
            Some(PLACEHOLDER.into())
        });
        Self { text, sizes }
    }
}

/// A step's kernel and ports, which name their buffers `buffer0`, `buffer1` and so on.
pub struct StepCode {
    name: String,
    code: GenericCode,
    libraries: Vec<ShaderFile>,
    pub bindings: Vec<Binding>,
    pub threads: usize,
    workgroups: usize,
    workgroup_arrays: Vec<WorkgroupArray>,
    uses_subgroups: bool,
    pub is_tiled: bool,
    /// Whether any of its files needs runtime checks.
    pub has_runtime_checks: bool,
    flops: u64,
}

impl StepCode {
    pub fn new(
        name: String,
        wgsl: &str,
        libraries: Vec<ShaderFile>,
        bindings: Vec<Binding>,
        kernel: &Kernel,
        overrides: &ShaderOverrides,
    ) -> Self {
        let mut sources = libraries.iter().chain(&kernel.templates).chain(&[wgsl::PRELUDE, wgsl::ENTRY]);
        Self {
            name,
            code: GenericCode::parse(wgsl),
            has_runtime_checks: sources.any(|source| overrides.has_runtime_checks(source)),
            libraries,
            bindings,
            threads: kernel.workgroup_size,
            workgroups: kernel.workgroup_count,
            workgroup_arrays: kernel.workgroup_arrays.clone(),
            uses_subgroups: kernel.uses_subgroups,
            is_tiled: kernel.is_tiled,
            flops: kernel.flops,
        }
    }

    /// Its arithmetic and its memory traffic, in FLOP equivalents.
    pub fn estimate_work(&self) -> u64 {
        // A gather reads only a fraction of its table.
        self.flops + FLOPS_PER_BYTE * self.bindings.iter().map(|binding| binding.bytes.min(4 * self.flops)).sum::<u64>()
    }

    /// Equal for steps that differ only in their sizes and buffers.
    pub fn get_generic_text(&self) -> &str {
        &self.code.text
    }

    /// Its text with `suffix` on every name that it declares, and with the shader's names for its buffers.
    fn rename_declarations(&self, suffix: &str, bindings: &IndexMap<BindingKey, Binding>) -> String {
        let mut names: HashMap<String, String> = HashMap::new();
        for line in self.code.text.lines() {
            let declaration =
                ["fn ", "const ", "struct ", "alias "].iter().find_map(|keyword| line.strip_prefix(keyword));
            if let Some(name) = declaration.and_then(|rest| rest.split([' ', '(', ':']).next()) {
                names.insert(name.into(), format!("{name}{suffix}"));
            }
        }
        for (local, binding) in self.bindings.iter().enumerate() {
            let index = bindings.get_index_of(&get_binding_key(binding)).expect("all steps' buffers are bound");
            names.insert(format!("buffer{local}"), format!("buffer{index}"));
        }
        names.extend(
            self.workgroup_arrays.iter().map(|array| (array.name.into(), format!("workgroup_{}", array.element_type))),
        );
        replace_identifiers(&self.code.text, |name| names.get(name).cloned())
    }
}

/// A buffer is bound twice if one step reads it as scalars and another as vectors.
type BindingKey = ((usize, bool), bool);

fn get_binding_key(binding: &Binding) -> BindingKey {
    (binding.get_key(), binding.is_vectorized)
}

/// The bindings of a shader that runs `steps`.
pub fn merge_bindings(steps: &[&StepCode]) -> IndexMap<BindingKey, Binding> {
    steps.iter().flat_map(|step| &step.bindings).map(|binding| (get_binding_key(binding), *binding)).collect()
}

/// The workgroup memory of a shader that runs `steps`: the longest array of each element type.
pub fn merge_workgroup_arrays(steps: &[&StepCode]) -> Vec<WorkgroupArray> {
    let mut arrays: Vec<_> = steps.iter().flat_map(|step| step.workgroup_arrays.iter().copied()).collect();
    arrays.sort_by_key(|array| (array.element_type, std::cmp::Reverse(array.bytes)));
    arrays.dedup_by_key(|array| array.element_type);
    arrays
}

/// One dispatch: a complete shader, and the buffers that it binds, in order.
#[derive(Clone)]
pub struct Shader {
    pub name: String,
    /// Empty until [`resolve_sizes`] has processed the shader.
    pub source: String,
    pub bindings: Vec<Binding>,
    pub flops: u64,
    pub has_runtime_checks: bool,
    code: GenericCode,
    /// The contents of the uniform buffer, which is bound last if there are any.
    uniform_sizes: Vec<u32>,
    /// Whether every size goes into the uniform buffer, so that the driver's cache serves other shapes too.
    is_generic: bool,
    grid: Grid,
    work: u64,
}

impl Shader {
    /// The dispatches that run `steps`: one, unless they have more work than `target` allows.
    pub fn link(steps: &[&StepCode], overrides: &ShaderOverrides, target: &Target) -> Result<Vec<Self>> {
        let bindings = merge_bindings(steps);
        let suffixes: Vec<_> = (0..steps.len())
            .map(|index| if steps.len() > 1 { format!("_step{index}") } else { String::new() })
            .collect();
        let libraries: IndexSet<_> = steps.iter().flat_map(|step| step.libraries.iter().copied()).collect();
        let mut text: String = [wgsl::PRELUDE]
            .into_iter()
            .chain(libraries)
            .flat_map(|source| [overrides.get_source(&source), "\n"])
            .collect();
        for (index, binding) in bindings.values().enumerate() {
            let access = if binding.written { "read_write" } else { "read" };
            let scalar = if binding.half { "f16".into() } else { binding.dtype.to_string() };
            let element = if binding.is_vectorized { format!("vec4<{scalar}>") } else { scalar };
            text += &format!("@group(0) @binding({index}) var<storage, {access}> buffer{index}: array<{element}>;\n");
        }
        for array in merge_workgroup_arrays(steps) {
            text +=
                &format!("var<workgroup> workgroup_{0}: array<{0}, {1}>;\n", array.element_type, array.get_length());
        }
        text.extend(
            steps
                .iter()
                .zip(&suffixes)
                .map(|(step, suffix)| format!("\n{}", step.rename_declarations(suffix, &bindings))),
        );

        let uses_subgroups = steps.iter().any(|step| step.uses_subgroups);
        let constants = context! { threads => steps[0].threads, uses_subgroups, suffixes => suffixes.clone() };
        let entry = render_template(&wgsl::ENTRY, overrides, &constants)?;

        let workgroups: usize = steps.iter().map(|step| step.workgroups).sum();
        let work: u64 = steps.iter().map(|step| step.estimate_work()).sum();
        let flops: u64 = steps.iter().map(|step| step.flops).sum();
        let chunk_length = workgroups.div_ceil(work.div_ceil(target.max_dispatch_work).max(1) as usize);
        let link_chunk = |chunk: Range<usize>| {
            let grid = Grid::new(chunk.len());
            let mut sizes = HashMap::from([
                ("FIRST_WORKGROUP".to_owned(), chunk.start),
                ("GRID_WIDTH".to_owned(), grid.width as usize),
            ]);
            let mut start = 0;
            for (step, suffix) in steps.iter().zip(&suffixes) {
                sizes.insert(format!("START{suffix}"), start);
                start += step.workgroups;
                sizes.insert(format!("END{suffix}"), start.min(chunk.end));
            }
            let entry = GenericCode::parse(&replace_identifiers(&entry, |name| {
                sizes.get(name).map(|&size| Size(size).to_string())
            }));
            let get_share = |total: u64| {
                let [before, through] =
                    [chunk.start, chunk.end].map(|end| u128::from(total) * end as u128 / workgroups as u128);
                (through - before) as u64
            };
            Self {
                name: join_names(steps),
                source: String::new(),
                bindings: bindings.values().copied().collect(),
                flops: get_share(flops),
                has_runtime_checks: target.forces_runtime_checks || steps.iter().any(|step| step.has_runtime_checks),
                code: GenericCode {
                    text: format!("{text}\n{}", entry.text),
                    sizes: steps.iter().flat_map(|step| &step.code.sizes).chain(&entry.sizes).copied().collect(),
                },
                uniform_sizes: Vec::new(),
                is_generic: target.is_software && work < MAX_GENERIC_WORK,
                grid,
                work: get_share(work),
            }
        };
        Ok((0..workgroups)
            .step_by(chunk_length)
            .map(|start| link_chunk(start..workgroups.min(start + chunk_length)))
            .collect())
    }

    /// A single dispatch of one step, with every size a literal.
    pub fn link_single(step: &StepCode, overrides: &ShaderOverrides) -> Result<Self> {
        let mut shader =
            Self::link(&[step], overrides, &Target { max_dispatch_work: u64::MAX, ..Target::default() })?.remove(0);
        resolve_sizes([&mut shader]);
        Ok(shader)
    }

    /// The size of its uniform buffer, or 0.
    pub fn get_uniform_bytes(&self) -> u64 {
        (size_of_val(&self.uniform_sizes[..]) as u64).next_multiple_of(16)
    }

    pub fn get_shader_code(&self) -> ShaderCode<'_> {
        let get_access = |binding: &Binding| if binding.written { BufferAccess::ReadWrite } else { BufferAccess::Read };
        let uniform = (!self.uniform_sizes.is_empty()).then_some(BufferAccess::Uniform);
        let bindings = self.bindings.iter().map(get_access).chain(uniform).collect();
        ShaderCode { wgsl: &self.source, bindings, has_runtime_checks: self.has_runtime_checks }
    }

    /// Binds the shader to a buffer for each of its bindings.
    pub fn create_dispatch(&self, gpu: &Gpu, mut buffers: Vec<Buffer>) -> Result<Dispatch> {
        if !self.uniform_sizes.is_empty() {
            buffers.push(gpu.create_uniform_buffer(&self.uniform_sizes)?);
        }
        gpu.create_dispatch(self.get_shader_code(), buffers, self.grid, self.work)
    }
}

/// The steps' names for profiles. Those after the first few are only counted.
fn join_names(steps: &[&StepCode]) -> String {
    const MAX_NAMES: usize = 3;
    let mut names: Vec<_> = steps.iter().take(MAX_NAMES).map(|step| step.name.clone()).collect();
    names.extend((steps.len() > MAX_NAMES).then(|| format!("{} more", steps.len() - MAX_NAMES)));
    names.join(" + ")
}

/// Sets the source of each of `shaders`. Those that differ only in sizes get the same source.
pub fn resolve_sizes<'a>(shaders: impl IntoIterator<Item = &'a mut Shader>) {
    let mut shaders_by_text: HashMap<(String, bool), Vec<&mut Shader>> = HashMap::new();
    for shader in shaders {
        shaders_by_text.entry((shader.code.text.clone(), shader.is_generic)).or_default().push(shader);
    }
    for ((text, is_generic), mut group) in shaders_by_text {
        // Sizes that are equal in each dispatch share a field, so that a compiler still sees their equality. In a generic
        // shader no field is shared, so that the source depends on no size.
        let mut fields: IndexSet<(Vec<u32>, Option<usize>)> = IndexSet::new();
        let mut pieces = text.split(PLACEHOLDER);
        let mut source = pieces.next().unwrap_or_default().to_owned();
        for (index, piece) in pieces.enumerate() {
            let values: Vec<_> = group.iter().map(|shader| shader.code.sizes[index]).collect();
            source += &match !is_generic && values.iter().all(|&value| value == values[0]) {
                true => format!("{}u{piece}", values[0]),
                false => {
                    format!("dispatch_sizes.size{}{piece}", fields.insert_full((values, is_generic.then_some(index))).0)
                }
            };
        }
        if !fields.is_empty() {
            let members: String = (0..fields.len()).map(|field| format!("size{field}: u32, ")).collect();
            let binding = group[0].bindings.len();
            source += &format!("\nstruct DispatchSizes {{ {members}}}\n");
            source += &format!("@group(0) @binding({binding}) var<uniform> dispatch_sizes: DispatchSizes;\n");
        }
        // WGSL requires its directives before everything else.
        let (directives, rest): (Vec<_>, Vec<_>) = source.lines().partition(|line| line.starts_with("enable "));
        let source = IndexSet::<_>::from_iter(directives).into_iter().chain(rest).collect::<Vec<_>>().join("\n");
        for (index, shader) in group.iter_mut().enumerate() {
            shader.source = source.clone();
            shader.uniform_sizes = fields.iter().map(|(values, _)| values[index]).collect();
        }
    }
}

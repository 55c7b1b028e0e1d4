//! The description of a kernel, and of the ports through which it accesses tensors.

use super::{Address, Index, KernelVariant, ShaderFile, Target, wgsl};

/// The workgroup size of nearly every kernel on a GPU. Only kernels of this size share a dispatch.
pub const DEFAULT_WORKGROUP_SIZE: usize = 256;

/// A kernel whose ports are not yet connected to tensors. [`crate::tensor::Tensor::launch`] adds it to a graph.
pub struct Kernel {
    /// The family, variant and size, for profiles.
    pub name: String,
    /// WGSL templates, joined in order. One of them defines `run_workgroup`.
    pub templates: Vec<ShaderFile>,
    /// The templates' variables. Those with upper-case names are also WGSL constants.
    pub constants: minijinja::Value,
    /// Values that the templates use only at run time, so that one shader can serve several shapes.
    pub sizes: Vec<(&'static str, usize)>,
    /// The workgroup size, which templates read as `THREADS`.
    pub workgroup_size: usize,
    /// The number of workgroups.
    pub workgroup_count: usize,
    /// The workgroup memory that the templates use without declaring it.
    pub workgroup_arrays: Vec<WorkgroupArray>,
    /// Whether it reads the subgroup fields of its `Invocation`.
    pub uses_subgroups: bool,
    /// Whether it keeps tiles in registers, and so would lower the occupancy of a kernel that shares its dispatch.
    pub is_tiled: bool,
    /// One for each input tensor. Any further ports read the inputs again, from the first.
    pub loads: Vec<Port>,
    /// Must write every element of the output exactly once, unless [`Port::is_read_write`] is set.
    pub store: Port,
    /// The same for a second output, which accepts no epilogue.
    pub side_store: Option<Port>,
    /// The FLOP count, by which long dispatches are split and rates are reported.
    pub flops: u64,
    /// The variant that is validated on an adapter before its first use, if any.
    pub variant: Option<KernelVariant>,
    /// Other variants that should give the same bits, which autotuning times.
    pub alternatives: Vec<Kernel>,
}

/// An array in workgroup memory. The kernels of one dispatch share one array for each element type.
#[derive(Clone, Copy, Debug)]
pub struct WorkgroupArray {
    /// Its name in the kernel's templates.
    pub name: &'static str,
    /// `f32`, `f16`, `vec4f` or `vec4h`.
    pub element_type: &'static str,
    /// Its size.
    pub bytes: usize,
}

impl WorkgroupArray {
    /// `workgroup_vectors`, with `length` elements of `vec4f`.
    pub fn for_vectors(length: usize) -> Self {
        Self { name: "workgroup_vectors", element_type: "vec4f", bytes: 16 * length }
    }

    pub(in crate::engine) fn get_length(&self) -> usize {
        self.bytes
            / match self.element_type {
                "f16" => 2,
                "f32" => 4,
                "vec4h" => 8,
                _ => 16,
            }
    }
}

/// A WGSL function through which a kernel accesses one tensor.
pub struct Port {
    /// The function's name in the templates.
    pub name: &'static str,
    /// The function's `u32` parameters, which are the variables of `addresses`.
    pub parameters: &'static [&'static str],
    /// One address for a scalar, or four for a vector. Four aligned neighbours become a single access.
    pub addresses: Vec<Address>,
    /// Each element is fetched about once, so arithmetic can be fused into the load without being repeated.
    pub is_single_use: bool,
    /// The function rounds to f16.
    pub rounds_to_half: bool,
    /// Elements are fetched so often that a copy in f16 reduces traffic, even beside one in f32.
    pub prefers_half_copy: bool,
    /// The kernel rewrites elements of this store, and reads them by the function `stored`. It accepts no epilogue.
    pub is_read_write: bool,
}

impl Port {
    /// A port for one value at a time, whose `address` is an expression in `parameters`.
    pub fn new(name: &'static str, parameters: &'static [&'static str], address: impl Into<Address>) -> Self {
        let addresses = vec![address.into()];
        Self {
            name,
            parameters,
            addresses,
            is_single_use: false,
            rounds_to_half: false,
            prefers_half_copy: false,
            is_read_write: false,
        }
    }

    /// A port for `width` values at a time: 1 or 4. `locate` is given the component's index.
    pub fn with_width(
        name: &'static str,
        parameters: &'static [&'static str],
        width: usize,
        locate: impl Fn(usize) -> Address,
    ) -> Self {
        Self { addresses: (0..width).map(locate).collect(), ..Self::new(name, parameters, Index::default()) }
    }

    /// Declares that each element is fetched about once.
    pub fn with_single_use(self) -> Self {
        Self { is_single_use: true, ..self }
    }
}

impl Kernel {
    /// A kernel of [`DEFAULT_WORKGROUP_SIZE`] threads, with no constants, workgroup memory or variants.
    pub fn new(name: String, templates: &[ShaderFile], workgroup_count: usize, loads: Vec<Port>, store: Port) -> Self {
        Self {
            name,
            templates: templates.to_vec(),
            constants: minijinja::context! {},
            sizes: Vec::new(),
            workgroup_size: DEFAULT_WORKGROUP_SIZE,
            workgroup_count,
            workgroup_arrays: Vec::new(),
            uses_subgroups: false,
            is_tiled: false,
            loads,
            store,
            side_store: None,
            flops: 0,
            variant: None,
            alternatives: Vec::new(),
        }
    }

    /// A kernel that only calls `store` for each element.
    pub(in crate::engine) fn elementwise(elements: usize, target: &Target) -> Self {
        /// Fewer elements do not fill a GPU, and finish sooner with one thread each.
        const MIN_VECTORIZED_ELEMENTS: usize = 1 << 15;
        let is_vectorized = !target.is_software && elements >= MIN_VECTORIZED_ELEMENTS && elements.is_multiple_of(4);
        let width = if is_vectorized { 4 } else { 1 };
        let count = elements / width;
        let locate = |component| (Index::variable("index", count) * width + component).into();
        let (name, store) = (format!("elementwise {elements}"), Port::with_width("store", &["index"], width, locate));
        Self {
            sizes: vec![("COUNT", count)],
            flops: elements as u64,
            ..Self::new(name, &[wgsl::ELEMENTWISE], count.div_ceil(DEFAULT_WORKGROUP_SIZE), Vec::new(), store)
        }
    }
}

/// The largest divisor of `number` that is at most `limit`, or 1.
pub fn find_largest_divisor(number: usize, limit: usize) -> usize {
    (1..=limit.min(number)).rfind(|&divisor| number.is_multiple_of(divisor)).unwrap_or(1)
}

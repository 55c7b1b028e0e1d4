//! Kernels that reduce along rows: sums, maxima, softmax, LayerNorm and cross-entropy.

use minijinja::context;

use super::{
    Address, DEFAULT_WORKGROUP_SIZE, Index, Kernel, KernelVariant, Port, ReductionLayout, ShaderFile, Target,
    WorkgroupArray, wgsl,
};

const PORT_PARAMETERS: &[&str] = &["row", "i"];

/// The rows of a tensor along one axis, and their distribution over threads. It builds row kernels.
///
/// [`Tensor::launch_row_kernel`](crate::tensor::Tensor::launch_row_kernel) creates one for the target.
#[derive(Clone, Copy)]
pub struct Rows {
    count: usize,
    length: usize,
    /// The distance in memory between consecutive elements of a row. Above 1, rows are interleaved.
    stride: usize,
    /// The number of contiguous elements that a vector port accesses: 1 or 4.
    vector_width: usize,
    layout: ReductionLayout,
    target: Target,
}

impl Rows {
    /// A kernel whose WGSL `template` defines `fn process_row(context: RowContext)`.
    ///
    /// `LANES` threads call that function for each row, and `rows.wgsl` provides:
    ///
    /// | Name | Meaning |
    /// |---|---|
    /// | `LENGTH`, `LANES` | The row length, and the number of threads per row |
    /// | `context.row`, `context.lane` | A lane processes the elements `lane`, `lane + LANES` and so on |
    /// | `context.is_valid` | False for threads past the last row, which must not call `store` |
    /// | `sum_scalar_across_lanes(context, x)`, `max_across_lanes(context, x)` | An `f32` reduced over the lanes |
    /// | `sum_across_lanes(context, x)` | Four sums at once, of a `vec4f` |
    /// | `@unroll(UNROLL_FACTOR) for` | Keeps a loop over a long row within drivers' iteration limits |
    ///
    /// The reductions contain barriers, so every thread must reach them. `loads` has one port for each input. `name`
    /// appears in profiles. `mode` is a template variable, with which one file can hold several kernels.
    pub fn build_kernel(&self, name: &str, template: ShaderFile, mode: &str, loads: Vec<Port>, store: Port) -> Kernel {
        let Self { count, length, stride, vector_width, layout, target } = *self;
        let (lane_count, threads) = (layout.lane_count, layout.lane_count * self.count_workgroup_rows());
        let uses_subgroups = target.has_subgroups && lane_count > 1;
        let constants = context! {
            mode, uses_subgroups, WIDTH => vector_width, ARE_ROWS_INTERLEAVED => stride > 1,
            LANES => lane_count, LOG2_LANES => lane_count.ilog2(),
            UNROLL_FACTOR => length.div_ceil(lane_count).div_ceil(Target::MAX_LOOP_ITERATIONS),
        };
        // The other kernels make several passes over a row, which stays in registers if its length is a constant.
        let (constants, sizes) = match template == wgsl::SUM {
            true => (constants, vec![("ROW_COUNT", count), ("VECTOR_COUNT", length)]),
            false => (context! { LENGTH => length, ..constants }, vec![("ROW_COUNT", count)]),
        };
        let name = format!("{name} {count}x{length} ({layout})");
        Kernel {
            constants,
            sizes,
            workgroup_size: threads,
            workgroup_arrays: Vec::from_iter((lane_count > 1).then(|| WorkgroupArray::for_vectors(threads))),
            uses_subgroups,
            flops: (count * length) as u64,
            variant: Some(KernelVariant::ReductionLayout(layout)),
            ..Kernel::new(name, &[wgsl::ROWS, template], count.div_ceil(self.count_workgroup_rows()), loads, store)
        }
    }

    /// The WGSL function `name(row, i)`, which accesses element `i` of a row.
    pub fn build_element_port(&self, name: &'static str) -> Port {
        let shape @ [outer, length, inner] = [self.count / self.stride, self.length, self.stride];
        let [outer_index, inner_index] = Index::variable("row", self.count).split_into([outer, inner]);
        Port::new(name, PORT_PARAMETERS, Index::join([outer_index, Index::variable("i", length), inner_index], &shape))
    }

    /// The WGSL function `name(row, 0u)`, which accesses a tensor that has one element per row.
    pub fn build_row_port(&self, name: &'static str) -> Port {
        Port::new(name, PORT_PARAMETERS, Index::variable("row", self.count))
    }

    /// The WGSL function `name(row, i)`, which accesses `Vector` number `i` of a contiguous row.
    fn build_vector_port(&self, name: &'static str) -> Port {
        let Self { count, length, vector_width, .. } = *self;
        let start = Index::variable("row", count) * length + Index::variable("i", length / vector_width) * vector_width;
        Port::with_width(name, PORT_PARAMETERS, vector_width, |component| (start.clone() + component).into())
    }

    /// The rows along the middle axis of `[outer, length, inner]`.
    pub(in crate::engine) fn new([outer, length, inner]: [usize; 3], target: &Target) -> Self {
        let vector_width = choose_vector_width(length, outer * length * inner, target);
        let layout = choose_layout(length, inner > 1, length, target);
        Self { count: outer * inner, length, stride: inner, vector_width, layout, target: *target }
    }

    /// The reduction `mode`, "sum" or "max", of the middle axis of `[outer, length, inner]`, and its split count. A few
    /// long rows are split to fill the device, so the output is `[split_count, outer, inner]`, to be reduced again.
    /// With `rounds_to_half`, the inputs are rounded as a matmul's operands are.
    pub(in crate::engine) fn build_reduction(
        mode: &str,
        shape @ [outer, length, inner]: [usize; 3],
        rounds_to_half: bool,
        target: &Target,
    ) -> (Kernel, usize) {
        const MIN_VECTORS_PER_LANE: usize = 16;
        // A vector holds one element of four rows if they are interleaved, and otherwise four elements of one row.
        let vector_width = choose_vector_width(if inner > 1 { inner } else { length }, outer * length * inner, target);
        let (row_width, term_width) = if inner > 1 { (vector_width, 1) } else { (1, vector_width) };
        let (vector_count, inner_count) = (length / term_width, inner / row_width);
        let layout = choose_layout(length, inner > 1, 1, target);
        let unsplit = Self { count: outer * inner_count, length, stride: inner, vector_width, layout, target: *target };
        let vectors_per_lane = vector_count.div_ceil(layout.lane_count);
        let splits_to_fill = target.count_saturating_workgroups() * unsplit.count_workgroup_rows() / unsplit.count;
        let requested_splits =
            target.split_count.unwrap_or(splits_to_fill.min(vectors_per_lane / MIN_VECTORS_PER_LANE));
        let min_splits = vectors_per_lane.div_ceil(Target::MAX_LOOP_ITERATIONS);
        let split_length = vector_count.div_ceil(requested_splits.min(vector_count / 2).max(min_splits));
        let split_count = vector_count.div_ceil(split_length);

        let rows = Self { count: unsplit.count * split_count, length: split_length, ..unsplit };
        let [split, outer_index, inner_index] =
            Index::variable("row", rows.count).split_into([split_count, outer, inner_count]);
        let vector_index = split.clone() * split_length + Index::variable("i", split_length);
        // The last split can extend past the row. There a sum reads zeros, and a maximum reads the row's start again.
        let vector_index = if mode == "max" { vector_index % vector_count } else { vector_index };
        let get_column = |component| inner_index.clone() * row_width + component % row_width;
        let load = Port::with_width("load_x", PORT_PARAMETERS, vector_width, |component| {
            let term_index = vector_index.clone() * term_width + component % term_width;
            Address::with_bounds([outer_index.clone(), term_index, get_column(component)], &shape)
        });
        let store = Port::with_width("store", PORT_PARAMETERS, row_width, |component| {
            Address::with_bounds(
                [split.clone(), outer_index.clone(), get_column(component)],
                &[split_count, outer, inner],
            )
        });
        let load = Port { rounds_to_half, ..load.with_single_use() };
        let mut kernel = rows.build_kernel(mode, wgsl::SUM, mode, vec![load], store);
        kernel.name = format!("{mode} {}x{} ({layout})", split_count * outer * inner, length.div_ceil(split_count));
        kernel.flops = (outer * length * inner) as u64;
        (kernel, split_count)
    }

    /// Reads the input.
    pub(in crate::engine) fn build_layer_norm(&self) -> Kernel {
        let loads = vec![self.build_vector_port("load_x")];
        self.build_kernel("layer-norm", wgsl::LAYER_NORM, "forward", loads, self.build_vector_port("store"))
    }

    /// Reads the input and the output's gradient.
    pub(in crate::engine) fn build_layer_norm_backward(&self) -> Kernel {
        // The gradient is loaded twice, but that repeats only the multiplication by the layer's scale.
        let loads = vec![self.build_vector_port("load_x"), self.build_vector_port("load_dy").with_single_use()];
        self.build_kernel("layer-norm-backward", wgsl::LAYER_NORM, "backward", loads, self.build_vector_port("store"))
    }

    /// Reads the logits. `mode` is "softmax" or "log-softmax".
    pub(in crate::engine) fn build_softmax(&self, mode: &str) -> Kernel {
        self.build_kernel(
            mode,
            wgsl::SOFTMAX,
            mode,
            vec![self.build_element_port("load_logit")],
            self.build_element_port("store"),
        )
    }

    /// Reads the logits and the labels. `mode` is "correct", "cross-entropy", or "cross-entropy-backward", which also
    /// reads the loss's gradient.
    pub(in crate::engine) fn build_cross_entropy(&self, mode: &str) -> Kernel {
        let is_backward = mode == "cross-entropy-backward";
        let mut loads =
            vec![self.build_element_port("load_logit"), self.build_row_port("load_label").with_single_use()];
        loads.extend(is_backward.then(|| self.build_row_port("load_dy").with_single_use()));
        let store = if is_backward { self.build_element_port("store") } else { self.build_row_port("store") };
        let mut kernel = self.build_kernel(mode, wgsl::CROSS_ENTROPY, mode, loads, store);
        kernel.templates.push(wgsl::SOFTMAX);
        kernel
    }

    /// A software adapter has few rows per workgroup, so that a small batch is balanced over its CPU threads.
    fn count_workgroup_rows(&self) -> usize {
        let row_count = DEFAULT_WORKGROUP_SIZE / self.layout.lane_count;
        if self.target.is_software { row_count.min(16) } else { row_count }
    }
}

/// On a software adapter, lanes share a row only if `unsplit_length` exceeds one thread's loop limit.
fn choose_layout(length: usize, is_interleaved: bool, unsplit_length: usize, target: &Target) -> ReductionLayout {
    let preferred_lane_count = match length {
        _ if target.is_software => match unsplit_length.div_ceil(Target::MAX_LOOP_ITERATIONS) {
            ..=1 => 1,
            2..=32 => 32,
            _ => 256,
        },
        ..16 => 1,
        16..=64 => 8,
        1025.. if !is_interleaved => 256,
        _ => 32,
    };
    let candidates = [preferred_lane_count, 32, 8, 256, 1].map(|lane_count| ReductionLayout { lane_count });
    let is_allowed = |&layout: &_| !target.excluded_variants.contains(KernelVariant::ReductionLayout(layout));
    target.reduction_layout.or(candidates.into_iter().find(is_allowed)).unwrap_or(candidates[0])
}

/// Vector ports make a shader four times as long, which a software driver takes seconds to compile.
fn choose_vector_width(contiguous_length: usize, element_count: usize, target: &Target) -> usize {
    const MIN_SOFTWARE_ELEMENTS: usize = 1 << 16;
    let is_worthwhile = !target.is_software || element_count >= MIN_SOFTWARE_ELEMENTS;
    if is_worthwhile && contiguous_length.is_multiple_of(4) { 4 } else { 1 }
}

//! Scaled dot-product attention over sequences, with or without a causal mask.

use minijinja::context;

use super::{Address, Index, Kernel, KernelVariant, Port, Target, WorkgroupArray, wgsl};

/// The parameters of attention within each of `head_count` sequences.
#[derive(Clone, Copy, Debug)]
pub struct SequenceAttention {
    /// The number of heads in the whole batch.
    pub head_count: usize,
    pub length: usize,
    pub head_width: usize,
    pub is_causal: bool,
}

impl SequenceAttention {
    /// The name under which the kernel is validated.
    pub const NAME: &str = "scaled dot-product attention";
    /// Up to these sizes, a thread's sums fit in registers and its loops stay within Mesa 22's iteration limit.
    pub const MAX_LENGTH: usize = 8192;
    pub const MAX_HEAD_WIDTH: usize = 256;

    /// Reads the queries, keys and values. Its side output is each query's log-sum-exp.
    pub fn build_forward(&self, target: &Target) -> Kernel {
        self.build_kernel(target, false)
    }

    /// Reads the same, the output's gradient, the log-sum-exp, and each output's dot product with its gradient. Writes
    /// the gradients of the queries, keys and values, stacked along a new first axis.
    pub fn build_backward(&self, target: &Target) -> Kernel {
        self.build_kernel(target, true)
    }

    fn build_kernel(&self, target: &Target, is_backward: bool) -> Kernel {
        let Self { head_count, length, head_width, is_causal } = *self;
        // The threads of a tile along its rows and columns. Lanes split a head's channels, so a narrow head has fewer.
        // A single lane unrolls all channels, which takes too long to compile for a wide head.
        let (row_threads, lanes) = match head_width {
            ..=32 if target.is_software => (8, 1),
            ..=32 => (8, 8),
            _ => (16, 16),
        };
        let (tile_count, head_vectors) = (length.div_ceil(4 * row_threads), head_width.div_ceil(4));
        let (threads, chunk_vectors) = (row_threads * lanes, head_vectors.min(8));

        let (head, token) =
            (Index::variable("head", head_count), Index::variable("token", tile_count * 4 * row_threads));
        let build_vector_port = |name, parameters, section_count| {
            Port::with_width(name, parameters, 4, |component| {
                let channel = Index::variable("vector", head_vectors.next_multiple_of(lanes)) * 4 + component;
                let coordinates = [Index::variable("section", section_count), head.clone(), token.clone(), channel];
                Address::with_bounds(coordinates, &[section_count, head_count, length, head_width])
            })
        };
        let build_load = |name| build_vector_port(name, &["head", "token", "vector"], 1);
        let build_scalar_port = |name| {
            Port::new(
                name,
                &["head", "token"],
                Address::with_bounds([head.clone(), token.clone()], &[head_count, length]),
            )
        };
        let mut loads = Vec::from(["load_query", "load_key", "load_value"].map(build_load));
        if is_backward {
            loads.extend([build_load("load_dy"), build_scalar_port("load_logsumexp"), build_scalar_port("load_delta")]);
        }
        let (direction, product_count, section_count) =
            if is_backward { ("backward", 7, 3) } else { ("forward", 2, 1) };
        let store = build_vector_port("store", &["section", "head", "token", "vector"], section_count);

        let name = format!("sequence-attention-{direction} {head_count}x{length}x{head_width}");
        // The staged operands and the tile's weights use the same memory in turn.
        let workgroup_array = WorkgroupArray::for_vectors((8 * lanes * chunk_vectors).max(4 * threads));
        Kernel {
            constants: context! {
                direction, hides_trip_counts => target.is_software && lanes > 1,
                IS_CAUSAL => is_causal, LANES => lanes, HEAD_WIDTH => head_width, HEAD_VECTORS => head_vectors,
                THREAD_VECTORS => head_vectors.div_ceil(lanes), CHUNK_VECTORS => chunk_vectors,
            },
            sizes: vec![("HEAD_COUNT", head_count), ("LENGTH", length), ("TILE_COUNT", tile_count)],
            workgroup_size: threads,
            workgroup_arrays: Vec::from_iter((lanes > 1).then_some(workgroup_array)),
            is_tiled: true,
            side_store: (!is_backward).then(|| build_scalar_port("store_logsumexp")),
            flops: product_count * self.count_product_flops(),
            variant: (lanes > 1).then_some(KernelVariant::Named(Self::NAME)),
            ..Kernel::new(name, &[wgsl::BLOCK_PRODUCT, wgsl::CAUSAL_ATTENTION], head_count * tile_count, loads, store)
        }
    }

    /// The FLOPs of one product, such as the scores, without the masked entries.
    pub fn count_product_flops(&self) -> u64 {
        let twice_mean_key_count = if self.is_causal { self.length + 1 } else { 2 * self.length };
        (self.head_count * self.length * twice_mean_key_count * self.head_width) as u64
    }
}

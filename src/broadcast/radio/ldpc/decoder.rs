//! Belief propagation for quasi-cyclic LDPC codes.

use super::graph::LiftedGraph;
use crate::broadcast::wgsl;
use crate::kernels::{Index, Kernel, KernelVariant, Port};
use crate::tensor::Tensor;

/// The name under which the decoder is validated.
pub const DECODER_NAME: &str = "LDPC decoding";

/// The approximate FLOP count of one edge in one iteration, with an exp and a log as one operation each.
const FLOPS_PER_EDGE: usize = 24;

/// The FLOP count of decoding without early termination.
pub fn count_decoder_flops(graph: &LiftedGraph, block_count: usize, iterations: usize) -> u64 {
    let edge_count = graph.layers.iter().map(Vec::len).sum::<usize>() * graph.lifting_size;
    (edge_count * FLOPS_PER_EDGE * iterations) as u64 * block_count as u64
}

/// Maps the channel's log-likelihood ratios ln P(0) / P(1), one codeword per row, to the posterior ones. A row
/// terminates early once it satisfies every check.
pub fn propagate_beliefs(llrs: &Tensor, graph: &LiftedGraph, iterations: usize) -> Tensor {
    let LiftedGraph { lifting_size, column_count, ref layers } = *graph;
    let ([block_count, length], expected) = (llrs.dims(), column_count * lifting_size);
    assert!(length == expected, "propagate_beliefs: expected rows of length {expected}, got {length}");
    let offset = Index::variable("block", block_count) * length + Index::variable("bit", length);
    let name = format!("ldpc {block_count}x{length} ({} layers)", layers.len());
    let load = Port::new("load_channel", &["block", "bit"], offset.clone()).with_single_use();
    let store = Port { is_read_write: true, ..Port::new("store", &["block", "bit"], offset) };
    let layers = minijinja::value::Serde(layers);
    let kernel = Kernel {
        constants: minijinja::context! { lifting_size, column_count, layers, iterations },
        workgroup_size: lifting_size.div_ceil(2),
        flops: count_decoder_flops(graph, block_count, iterations),
        variant: Some(KernelVariant::Named(DECODER_NAME)),
        ..Kernel::new(name, &[wgsl::LDPC], block_count, vec![load], store)
    };
    Tensor::launch(llrs.shape(), kernel, std::slice::from_ref(llrs))
}

//! Code construction, encoding and rate matching.

use std::ops::Range;

use super::decoder::propagate_beliefs;
use super::graph::{BaseGraph, CORE_ROW_COUNT, LiftedGraph};
use crate::error::require_within;
use crate::tensor::Tensor;
use crate::{Error, Result};

const MAX_CODEWORD_LENGTH: usize = 1 << 18;
/// The log-likelihood ratio of a filler bit, which is always zero. It exceeds any sum of check messages.
const FILLER_LLR: f32 = 1e4;

/// A code that encodes `k` message bits as `n` transmitted bits.
#[derive(Clone, Debug)]
pub struct Ldpc {
    k: usize,
    n: usize,
    base: BaseGraph,
    /// Only the rows whose parity bits are transmitted: the others give the decoder no information.
    pub(crate) graph: LiftedGraph,
}

impl Ldpc {
    /// The minimum `k`.
    pub const MIN_MESSAGE_LENGTH: usize = 12;
    /// The default maximum number of decoder iterations.
    pub const DEFAULT_ITERATIONS: usize = 20;

    /// The code on the base graph that the standard chooses, or on base graph 1 if `k` is too large for base graph 2.
    pub fn new(k: usize, n: usize) -> Result<Self> {
        let fits_both_graphs = k <= BaseGraph::Two.get_max_message_length() && n <= MAX_CODEWORD_LENGTH;
        Self::with_base_graph(if fits_both_graphs { BaseGraph::for_code(k, n) } else { BaseGraph::One }, k, n)
    }

    /// The code on a given base graph.
    pub fn with_base_graph(base: BaseGraph, k: usize, n: usize) -> Result<Self> {
        require_within("an LDPC code's K", k, Self::MIN_MESSAGE_LENGTH, base.get_max_message_length())?;
        require_within("an LDPC code's N", n, 1, MAX_CODEWORD_LENGTH)?;
        if 100 * k > 95 * n {
            return Err(Error::Setting(format!("an LDPC code's rate K/N can be at most 0.95, not {k}/{n}")));
        }
        // The first two columns are punctured.
        let (lifting_size, _) = base.choose_lifting(k);
        let row_count = (n + 2 * lifting_size - k).div_ceil(lifting_size).clamp(CORE_ROW_COUNT, base.get_shape()[0]);
        Ok(Self { k, n, base, graph: base.lift(k, row_count) })
    }

    /// The number of message bits.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The number of transmitted bits.
    pub fn n(&self) -> usize {
        self.n
    }

    /// The base graph that the code is lifted from.
    pub fn base_graph(&self) -> BaseGraph {
        self.base
    }

    /// The lifting size: the standard's Z.
    pub fn lifting_size(&self) -> usize {
        self.graph.lifting_size
    }

    /// The `n` transmitted bits for the `k` bits of `message`, one per byte.
    pub fn encode(&self, message: &[u8]) -> Vec<u8> {
        assert!(message.len() == self.k, "Ldpc::encode: expected {} message bits, got {}", self.k, message.len());
        let mut codeword = message.to_vec();
        codeword.resize(self.graph.column_count * self.lifting_size(), 0);
        self.graph.fill_parity_bits(&mut codeword);
        let buffer = self.get_circular_buffer_ranges().map(|range| &codeword[range]).concat();
        buffer.into_iter().cycle().take(self.n).collect()
    }

    /// Maps the log-likelihood ratios ln P(0) / P(1) of `[blocks, n]` received bits to those of the `[blocks, k]`
    /// message bits.
    pub fn decode(&self, llrs: &Tensor, iterations: usize) -> Tensor {
        let (block_count, [message, parity]) = (llrs.shape()[0], self.get_circular_buffer_ranges());
        let length = message.len() + parity.len();
        let repetition_count = self.n.div_ceil(length);
        let buffer =
            llrs.pad(1, repetition_count * length).reshape(&[block_count, repetition_count, length]).sum_axis(1);

        let mut codeword = vec![Tensor::full(&[block_count, message.start], 0f32), buffer.slice(1, 0..message.len())];
        codeword
            .extend((self.k < parity.start).then(|| Tensor::full(&[block_count, parity.start - self.k], FILLER_LLR)));
        codeword.push(buffer.slice(1, message.len()..length));
        propagate_beliefs(&Tensor::concat(&codeword, 1), &self.graph, iterations).slice(1, 0..self.k)
    }

    /// The ranges of a full codeword that are transmitted cyclically: all but its first two columns and its fillers.
    pub(crate) fn get_circular_buffer_ranges(&self) -> [Range<usize>; 2] {
        let lifting_size = self.lifting_size();
        [2 * lifting_size..self.k, self.base.get_shape()[1] * lifting_size..self.graph.column_count * lifting_size]
    }
}

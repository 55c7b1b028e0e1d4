//! The variants of the row kernels.

/// A variant of the row kernels: the number of threads, or lanes, that share a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReductionLayout {
    pub(super) lane_count: usize,
}

impl ReductionLayout {
    /// Every layout, in order of lane count. All of them run on any adapter.
    pub const ALL: [Self; 4] =
        [Self { lane_count: 1 }, Self { lane_count: 8 }, Self { lane_count: 32 }, Self { lane_count: 256 }];
}

impl std::fmt::Display for ReductionLayout {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "team of {}", self.lane_count)
    }
}

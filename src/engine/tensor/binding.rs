//! The buffers that a shader binds.

use super::DType;

/// A node's buffer, as one shader binds it.
#[derive(Clone, Copy)]
pub struct Binding {
    pub node: usize,
    pub read: bool,
    pub written: bool,
    pub dtype: DType,
    /// Whether this is the buffer that stores the node's values as f16. A node can have both kinds.
    pub half: bool,
    /// Whether it is declared as an array of four-component vectors.
    pub is_vectorized: bool,
    pub bytes: u64,
}

impl Binding {
    /// Identifies the buffer within a schedule.
    pub fn get_key(&self) -> (usize, bool) {
        (self.node, self.half)
    }
}

//! Replacement of a shared value, which moves a device and its buffers without invalidating their handles.

use std::cell::OnceCell;
use std::ops::Deref;

/// A value that can be replaced once through a shared reference.
pub(super) struct Replaceable<T> {
    pub original: T,
    replacement: OnceCell<T>,
}

impl<T> Replaceable<T> {
    pub fn new(original: T) -> Self {
        Self { original, replacement: OnceCell::new() }
    }

    pub fn replace(&self, replacement: T) {
        _ = self.replacement.set(replacement);
    }
}

impl<T> Deref for Replaceable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.replacement.get().unwrap_or(&self.original)
    }
}

//! A settings field for a component that the user's program supplies.

use std::sync::Arc;

use crate::{Error, Result};

/// User-defined networks, a task or a weighting rule. A settings file records only `"custom"`, so the program must
/// supply the component again whenever it opens the run.
pub struct Custom<T: ?Sized>(Option<Arc<dyn Fn() -> Box<T> + Send + Sync>>);

impl<T: ?Sized> Custom<T> {
    pub(crate) fn new(factory: impl Fn() -> Box<T> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(factory)))
    }

    /// Creates the component. `key` names the setting in the error if none was supplied.
    pub(crate) fn instantiate(&self, key: &str) -> Result<Box<T>> {
        let describe_missing =
            || format!("{key} is \"custom\": only the program that supplies that part, by `use_custom`, can build it");
        self.0.as_ref().map(|factory| factory()).ok_or_else(|| Error::Setting(describe_missing()))
    }
}

impl<T: ?Sized> Default for Custom<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: ?Sized> Clone for Custom<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Settings are equal if they serialise to the same file, which omits the component.
impl<T: ?Sized> PartialEq for Custom<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T: ?Sized> std::fmt::Debug for Custom<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(if self.0.is_some() { "Supplied" } else { "NotSupplied" })
    }
}

//! Combines what the enabled layers register.

use std::io::Write;

use crate::Result;
use crate::check::Suite;
use crate::tensor::Device;

impl Suite {
    /// The shader files, check cases and benchmark cases of every enabled layer of this crate.
    pub fn built_in() -> Self {
        let mut suite = Self::default();
        crate::check::cases::register(&mut suite);
        #[cfg(feature = "broadcast")]
        crate::broadcast::cases::register(&mut suite);
        suite
    }
}

impl Device {
    /// Opens an adapter, as [`crate::gpu::Gpu::open`] does. Each kernel variant is validated before its first use. One
    /// that fails is excluded, with a notice on standard error.
    pub fn open(choice: Option<&str>) -> Result<Self> {
        Self::open_validated(
            choice,
            |device, variant| Suite::built_in().find_fault(device, variant),
            |notice| _ = writeln!(std::io::stderr(), "{notice}"),
        )
    }
}

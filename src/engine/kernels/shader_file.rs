//! WGSL source files, and overrides of their text.

use std::collections::HashMap;

/// A WGSL file: a kernel's template, or a library of scalar functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShaderFile {
    name: &'static str,
    source: &'static str,
    has_runtime_checks: bool,
}

impl ShaderFile {
    /// A file called `name`, without the `.wgsl` extension. It is compiled with naga's runtime checks.
    pub const fn new(name: &'static str, source: &'static str) -> Self {
        Self { name, source, has_runtime_checks: true }
    }

    /// The same file without naga's bounds, loop and division checks. Only such files share a dispatch with others.
    ///
    /// # Safety
    ///
    /// Every loop must terminate, every integer divisor must be nonzero, every array index must be in bounds, and every
    /// argument of a port must lie within the extent of its variable.
    #[expect(unsafe_code, reason = "the caller guarantees what the checks would")]
    pub const unsafe fn without_runtime_checks(self) -> Self {
        Self { has_runtime_checks: false, ..self }
    }

    /// The file name, without its extension.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The text, before any override.
    pub fn source(&self) -> &'static str {
        self.source
    }
}

/// Declares a constant for each file of a directory in `shaders/`, and `FILES`, which lists them.
macro_rules! embed_shaders {
    ($directory:literal: $($constant:ident = $name:literal,)*) => {
        // SAFETY: the check cases run every built-in file between guard values, at shapes that overhang its tiles.
        $(#[expect(unsafe_code, reason = "naga's checks double the instruction count of a matmul on matrix units")]
        pub const $constant: $crate::kernels::ShaderFile = unsafe {
            let source = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $directory, "/", $name, ".wgsl"));
            $crate::kernels::ShaderFile::new($name, source).without_runtime_checks()
        };)*
        #[allow(dead_code, reason = "a layer need not offer its files for overriding")]
        pub const FILES: &[$crate::kernels::ShaderFile] = &[$($constant),*];
    };
}
pub(crate) use embed_shaders;

/// Sources to compile instead of those of some files. The default is none.
#[derive(Default)]
pub struct ShaderOverrides(pub HashMap<ShaderFile, String>);

impl ShaderOverrides {
    /// Whether `file`, or its override, is compiled with runtime checks.
    pub(in crate::engine) fn has_runtime_checks(&self, file: &ShaderFile) -> bool {
        file.has_runtime_checks || self.0.contains_key(file)
    }

    /// The text of the override of `file`, or else that of `file`.
    pub(in crate::engine) fn get_source(&self, file: &ShaderFile) -> &str {
        self.0.get(file).map_or(file.source, String::as_str)
    }
}

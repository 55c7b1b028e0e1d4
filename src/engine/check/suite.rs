//! The list of what can be checked and benchmarked, to which any crate can add.

use super::Case;
use crate::kernels::ShaderFile;
use crate::{Error, Result};

/// The maximum product of the sizes in a benchmark's shape.
const MAX_SHAPE_PRODUCT: f64 = 1e12;

/// Shader files, check cases and benchmark cases.
#[derive(Default)]
pub struct Suite {
    /// The files that [`crate::kernels::ShaderOverrides`] can replace.
    pub shader_files: Vec<ShaderFile>,
    /// The cases that check an adapter.
    pub cases: Vec<Case>,
    /// For each [`crate::kernels::KernelVariant::Named`], the case that it must pass before its first use.
    pub validations: Vec<(&'static str, Case)>,
    benchmarks: Vec<Benchmark>,
}

/// An operation that can be checked and timed at any shape.
struct Benchmark {
    operation: &'static str,
    shape_format: &'static str,
    /// Returns `None` for a shape of another rank.
    build: Box<BuildCase>,
}

type BuildCase = dyn Fn(&[usize]) -> Option<Result<Case>>;

impl Suite {
    /// Adds the benchmark `operation`. `shape_format`, such as `ROWSxLENGTH`, names the sizes that `build` takes.
    pub fn add_benchmark<const RANK: usize>(
        &mut self,
        operation: &'static str,
        shape_format: &'static str,
        build: impl Fn([usize; RANK]) -> Result<Case> + 'static,
    ) {
        let build = Box::new(move |sizes: &[usize]| sizes.try_into().ok().map(&build));
        self.benchmarks.push(Benchmark { operation, shape_format, build });
    }

    /// The operations that have a benchmark.
    pub fn list_benchmarks(&self) -> Vec<&'static str> {
        self.benchmarks.iter().map(|benchmark| benchmark.operation).collect()
    }

    /// The case of `operation` at a `shape` such as `512x512x512`, or `None` if the operation has no benchmark.
    pub fn build_benchmark(&self, operation: &str, shape: &str) -> Result<Option<Case>> {
        let Some(benchmark) = self.benchmarks.iter().find(|benchmark| benchmark.operation == operation) else {
            return Ok(None);
        };
        let expected = format!("{operation}: expected a shape of the form {}, got `{shape}`", benchmark.shape_format);
        let sizes = shape.split(['x', 'X', '×', ',']).map(|size| size.trim().parse().ok().filter(|&size| size > 0));
        let sizes: Vec<usize> = sizes.collect::<Option<_>>().unwrap_or_default();
        let product: f64 = sizes.iter().map(|&size| size as f64).product();
        let case = require_shape(product <= MAX_SHAPE_PRODUCT, &format!("a product of at most {MAX_SHAPE_PRODUCT:e}"))
            .and_then(|()| (benchmark.build)(&sizes).transpose())
            .map_err(|error| Error::Setting(format!("{expected}: {error}")))?;
        case.map(Some).ok_or(Error::Setting(expected))
    }
}

/// Rejects a benchmark's shape unless `is_supported`. `requirement` completes the phrase "it needs".
pub fn require_shape(is_supported: bool, requirement: &str) -> Result<()> {
    if is_supported { Ok(()) } else { Err(Error::Setting(format!("it needs {requirement}"))) }
}

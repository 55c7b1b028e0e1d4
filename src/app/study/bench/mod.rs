//! Benchmarks: kernels on the device's clock, and whole steps on the host's. Results are checked before they are timed.

mod catalogue;
mod ceilings;
mod comparison;
mod edited_shaders;
mod kernel;
mod peak;
mod results;
mod timing;
mod translate;
mod workload;

pub use catalogue::{Job, PlanSummary, Selection};
pub use ceilings::Ceilings;
pub use comparison::{Comparison, Conclusion};
pub use edited_shaders::EditedShaders;
pub use results::{Failure, Measurement, Results};
pub use translate::Language;

//! Every operation against a plain `f64` reference, in every kernel variant.
//!
//! One [`Suite`] of cases serves the tests, the checks of an adapter and the benchmarks. Nothing trains on the references.

mod case;
pub mod cases;
mod prepared;
pub mod reference;
mod suite;
mod timing;
mod validation;
mod variant;

pub use case::{Case, Fill};
pub use prepared::{Outcome, Passes, PreparedCase};
pub use suite::{Suite, require_shape};
pub use timing::{Timer, calibrate_rounds, measure_milliseconds};
pub use validation::list_stress_tested_variants;
pub use variant::Variant;

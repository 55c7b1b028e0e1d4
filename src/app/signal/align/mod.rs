//! Aligns a capture to its reference by correcting its delay, mirroring, DC offset, phase and frequency. Any other
//! distortion is an error. The time is linear in the capture's length, and the memory is constant.

mod delay;
mod estimate;
mod fit;
mod residuals;
mod search;
mod source;
mod statistics;
#[cfg(test)]
mod tests;

pub use estimate::{Alignment, NO_MATCH, estimate_alignment};
pub use source::SampleSource;

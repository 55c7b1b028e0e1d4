//! The interface through which alignment reads a capture.

use std::ops::Range;

use rustfft::num_complex::Complex64;

use crate::{Error, Result};

/// Random access to a capture.
pub trait SampleSource {
    fn sample_count(&self) -> usize;

    fn read_samples(&self, range: Range<usize>) -> Result<Vec<Complex64>>;

    /// Creates the error that reports why this capture cannot be aligned.
    fn to_alignment_error(&self, cause: String) -> Error;

    /// Reads `length` samples from `start`, with `None` for those outside the capture.
    fn read_padded(&self, start: i64, length: usize) -> Result<Vec<Option<Complex64>>> {
        let [first, end] =
            [start, start + length as i64].map(|index| index.clamp(0, self.sample_count() as i64) as usize);
        let mut samples = vec![None; (-start).clamp(0, length as i64) as usize];
        samples.extend(self.read_samples(first..end)?.into_iter().map(Some));
        samples.resize(length, None);
        Ok(samples)
    }
}

//! Means and variances of samples.

use rustfft::num_complex::Complex64;

/// Returns zero if there are no `values`.
pub fn compute_mean(values: impl Iterator<Item = Complex64>) -> Complex64 {
    let (sum, count) = values.fold((Complex64::ZERO, 0usize), |(sum, count), value| (sum + value, count + 1));
    sum / count.max(1) as f64
}

/// Returns the mean and the variance.
pub fn compute_moments(values: &[f64]) -> (f64, f64) {
    let count = values.len().max(1) as f64;
    let mean = values.iter().sum::<f64>() / count;
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}

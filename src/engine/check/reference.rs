//! Helpers for writing `f64` references.

use super::Fill;

/// Inputs between -1 and 1, whose gradient is checked.
pub const DIFFERENTIABLE: Fill = Fill::Differentiable(-1.0..1.0);

/// Every index of `shape`, in row-major order.
pub fn iter_indices<const RANK: usize>(shape: [usize; RANK]) -> impl Iterator<Item = [usize; RANK]> {
    (0..shape.iter().product()).map(move |mut remainder: usize| {
        let mut index = [0; RANK];
        for axis in (0..RANK).rev() {
            (index[axis], remainder) = (remainder % shape[axis], remainder / shape[axis]);
        }
        index
    })
}

/// The row-major position of `index` in `shape`.
pub fn flatten_index<const RANK: usize>(index: [usize; RANK], shape: [usize; RANK]) -> usize {
    index.iter().zip(shape).fold(0, |flat, (coordinate, size)| flat * size + coordinate)
}

/// A reference that applies `function` to the elements at each position of equally large inputs.
pub fn map_elements<const INPUTS: usize>(function: impl Fn([f64; INPUTS]) -> f64) -> impl Fn(&[Vec<f64>]) -> Vec<f64> {
    move |x| (0..x[0].len()).map(|i| function(std::array::from_fn(|input| x[input][i]))).collect()
}

/// A shape as case names show it, such as `3x4`.
pub fn format_shape(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}

/// The cumulative distribution function of the standard normal distribution.
pub fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x / std::f64::consts::SQRT_2)
}

/// The arithmetic mean.
pub fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

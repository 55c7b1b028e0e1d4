//! Interleaved timing of an edited shader and its baseline, and whether their difference exceeds the noise.

use serde::Serialize;
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::Result;
use crate::check::{Timer, calibrate_rounds};

/// The probability that the interval misses the true ratio, if the pairs are independent.
const SIGNIFICANCE_LEVEL: f64 = 0.002;
/// Two copies of one plan can differ by this factor, through the addresses of their buffers alone.
const MIN_SPEEDUP: f64 = 1.02;

/// What a comparison concludes about the edited shader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    /// The whole interval of the speedup lies above 1.02.
    Faster,
    /// It lies below 1 / 1.02.
    Slower,
    /// Neither.
    WithinNoise,
}

/// The times of one case with the built-in shaders and with the edited ones.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The median time of a run with the built-in shaders.
    pub baseline_ms: f64,
    /// The same with the edited ones.
    pub edited_ms: f64,
    /// The median, over pairs of adjacent rounds, of the baseline's time over the edited one's.
    pub speedup: f64,
    /// A 99.8% confidence interval of `speedup`.
    pub interval: [f64; 2],
    /// Whether the difference exceeds the noise.
    pub conclusion: Conclusion,
}

impl Comparison {
    /// Times pairs of rounds. The order within a pair alternates, so that a drift in speed affects both sides equally.
    pub fn measure(baseline: &mut Timer, edited: &mut Timer) -> Result<Self> {
        let ((run_count, is_long), (edited_run_count, is_edit_long)) =
            (calibrate_rounds(baseline)?, calibrate_rounds(edited)?);
        // Short rounds put the two halves of a pair close together in time.
        let run_count = run_count.min(edited_run_count).div_ceil(2);
        let mut pairs = Vec::new();
        for index in 0..if is_long || is_edit_long { 11 } else { 41 } {
            let durations = match index % 2 {
                0 => [baseline(run_count)?, edited(run_count)?],
                _ => edited(run_count).and_then(|second| Ok([baseline(run_count)?, second]))?,
            };
            pairs.push(durations.map(|duration| duration.as_secs_f64() * 1e3));
        }
        Ok(Self::from_pairs(&pairs))
    }

    /// The interval is the sign test's, which assumes no distribution: timing noise has heavy tails.
    fn from_pairs(pairs: &[[f64; 2]]) -> Self {
        let sort_values = |get_value: fn(&[f64; 2]) -> f64| {
            let mut values: Vec<_> = pairs.iter().map(get_value).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        let (speedups, middle) = (sort_values(|[baseline, edited]| baseline / edited), pairs.len() / 2);
        let signs = Binomial::new(0.5, pairs.len() as u64).expect("0.5 is a probability");
        let rank = (0..middle).rfind(|&rank| signs.cdf(rank as u64) <= SIGNIFICANCE_LEVEL / 2.0).unwrap_or(0);
        let interval @ [lower, upper] = [speedups[rank], speedups[pairs.len() - 1 - rank]];
        let conclusion = match () {
            () if lower > MIN_SPEEDUP => Conclusion::Faster,
            () if upper < MIN_SPEEDUP.recip() => Conclusion::Slower,
            () => Conclusion::WithinNoise,
        };
        let (baseline_ms, edited_ms) = (sort_values(|pair| pair[0])[middle], sort_values(|pair| pair[1])[middle]);
        Self { baseline_ms, edited_ms, speedup: speedups[middle], interval, conclusion }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::time::Duration;

    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// A simulated device that slows down steadily, with 5% noise and occasional stalls.
    fn compare_simulated(edited_time_ratio: f64, seed: u64) -> Conclusion {
        let state = RefCell::new((ChaCha8Rng::seed_from_u64(seed), 0.01));
        let simulate_round = |ratio: f64| {
            let (random, seconds) = &mut *state.borrow_mut();
            *seconds *= 1.01;
            let stall = if random.random_bool(0.1) { 3.0 } else { 1.0 };
            Ok(Duration::from_secs_f64(*seconds * ratio * stall * random.random_range(0.95..1.05)))
        };
        let comparison = Comparison::measure(&mut |_| simulate_round(1.0), &mut |_| simulate_round(edited_time_ratio));
        comparison.unwrap().conclusion
    }

    #[test]
    fn only_a_real_difference_exceeds_drift_and_stalls() {
        for seed in 0..100 {
            assert_eq!(compare_simulated(1.0, seed), Conclusion::WithinNoise);
        }
        assert_eq!(compare_simulated(0.85, 0), Conclusion::Faster);
        assert_eq!(compare_simulated(1.15, 0), Conclusion::Slower);
    }
}

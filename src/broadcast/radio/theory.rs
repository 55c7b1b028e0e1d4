//! Closed forms, for a receiver that knows the fading.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use super::{Channel, Qam};

impl Channel {
    /// The uncoded bit error rate of `qam` with nearest-point detection.
    pub fn compute_bit_error_rate(&self, qam: Qam, snr_db: f64) -> f64 {
        let (bits_per_axis, level_count) = (qam.bits_per_symbol() / 2, 1usize << (qam.bits_per_symbol() / 2));
        // Half the distance between levels, squared, divided by the noise variance on one axis.
        let margin = 10f64.powf(snr_db / 10.0) * 3.0 / (level_count * level_count - 1) as f64;
        // Craig's form of the normal tail is a mean of exponentials, so fading enters through its Laplace transform.
        let compute_crossing_probability = |boundary_count: usize| {
            let exponent = ((2 * boundary_count - 1) as f64).powi(2) * margin / 2.0;
            integrate(0.0, FRAC_PI_2, |angle| self.compute_mean_exponential(exponent / angle.sin().powi(2))) / PI
        };
        let count_differing_bits = |a: usize, b: usize| f64::from((a ^ a >> 1 ^ b ^ b >> 1).count_ones());
        // Each decision boundary that the noise crosses adds or removes a bit error. Downward errors are symmetric.
        let upward_pairs =
            (0..level_count).flat_map(|sent| (sent + 1..level_count).map(move |detected| (sent, detected)));
        let bit_errors = upward_pairs.map(|(sent, detected)| {
            compute_crossing_probability(detected - sent)
                * (count_differing_bits(sent, detected) - count_differing_bits(sent, detected - 1))
        });
        2.0 * bit_errors.sum::<f64>() / (level_count * bits_per_axis) as f64
    }

    /// The ergodic capacity in bits per channel use: the mean of log2(1 + |h|^2 SNR).
    pub fn compute_capacity(&self, snr_db: f64) -> f64 {
        let snr = 10f64.powf(snr_db / 10.0);
        // Frullani's integral: ln(1 + x) is the integral of exp(-s) (1 - exp(-s x)) over ln s.
        integrate(-60.0, 5.0, |ln_s| (-ln_s.exp()).exp() * (1.0 - self.compute_mean_exponential(ln_s.exp() * snr)))
            / LN_2
    }

    /// The mean of exp(-s |h|^2).
    fn compute_mean_exponential(&self, s: f64) -> f64 {
        self.get_rician_factor().map_or((-s).exp(), |k| (1.0 + k) / (1.0 + k + s) * (-k * s / (1.0 + k + s)).exp())
    }
}

/// The midpoint rule, which converges fast for functions that are flat at both ends.
fn integrate(lower: f64, upper: f64, function: impl Fn(f64) -> f64) -> f64 {
    const STEP_COUNT: u32 = 2000;
    let width = (upper - lower) / f64::from(STEP_COUNT);
    (0..STEP_COUNT).map(|step| function(lower + (f64::from(step) + 0.5) * width)).sum::<f64>() * width
}

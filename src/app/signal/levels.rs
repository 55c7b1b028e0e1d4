//! Measures a recording's power, and derives the gain that gives its symbols unit energy.

use super::Recording;
use crate::{Error, Result};

const VALUES_PER_READ: usize = 1 << 18;
/// Float samples with a mean power in this range are assumed to be unit symbols plus noise, down to -15 dB SNR.
const PLAUSIBLE_POWER: std::ops::Range<f64> = 0.3..33.0;
/// The estimated signal power is reliable above this fraction of the total power, which is about 5 dB SNR.
const MIN_RELIABLE_SIGNAL_FRACTION: f64 = 0.75;
/// A reliable estimate within 3 dB of 1 indicates unit symbols.
const UNIT_POWER: std::ops::Range<f64> = 0.5..2.0;
/// Powers or magnitudes within this relative difference are equal up to rounding.
const RELATIVE_TOLERANCE: f64 = 0.01;

pub struct Levels {
    pub gain: f32,
    /// Whether all values have the same magnitude, so that they are hard decisions.
    pub is_hard: bool,
    /// The SNR of constant-modulus symbols, estimated from the second and fourth moments.
    pub snr_db: f64,
    /// The assumption that the gain is based on, if any.
    pub notice: Option<String>,
}

impl Levels {
    /// Makes one pass over the `value_count` values of the signal in `recording`, which `read` returns.
    pub fn measure(
        recording: &Recording,
        value_count: usize,
        read: impl Fn(std::ops::Range<usize>) -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let (mut energy_sum, mut squared_energy_sum, mut min_magnitude, mut max_magnitude) = (0.0, 0.0, f32::MAX, 0f32);
        for start in (0..value_count).step_by(VALUES_PER_READ) {
            for symbol in read(start..value_count.min(start + VALUES_PER_READ))?.chunks(2) {
                let energy: f64 = symbol.iter().map(|&value| f64::from(value).powi(2)).sum();
                (energy_sum, squared_energy_sum) = (energy_sum + energy, squared_energy_sum + energy * energy);
                symbol.iter().for_each(|value| {
                    (min_magnitude, max_magnitude) = (min_magnitude.min(value.abs()), max_magnitude.max(value.abs()))
                });
            }
        }
        let [power, fourth_moment] = [energy_sum, squared_energy_sum].map(|sum| sum / (value_count / 2) as f64);
        if power < 1e-30 {
            return Err(Error::file(&recording.data_path, "holds only zeros"));
        }
        // The M2M4 estimate. In strong noise it can reach zero, so it is clamped to at least a tenth of the total
        // power.
        let signal_power = (2.0 * power * power - fourth_moment).max(0.0).sqrt().clamp(power / 10.0, power);
        let (is_hard, is_integer) = (
            f64::from(max_magnitude) <= f64::from(min_magnitude) * (1.0 + 2.0 * RELATIVE_TOLERANCE),
            recording.sample_type.is_some_and(|sample_type| sample_type.is_integer()),
        );

        let recorded_power = recording.manifest.power.filter(|recorded_power| (1e-6..1e12).contains(recorded_power));
        let looks_like_unit_symbols = PLAUSIBLE_POWER.contains(&power)
            && (signal_power < MIN_RELIABLE_SIGNAL_FRACTION * power || UNIT_POWER.contains(&signal_power));
        let (unit_power, basis) = match recorded_power {
            _ if is_hard => (1.0, None),
            Some(recorded_power) if (power / recorded_power - 1.0).abs() < RELATIVE_TOLERANCE && !is_integer => {
                (power, None)
            }
            _ if looks_like_unit_symbols && !is_integer => (power, None),
            Some(recorded_power) => (recorded_power, Some("the power that its metadata records")),
            None => (power / signal_power, Some("the signal power estimated from the samples")),
        };
        let gain = (unit_power / power).sqrt() as f32;
        let notice = basis.map(|basis| {
            format!("Its samples do not have unit symbol energy, so they are scaled by {gain:.3e}, based on {basis}.")
        });
        Ok(Self {
            gain,
            is_hard,
            snr_db: 10.0 * (signal_power / (power - signal_power).max(power * 1e-6)).log10(),
            notice,
        })
    }
}

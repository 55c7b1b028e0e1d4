//! Detects the distortions that remain after correction.

use rustfft::num_complex::Complex64;

use super::fit::{MIN_RESIDUAL, Observation};
use super::statistics::compute_mean;

/// In nats. White noise reaches it about once in 100,000 captures.
const MIN_EVIDENCE: f64 = 14.0;
/// Interference below this fraction of the symbols' power is harmless.
const MIN_INTERFERENCE: f64 = 0.02;
/// In radians.
const MIN_PHASE_ERROR: f64 = 0.3;
const MIN_GROUP_LENGTH: usize = 64;
const MAX_GROUP_COUNT: usize = 8;

/// The least-squares model `sample = gain * symbol + noise` of some observations.
struct GainFit {
    gain: Complex64,
    power: f64,
    noise_power: f64,
}

impl GainFit {
    fn new(observations: &[Observation]) -> Self {
        let gain = compute_mean(observations.iter().map(|observation| observation.sample * observation.symbol.conj()));
        let power = observations.iter().map(|observation| observation.sample.norm_sqr()).sum::<f64>()
            / observations.len() as f64;
        Self { gain, power, noise_power: (power - gain.norm_sqr()).max(power * MIN_RESIDUAL) }
    }
}

/// Fails with a description of any distortion that remains in the corrected `observations`.
pub fn check_residuals(observations: &[Observation]) -> Result<(), String> {
    check_stability(observations)?;
    let GainFit { gain, noise_power, .. } = GainFit::new(observations);
    let get_residual = |observation: &Observation| observation.sample - gain * observation.symbol;
    let is_significant = |power: f64, count: usize| {
        power > MIN_INTERFERENCE * gain.norm_sqr() && power * count as f64 > MIN_EVIDENCE * noise_power
    };

    let neighbours: Vec<_> = observations.windows(2).filter(|pair| pair[0].index + 1 == pair[1].index).collect();
    let measure_leakage = |source_index: usize| {
        compute_mean(
            neighbours.iter().map(|pair| get_residual(&pair[1 - source_index]) * pair[source_index].symbol.conj()),
        )
        .norm_sqr()
    };
    if is_significant(measure_leakage(0) + measure_leakage(1), neighbours.len()) {
        return Err("neighbouring symbols interfere, as with a delay of a fraction of a sample or an echo. Resample \
                    or equalise the capture"
            .into());
    }
    if is_significant(compute_mean(observations.iter().map(get_residual)).norm_sqr(), observations.len()) {
        return Err("it holds an unmodulated carrier at the signal's frequency. Remove the carrier".into());
    }
    Ok(())
}

/// Compares consecutive groups of observations. Equalised fading changes a group's gain along with its power, but
/// not its phase.
fn check_stability(observations: &[Observation]) -> Result<(), String> {
    let group_count = (observations.len() / MIN_GROUP_LENGTH).clamp(1, MAX_GROUP_COUNT);
    let groups = observations.chunks(observations.len().div_ceil(group_count));
    let fits: Vec<_> = groups.map(|group| (group, GainFit::new(group))).collect();
    let Some((_, strongest)) = fits.iter().max_by(|a, b| a.1.gain.norm().total_cmp(&b.1.gain.norm())) else {
        return Ok(());
    };
    let describe_range =
        |group: &[Observation]| format!("symbols {} to {}", group[0].index, group[group.len() - 1].index);
    for (group, GainFit { gain, power, noise_power }) in &fits {
        let gain_deficit = strongest.gain.norm() - gain.norm();
        if gain.norm() < strongest.gain.norm() / 3.0
            && *power > 0.7 * strongest.power
            && group.len() as f64 * gain_deficit.powi(2) > MIN_EVIDENCE * (noise_power + strongest.noise_power)
        {
            let symbols = describe_range(group);
            return Err(format!("{symbols} do not match the rest, as when samples are dropped or the clock drifts"));
        }
    }
    for (group, GainFit { gain, noise_power, .. }) in &fits {
        let rotated_power = gain.norm_sqr() - gain.re.max(0.0).powi(2);
        if gain.arg().abs() > MIN_PHASE_ERROR && group.len() as f64 * rotated_power > MIN_EVIDENCE * noise_power {
            return Err(format!(
                "its phase is not stable: {} are off by {:.0} degrees. Track the carrier and equalise any fading",
                describe_range(group),
                gain.arg().to_degrees()
            ));
        }
    }
    Ok(())
}

//! Least-squares fits of a capture's mirroring, DC offset, phase and frequency to the reference.
//!
//! Evidence is a log-likelihood ratio in nats. Each correction has a penalty, so that it is applied only if it is
//! significant, and an aligned capture is unchanged. An uncorrected error adds about `penalty / symbols` of the noise
//! power.

use std::f64::consts::{FRAC_PI_2, TAU};

use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;

use super::statistics::compute_mean;
use crate::signal::reference::MAX_ANCHOR_LENGTH;

const MIRROR_PENALTY: f64 = 6.0;
const PHASE_PENALTY: f64 = 4.5;
const DC_PENALTY: f64 = 8.0;
/// Added to the logarithm of the number of frequencies that the signal's length resolves.
const FREQUENCY_PENALTY: f64 = 3.0;
/// Residuals below this fraction of the power are rounding errors.
pub const MIN_RESIDUAL: f64 = 1e-4;

/// A reference symbol and the capture's sample for it.
#[derive(Clone, Copy)]
pub struct Observation {
    /// The symbol's index in the signal.
    pub index: usize,
    pub symbol: Complex64,
    pub sample: Complex64,
}

/// The distortion of a capture's symbols. The default is the identity.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Distortion {
    pub is_mirrored: bool,
    /// The offset of the samples after mirroring is undone.
    pub dc_offset: Complex64,
    /// The phase at the first symbol, in radians.
    pub phase: f64,
    /// In radians per symbol.
    pub frequency: f64,
}

impl Distortion {
    pub fn correct(&self, index: usize, sample: Complex64) -> Complex64 {
        let sample = if self.is_mirrored { sample.conj() } else { sample };
        (sample - self.dc_offset) * Complex64::cis(-self.phase - self.frequency * index as f64)
    }
}

/// One model of the observations.
#[derive(Clone, Copy)]
pub struct Fit {
    pub distortion: Distortion,
    /// The penalised evidence against a model of only noise and DC, by which fits are ranked.
    pub score: f64,
    score_variance: f64,
    /// The penalised evidence that the corrected samples contain the symbols.
    pub evidence: f64,
    /// The fraction of the corrected samples' power that the symbols explain.
    pub explained_fraction: f64,
}

impl Fit {
    /// The standard deviation that noise gives the difference of the two scores.
    pub fn get_deviation(&self, other: &Self) -> f64 {
        (self.score_variance + other.score_variance).sqrt()
    }
}

/// Sums over the observations, with the symbols rotated by a frequency.
#[derive(Default)]
struct Sums {
    count: f64,
    energy: f64,
    samples: Complex64,
    symbols: Complex64,
    products: Complex64,
}

impl Sums {
    fn new(observations: &[Observation], is_mirrored: bool, frequency: f64) -> Self {
        let mut sums = Self { count: observations.len() as f64, ..Self::default() };
        for &Observation { index, symbol, sample } in observations {
            let sample = if is_mirrored { sample.conj() } else { sample };
            let symbol = symbol * Complex64::cis(frequency * index as f64);
            sums.energy += sample.norm_sqr();
            sums.samples += sample;
            sums.symbols += symbol;
            sums.products += sample * symbol.conj();
        }
        sums
    }

    /// Returns the covariance of samples and symbols and the variance of the symbols, both multiplied by `count`.
    fn compute_centred_sums(&self) -> (Complex64, f64) {
        let covariance = self.products - self.samples * self.symbols.conj() / self.count;
        // Nearly constant symbols are indistinguishable from a DC offset.
        (covariance, (self.count - self.symbols.norm_sqr() / self.count).max(self.count / 20.0))
    }
}

/// `known_frequency` is also tried, since the estimate is poor for a capture that lacks the first symbols.
pub fn find_best_fit(observations: &[Observation], known_frequency: Option<f64>) -> Fit {
    let fits = [false, true].into_iter().flat_map(|is_mirrored| {
        let frequencies = [0.0, estimate_frequency(observations, is_mirrored)].into_iter().chain(known_frequency);
        frequencies.flat_map(move |frequency| list_fits(observations, is_mirrored, frequency))
    });
    fits.reduce(|best, fit| if fit.score > best.score { fit } else { best }).expect("there are several fits")
}

/// Lists the fits at one `frequency`: with and without a phase, and with and without a DC offset.
fn list_fits(observations: &[Observation], is_mirrored: bool, frequency: f64) -> [Fit; 4] {
    let sums = Sums::new(observations, is_mirrored, frequency);
    let centred_energy = (sums.energy - sums.samples.norm_sqr() / sums.count).max(sums.energy * 1e-12).max(1e-300);
    let span = observations.last().map_or(1, |last| last.index + 1) as f64;
    // The parameters of the full model consume three complex degrees of freedom.
    let degrees_of_freedom = (sums.count - 3.0).max(1.0);
    [(false, false), (true, false), (false, true), (true, true)].map(|(has_phase, has_dc)| {
        let ((products, symbol_energy), energy) = if has_dc {
            (sums.compute_centred_sums(), centred_energy)
        } else {
            ((sums.products, sums.count), sums.energy)
        };
        let gain = if has_phase { products } else { products.re.max(0.0).into() } / symbol_energy;
        let explained = gain.norm_sqr() * symbol_energy;
        let residual = (energy - explained).max(MIN_RESIDUAL * centred_energy);
        let explained_fraction = explained / (explained + residual);
        let penalties = [
            (is_mirrored, MIRROR_PENALTY),
            (has_phase, PHASE_PENALTY),
            (has_dc, DC_PENALTY),
            (frequency != 0.0, FREQUENCY_PENALTY + span.ln()),
        ];
        let penalty: f64 = penalties.iter().filter(|(applies, _)| *applies).map(|(_, penalty)| penalty).sum();
        let dc_offset = if has_dc { (sums.samples - gain * sums.symbols) / sums.count } else { Complex64::ZERO };
        Fit {
            distortion: Distortion { is_mirrored, dc_offset, phase: gain.arg(), frequency },
            score: degrees_of_freedom * (centred_energy / residual).ln() - penalty,
            score_variance: degrees_of_freedom * (1.0 - (1.0 - explained_fraction).powi(2)),
            evidence: degrees_of_freedom * (explained / residual).ln_1p() - penalty,
            explained_fraction,
        }
    })
}

/// Estimates the frequency offset on the first symbols, and refines it as their span doubles, so that the cost grows
/// only with the logarithm of the signal's length.
fn estimate_frequency(observations: &[Observation], is_mirrored: bool) -> f64 {
    let first_index = observations[0].index;
    let head = observations.iter().take(MAX_ANCHOR_LENGTH).zip(first_index..);
    let head_length = head.take_while(|(observation, index)| observation.index == *index).count();
    let mean = compute_mean(observations.iter().map(|observation| observation.sample));
    let remove_modulation = |&Observation { symbol, sample, .. }: &Observation| {
        (if is_mirrored { (sample - mean).conj() } else { sample - mean }) * symbol.conj()
    };
    let mut spectrum: Vec<_> = observations[..head_length].iter().map(remove_modulation).collect();
    spectrum.resize((4 * head_length).next_power_of_two(), Complex64::ZERO);
    FftPlanner::new().plan_fft_forward(spectrum.len()).process(&mut spectrum);
    let bins = (0..).zip(&spectrum).map(|(bin, value)| (f64::from(bin) / spectrum.len() as f64, value.norm_sqr()));
    let cycles = find_maximum(bins);
    let mut frequency = TAU * (cycles - cycles.round());

    let refine = |frequency: f64, observations: &[Observation], step: f64, step_count: i32| {
        find_maximum((-step_count..=step_count).map(|steps| {
            let candidate = frequency + f64::from(steps) * step;
            let (covariance, variance) = Sums::new(observations, is_mirrored, candidate).compute_centred_sums();
            (candidate, covariance.norm_sqr() / variance)
        }))
    };
    let (mut span, full_span) = (head_length, observations[observations.len() - 1].index + 1 - first_index);
    while span < full_span {
        span = full_span.min(2 * span);
        let count = observations.partition_point(|observation| observation.index < first_index + span);
        frequency = refine(frequency, &observations[..count], FRAC_PI_2 / span as f64, 3);
    }
    (1..=8).fold(frequency, |best, halvings| refine(best, observations, FRAC_PI_2 / (span << halvings) as f64, 1))
}

/// Returns the argument of the point with the maximum value.
fn find_maximum(points: impl Iterator<Item = (f64, f64)>) -> f64 {
    points.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0.0, |(argument, _)| argument)
}

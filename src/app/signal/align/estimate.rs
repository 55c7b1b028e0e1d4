//! Estimates a capture's alignment, or reports why it cannot be aligned.

use std::f64::consts::TAU;

use rustfft::num_complex::Complex64;

use super::fit::{Distortion, Fit, Observation, find_best_fit};
use super::source::SampleSource;
use super::{delay, residuals, search};
use crate::Result;
use crate::signal::reference::Segment;

/// The evidence in nats that a match with a correction or a delay needs, in addition to its penalties.
const MIN_EVIDENCE: f64 = 4.0;
/// A match below about -20 dB SNR is rejected.
const MIN_EXPLAINED_FRACTION: f64 = 0.01;
/// Below this evidence, a capture that needs no correction is not verified.
const MIN_VERIFIED_EVIDENCE: f64 = 8.0;
/// A reference of at most this length may show no match in an aligned but noisy capture.
const SHORT_REFERENCE_LENGTH: usize = 128;
const MAX_DELAY_COUNT: usize = 128;

/// A signal's position in a capture, and its distortion. The default is the identity.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Alignment {
    /// The index of the first symbol's sample.
    pub delay: usize,
    pub(super) distortion: Distortion,
}

/// An alignment, and how well the capture supports it.
#[derive(Debug)]
pub struct Estimate {
    pub alignment: Alignment,
    /// False if the capture is too noisy to show a misalignment.
    pub is_verified: bool,
    /// The fraction of the samples' power that the reference explains.
    pub explained_fraction: f64,
}

impl Alignment {
    /// Corrects the real and imaginary components of consecutive symbols, starting at the signal's symbol
    /// `first_index`.
    pub fn correct(&self, first_index: usize, values: &mut [f32]) {
        if self.distortion == Distortion::default() {
            return;
        }
        for (index, pair) in (first_index..).zip(values.as_chunks_mut().0) {
            let [real, imaginary] = pair.map(f64::from);
            let corrected = self.distortion.correct(index, Complex64::new(real, imaginary));
            *pair = [corrected.re as f32, corrected.im as f32];
        }
    }

    /// Describes each correction in a phrase.
    pub fn list_corrections(&self) -> Vec<String> {
        let Distortion { is_mirrored, dc_offset, phase, frequency } = self.distortion;
        let corrections = [
            (self.delay > 0, format!("a delay of {} samples", self.delay)),
            (is_mirrored, "a mirrored spectrum".into()),
            (dc_offset != Complex64::ZERO, format!("a DC offset of magnitude {:.3}", dc_offset.norm())),
            (phase != 0.0, format!("a phase of {:.0} degrees", phase.to_degrees())),
            (frequency != 0.0, format!("a frequency offset of {:.2e} cycles per symbol", frequency / TAU)),
        ];
        corrections.into_iter().filter_map(|(applies, phrase)| applies.then_some(phrase)).collect()
    }
}

/// Aligns a signal of `symbol_count` symbols. `source` must have at least that many samples, and `reference` must not
/// be empty. `tile_length` is in symbols.
pub fn estimate_alignment(
    source: &impl SampleSource,
    reference: &[Segment],
    symbol_count: usize,
    tile_length: Option<usize>,
) -> Result<Estimate> {
    let max_delay = (source.sample_count() - symbol_count) as i64;
    let mut candidates = search::find_candidates(source, reference)?;
    candidates.insert(0);
    let (complete_delays, partial_delays): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|delay| (0..=max_delay).contains(delay));

    let fits = rank_delays(source, reference, complete_delays, max_delay, tile_length)?;
    let (delay, fit) = fits[0];
    let mut observations = collect_observations(source, reference, delay)?;
    let is_correlated = fit.explained_fraction >= MIN_EXPLAINED_FRACTION;
    let (is_match, is_verified) = if max_delay == 0 && fit.distortion == Distortion::default() {
        let is_match = is_correlated || observations.len() <= SHORT_REFERENCE_LENGTH;
        (is_match, is_match && fit.evidence >= MIN_VERIFIED_EVIDENCE)
    } else {
        let is_match = is_correlated && fit.evidence >= MIN_EVIDENCE + (max_delay as f64).ln_1p();
        (is_match, is_match)
    };

    let search_penalty = (source.sample_count() as f64).ln();
    let is_significant = |alternative: &Fit| alternative.evidence >= MIN_EVIDENCE + search_penalty;
    // A match that does not overlap this one is a repeated transmission.
    let is_overlapping = |other_delay: i64| other_delay.abs_diff(delay) < symbol_count as u64;
    let mut better_matches = Vec::new();
    for alternative_delay in partial_delays {
        let alternative_observations = collect_observations(source, reference, alternative_delay)?;
        if alternative_observations.is_empty() {
            continue;
        }
        let alternative = find_best_fit(&alternative_observations, Some(fit.distortion.frequency));
        let is_better = || {
            let tile_length =
                tile_length.filter(|&length| alternative_delay.abs_diff(delay).is_multiple_of(length as u64));
            is_overlapping(alternative_delay)
                && delay::is_better_delay((&alternative, &alternative_observations), (&fit, &observations), tile_length)
        };
        if is_significant(&alternative)
            && (!is_match || !is_verified && alternative.evidence > 2.0 * MIN_VERIFIED_EVIDENCE || is_better())
        {
            better_matches.push((alternative_delay, alternative.evidence));
        }
    }
    if let Some((delay, _)) = better_matches.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
        let (end, missing_count) = if delay < 0 { ("first", -delay) } else { ("last", delay - max_delay) };
        return Err(source.to_alignment_error(format!(
            "the signal has a delay of {delay} samples, so its {end} {missing_count} symbols are missing"
        )));
    }
    if !is_match {
        return Err(source.to_alignment_error(NO_MATCH.into()));
    }
    let is_tied = |&&(alternative_delay, ref alternative): &&(i64, Fit)| {
        let is_distinct = alternative_delay.abs_diff(delay) > 1 && is_overlapping(alternative_delay);
        is_distinct
            && is_significant(alternative)
            && fit.score - alternative.score < 2.0 * fit.get_deviation(alternative)
    };
    if let Some((alternative_delay, _)) = fits.iter().find(is_tied) {
        return Err(source.to_alignment_error(format!(
            "the signal could start at sample {delay} or {alternative_delay}. Cut the capture to its {symbol_count} symbols"
        )));
    }

    observations
        .iter_mut()
        .for_each(|observation| observation.sample = fit.distortion.correct(observation.index, observation.sample));
    if tile_length.is_some_and(|length| delay::is_shifted_by_tiles(&observations, length)) {
        return Err(source
            .to_alignment_error("the signal is delayed by whole tiles, so its images are not those listed".into()));
    }
    residuals::check_residuals(&observations).map_err(|cause| source.to_alignment_error(cause))?;
    Ok(Estimate {
        alignment: Alignment { delay: delay as usize, distortion: fit.distortion },
        is_verified,
        explained_fraction: fit.explained_fraction,
    })
}

/// The error message for a capture that does not contain its reference.
pub const NO_MATCH: &str = "its samples do not match semcast:reference at any delay, phase or frequency. It must hold \
                            this signal, at one sample per symbol and with any fading equalised";

/// Returns the fit at each of `delays`, best first. Similar tiles can displace the true delay from the candidates, so
/// the delays one tile from the best one are added until none is better.
fn rank_delays(
    source: &impl SampleSource,
    reference: &[Segment],
    mut delays: Vec<i64>,
    max_delay: i64,
    tile_length: Option<usize>,
) -> Result<Vec<(i64, Fit)>> {
    let mut fits = Vec::new();
    while !delays.is_empty() && fits.len() < MAX_DELAY_COUNT {
        for delay in delays {
            fits.push((delay, find_best_fit(&collect_observations(source, reference, delay)?, None)));
        }
        fits.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
        let neighbours =
            tile_length.into_iter().flat_map(|length| [-1, 1].map(|sign| fits[0].0 + sign * length as i64));
        let is_new = |delay: &i64| (0..=max_delay).contains(delay) && fits.iter().all(|(other, _)| other != delay);
        delays = neighbours.filter(is_new).collect();
    }
    Ok(fits)
}

/// Pairs the reference symbols that lie within the capture at `delay` with their samples.
fn collect_observations(source: &impl SampleSource, reference: &[Segment], delay: i64) -> Result<Vec<Observation>> {
    let mut observations = Vec::new();
    for segment in reference {
        let samples = source.read_padded(delay + segment.start as i64, segment.signs.len())?;
        let pairs = (segment.start..).zip(segment.iterate_symbols()).zip(samples);
        observations
            .extend(pairs.filter_map(|((index, symbol), sample)| Some(Observation { index, symbol, sample: sample? })));
    }
    Ok(observations)
}

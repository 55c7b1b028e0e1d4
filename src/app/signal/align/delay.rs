//! Detects a wrong delay. Similar images have similar symbols, so a delay of whole tiles still gives a match.

use std::collections::HashMap;

use rustfft::num_complex::Complex64;

use super::fit::{Fit, MIN_RESIDUAL, Observation, find_best_fit};
use super::statistics::compute_moments;

/// In standard deviations of the difference of two scores.
const MIN_SCORE_MARGIN: f64 = 2.5;
/// Among similar tiles, some delay always has less fading or noise. An alternative delay must then explain this many
/// times as much of the power.
const MIN_DECISIVE_RATIO: f64 = 2.5;
/// A reference of this many tiles is enough for [`is_shifted_by_tiles`] alone.
const MIN_COMPARABLE_TILES: usize = 4;
const CHUNK_LENGTH: usize = 16;
/// The ratio of the variance of power between chunks to that within them, above which there is block fading.
const MAX_UNFADED_VARIANCE_RATIO: f64 = 2.0;
/// In nats.
const MIN_SHIFT_EVIDENCE: f64 = 5.0;

/// Whether `alternative` is better than `fit` on the reference symbols that lie within the capture at both delays.
/// `tile_length` is given if the delays differ by whole tiles.
pub fn is_better_delay(
    (alternative, alternative_observations): (&Fit, &[Observation]),
    (fit, observations): (&Fit, &[Observation]),
    tile_length: Option<usize>,
) -> bool {
    if 3 * alternative_observations.len() < observations.len() {
        return false;
    }
    let first_shared =
        observations.partition_point(|observation| observation.index < alternative_observations[0].index);
    let shared = &observations[first_shared..][..alternative_observations.len()];
    let shared_fit = find_best_fit(shared, Some(fit.distortion.frequency));
    let has_similar_tiles = tile_length
        .is_some_and(|length| observations.len() >= MIN_COMPARABLE_TILES * length || is_periodic(observations, length));
    let min_ratio = if has_similar_tiles || has_block_fading(&[shared, alternative_observations]) {
        MIN_DECISIVE_RATIO
    } else {
        1.0
    };
    alternative.explained_fraction > min_ratio * fit.explained_fraction
        && alternative.score - shared_fit.score > MIN_SCORE_MARGIN * alternative.get_deviation(&shared_fit)
}

fn is_periodic(observations: &[Observation], period: usize) -> bool {
    let mut symbols = HashMap::new();
    observations.iter().all(|observation| {
        *symbols.entry(observation.index % period).or_insert(observation.symbol) == observation.symbol
    })
}

/// A one-way analysis of variance of the samples' power.
fn has_block_fading(observation_sets: &[&[Observation]]) -> bool {
    let chunks = observation_sets.iter().flat_map(|observations| observations.as_chunks::<CHUNK_LENGTH>().0);
    let (means, variances): (Vec<_>, Vec<_>) =
        chunks.map(|chunk| compute_moments(&chunk.map(|observation| observation.sample.norm_sqr()))).unzip();
    let (mean_power, between_variance) = compute_moments(&means);
    let within_variance = compute_moments(&variances).0 + MIN_RESIDUAL * mean_power.powi(2);
    CHUNK_LENGTH as f64 * between_variance > MAX_UNFADED_VARIANCE_RATIO * within_variance
}

/// Whether the corrected samples match the other tiles' symbols at the same offset better than the expected symbols.
/// Both are compared on the same samples, so fading favours neither.
pub fn is_shifted_by_tiles(observations: &[Observation], tile_length: usize) -> bool {
    let mut sums = HashMap::<usize, (Complex64, f64)>::new();
    for observation in observations {
        let (sum, count) = sums.entry(observation.index % tile_length).or_default();
        (*sum, *count) = (*sum + observation.symbol, *count + 1.0);
    }
    let get_predictions = |observation: &Observation| {
        let (sum, count) = sums[&(observation.index % tile_length)];
        (count > 1.0).then(|| (observation.sample, [observation.symbol, (sum - observation.symbol) / (count - 1.0)]))
    };
    let rows: Vec<_> = observations.iter().filter_map(get_predictions).collect();
    let energy: f64 = rows.iter().map(|(sample, _)| sample.norm_sqr()).sum();
    let [expected_residual, other_residual] = [0, 1].map(|column| {
        let product: f64 = rows.iter().map(|(sample, predicted)| (sample * predicted[column].conj()).re).sum();
        let predicted_energy: f64 = rows.iter().map(|(_, predicted)| predicted[column].norm_sqr()).sum();
        (energy - product.max(0.0).powi(2) / predicted_energy.max(1.0)).max(MIN_RESIDUAL * energy)
    });
    energy > 0.0 && rows.len() as f64 * (expected_residual / other_residual).ln() > MIN_SHIFT_EVIDENCE
}

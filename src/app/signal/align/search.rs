//! Finds the delays at which a capture may contain a signal, by overlap-save correlation.

use std::collections::BTreeSet;

use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;

use super::source::SampleSource;
use super::statistics::compute_mean;
use crate::Result;
use crate::signal::reference::{MAX_ANCHOR_LENGTH, Segment};

const MAX_FFT_LENGTH: usize = 16 * MAX_ANCHOR_LENGTH;
/// Similar images give several strong peaks, which only the full reference can rank.
const PEAKS_PER_TEMPLATE: usize = 3;

/// One variant of the first or the last segment of the reference.
struct Template {
    start: usize,
    length: usize,
    /// Whether it contains the phase differences between symbols, which a frequency offset only rotates.
    is_differential: bool,
    spectrum: Vec<Complex64>,
    /// The largest normalised correlations and their delays, in descending order.
    peaks: Vec<(f64, i64)>,
}

/// Finds candidates for the delay, including delays that truncate one end of the signal.
pub fn find_candidates(source: &impl SampleSource, reference: &[Segment]) -> Result<BTreeSet<i64>> {
    let sample_count = source.sample_count();
    let fft_length = (sample_count + 2 * MAX_ANCHOR_LENGTH).next_power_of_two().min(MAX_FFT_LENGTH);
    let mut planner = FftPlanner::new();
    let (forward, inverse) = (planner.plan_fft_forward(fft_length), planner.plan_fft_inverse(fft_length));

    let mut templates = Vec::new();
    for segment in BTreeSet::from([0, reference.len() - 1]).into_iter().map(|index| &reference[index]) {
        for (is_mirrored, is_differential) in [(false, false), (false, true), (true, false), (true, true)] {
            let symbols = segment.iterate_symbols().take(MAX_ANCHOR_LENGTH);
            let symbols: Vec<_> = symbols.map(|symbol| if is_mirrored { symbol.conj() } else { symbol }).collect();
            let mut spectrum = if is_differential { differentiate(&symbols) } else { symbols };
            let (start, length) = (segment.start, spectrum.len());
            spectrum.resize(fft_length, Complex64::ZERO);
            forward.process(&mut spectrum);
            templates.push(Template { start, length, is_differential, spectrum, peaks: Vec::new() });
        }
    }

    let stride = fft_length - MAX_ANCHOR_LENGTH;
    for block_start in (-(MAX_ANCHOR_LENGTH as i64) / 2..sample_count as i64).step_by(stride) {
        let samples = source.read_padded(block_start, fft_length)?;
        let mean = compute_mean(samples.iter().flatten().copied());
        let centred: Vec<_> =
            samples.iter().map(|sample| sample.map_or(Complex64::ZERO, |value| value - mean)).collect();
        for (is_differential, mut block) in [(true, differentiate(&centred)), (false, centred)] {
            let cumulative_energy = accumulate_energy(&block);
            // Keeps a nearly silent window from correlating perfectly.
            let energy_floor = cumulative_energy[fft_length] * 1e-6 + f64::MIN_POSITIVE;
            forward.process(&mut block);
            for template in templates.iter_mut().filter(|template| template.is_differential == is_differential) {
                let mut correlation: Vec<_> = block.iter().zip(&template.spectrum).map(|(a, b)| a * b.conj()).collect();
                inverse.process(&mut correlation);
                for (offset, value) in correlation[..stride].iter().enumerate() {
                    let energy = cumulative_energy[offset + template.length] - cumulative_energy[offset];
                    let delay = block_start + offset as i64 - template.start as i64;
                    template.add_peak(value.norm_sqr() / (energy + energy_floor), delay);
                }
            }
        }
    }
    Ok(templates.into_iter().flat_map(|template| template.peaks).map(|(_, delay)| delay).collect())
}

impl Template {
    fn add_peak(&mut self, strength: f64, delay: i64) {
        if self.peaks.get(PEAKS_PER_TEMPLATE - 1).is_none_or(|&(weakest, _)| strength > weakest) {
            self.peaks.insert(self.peaks.partition_point(|&(other, _)| other >= strength), (strength, delay));
            self.peaks.truncate(PEAKS_PER_TEMPLATE);
        }
    }
}

fn differentiate(samples: &[Complex64]) -> Vec<Complex64> {
    [Complex64::ZERO].into_iter().chain(samples.windows(2).map(|pair| pair[1] * pair[0].conj())).collect()
}

/// Element `i` is the energy of the first `i` samples.
fn accumulate_energy(samples: &[Complex64]) -> Vec<f64> {
    let sums = samples.iter().scan(0.0, |sum, sample| {
        *sum += sample.norm_sqr();
        Some(*sum)
    });
    [0.0].into_iter().chain(sums).collect()
}

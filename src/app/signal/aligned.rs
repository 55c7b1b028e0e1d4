//! A recording's symbols as the receivers expect them: aligned, and scaled to unit energy.

use std::ops::Range;

use rustfft::num_complex::Complex64;

use super::Recording;
use super::align::{Alignment, NO_MATCH, SampleSource, estimate_alignment};
use super::levels::Levels;
use crate::{Error, Result};

/// If the magnitudes show an SNR above this, but the reference explains less than `MIN_CLEAN_EXPLAINED_FRACTION` of
/// the power, the capture holds a different signal.
const CLEAN_SNR_DB: f64 = 9.0;
const MIN_CLEAN_EXPLAINED_FRACTION: f64 = 0.35;
const ASSUMPTION: &str = "The capture is assumed to start at the first symbol, and to have no phase, frequency or DC \
                          offset and no mirroring.";

pub struct AlignedSignal<'a> {
    pub recording: &'a Recording,
    alignment: Alignment,
    /// The number of real and imaginary components, which is one per bit.
    pub value_count: usize,
    pub levels: Levels,
    /// Messages about each correction and assumption.
    pub notices: Vec<String>,
}

impl<'a> AlignedSignal<'a> {
    /// Fails if the capture cannot be aligned. Data whose checksum is unchanged is not corrected.
    pub fn new(recording: &'a Recording) -> Result<Self> {
        let (reference, value_count) = (&recording.manifest.reference, recording.count_signal_values());
        let is_as_written = recording.is_as_written()?;
        let tile_length = recording.manifest.model.as_ref().map(|model| model.bits / 2);
        let needs_alignment = !is_as_written && !reference.is_empty();
        let estimate = needs_alignment
            .then(|| estimate_alignment(recording, reference, value_count / 2, tile_length))
            .transpose()?;
        let alignment = estimate.as_ref().map(|estimate| estimate.alignment).unwrap_or_default();
        let levels = Levels::measure(recording, value_count, |range| read_aligned(recording, &alignment, range))?;

        let (mut notices, corrections) = (Vec::new(), alignment.list_corrections());
        if !corrections.is_empty() {
            notices.push(format!("The capture is corrected for {}.", corrections.join(", ")));
        }
        let is_clean = !levels.is_hard && levels.snr_db > CLEAN_SNR_DB;
        match estimate {
            Some(estimate) if is_clean && estimate.explained_fraction < MIN_CLEAN_EXPLAINED_FRACTION => {
                return Err(recording.to_alignment_error(NO_MATCH.into()));
            }
            Some(estimate) if !estimate.is_verified && corrections.is_empty() => {
                notices.push(format!("The capture is too short and noisy to verify its alignment. {ASSUMPTION}"));
            }
            None if reference.is_empty() && !(is_as_written && recording.manifest.channels.is_empty()) => {
                notices.push(format!("The metadata has no semcast:reference to verify the alignment. {ASSUMPTION}"));
            }
            _ => {}
        }
        notices.extend(levels.notice.clone());
        Ok(Self { recording, alignment, value_count, levels, notices })
    }

    /// Reads soft values, scaled so that a noiseless bit is +1 or -1. `range` must not split a symbol.
    pub fn read_soft_values(&self, range: Range<usize>) -> Result<Vec<f32>> {
        let values = read_aligned(self.recording, &self.alignment, range)?;
        Ok(values.into_iter().map(|value| value * self.levels.gain * std::f32::consts::SQRT_2).collect())
    }
}

fn read_aligned(recording: &Recording, alignment: &Alignment, range: Range<usize>) -> Result<Vec<f32>> {
    let offset = 2 * alignment.delay;
    let mut values = recording.read(range.start + offset..range.end + offset)?;
    alignment.correct(range.start / 2, &mut values);
    Ok(values)
}

impl SampleSource for Recording {
    fn sample_count(&self) -> usize {
        self.count_values() / 2
    }

    fn read_samples(&self, range: Range<usize>) -> Result<Vec<Complex64>> {
        let values = self.read(2 * range.start..2 * range.end)?;
        Ok(values.chunks(2).map(|pair| Complex64::new(pair[0].into(), pair[1].into())).collect())
    }

    fn to_alignment_error(&self, cause: String) -> Error {
        Error::file(&self.path, format!("cannot be aligned: {cause}"))
    }
}

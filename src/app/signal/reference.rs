//! A short sample of a signal's symbols, which is used to align a capture. The receivers never see it.

use std::f64::consts::FRAC_1_SQRT_2;
use std::ops::Range;

use rustfft::num_complex::Complex64;
use serde::{Deserialize, Serialize};

/// The length of the first and of the last segment, which are searched for in a capture.
const MIN_ANCHOR_LENGTH: usize = 64;
pub const MAX_ANCHOR_LENGTH: usize = 512;
/// The segments between the anchors come in pairs: one spaced linearly, and one geometrically.
const SEGMENT_LENGTH: usize = 16;
const MAX_SEGMENT_PAIRS: usize = 32;
const SYMBOLS_PER_SEGMENT_PAIR: usize = 256;
/// Limits on a reference in a file, which bound the cost of alignment.
const MAX_REFERENCE_LENGTH: usize = 1 << 13;
const MAX_SEGMENT_START: u64 = 1 << 40;

/// Consecutive symbols of a signal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// The index of the first symbol.
    pub start: usize,
    /// One digit per symbol: 2 for a negative real part, plus 1 for a negative imaginary part.
    pub signs: String,
}

impl Segment {
    /// `values` are interleaved real and imaginary components.
    pub(super) fn new(start: usize, values: &[f32]) -> Self {
        let to_digit = |pair: &[f32]| char::from(b'0' + 2 * u8::from(pair[0] < 0.0) + u8::from(pair[1] < 0.0));
        Self { start, signs: values.chunks(2).map(to_digit).collect() }
    }

    pub(super) fn end(&self) -> usize {
        self.start + self.signs.len()
    }

    pub(super) fn iterate_symbols(&self) -> impl Iterator<Item = Complex64> {
        let to_component = |bit: u8| if bit == 0 { FRAC_1_SQRT_2 } else { -FRAC_1_SQRT_2 };
        self.signs.bytes().map(move |digit| Complex64::new(to_component(digit & 2), to_component(digit & 1)))
    }
}

/// Chooses the ranges to sample from a signal of `symbol_count` symbols, in ascending order. Geometric spacing lets a
/// frequency estimate be refined over any length, and linear spacing reveals a change in mid-signal.
pub fn choose_ranges(symbol_count: usize) -> Vec<Range<usize>> {
    let anchor_length = (symbol_count / 16).clamp(MIN_ANCHOR_LENGTH, MAX_ANCHOR_LENGTH).min(symbol_count);
    let mut ranges = vec![0..anchor_length, symbol_count - anchor_length..symbol_count];
    let pair_count = (symbol_count / SYMBOLS_PER_SEGMENT_PAIR).min(MAX_SEGMENT_PAIRS);
    for index in 0..pair_count {
        // Irregular spacing keeps one frequency from aliasing to another.
        let jitter = ((index + 1).pow(2) as f64 * std::f64::consts::SQRT_2).fract();
        let fraction = (index as f64 + jitter) / pair_count as f64;
        let (first, last) = (anchor_length as f64, (symbol_count - anchor_length) as f64);
        let starts = [first + (last - first) * fraction, first * libm::pow(last / first, fraction)];
        ranges.extend(starts.map(|start| start as usize..start as usize + SEGMENT_LENGTH));
    }
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, previous| {
        let overlaps = next.start <= previous.end;
        if overlaps {
            previous.end = previous.end.max(next.end);
        }
        overlaps
    });
    ranges
}

pub fn validate_reference(segments: &[Segment]) -> Result<(), String> {
    let is_valid = |segment: &Segment| {
        segment.start as u64 <= MAX_SEGMENT_START
            && !segment.signs.is_empty()
            && segment.signs.bytes().all(|digit| (b'0'..=b'3').contains(&digit))
    };
    if segments.iter().all(is_valid)
        && segments.first().is_none_or(|first| first.start == 0)
        && segments.windows(2).all(|pair| pair[0].end() <= pair[1].start)
        && segments.iter().map(|segment| segment.signs.len()).sum::<usize>() <= MAX_REFERENCE_LENGTH
    {
        return Ok(());
    }
    Err(format!(
        "its semcast:reference must be ascending segments from symbol 0, of at most {MAX_REFERENCE_LENGTH} digits \
         from 0 to 3"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_is_short_and_spans_the_signal() {
        for symbol_count in [1, 64, 129, 256, 2_560, 100_000, 1 << 35] {
            let ranges = choose_ranges(symbol_count);
            let length: usize = ranges.iter().map(Range::len).sum();
            assert!(length <= (symbol_count / 4).clamp(256, 2_048), "{length} of {symbol_count}");
            assert_eq!((ranges[0].start, ranges.last().unwrap().end), (0, symbol_count));
            assert!(ranges.windows(2).all(|pair| pair[0].end < pair[1].start));
        }
    }
}

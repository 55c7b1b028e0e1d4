use std::f64::consts::{FRAC_1_SQRT_2, TAU};
use std::ops::Range;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rustfft::num_complex::Complex64;

use super::{Alignment, SampleSource, estimate_alignment};
use crate::signal::reference::{Segment, choose_ranges};
use crate::{Error, Result};

const TILE_LENGTH: usize = 64;

impl SampleSource for Vec<Complex64> {
    fn sample_count(&self) -> usize {
        self.len()
    }

    fn read_samples(&self, range: Range<usize>) -> Result<Vec<Complex64>> {
        Ok(self[range].to_vec())
    }

    fn to_alignment_error(&self, cause: String) -> Error {
        Error::Numbers(cause)
    }
}

struct Link {
    symbols: Vec<Complex64>,
    random: ChaCha8Rng,
}

impl Link {
    /// Tiles that differ from a common one in each bit with `flip_probability`, as those of similar images do.
    fn new(tile_count: usize, flip_probability: f64, seed: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let common_bits: Vec<bool> = (0..2 * TILE_LENGTH).map(|_| random.random()).collect();
        let mut draw_component =
            |bit: bool| FRAC_1_SQRT_2 * if bit != random.random_bool(flip_probability) { -1.0 } else { 1.0 };
        let pairs = common_bits.chunks(2).cycle().take(tile_count * TILE_LENGTH);
        Self {
            symbols: pairs.map(|bits| Complex64::new(draw_component(bits[0]), draw_component(bits[1]))).collect(),
            random,
        }
    }

    fn draw_gaussian(&mut self, power: f64) -> Complex64 {
        let radius = (-power * (1.0 - self.random.random::<f64>()).ln()).sqrt();
        Complex64::from_polar(radius, TAU * self.random.random::<f64>())
    }

    fn add_noise(&mut self, samples: &[Complex64], snr_db: f64) -> Vec<Complex64> {
        samples.iter().map(|sample| sample + self.draw_gaussian(10f64.powf(-snr_db / 10.0))).collect()
    }

    fn receive(&mut self, snr_db: f64) -> Vec<Complex64> {
        self.add_noise(&self.symbols.clone(), snr_db)
    }

    /// Rayleigh fading with MMSE equalisation.
    fn receive_faded(&mut self, snr_db: f64, coherence: usize) -> Vec<Complex64> {
        let (noise_power, mut samples) = (10f64.powf(-snr_db / 10.0), Vec::new());
        for block in self.symbols.clone().chunks(coherence) {
            let h = self.draw_gaussian(1.0);
            let equaliser = h.conj() / (h.norm_sqr() + noise_power);
            samples.extend(block.iter().map(|symbol| (h * symbol + self.draw_gaussian(noise_power)) * equaliser));
        }
        samples
    }

    fn align(&self, capture: &Vec<Complex64>) -> Result<Alignment> {
        let to_segment = |range: Range<usize>| {
            let components = self.symbols[range.clone()].iter().flat_map(|symbol| [symbol.re as f32, symbol.im as f32]);
            Segment::new(range.start, &Vec::from_iter(components))
        };
        let reference: Vec<_> = choose_ranges(self.symbols.len()).into_iter().map(to_segment).collect();
        estimate_alignment(capture, &reference, self.symbols.len(), Some(TILE_LENGTH))
            .map(|estimate| estimate.alignment)
    }

    /// The mean squared difference between the corrected `capture` and `expected`.
    fn measure_error(&self, capture: &Vec<Complex64>, expected: &[Complex64]) -> f64 {
        let Alignment { delay, distortion } = self.align(capture).unwrap();
        let get_error = |index: usize| (distortion.correct(index, capture[delay + index]) - expected[index]).norm_sqr();
        (0..expected.len()).map(get_error).sum::<f64>() / expected.len() as f64
    }
}

fn transform(samples: &[Complex64], function: impl Fn(f64, Complex64) -> Complex64) -> Vec<Complex64> {
    samples.iter().enumerate().map(|(index, &sample)| function(index as f64, sample)).collect()
}

#[test]
fn aligned_captures_are_unchanged() {
    for (seed, (tile_count, flip_probability)) in (0..).zip([(1, 0.5), (2, 0.1), (40, 0.05), (40, 0.0), (200, 0.5)]) {
        let mut link = Link::new(tile_count, flip_probability, seed);
        let captures = [
            link.symbols.clone(),
            link.receive(20.0),
            link.receive(0.0),
            link.receive(-6.0),
            link.receive_faded(0.0, 1),
            link.receive_faded(10.0, TILE_LENGTH),
        ];
        for (index, capture) in captures.iter().enumerate() {
            assert_eq!(link.align(capture).unwrap(), Alignment::default(), "capture {index} of {tile_count} tiles");
        }
    }
}

#[test]
fn distortions_are_corrected() {
    let distortions: [fn(f64, Complex64) -> Complex64; 8] = [
        |_, sample| -sample,
        |_, sample| sample * Complex64::cis(0.7),
        |_, sample| sample.conj(),
        |_, sample| Complex64::new(sample.im, sample.re),
        |_, sample| sample + Complex64::new(5.0, -0.5),
        |index, sample| sample * Complex64::cis(0.03 * index),
        |index, sample| sample * Complex64::cis(-2.0 * index),
        |index, sample| (sample * Complex64::cis(1.0 + 0.2 * index)).conj() + 0.8,
    ];
    for (tile_count, snr_db) in [(1, 10.0), (30, 0.0), (30, 20.0)] {
        let mut link = Link::new(tile_count, 0.15, 1);
        let (expected, noise_power) = (link.receive(snr_db), 10f64.powf(-snr_db / 10.0));
        let padding = link.add_noise(&[Complex64::ZERO; 333], snr_db);
        let padded = [&padding[..], &expected, &padding[..70]].concat();
        for (index, distortion) in distortions.into_iter().enumerate() {
            for capture in [&expected, &padded] {
                let error = link.measure_error(&transform(capture, distortion), &expected);
                assert!(error < 0.15 * noise_power, "distortion {index}, {tile_count} tiles, {snr_db} dB: {error}");
            }
        }
    }
}

#[test]
fn the_frequency_of_a_long_capture_is_corrected_to_its_end() {
    let mut link = Link::new(3_000, 0.3, 2);
    let expected = link.receive(0.0);
    for frequency in [1e-5, 0.31] {
        let capture = transform(&expected, |index, sample| sample * Complex64::cis(frequency * index));
        assert!(link.measure_error(&capture, &expected) < 0.02, "{frequency}");
    }
}

#[test]
fn an_uncorrectable_distortion_is_rejected_with_its_cause() {
    let mut link = Link::new(40, 0.05, 3);
    let received = link.receive(10.0);
    let length = received.len();
    let roll = |shift: usize| [&received[length - shift..], &received[..length - shift]].concat();
    let half_sample_delay: Vec<_> = received.iter().zip(roll(1)).map(|(a, b)| 0.7 * a + 0.3 * b).collect();
    let dropout = [&received[..1_500], &received[1_505..], &received[..5]].concat();
    let phase_step = transform(&received, |index, sample| if index < 2_000.0 { sample } else { -sample });
    for (capture, cause) in [
        (roll(3), "last 3 symbols are missing"),
        (roll(TILE_LENGTH), "delayed by whole tiles"),
        (roll(length - 250), "first 250 symbols are missing"),
        (half_sample_delay, "fraction of a sample"),
        (dropout, "samples are dropped"),
        (phase_step, "phase is not stable"),
        (transform(&received, |index, sample| (sample + 0.5) * Complex64::cis(0.1 * index)), "carrier"),
        (Link::new(40, 0.5, 4).receive(10.0), "do not match semcast:reference"),
        (vec![Complex64::ZERO; length], "do not match semcast:reference"),
    ] {
        let error = link.align(&capture).expect_err(cause).to_string();
        assert!(error.contains(cause), "expected `{cause}`: {error}");
    }
}

#[test]
fn a_delay_of_whole_tiles_is_rejected_for_similar_images_in_noise() {
    let mut link = Link::new(40, 0.04, 6);
    for mut capture in [link.receive(0.0), link.receive_faded(10.0, TILE_LENGTH)] {
        capture.rotate_right(17 * TILE_LENGTH);
        assert!(link.align(&capture).unwrap_err().to_string().contains("delay"));
    }
}

#[test]
fn a_repeated_transmission_is_aligned_to_one_copy() {
    let mut link = Link::new(4, 0.5, 5);
    let capture = [link.receive(10.0), link.receive(10.0), link.receive(10.0)].concat()[100..].to_vec();
    assert_eq!((link.align(&capture).unwrap().delay + 100) % link.symbols.len(), 0);
}

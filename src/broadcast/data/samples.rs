//! Converting stored samples of any bit depth to 8 bits.

use rayon::prelude::*;

use super::memory::allocate;
use super::range::{AppliedRange, PixelRange, SampleType};

/// Interleaved samples: grey or RGB, each with or without alpha.
pub enum Samples {
    U8(Vec<u8>),
    Wide(SampleType, Vec<f32>),
}

/// A summary of colour samples, from which their range is inferred.
#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    pub sample_type: SampleType,
    /// NaN counts as infinite.
    pub bounds: [f32; 2],
    /// The bitwise OR of the samples. It is odd if any has a fraction, and for bytes.
    set_bits: u32,
}

impl Statistics {
    pub fn merge(self, other: Self) -> Self {
        let bounds = [self.bounds[0].min(other.bounds[0]), self.bounds[1].max(other.bounds[1])];
        Self { bounds, set_bits: self.set_bits | other.set_bits, ..self }
    }

    fn is_within(&self, [black, white]: [f32; 2]) -> bool {
        let tolerance = (white - black) * 0.002;
        black - tolerance <= self.bounds[0] && self.bounds[1] <= white + tolerance
    }

    /// The value of white, if the maximum is unambiguous. A dark 16-bit image and a bright 11-bit one have the same
    /// samples.
    fn infer_white(&self, is_image_file: bool) -> Option<f32> {
        let (maximum, is_u16) = (self.bounds[1], self.sample_type == SampleType::U16);
        let get_white = |bits: u32| match self.set_bits.trailing_zeros() >= bits - 8 {
            // These are 8-bit samples that were shifted left.
            true => (255u32 << (bits - 8)) as f32,
            false => ((1u32 << bits) - 1) as f32,
        };
        let is_saturated = |bits: &u32| (0.98..=1.002).contains(&(maximum / get_white(*bits)));
        let white = match maximum {
            _ if is_image_file && (self.sample_type == SampleType::U8) => 255.0,
            ..=0.0 => 1.0,
            ..=1.002 if !(is_u16 && is_image_file) => 1.0,
            16.0 if !is_u16 => 16.0,
            17.0.. if self.sample_type == SampleType::U8 => 255.0,
            128.0..=255.5 if !is_u16 => 255.0,
            32_767.0 => 32_767.0,
            16_384.0.. => get_white(16),
            _ => get_white([8, 10, 12, 14].into_iter().find(is_saturated)?),
        };
        self.is_within([0.0, white]).then_some(white)
    }

    /// The value of white for models that were trained before ranges were stored.
    fn get_format_1_white(&self, is_image_file: bool) -> f32 {
        match (is_image_file, self.sample_type, self.bounds[1]) {
            (true, SampleType::Float, _) | (false, _, ..=1.001) => 1.0,
            (true, SampleType::U8, _) | (false, _, ..=255.5) => 255.0,
            _ => 65_535.0,
        }
    }
}

/// The inputs that determine a pixel range. The default only infers it.
#[derive(Clone, Copy, Default)]
pub struct RangePolicy<'a> {
    /// From `data.range` or `--range`.
    pub explicit: Option<PixelRange>,
    /// The ranges of a model's training data.
    pub stored: &'a [AppliedRange],
    /// Whether these are the samples that `stored` was applied to.
    pub is_original_data: bool,
    /// Whether this is the training data of a model that stored no ranges.
    pub is_format_1: bool,
}

impl RangePolicy<'_> {
    /// The explicit range, unless `sample_type` is 8-bit and the range describes wider samples in the same data set.
    pub fn get_explicit(&self, sample_type: SampleType) -> Option<[f32; 2]> {
        let is_for_bytes = |&[black, white]: &[f32; 2]| black >= 0.0 && white <= 255.0 && white > 1.0;
        self.explicit.map(PixelRange::get_bounds).filter(|bounds| sample_type != SampleType::U8 || is_for_bytes(bounds))
    }

    pub fn resolve(&self, statistics: &Statistics, is_image_file: bool) -> Result<AppliedRange, String> {
        let Statistics { sample_type, bounds: [minimum, maximum], .. } = *statistics;
        if !(maximum - minimum).is_finite() {
            return Err("has a pixel that is NaN or infinite".into());
        }
        let inferred = statistics.infer_white(is_image_file).map(|white| [0.0, white]);
        let is_applicable = |stored: &&AppliedRange| {
            let is_bright_enough = !stored.is_inferred || 4.0 * maximum > stored.bounds[1];
            let is_rescaled = inferred == Some([0.0, 1.0]) && stored.bounds[1] > 2.0;
            stored.sample_type == sample_type && statistics.is_within(stored.bounds) && is_bright_enough && !is_rescaled
        };
        let bounds = match self.get_explicit(sample_type) {
            Some(bounds @ [black, white])
                if !statistics.is_within(bounds) || maximum - black < (white - black) / 510.0 =>
            {
                return Err(format!(
                    "has pixels from {minimum} to {maximum}, which does not match the range {black} to {white} from \
                     data.range or --range"
                ));
            }
            Some(bounds) => Some(bounds),
            None if self.is_format_1 => Some([0.0, statistics.get_format_1_white(is_image_file)]),
            None => match self.stored.iter().find(is_applicable) {
                // The model's explicit range conflicts with the inferred one.
                Some(stored)
                    if !stored.is_inferred
                        && !self.is_original_data
                        && inferred.is_some_and(|bounds| bounds != stored.bounds) =>
                {
                    None
                }
                stored => stored.map(|stored| stored.bounds).or(inferred),
            },
        };
        let bounds = bounds.ok_or_else(|| {
            let example = if sample_type == SampleType::U8 { 255 } else { 4095 };
            format!(
                "cannot infer the pixel range from values between {minimum} and {maximum}; set the value of white, \
                 as in `--set data.range={example}` for `train` and `--range {example}` for other commands"
            )
        })?;
        Ok(AppliedRange { sample_type, bounds, is_inferred: Some(bounds) == inferred })
    }
}

/// The number of colour channels among `channels`.
pub fn count_colour_channels(channels: usize) -> usize {
    if channels < 3 { 1 } else { 3 }
}

impl Samples {
    pub fn get_type(&self) -> SampleType {
        match self {
            Self::U8(_) => SampleType::U8,
            Self::Wide(sample_type, _) => *sample_type,
        }
    }

    pub fn measure(&self, channels: usize) -> Statistics {
        let (bounds, set_bits) = match self {
            Self::U8(samples) => {
                let measure_run = |run: &[u8]| {
                    run.iter()
                        .fold((u8::MAX, 0), |(minimum, maximum), &sample| (sample.min(minimum), sample.max(maximum)))
                };
                let merge = |a: (u8, u8), b: (u8, u8)| (a.0.min(b.0), a.1.max(b.1));
                let (minimum, maximum) =
                    split_colour_runs(samples, channels).map(measure_run).reduce(|| (u8::MAX, 0), merge);
                ([minimum, maximum].map(f32::from), 1)
            }
            Self::Wide(_, samples) => {
                let measure_sample = |&sample: &f32| {
                    let bits = sample as u32;
                    ([if sample.is_nan() { f32::INFINITY } else { sample }; 2], bits | u32::from(bits as f32 != sample))
                };
                let merge =
                    |a: ([f32; 2], u32), b: ([f32; 2], u32)| ([a.0[0].min(b.0[0]), a.0[1].max(b.0[1])], a.1 | b.1);
                let empty = || ([f32::MAX, f32::MIN], 0);
                split_colour_runs(samples, channels)
                    .map(|run| run.iter().map(measure_sample).fold(empty(), merge))
                    .reduce(empty, merge)
            }
        };
        Statistics { sample_type: self.get_type(), bounds, set_bits }
    }

    /// 8-bit grey or RGB, composited over white.
    pub fn quantize(self, channels: usize, bounds: [f32; 2]) -> Result<Vec<u8>, String> {
        let is_float = self.get_type() == SampleType::Float;
        match self {
            Self::U8(samples) if bounds == [0.0, 255.0] && channels % 2 == 1 => Ok(samples),
            Self::U8(samples) => quantize_pixels(&samples, channels, bounds, false),
            Self::Wide(_, samples) => quantize_pixels(&samples, channels, bounds, is_float),
        }
    }
}

/// The contiguous runs of colour samples, which are long if there is no alpha between them.
fn split_colour_runs<T: Sync>(samples: &[T], channels: usize) -> impl ParallelIterator<Item = &[T]> {
    let has_alpha = channels.is_multiple_of(2);
    samples
        .par_chunks(if has_alpha { channels } else { 1 << 16 })
        .map(move |run| &run[..run.len() - usize::from(has_alpha)])
}

fn quantize_pixels<T: Copy + Into<f32> + Sync>(
    samples: &[T],
    channels: usize,
    [black, white]: [f32; 2],
    is_float: bool,
) -> Result<Vec<u8>, String> {
    let colour_count = count_colour_channels(channels);
    let to_level = |&sample: &T| ((sample.into() - black) / (white - black) * 255.0).round() as u8;
    let mut levels = allocate(samples.len() / channels * colour_count)?;
    if colour_count == channels {
        levels.par_extend(samples.par_iter().map(to_level));
        return Ok(levels);
    }
    let pixels = || samples.chunks_exact(channels).map(|pixel| (&pixel[..colour_count], pixel[colour_count].into()));
    // Alpha may span the full range of its type even if the colour samples do not.
    let opaque = match pixels().map(|(_, alpha)| alpha).fold(0.0, f32::max) {
        ..=1.0 if is_float => 1.0,
        maximum if maximum <= white => white,
        ..=255.0 => 255.0,
        _ => 65_535.0,
    };
    for (colours, alpha) in pixels() {
        let alpha = u32::from((alpha / opaque * 255.0).round() as u8);
        levels
            .extend(colours.iter().map(|sample| 255 - ((u32::from(255 - to_level(sample)) * alpha + 127) / 255) as u8));
    }
    Ok(levels)
}

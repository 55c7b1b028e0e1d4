//! The TIFF files that the `image` crate rejects or misreads: grey with alpha, signed or over 16-bit samples, YCbCr and
//! premultiplied alpha.

use std::io::Cursor;

use tiff::decoder::ifd::Value;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{ColorType, TiffError};

use super::range::SampleType;
use super::samples::Samples;

const YCBCR_COEFFICIENTS: Tag = Tag::Unknown(529);
const REFERENCE_BLACK_WHITE: Tag = Tag::Unknown(532);
/// Values of the `ExtraSamples` tag.
const PREMULTIPLIED_ALPHA: u16 = 1;
const STRAIGHT_ALPHA: u16 = 2;

pub struct TiffImage<'a> {
    decoder: Decoder<Cursor<&'a [u8]>>,
    /// Height, width and channels.
    pub shape: [usize; 3],
    pub is_ycbcr: bool,
    is_premultiplied: bool,
}

/// The number of pages, without the thumbnails and pyramid levels. It is 0 if `file` is not a TIFF.
pub fn count_pages(file: &[u8]) -> usize {
    let Ok(mut decoder) = Decoder::new(Cursor::new(file)) else { return 0 };
    let mut page_count = 1;
    while decoder.more_images() && decoder.next_image().is_ok() {
        // Bit 0 marks a reduced resolution, and bit 2 a mask.
        let flags = decoder.find_tag_unsigned::<u32>(Tag::NewSubfileType).ok().flatten().unwrap_or(0);
        page_count += usize::from(flags & 0b101 == 0);
    }
    page_count
}

impl<'a> TiffImage<'a> {
    /// `None` unless `file` is a TIFF of one of these kinds.
    pub fn open(file: &'a [u8]) -> Option<Self> {
        let mut limits = Limits::default();
        limits.decoding_buffer_size = 2 << 30;
        let mut decoder = Decoder::new(Cursor::new(file)).ok()?.with_limits(limits);
        let mut find_first = |tag| decoder.find_tag_unsigned_vec::<u16>(tag).ok()??.first().copied();
        let (extra_sample, is_unsigned) =
            (find_first(Tag::ExtraSamples), find_first(Tag::SampleFormat).unwrap_or(1) == 1);
        let is_premultiplied = extra_sample == Some(PREMULTIPLIED_ALPHA);
        let color_type = decoder.colortype().ok()?;
        let (channels, bits) = match color_type {
            ColorType::Gray(bits) if bits > 16 || !is_unsigned => (1, bits),
            ColorType::Multiband { bit_depth, num_samples: 2 }
                if is_premultiplied || extra_sample == Some(STRAIGHT_ALPHA) =>
            {
                (2, bit_depth)
            }
            ColorType::RGB(bits) if bits > 16 || !is_unsigned => (3, bits),
            ColorType::YCbCr(bits @ 8) => (3, bits),
            ColorType::RGBA(bits) if bits > 16 || !is_unsigned || is_premultiplied => (4, bits),
            _ => return None,
        };
        let (width, height) = decoder.dimensions().ok().filter(|_| [8, 16, 32, 64].contains(&bits))?;
        let (shape, is_ycbcr) = ([height as usize, width as usize, channels], color_type == ColorType::YCbCr(8));
        Some(Self { decoder, shape, is_ycbcr, is_premultiplied: is_premultiplied && channels % 2 == 0 })
    }

    /// The samples, and the EXIF orientation.
    pub fn decode(mut self) -> Result<(Samples, u8), TiffError> {
        fn widen<T>(samples: Vec<T>, convert: impl Fn(T) -> f32) -> Vec<f32> {
            samples.into_iter().map(convert).collect()
        }
        let (mut buffer, [height, width, channels]) = (DecodingResult::U8(Vec::new()), self.shape);
        let plane_count = self.decoder.read_image_to_buffer(&mut buffer)?.planes;
        let (sample_type, mut samples) = match buffer {
            DecodingResult::U8(samples) => (SampleType::U8, widen(samples, f32::from)),
            DecodingResult::U16(samples) => (SampleType::U16, widen(samples, f32::from)),
            DecodingResult::U32(samples) => (SampleType::Integer, widen(samples, |sample| sample as f32)),
            DecodingResult::U64(samples) => (SampleType::Integer, widen(samples, |sample| sample as f32)),
            DecodingResult::I8(samples) => (SampleType::Integer, widen(samples, f32::from)),
            DecodingResult::I16(samples) => (SampleType::Integer, widen(samples, f32::from)),
            DecodingResult::I32(samples) => (SampleType::Integer, widen(samples, |sample| sample as f32)),
            DecodingResult::I64(samples) => (SampleType::Integer, widen(samples, |sample| sample as f32)),
            DecodingResult::F16(samples) => (SampleType::Float, widen(samples, f32::from)),
            DecodingResult::F32(samples) => (SampleType::Float, samples),
            DecodingResult::F64(samples) => (SampleType::Float, widen(samples, |sample| sample as f32)),
        };
        if samples.len() < height * width * channels {
            return Err(TiffError::LimitsExceeded);
        }
        samples.truncate(height * width * channels);
        if plane_count > 1 {
            let get_sample = |index: usize| samples[index % channels * height * width + index / channels];
            samples = (0..samples.len()).map(get_sample).collect();
        }
        if self.is_ycbcr {
            self.convert_ycbcr(&mut samples);
        }
        if self.is_premultiplied {
            divide_by_alpha(&mut samples, channels, sample_type);
        }
        let orientation = self.decoder.find_tag_unsigned(Tag::Orientation)?.unwrap_or(1);
        Ok(match sample_type {
            SampleType::U8 => {
                (Samples::U8(samples.into_iter().map(|sample| sample.round() as u8).collect()), orientation)
            }
            _ => (Samples::Wide(sample_type, samples), orientation),
        })
    }

    /// Section 21 of the TIFF 6.0 specification.
    fn convert_ycbcr(&mut self, samples: &mut [f32]) {
        let [red_weight, green_weight, blue_weight] =
            self.find_rationals(YCBCR_COEFFICIENTS).unwrap_or([0.299, 0.587, 0.114]);
        let references = self.find_rationals(REFERENCE_BLACK_WHITE).unwrap_or([0.0, 255.0, 128.0, 255.0, 128.0, 255.0]);
        for pixel in samples.as_chunks_mut::<3>().0 {
            let [luma, blue_difference, red_difference] = [(0, 255.0), (1, 127.0), (2, 127.0)].map(|(index, span)| {
                let [black, white] = [references[2 * index], references[2 * index + 1]];
                (pixel[index] - black) * span / (white - black)
            });
            let red = luma + red_difference * (2.0 - 2.0 * red_weight);
            let blue = luma + blue_difference * (2.0 - 2.0 * blue_weight);
            *pixel = [red, (luma - red_weight * red - blue_weight * blue) / green_weight, blue];
        }
    }

    fn find_rationals<const COUNT: usize>(&mut self, tag: Tag) -> Option<[f32; COUNT]> {
        let Value::List(values) = self.decoder.find_tag(tag).ok()?? else { return None };
        let divide = |value| match value {
            Value::Rational(numerator, denominator @ 1..) => Some(numerator as f32 / denominator as f32),
            _ => None,
        };
        values.into_iter().map(divide).collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}

fn divide_by_alpha(samples: &mut [f32], channels: usize, sample_type: SampleType) {
    let opaque = match sample_type {
        SampleType::U8 => 255.0,
        SampleType::Float => 1.0,
        SampleType::U16 | SampleType::Integer => 65_535.0,
    };
    for pixel in samples.chunks_exact_mut(channels) {
        if let Some((&mut alpha, colours)) = pixel.split_last_mut()
            && alpha > 0.0
        {
            colours.iter_mut().for_each(|colour| *colour = colour.min(alpha) * (opaque / alpha));
        }
    }
}

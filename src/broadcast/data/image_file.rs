//! Decoding image files, with one pixel range for all the files of a set.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use image::codecs::png::PngDecoder;
use image::codecs::webp::WebPDecoder;
use image::metadata::Orientation;
use image::{AnimationDecoder, DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use indexmap::IndexMap;
use rayon::prelude::*;

use super::identity::{Decoder, ImageId, hash_pixels, is_grey};
use super::quirks::{is_truncated_jpeg, take_tiff_palette};
use super::range::{AppliedRange, SampleType, require_range_used};
use super::samples::{RangePolicy, Samples, Statistics, count_colour_channels};
use super::shape::MAX_PIXELS;
use super::tiff_image::{TiffImage, count_pages};
use super::{Photo, PixelRange};
use crate::error::InFile;
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 1 << 30;

/// Opens the image files of one data set. The pixel range is inferred from all of them, since a dark image does not
/// reveal its bit depth.
#[derive(Clone, Debug, Default)]
pub struct PhotoReader {
    pub(crate) ranges: Vec<AppliedRange>,
}

impl PhotoReader {
    /// A reader of `files`, whose range is `range` or else inferred.
    pub fn new<P: AsRef<Path> + Sync>(files: &[P], range: Option<PixelRange>) -> Result<Self> {
        Self::with_policy(files, RangePolicy { explicit: range, ..RangePolicy::default() })
    }

    /// [`PhotoReader::new`] for a model, whose `stored` ranges apply where they match the files' samples.
    pub(crate) fn for_model<P: AsRef<Path> + Sync>(
        files: &[P],
        range: Option<PixelRange>,
        stored: &[AppliedRange],
    ) -> Result<Self> {
        let reader = Self::with_policy(files, RangePolicy { explicit: range, stored, ..RangePolicy::default() })?;
        require_range_used(range, &reader.ranges).map(|()| reader)
    }

    pub(super) fn with_policy<P: AsRef<Path> + Sync>(files: &[P], policy: RangePolicy) -> Result<Self> {
        let has_byte_range = policy.get_explicit(SampleType::U8).is_some()
            || policy.stored.iter().any(|range| range.sample_type == SampleType::U8 && range.bounds != [0.0, 255.0]);
        // An unreadable file is reported when it is opened.
        let measure = |path: &Path| {
            let raster = (has_byte_range || may_exceed_8_bits(path)).then(|| Raster::decode(path).ok())??;
            let is_relevant = has_byte_range || raster.samples.get_type() != SampleType::U8;
            is_relevant.then(|| raster.samples.measure(raster.shape[2]))
        };
        let measurements: Vec<_> =
            files.par_iter().filter_map(|path| Some((measure(path.as_ref())?, path.as_ref()))).collect();

        // Each type's statistics, and the brightest file, which an error names.
        let mut by_type = IndexMap::<_, (Statistics, &Path)>::new();
        for (statistics, path) in measurements {
            let (merged, brightest_path) = by_type.entry(statistics.sample_type).or_insert((statistics, path));
            if statistics.bounds[1] > merged.bounds[1] {
                *brightest_path = path;
            }
            *merged = merged.merge(statistics);
        }
        let ranges = by_type.values().map(|(statistics, path)| policy.resolve(statistics, true).in_file(path));
        Ok(Self { ranges: ranges.collect::<Result<_>>()? })
    }

    /// Reads one of the files as [`Photo::open`] describes.
    pub fn open(&self, path: &Path) -> Result<Photo> {
        self.decode(path).map(|(photo, orientation, _)| photo.apply_orientation(orientation))
    }

    pub(crate) fn open_with_id(&self, path: &Path) -> Result<(Photo, ImageId)> {
        let (stored, orientation, decoder) = self.decode(path)?;
        let unrotated_hash =
            (orientation != Orientation::NoTransforms).then(|| hash_pixels(stored.shape, &stored.pixels));
        let photo = stored.apply_orientation(orientation);
        let id = ImageId { unrotated_hash, ..ImageId::with_sketch(photo.shape, &photo.pixels, decoder) };
        Ok((photo, id))
    }

    fn decode(&self, path: &Path) -> Result<(Photo, Orientation, Decoder)> {
        let Raster { shape: [height, width, channels], samples, orientation, decoder } = Raster::decode(path)?;
        let bounds = match self.ranges.iter().find(|range| range.sample_type == samples.get_type()) {
            Some(range) => range.bounds,
            None if samples.get_type() == SampleType::U8 => [0.0, 255.0],
            None => RangePolicy::default().resolve(&samples.measure(channels), true).in_file(path)?.bounds,
        };
        let pixels = samples.quantize(channels, bounds).in_file(path)?;
        let photo = Photo { shape: [height, width, count_colour_channels(channels)], pixels };
        Ok((
            if photo.shape[2] == 3 && is_grey(&photo.pixels) { photo.with_channels(1) } else { photo },
            orientation,
            decoder,
        ))
    }
}

impl Photo {
    /// The height and width in a file's header, before the EXIF orientation is applied.
    pub fn read_size(path: &Path) -> Result<[usize; 2]> {
        let mut file = read_file(path)?;
        take_tiff_palette(&mut file);
        match TiffImage::open(&file) {
            Some(TiffImage { shape: [height, width, _], .. }) => require_valid_size([height, width]).in_file(path),
            None => open_decoder(&file).map(|(_, size)| size).in_file(path),
        }
    }

    /// Reads a PNG, JPEG, WebP, BMP or TIFF file with one frame. The EXIF orientation is applied, transparent pixels
    /// are composited over white, and the result has one channel if all pixels are grey. Use a [`PhotoReader`] for the
    /// files of a data set.
    pub fn open(path: &Path) -> Result<Self> {
        PhotoReader::default().open(path)
    }
}

/// An image file of a data set that is sent at full size, as tiles.
#[derive(Clone, Debug)]
pub struct TiledImage {
    pub(super) path: PathBuf,
    pub(super) reader: PhotoReader,
    pub(crate) hash: u64,
    /// The height and width at which it is sent.
    pub size: [usize; 2],
}

impl TiledImage {
    /// Reads the file again, since the full-size images of a data set may not fit in memory together.
    pub fn load(&self, channels: usize) -> Result<Photo> {
        Ok(self.reader.open(&self.path)?.resize(self.size).with_channels(channels))
    }
}

/// Whether `path` is a TIFF file or a 16-bit PNG file.
fn may_exceed_8_bits(path: &Path) -> bool {
    let mut header = [0; 25];
    File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && matches!(header, [b'I', b'I', ..] | [b'M', b'M', ..] | [0x89, b'P', .., 16])
}

/// An image as it is stored.
struct Raster {
    /// Height, width and channels, alpha included.
    shape: [usize; 3],
    samples: Samples,
    orientation: Orientation,
    decoder: Decoder,
}

impl Raster {
    fn decode(path: &Path) -> Result<Self> {
        Self::decode_bytes(read_file(path)?).in_file(path)
    }

    /// The format is detected from the content, since files are often renamed.
    fn decode_bytes(mut file: Vec<u8>) -> Result<Self, String> {
        if is_truncated_jpeg(&file) {
            return Err("is truncated".into());
        }
        let palette = take_tiff_palette(&mut file);
        if let frame_count @ 2.. = count_frames(&file) {
            return Err(format!("contains {frame_count} pages or frames, expected 1; save each as a separate file"));
        }
        if let Some(tiff @ TiffImage { shape, is_ycbcr, .. }) = TiffImage::open(&file) {
            require_valid_size([shape[0], shape[1]])?;
            let (samples, orientation) = tiff.decode().map_err(describe_unreadable)?;
            let orientation = Orientation::from_exif(orientation).unwrap_or(Orientation::NoTransforms);
            return Ok(Self {
                shape,
                samples,
                orientation,
                decoder: if is_ycbcr { Decoder::YCbCr } else { Decoder::Exact },
            });
        }

        let (mut image_decoder, [height, width]) = open_decoder(&file)?;
        let orientation = image_decoder.orientation().map_err(describe_unreadable)?;
        let image = DynamicImage::from_decoder(image_decoder).map_err(describe_unreadable)?;
        let (channels, pixel_bytes) = (image.color().channel_count(), image.color().bytes_per_pixel());
        let (channels, samples) = match (palette, pixel_bytes / channels) {
            (Some(palette), 1) if channels == 1 => {
                (3, Samples::U8(image.as_bytes().iter().flat_map(|&index| palette[usize::from(index)]).collect()))
            }
            (_, 1) => (channels, Samples::U8(image.into_bytes())),
            (_, 2) => {
                let samples = image.as_bytes().as_chunks().0.iter().map(|&bytes| u16::from_ne_bytes(bytes).into());
                (channels, Samples::Wide(SampleType::U16, samples.collect()))
            }
            _ => (channels, Samples::Wide(SampleType::Float, bytemuck::pod_collect_to_vec(image.as_bytes()))),
        };
        let decoder = match image::guess_format(&file) {
            Ok(ImageFormat::Jpeg) => Decoder::Jpeg,
            Ok(ImageFormat::WebP) => Decoder::WebP,
            _ => Decoder::Exact,
        };
        Ok(Self { shape: [height, width, channels.into()], samples, orientation, decoder })
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    if path.metadata().in_file(path)?.len() > MAX_FILE_BYTES {
        return Err(Error::file(path, format!("exceeds the limit of {} MiB for an image file", MAX_FILE_BYTES >> 20)));
    }
    std::fs::read(path).in_file(path)
}

/// Also returns the height and width.
fn open_decoder(file: &[u8]) -> Result<(impl ImageDecoder, [usize; 2]), String> {
    let reader = ImageReader::new(Cursor::new(file)).with_guessed_format().map_err(describe_unreadable)?;
    let decoder = reader.into_decoder().map_err(describe_unreadable)?;
    let (width, height) = decoder.dimensions();
    Ok((decoder, require_valid_size([height as usize, width as usize])?))
}

fn require_valid_size(size @ [height, width]: [usize; 2]) -> Result<[usize; 2], String> {
    match height * width {
        1..=MAX_PIXELS => Ok(size),
        _ => Err(format!("has {width}x{height} pixels, expected 1 to {MAX_PIXELS} pixels")),
    }
}

fn describe_unreadable(error: impl ToString) -> String {
    format!("cannot be read as PNG, JPEG, WebP, BMP or TIFF: {}", error.to_string().trim())
}

/// The result may be 0 for a still image.
fn count_frames(file: &[u8]) -> usize {
    // An oversized image must not be decoded for its frame count.
    let is_decodable = || open_decoder(file).is_ok();
    let frames = match image::guess_format(file) {
        Ok(ImageFormat::Png) => (PngDecoder::new(Cursor::new(file)).ok())
            .filter(|png| png.is_apng().unwrap_or(false) && is_decodable())
            .and_then(|png| Some(png.apng().ok()?.into_frames())),
        Ok(ImageFormat::WebP) => (WebPDecoder::new(Cursor::new(file)).ok())
            .filter(|webp| webp.has_animation() && is_decodable())
            .map(AnimationDecoder::into_frames),
        _ => return count_pages(file),
    };
    frames.map_or(0, |frames| frames.take_while(Result::is_ok).count())
}

//! One 8-bit grey or RGB image of any size.

use std::io::Cursor;
use std::path::Path;

use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, GrayImage, RgbImage};

use super::Images;

const SUPPORTED_EXTENSIONS: [&str; 9] = ["png", "jpg", "jpeg", "jpe", "jfif", "webp", "bmp", "tif", "tiff"];
/// Image formats that cannot be decoded. Such files are reported as errors instead of being skipped.
const UNSUPPORTED_EXTENSIONS: [&str; 12] =
    ["gif", "heic", "heif", "avif", "jxl", "jp2", "ppm", "pgm", "dng", "cr2", "nef", "arw"];

/// One image of any size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Photo {
    /// Height, width and channels.
    pub shape: [usize; 3],
    /// Channels last.
    pub pixels: Vec<u8>,
}

impl Photo {
    /// Whether `path` has the extension of an image format.
    pub fn has_image_extension(path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default();
        SUPPORTED_EXTENSIONS
            .iter()
            .chain(&UNSUPPORTED_EXTENSIONS)
            .any(|candidate| extension.eq_ignore_ascii_case(candidate))
    }

    pub(super) fn apply_orientation(self, orientation: Orientation) -> Self {
        if orientation == Orientation::NoTransforms {
            return self;
        }
        let mut image = self.to_dynamic_image();
        image.apply_orientation(orientation);
        Self { shape: [image.height() as usize, image.width() as usize, self.shape[2]], pixels: image.into_bytes() }
    }

    /// Converts to 1 channel, with the weights of ITU-R BT.601, or to 3.
    pub fn with_channels(self, channels: usize) -> Self {
        let to_grey = |rgb: &[u8]| {
            ((299 * u32::from(rgb[0]) + 587 * u32::from(rgb[1]) + 114 * u32::from(rgb[2]) + 500) / 1000) as u8
        };
        let pixels = match (self.shape[2], channels) {
            (1, 3) => self.pixels.iter().flat_map(|&level| [level; 3]).collect(),
            (3, 1) => self.pixels.chunks(3).map(to_grey).collect(),
            _ => return self,
        };
        Self { shape: [self.shape[0], self.shape[1], channels], pixels }
    }

    /// The largest centre crop with the aspect ratio of `size`, scaled to `size`.
    pub fn resize(&self, size @ [height, width]: [usize; 2]) -> Self {
        if self.shape[..2] == size {
            return self.clone();
        }
        let [source_height, source_width, channels] = self.shape;
        let crop_height = source_height.min((source_width * height).div_ceil(width)) as u32;
        let crop_width = source_width.min((source_height * width).div_ceil(height)) as u32;
        let cropped = self.to_dynamic_image().crop_imm(
            (source_width as u32 - crop_width) / 2,
            (source_height as u32 - crop_height) / 2,
            crop_width,
            crop_height,
        );
        let pixels = cropped.resize_exact(width as u32, height as u32, FilterType::Triangle).into_bytes();
        Self { shape: [height, width, channels], pixels }
    }

    /// The bytes of a PNG file.
    pub fn encode_png(&self) -> Vec<u8> {
        let mut file = Cursor::new(Vec::new());
        self.to_dynamic_image()
            .write_to(&mut file, image::ImageFormat::Png)
            .expect("8-bit pixels can be written to memory");
        file.into_inner()
    }

    fn to_dynamic_image(&self) -> DynamicImage {
        let ([height, width, _], pixels) = (self.shape.map(|size| size as u32), self.pixels.clone());
        let image = match self.shape[2] {
            1 => GrayImage::from_raw(width, height, pixels).map(DynamicImage::from),
            _ => RgbImage::from_raw(width, height, pixels).map(DynamicImage::from),
        };
        image.expect("the pixel count matches the shape")
    }
}

impl Images {
    /// A copy of the image at `index`.
    pub fn to_photo(&self, index: usize) -> Photo {
        Photo { shape: self.shape, pixels: self.image(index).to_vec() }
    }
}

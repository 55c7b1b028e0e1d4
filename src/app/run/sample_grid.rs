//! The grid of sent and received images.

use std::io::Cursor;
use std::path::Path;

use image::{ImageFormat, Rgb, RgbImage};

use super::{Evaluation, GuardedOutput};
use crate::Result;
use crate::error::InFile;

const COLUMN_COUNT: usize = 16;
/// Small images are enlarged to about this many pixels on their longer axis.
const CELL_SIZE: usize = 64;
const GAP_SIZE: usize = 4;
const BACKGROUND: Rgb<u8> = Rgb([235, 235, 235]);

/// Writes a PNG of the first images of `evaluation`. The top row has the sent images. Below it, each reconstructing
/// receiver has a block with a row for each SNR. Returns those receivers' names.
pub fn save_sample_grid(evaluation: &Evaluation, path: &Path) -> Result<Vec<String>> {
    let output = GuardedOutput::with_recognizer(path, &is_sample_grid)?;
    let images = evaluation.images.take_first(COLUMN_COUNT);
    let (names, received): (_, Vec<_>) =
        Evaluation { images: &images, ..*evaluation }.compute_predictions()?.viewers.into_iter().unzip();
    let blocks = [vec![vec![images.pixels.clone()]], received].concat();
    let mut png = Cursor::new(Vec::new());
    draw_grid(&blocks, images.shape, images.count()).write_to(&mut png, ImageFormat::Png).in_file(path)?;
    output.write(png.get_ref())?;
    Ok(names)
}

/// Recognises a sample grid by its margins, for runs that have no checksum log.
pub(super) fn is_sample_grid(path: &Path) -> bool {
    let Ok(image::DynamicImage::ImageRgb8(grid)) = image::open(path) else { return false };
    let is_margin = |x: u32, y: u32| x.min(y) < GAP_SIZE as u32;
    grid.enumerate_pixels().all(|(x, y, pixel)| !is_margin(x, y) || *pixel == BACKGROUND)
}

/// Each block has rows of `column_count` images. The gap between blocks is larger than that between rows.
fn draw_grid(blocks: &[Vec<Vec<u8>>], [height, width, channels]: [usize; 3], column_count: usize) -> RgbImage {
    let scale = (CELL_SIZE / width.max(height)).max(1);
    let (column_stride, row_stride) = (width * scale + GAP_SIZE, height * scale + GAP_SIZE);
    let rows = blocks.iter().enumerate().flat_map(|(block_index, rows)| rows.iter().map(move |row| (block_index, row)));
    let size = [
        column_count * column_stride + GAP_SIZE,
        rows.clone().count() * row_stride + (3 * blocks.len() - 2) * GAP_SIZE,
    ];
    let mut grid = RgbImage::from_pixel(size[0] as u32, size[1] as u32, BACKGROUND);
    for (row_index, (block_index, row)) in rows.enumerate() {
        for (column_index, image) in row.chunks(height * width * channels).enumerate() {
            let (left, top) = (
                GAP_SIZE + column_index * column_stride,
                GAP_SIZE + row_index * row_stride + 3 * block_index * GAP_SIZE,
            );
            for (y, x) in (0..height * scale).flat_map(|y| (0..width * scale).map(move |x| (y, x))) {
                let pixel = &image[(y / scale * width + x / scale) * channels..][..channels];
                grid.put_pixel(
                    (left + x) as u32,
                    (top + y) as u32,
                    Rgb([0, 1, 2].map(|channel| pixel[channel % channels])),
                );
            }
        }
    }
    grid
}

//! Dividing an image of any size into overlapping tiles of a model's size, and reassembling it.

use super::Photo;

/// Adjacent tiles overlap by at least the tile size divided by this. Stored signals depend on it.
const OVERLAP_DIVISOR: usize = 8;

/// Tiles in row-major order, spaced evenly from edge to edge. An image smaller than a tile is padded by replicating its
/// edges.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    /// The image's height and width.
    pub size: [usize; 2],
    /// A tile's height, width and channels.
    pub tile: [usize; 3],
}

impl Tiling {
    /// The number of tiles.
    pub fn tile_count(&self) -> usize {
        self.count_along_axis(0) * self.count_along_axis(1)
    }

    /// The pixels of one tile of `photo`, which has the tile's channels.
    pub fn extract_tile(&self, photo: &Photo, tile_index: usize) -> Vec<u8> {
        let ([top, left], [height, width, channels]) = (self.get_tile_origin(tile_index), self.tile);
        let mut pixels = Vec::with_capacity(height * width * channels);
        for y in top..top + height {
            let row = &photo.pixels[y.min(self.size[0] - 1) * self.size[1] * channels..][..self.size[1] * channels];
            let copied_width = width.min(self.size[1]);
            pixels.extend_from_slice(&row[left * channels..][..copied_width * channels]);
            (copied_width..width).for_each(|_| pixels.extend_from_slice(&row[row.len() - channels..]));
        }
        pixels
    }

    /// The number of blocks that [`Tiling::extract_blocks`] returns.
    pub(crate) fn count_blocks(&self, has_overview: bool) -> usize {
        usize::from(has_overview) + self.tile_count()
    }

    /// The blocks that `photo` is sent in: its overview, if it has one, and then its tiles.
    pub(crate) fn extract_blocks(self, photo: Photo, has_overview: bool) -> impl Iterator<Item = Vec<u8>> {
        let overview = has_overview.then(|| photo.resize([self.tile[0], self.tile[1]]).pixels);
        overview.into_iter().chain((0..self.tile_count()).map(move |index| self.extract_tile(&photo, index)))
    }

    fn count_along_axis(&self, axis: usize) -> usize {
        self.size[axis].saturating_sub(self.tile[axis]).div_ceil(self.tile[axis] - self.tile[axis] / OVERLAP_DIVISOR)
            + 1
    }

    fn get_tile_origin(&self, tile_index: usize) -> [usize; 2] {
        let grid_position = [tile_index / self.count_along_axis(1), tile_index % self.count_along_axis(1)];
        [0, 1].map(|axis| {
            grid_position[axis] * self.size[axis].saturating_sub(self.tile[axis])
                / (self.count_along_axis(axis) - 1).max(1)
        })
    }
}

/// An image that is being reassembled from tiles. Overlapping tiles are blended with weights that fall towards their
/// edges, which hides the seams.
pub struct Mosaic {
    tiling: Tiling,
    /// For each pixel, its channels' weighted sums and then the sum of the weights.
    sums: Vec<f32>,
}

impl Mosaic {
    /// An empty mosaic.
    pub fn new(tiling: Tiling) -> Self {
        Self { tiling, sums: vec![0.0; tiling.size[0] * tiling.size[1] * (tiling.tile[2] + 1)] }
    }

    /// Adds a tile's values, which are from 0 to 1.
    pub fn add(&mut self, tile_index: usize, values: &[f32]) {
        let Tiling { size, tile: [height, width, channels] } = self.tiling;
        let [top, left] = self.tiling.get_tile_origin(tile_index);
        let compute_weight =
            |offset: usize, length: usize| (offset + 1).min(length - offset).min(length / OVERLAP_DIVISOR + 1) as f32;
        for (y, x) in (0..height.min(size[0])).flat_map(|y| (0..width.min(size[1])).map(move |x| (y, x))) {
            let weight = compute_weight(y, height) * compute_weight(x, width);
            let sums = &mut self.sums[((top + y) * size[1] + left + x) * (channels + 1)..][..=channels];
            let pixel = values[(y * width + x) * channels..][..channels].iter().chain([&1.0]);
            sums.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += weight * value);
        }
    }

    /// The image, after every tile has been added.
    pub fn finish(self) -> Photo {
        let (Tiling { size: [height, width], .. }, channels) = (self.tiling, self.tiling.tile[2]);
        let pixels = self
            .sums
            .chunks(channels + 1)
            .flat_map(|sums| sums[..channels].iter().map(move |sum| (sum / sums[channels] * 255.0).round() as u8));
        Photo { shape: [height, width, channels], pixels: pixels.collect() }
    }
}

//! Labelled images in host memory.

use std::num::NonZeroUsize;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

/// Labelled 8-bit images of one size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Images {
    /// Height, width and channels.
    pub shape: [usize; 3],
    /// The concatenated images, channels last.
    pub pixels: Vec<u8>,
    /// One label for each image.
    pub labels: Vec<u32>,
}

impl Images {
    /// The number of images.
    pub fn count(&self) -> usize {
        self.labels.len()
    }

    /// The pixels of one image.
    pub fn image(&self, index: usize) -> &[u8] {
        let size = self.shape.iter().product();
        &self.pixels[index * size..][..size]
    }

    /// The images at `indices`.
    pub fn select(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        let mut selected = Self { shape: self.shape, pixels: Vec::new(), labels: Vec::new() };
        for index in indices {
            selected.pixels.extend_from_slice(self.image(index));
            selected.labels.push(self.labels[index]);
        }
        selected
    }

    /// The first `count` images, or all if there are fewer.
    pub fn take_first(&self, count: usize) -> Self {
        self.select(0..self.count().min(count))
    }

    /// The first `limit` images, if there is a limit.
    pub fn apply_limit(&self, limit: Option<NonZeroUsize>) -> Self {
        self.take_first(limit.map_or(usize::MAX, NonZeroUsize::get))
    }

    /// The pixels of the mean image.
    pub fn compute_mean_image(&self) -> Vec<u8> {
        let (mut sums, count) = (vec![0u64; self.shape.iter().product()], self.count() as u64);
        for image in self.pixels.chunks(sums.len()) {
            sums.iter_mut().zip(image).for_each(|(sum, &level)| *sum += u64::from(level));
        }
        sums.into_iter().map(|sum| ((sum + count / 2) / count) as u8).collect()
    }

    /// A checksum of the pixels and labels, which identifies the set.
    pub fn compute_fingerprint(&self) -> u32 {
        compute_crc32(&[&self.pixels, bytemuck::cast_slice(&self.labels)])
    }

    /// The fingerprint of the images at `indices`, without copying them.
    pub(super) fn compute_subset_fingerprint(&self, indices: &[usize]) -> u32 {
        let labels = Vec::from_iter(indices.iter().map(|&index| self.labels[index]));
        compute_crc32(&Vec::from_iter(
            indices.iter().map(|&index| self.image(index)).chain([bytemuck::cast_slice(&labels)]),
        ))
    }
}

impl From<&Images> for Arc<Images> {
    fn from(images: &Images) -> Self {
        images.clone().into()
    }
}

/// An endless sequence of random permutations of `0..count`, from a fixed seed.
pub fn iterate_shuffled_epochs(count: usize) -> impl Iterator<Item = usize> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let shuffle_epoch = move || {
        let mut order: Vec<_> = (0..count).collect();
        order.shuffle(&mut random);
        order
    };
    std::iter::repeat_with(shuffle_epoch).flatten()
}

/// The CRC-32 of the concatenated `slices`.
pub fn compute_crc32(slices: &[&[u8]]) -> u32 {
    let mut crc = flate2::Crc::new();
    slices.iter().for_each(|slice| crc.update(slice));
    crc.sum()
}

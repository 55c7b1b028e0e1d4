//! Source coding: compresses images to a given number of bits.

use std::collections::BTreeMap;

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::cache::PictureCache;
use super::hevc::{CodedPicture, Hevc, MAX_QP};
use crate::Result;
use crate::data::Images;

/// Pixel values per ffmpeg call: enough to amortise its start-up, and few enough to run calls in parallel.
const VALUES_PER_CALL: usize = 1 << 20;
/// The approximate QP increase that halves the encoded size.
const STEPS_PER_HALVING: f64 = 9.0;

/// The first images of a set, each as the best HEVC picture that fits.
pub struct CompressedImages {
    /// The decoded images. An image that does not fit is black.
    pub images: Images,
    /// The bytes to send for each image, or `None` if it does not fit.
    pub slices: Vec<Option<Vec<u8>>>,
}

/// Compresses a set of images to any size, with a cache by image and QP.
pub struct SourceCoder<'a> {
    pub(super) images: &'a Images,
    hashes: Vec<[u8; 32]>,
    hevc: Hevc,
    cache: PictureCache,
}

impl<'a> SourceCoder<'a> {
    /// Finds ffmpeg, and opens the cache.
    pub fn new(images: &'a Images) -> Result<Self> {
        let hevc = Hevc::new(images.shape)?;
        let hashes = (0..images.count()).map(|image| Sha256::digest(images.image(image)).into()).collect();
        Ok(Self { images, hashes, cache: PictureCache::open(&hevc.cache_key)?, hevc })
    }

    /// Fails, with installation instructions, if no ffmpeg can encode images of this `shape`.
    pub fn require_ffmpeg(shape: [usize; 3]) -> Result<()> {
        Hevc::new(shape).map(drop)
    }

    /// The minimum size of each image in bits, which is its size at the largest QP.
    pub fn compute_min_bits(&mut self) -> Result<Vec<usize>> {
        let indices = 0..self.images.count();
        self.encode_missing(indices.clone().map(|image| (image, MAX_QP)))?;
        Ok(indices.map(|image| 8 * self.get_picture(image, MAX_QP).slice().len()).collect())
    }

    /// Finds for each of the first `count` images the QP that fits in `bits` where the next finer one does not.
    pub(super) fn compress(&mut self, count: usize, bits: usize) -> Result<CompressedImages> {
        // For each image: the bounds of its QP (`MAX_QP + 1` means that none fits), and the next QP to try.
        let mut searches = vec![(0, MAX_QP + 1, self.estimate_qp(bits)); count];
        loop {
            let mut unfinished: Vec<_> =
                searches.iter_mut().enumerate().filter(|(_, (low, high, _))| low < high).collect();
            if unfinished.is_empty() {
                break;
            }
            self.encode_missing(unfinished.iter().map(|(image, (.., qp))| (*image, *qp)))?;
            for (image, (low, high, qp)) in &mut unfinished {
                let size = 8 * self.get_picture(*image, *qp).slice().len();
                if size <= bits {
                    *high = *qp
                } else {
                    *low = *qp + 1
                }
                let estimate = f64::from(*qp) + STEPS_PER_HALVING * (size as f64 / bits as f64).log2();
                *qp = (estimate.round() as u8).min(high.saturating_sub(1)).max(*low);
            }
        }

        let get_selected =
            |(image, (qp, ..)): (usize, (u8, u8, u8))| (qp <= MAX_QP).then(|| self.get_picture(image, qp));
        let pictures: Vec<_> = searches.into_iter().enumerate().map(get_selected).collect();
        let fitting: Vec<_> = pictures.iter().flatten().copied().collect();
        let decoded: Vec<_> = fitting
            .par_chunks(self.get_images_per_call())
            .map(|chunk| self.hevc.decode(chunk))
            .collect::<Result<_>>()?;

        let (mut images, size) = (self.images.select(0..count), self.images.image(0).len());
        let mut decoded = decoded.iter().flat_map(|pixels| pixels.chunks(size));
        for (pixels, picture) in images.pixels.chunks_mut(size).zip(&pictures) {
            match picture.and_then(|_| decoded.next()) {
                Some(decoded) => pixels.copy_from_slice(decoded),
                None => pixels.fill(0),
            }
        }
        Ok(CompressedImages {
            images,
            slices: pictures.iter().map(|picture| picture.map(|picture| picture.slice().to_vec())).collect(),
        })
    }

    /// A photograph takes about one bit a value at QP 24. The search's path never depends on what is cached.
    fn estimate_qp(&self, bits: usize) -> u8 {
        let qp = 24.0 - STEPS_PER_HALVING * (bits as f64 / self.images.image(0).len() as f64).log2();
        (qp as u8).min(MAX_QP)
    }

    /// Encodes the `requested` pairs of image index and QP that are not in the cache.
    fn encode_missing(&mut self, requested: impl Iterator<Item = (usize, u8)>) -> Result<()> {
        let mut by_qp = BTreeMap::<u8, Vec<usize>>::new();
        for (image, qp) in requested.filter(|&(image, qp)| !self.cache.pictures.contains_key(&(self.hashes[image], qp)))
        {
            by_qp.entry(qp).or_default().push(image);
        }
        let size = self.get_images_per_call();
        let chunks: Vec<_> =
            by_qp.iter().flat_map(|(&qp, images)| images.chunks(size).map(move |chunk| (qp, chunk))).collect();
        let encode_chunk = |&(qp, images): &(u8, &[usize])| {
            let pictures = self.hevc.encode(&self.images.select(images.iter().copied()).pixels, qp)?;
            Ok(images.iter().map(|&image| (self.hashes[image], qp)).zip(pictures).collect())
        };
        let coded: Vec<Vec<_>> = chunks.par_iter().map(encode_chunk).collect::<Result<_>>()?;
        if coded.is_empty() { Ok(()) } else { self.cache.add(coded.concat()) }
    }

    fn get_picture(&self, image: usize, qp: u8) -> &CodedPicture {
        &self.cache.pictures[&(self.hashes[image], qp)]
    }

    fn get_images_per_call(&self) -> usize {
        VALUES_PER_CALL.div_ceil(self.images.image(0).len())
    }
}

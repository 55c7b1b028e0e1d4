//! Identifying an image by its pixels, independently of its file's name and format. Stored models depend on the results
//! of these functions.

use std::collections::BTreeSet;

use twox_hash::XxHash3_64;

/// The `Decoder` discriminant, followed by signed sums of the luma, modulo 256.
pub type Sketch = [u8; 16];
#[cfg(feature = "cli")]
const PROJECTION_COUNT: usize = size_of::<Sketch>() - 1;
/// Two JPEG decoders differ by an RMS of about half a level. This is an RMS of 1.5, summed over the projections.
const MAX_SQUARED_DISTANCE: u32 = 34;

/// The decoder that produced an image's pixels. Lossy formats decode slightly differently in each program, so a
/// lossless copy that another program saved has a different hash.
#[cfg(feature = "cli")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoder {
    Exact,
    Jpeg,
    WebP,
    YCbCr,
}

/// The identity of an image, as it was before any resizing or tiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageId {
    pub hash: u64,
    /// The hash before an EXIF orientation was applied. Many programs drop that tag when they save a copy.
    pub unrotated_hash: Option<u64>,
    /// Absent for IDX files and CIFAR-10, which are never JPEG files.
    pub sketch: Option<Sketch>,
}

impl ImageId {
    pub fn from_hash(hash: u64) -> Self {
        Self { hash, unrotated_hash: None, sketch: None }
    }

    fn iterate_hashes(self) -> impl Iterator<Item = u64> {
        [self.hash].into_iter().chain(self.unrotated_hash)
    }

    #[cfg(feature = "cli")]
    pub fn with_sketch(shape: [usize; 3], pixels: &[u8], decoder: Decoder) -> Self {
        Self { sketch: Some(sketch_pixels(shape, pixels, decoder)), ..Self::from_hash(hash_pixels(shape, pixels)) }
    }
}

/// A grey image has the same hash with one channel as with three equal ones.
pub fn hash_pixels([height, width, channels]: [usize; 3], pixels: &[u8]) -> u64 {
    let seed = (height as u64) << 32 | width as u64;
    if channels == 3 && is_grey(pixels) {
        return XxHash3_64::oneshot_with_seed(seed, &Vec::from_iter(pixels.iter().copied().step_by(3)));
    }
    XxHash3_64::oneshot_with_seed(seed, pixels)
}

/// Whether the three channels of every pixel are equal.
pub fn is_grey(pixels: &[u8]) -> bool {
    pixels.as_chunks().0.iter().all(|[red, green, blue]| red == green && green == blue)
}

/// A count sketch: the mean squared difference of two sketches estimates that of the two images.
#[cfg(feature = "cli")]
fn sketch_pixels([height, width, channels]: [usize; 3], pixels: &[u8], decoder: Decoder) -> Sketch {
    fn project<const CHANNELS: usize>(
        pixels: &[u8],
        weights: [i32; CHANNELS],
        mut rng_state: u64,
    ) -> [i64; PROJECTION_COUNT] {
        let mut sums = [0; PROJECTION_COUNT];
        for group in pixels.as_chunks::<CHANNELS>().0.chunks(PROJECTION_COUNT) {
            // Knuth's linear congruential generator. Its high bits give the signs.
            rng_state = rng_state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            for (index, (sum, pixel)) in sums.iter_mut().zip(group).enumerate() {
                let luma: i32 = pixel.iter().zip(weights).map(|(&level, weight)| i32::from(level) * weight).sum();
                *sum += i64::from(luma) * ((rng_state << index).cast_signed() >> 63 | 1);
            }
        }
        sums
    }
    let seed = (height as u64) << 32 | width as u64;
    let sums = if channels == 1 { project(pixels, [1000], seed) } else { project(pixels, [299, 587, 114], seed) };
    let scale = 1000.0 * ((height * width) as f64 / PROJECTION_COUNT as f64).sqrt();
    std::array::from_fn(|index| match index {
        0 => decoder as u8,
        _ => (sums[index - 1] as f64 / scale).round() as i64 as u8,
    })
}

/// The hashes and sketches by which a model recognises its training images.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TrainingImages {
    pub(crate) hashes: BTreeSet<u64>,
    pub(crate) sketches: BTreeSet<Sketch>,
}

impl FromIterator<ImageId> for TrainingImages {
    fn from_iter<I: IntoIterator<Item = ImageId>>(ids: I) -> Self {
        let mut sketches = Vec::new();
        let hashes =
            ids.into_iter().inspect(|id| sketches.extend(id.sketch)).flat_map(ImageId::iterate_hashes).collect();
        Self { hashes, sketches: sketches.into_iter().collect() }
    }
}

impl TrainingImages {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.hashes.extend(&other.hashes);
        self.sketches.extend(&other.sketches);
    }

    #[cfg(feature = "cli")]
    pub(crate) fn add_images(&mut self, images: &super::Images) {
        self.hashes.extend((0..images.count()).map(|index| hash_pixels(images.shape, images.image(index))));
    }

    pub(crate) fn contains(&self, id: &ImageId) -> bool {
        id.iterate_hashes().any(|hash| self.hashes.contains(&hash))
            || id.sketch.is_some_and(|sketch| self.contains_transcoded(&sketch))
    }

    /// Images from one decoder are compared by hash alone, so the frames of a static scene remain distinct.
    fn contains_transcoded(&self, sketch: &Sketch) -> bool {
        let is_near = |other: &Sketch| {
            let square = |(a, b): (&u8, &u8)| u32::from(a.wrapping_sub(*b).cast_signed().unsigned_abs()).pow(2);
            other.iter().zip(sketch).skip(1).map(square).sum::<u32>() <= MAX_SQUARED_DISTANCE
        };
        let (radius, last_decoder) = (MAX_SQUARED_DISTANCE.isqrt() as i8, self.sketches.last().map(|last| last[0]));
        let decoders = last_decoder.into_iter().flat_map(|last| 0..=last).filter(|&decoder| decoder != sketch[0]);
        let mut prefixes = decoders
            .flat_map(|decoder| (-radius..=radius).map(move |offset| [decoder, sketch[1].wrapping_add_signed(offset)]));
        prefixes.any(|prefix| {
            let [first, last] =
                [0, u8::MAX].map(|fill| std::array::from_fn(|index| prefix.get(index).copied().unwrap_or(fill)));
            self.sketches.range::<Sketch, _>(first..=last).any(is_near)
        })
    }
}

//! Images in device memory, and batches gathered from them there.

use serde::{Deserialize, Serialize};

use super::Images;
use crate::broadcast::wgsl;
use crate::tensor::{DType, Device, Library, Random, State, Tensor};
use crate::{Error, Result};

const BATCH: Library = Library::from_file(wgsl::BATCH);

/// Half of the smallest maximum storage binding size that an adapter may have.
const SHARD_BYTES: usize = 64 << 20;

/// The data augmentation of training images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Augment {
    /// No augmentation.
    None,
    /// A random shift of up to four pixels along each axis, with reflection padding.
    Crop,
    /// The same shift, and a horizontal flip with probability 1/2.
    CropAndFlip,
}

/// A subset of a data set's images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatasetSubset {
    /// All images.
    All,
    /// One fixed image of every ten consecutive ones. The set must have at least ten images.
    HeldOut,
    /// The images that are not held out.
    Retained,
}

impl DatasetSubset {
    /// Samples `count` indices of this subset with replacement, from a set of `image_count` images.
    pub fn sample_indices(self, image_count: usize, random: &Random, count: usize) -> Tensor {
        let group_count = image_count / 10;
        match self {
            Self::All => random.randint(image_count, &[count]),
            Self::HeldOut => BATCH.call_as(DType::U32, "get_held_out_index", &[&random.randint(group_count, &[count])]),
            Self::Retained => BATCH.call_as(
                DType::U32,
                "get_retained_index",
                &[&random.randint(image_count - group_count, &[count]), &(group_count as u32).into()],
            ),
        }
    }
}

/// Images and their labels, in a graph.
#[derive(Clone)]
pub struct Batch {
    /// `[count, height, width, channels]`, from 0 to 1.
    pub images: Tensor,
    /// `[count]`, as `u32`.
    pub labels: Tensor,
}

impl Batch {
    /// The batch with `transform` applied to its images and to its labels.
    pub fn map(&self, mut transform: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self { images: transform(&self.images)?, labels: transform(&self.labels)? })
    }

    /// Repeats each example `repeat_count` times consecutively.
    pub fn repeat(&self, repeat_count: usize) -> Self {
        let repeat = |tensor: &Tensor| {
            let [count, size] = tensor.flatten().dims();
            let repeated = tensor.reshape(&[count, 1, size]).broadcast(&[count, repeat_count, size]);
            repeated.reshape(&[&[count * repeat_count], &tensor.shape()[1..]].concat())
        };
        Self { images: repeat(&self.images), labels: repeat(&self.labels) }
    }
}

/// A set of images on the device, a byte for each value.
pub struct DeviceImages {
    shape: [usize; 3],
    shards: Vec<State>,
    labels: State,
}

impl DeviceImages {
    /// Copies `images` to the device.
    pub fn upload(device: &Device, images: &Images) -> Result<Self> {
        Self::upload_in_shards(device, images, SHARD_BYTES)
    }

    pub(crate) fn upload_in_shards(device: &Device, images: &Images, shard_bytes: usize) -> Result<Self> {
        Self::allocate_shards(device, images.shape, images.count(), shard_bytes)
            .inspect(|allocated| allocated.fill(images))
    }

    /// Allocates `count` images of `shape`, for [`DeviceImages::fill`] to write.
    pub fn allocate(device: &Device, shape: [usize; 3], count: usize) -> Result<Self> {
        Self::allocate_shards(device, shape, count, SHARD_BYTES)
    }

    fn allocate_shards(device: &Device, shape: [usize; 3], count: usize, shard_bytes: usize) -> Result<Self> {
        let byte_count = count * shape.iter().product::<usize>();
        if u32::try_from(byte_count).is_err() {
            return Err(Error::Memory(format!(
                "{count} images of shape {shape:?} need {byte_count} bytes, but a device can address less than 4 GiB"
            )));
        }
        let allocate_shard =
            |offset: usize| device.zeros(&[shard_bytes.min(byte_count - offset).div_ceil(4)], DType::U32);
        let shards = (0..byte_count).step_by(shard_bytes).map(allocate_shard).collect::<Result<_>>()?;
        Ok(Self { shape, shards, labels: device.zeros(&[count], DType::U32)? })
    }

    /// Overwrites the first images with `images`, after all work that is queued so far.
    pub fn fill(&self, images: &Images) {
        assert!(
            images.shape == self.shape && images.count() <= self.labels.elements(),
            "DeviceImages::fill: expected at most {} images of shape {:?}, got {} of shape {:?}",
            self.labels.elements(),
            self.shape,
            images.count(),
            images.shape
        );
        for (shard, bytes) in self.shards.iter().zip(images.pixels.chunks(4 * self.shards[0].elements())) {
            // Writes are in 32-bit words, so data that ends within a word is copied and padded with zeros.
            match bytes.len() % 4 {
                0 => shard.write_bytes(bytes),
                remainder => shard.write_bytes(&[bytes, &[0; 4][remainder..]].concat()),
            }
        }
        self.labels.write_bytes(bytemuck::cast_slice(&images.labels));
    }

    /// Samples `count` examples with replacement.
    pub fn sample(&self, random: &Random, count: usize, augment: Augment) -> Batch {
        self.gather_with_augmentation(
            &DatasetSubset::All.sample_indices(self.labels.elements(), random, count),
            augment,
            random,
        )
    }

    /// [`DeviceImages::gather`], with a random augmentation of each example.
    pub fn gather_with_augmentation(&self, indices: &Tensor, augment: Augment, random: &Random) -> Batch {
        let transform_count = match augment {
            Augment::None => return self.gather(indices),
            Augment::Crop => 9 * 9,
            Augment::CropAndFlip => 9 * 9 * 2,
        };
        self.gather_transformed(indices, &random.stream(0).randint(transform_count, indices.shape()))
    }

    /// The examples at `indices`, a `u32` vector.
    pub fn gather(&self, indices: &Tensor) -> Batch {
        self.gather_from(indices, Tensor::arange(&self.shape))
    }

    /// [`DeviceImages::gather`], with each example shifted and flipped as its entry in `transform_ids` specifies.
    pub(crate) fn gather_transformed(&self, indices: &Tensor, transform_ids: &Tensor) -> Batch {
        let [height, width, channels] = self.shape.map(|size| Tensor::from(size as u32));
        let (offsets, transform_ids) =
            (Tensor::arange(&self.shape), transform_ids.reshape(&[transform_ids.elements(), 1, 1, 1]));
        self.gather_from(
            indices,
            BATCH.call_as(DType::U32, "get_augmented_offset", &[&offsets, &transform_ids, &height, &width, &channels]),
        )
    }

    /// `source_offsets` gives, for each value of an output image, its offset in the stored image.
    fn gather_from(&self, indices: &Tensor, source_offsets: Tensor) -> Batch {
        let image_offsets =
            indices.reshape(&[indices.elements(), 1, 1, 1]) * self.shape.iter().product::<usize>() as u32;
        let byte_offsets = image_offsets + source_offsets;
        let read_shard = |(shard_index, shard): (usize, &State)| {
            let [first_word, word_count] =
                [shard_index * self.shards[0].elements(), shard.elements()].map(|n| Tensor::from(n as u32));
            let word = shard.gather(&BATCH.call_as(
                DType::U32,
                "get_shard_word_index",
                &[&byte_offsets, &first_word, &word_count],
            ));
            BATCH.call("read_shard_pixel", &[&word, &byte_offsets, &first_word, &word_count])
        };
        let images = Tensor::add_all(self.shards.iter().enumerate().map(read_shard));
        Batch { images, labels: self.labels.gather(indices) }
    }
}

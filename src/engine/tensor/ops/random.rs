//! Random tensors that are pure functions of a seed, a stream, a step and an element index, and dropout.

use super::Library;
use crate::kernels::wgsl;
use crate::tensor::{DType, Tensor};

const RANDOM: Library = Library::from_file(wgsl::RANDOM);

/// A stateless random number generator. Two draws from it give the same numbers: use [`Random::stream`] for independent ones.
#[derive(Clone)]
pub struct Random {
    seed: Tensor,
    steps: Tensor,
    stream: u32,
    shard_index: Option<Tensor>,
}

impl Random {
    /// The number of streams of each generator.
    pub const STREAM_COUNT: usize = 64;

    /// A generator for a `u32` scalar `seed` at a `u32` step. If `steps` is a vector, every draw holds the numbers of
    /// each of those steps, concatenated along its first axis.
    pub fn new(seed: &Tensor, steps: &Tensor) -> Self {
        Self { seed: seed.clone(), steps: steps.reshape(&[steps.elements(), 1]), stream: 0, shard_index: None }
    }

    /// An independent generator for each `index` below [`Random::STREAM_COUNT`]. Streams nest up to five deep.
    pub fn stream(&self, index: u32) -> Self {
        assert!(
            (index as usize) < Self::STREAM_COUNT,
            "Random::stream: expected an index below {}, got {index}",
            Self::STREAM_COUNT
        );
        assert!(self.stream < 65u32.pow(4), "Random::stream: expected at most 5 nested streams, got 6");
        Self { stream: self.stream * 65 + index + 1, ..self.clone() }
    }

    /// A generator whose draws are one of several equal shards, along the first axis, of this one's. `shard_index` is a
    /// `u32` scalar. An example thus gets the same numbers however its batch is split into micro-batches.
    pub fn with_shard(&self, shard_index: &Tensor) -> Self {
        Self { shard_index: Some(shard_index.clone()), ..self.clone() }
    }

    /// Standard normal numbers.
    pub fn normal(&self, shape: &[usize]) -> Tensor {
        self.draw(DType::F32, "random_normal", shape)
    }

    /// Uniform numbers between 0 and 1.
    pub fn uniform(&self, shape: &[usize]) -> Tensor {
        self.draw(DType::F32, "random_uniform", shape)
    }

    /// Uniform `u32` integers in `0..limit`.
    pub fn randint(&self, limit: usize, shape: &[usize]) -> Tensor {
        self.draw(DType::U32, "random_u32", shape) % limit as u32
    }

    /// The number of steps that each draw covers. The first axis of its shape must be a multiple of this.
    pub fn step_count(&self) -> usize {
        self.steps.elements()
    }

    fn draw(&self, dtype: DType, function: &'static str, shape: &[usize]) -> Tensor {
        let mut indices = Tensor::arange(&[shape.iter().product::<usize>() / self.step_count()]);
        if let Some(shard_index) = &self.shard_index {
            indices = shard_index * indices.elements() as u32 + indices;
        }
        RANDOM.call_as(dtype, function, &[&self.seed, &self.stream.into(), &self.steps, &indices]).reshape(shape)
    }
}

impl Tensor {
    /// Zeroes each element with `probability`, and divides the others by `1 - probability`, as PyTorch does in training.
    /// The mask depends only on `random`, so give each call a [`Random::stream`] of its own.
    pub fn dropout(&self, probability: f32, random: &Random) -> Tensor {
        assert!((0.0..=1.0).contains(&probability), "`dropout`: expected a probability in [0, 1], got {probability}");
        if probability == 0.0 {
            return self.clone();
        }
        let scale = if probability < 1.0 { (1.0 - probability).recip() } else { 0.0 };
        self * RANDOM.call("dropout_mask", &[&random.uniform(self.shape()), &probability.into(), &scale.into()])
    }
}

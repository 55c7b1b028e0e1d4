//! Training the classifier of decoded images, once for each data set, budget and adapter.

use std::time::Instant;

use super::budget::Budget;
use super::networks::build_classifier_network;
use crate::data::{Augment, DataSet, DeviceImages, Images, iterate_shuffled_epochs, measure_images};
use crate::nn::{Adam, Network, StepSize, cosine_schedule};
use crate::run::{TensorFile, compute_digest, get_cache_directory, write_atomically};
use crate::tensor::{AsyncReadback, Device, Program, Random, Tensor};
use crate::{Error, Result};

const BATCH_SIZE: usize = 64;
const LEARNING_RATE: f32 = 3e-3;
const WEIGHT_DECAY: f32 = 0.05;
/// The schedule's resolution. Training may end by epochs or by time, so its progress is mapped onto this many steps.
/// It is exact in f32.
const SCHEDULE_STEP_COUNT: usize = 1 << 24;
/// The learning rate rises over the first 5% of the training.
const WARM_UP_STEP_COUNT: usize = SCHEDULE_STEP_COUNT / 20;
/// The number of steps between uploads of new images to the device.
const STEPS_PER_WINDOW: usize = 16;

/// A classifier that was trained on clean images.
pub struct Classifier {
    network: Network,
    /// The number of epochs that it was trained for.
    pub epochs: f64,
}

impl Classifier {
    /// Loads the cached classifier, or trains and caches one. `on_progress` receives the completed fraction.
    pub fn load_or_train(
        device: &Device,
        data: &DataSet,
        budget: Budget,
        on_progress: impl FnMut(f64),
    ) -> Result<Self> {
        if data.shape.classes == 0 {
            return Err(Error::Setting("the data has no labels for a classifier: add --no-classifier".into()));
        }
        let (directory, adapter) = (get_cache_directory()?, device.gpu().adapter());
        let cache_key = format!("{} {:?} {adapter}", data.train.compute_fingerprint(), data.shape);
        let path = directory.join(format!("classifier-{budget}-{}.safetensors", compute_digest(cache_key)));
        let network = build_classifier_network(device, data.shape)?;
        if let Ok(epochs) =
            TensorFile::open(&path).and_then(|file| file.load_into(&network.list_states()).and(file.parse_metadata()))
        {
            return Ok(Self { network, epochs });
        }
        // A corrupt file may have overwritten some of the parameters.
        let network = build_classifier_network(device, data.shape)?;
        let epochs = train_network(device, &network, &data.train, budget, on_progress)?;
        write_atomically(&path, &TensorFile::encode(&network.list_states(), &epochs)?)?;
        Ok(Self { network, epochs })
    }

    /// Returns 1 for each of `images` that is classified correctly, and 0 for the others.
    pub fn score_predictions(&self, device: &Device, images: &Images) -> Result<Vec<f32>> {
        let correct = measure_images(device, [images], |[batch]| {
            vec![self.network.forward(&batch.images).correct(&batch.labels)]
        });
        Ok(correct?.remove(0))
    }
}

/// Trains with AdamW and a cosine schedule that reaches zero at the epoch or time limit. Returns the epoch count.
fn train_network(
    device: &Device,
    network: &Network,
    images: &Images,
    budget: Budget,
    mut on_progress: impl FnMut(f64),
) -> Result<f64> {
    let window = DeviceImages::allocate(device, images.shape, BATCH_SIZE * STEPS_PER_WINDOW)?;
    let (step, schedule_step) = (device.state(&[], &[0u32])?, device.state(&[], &[0u32])?);
    let indices = step.tensor() % STEPS_PER_WINDOW as u32 * BATCH_SIZE as u32 + Tensor::arange(&[BATCH_SIZE]);
    let augment = if images.shape[2] == 1 { Augment::None } else { Augment::CropAndFlip };
    let batch = window.gather_with_augmentation(&indices, augment, &Random::new(&0u32.into(), &step));

    let mut program = Program::default();
    let loss = network.forward_training(&batch.images, &mut program).cross_entropy(&batch.labels).mean();
    let rate = cosine_schedule(&schedule_step.tensor(), SCHEDULE_STEP_COUNT, WARM_UP_STEP_COUNT) * LEARNING_RATE;
    let step_size = StepSize { rate, weight_decay: WEIGHT_DECAY, clip_norm: 0.0 };
    Adam::new(device, network)?.step(&mut program, &loss.gradients(&network.tensors()), &step_size);
    program.set(&step, step.tensor() + 1u32);
    let (plan, mut readback) = (device.compile(&program)?, AsyncReadback::new([&step]));

    let ((max_epochs, max_seconds), mut order) =
        (budget.get_classifier_limits(), iterate_shuffled_epochs(images.count()));
    let (mut start_time, mut step_count) = (Instant::now(), 0);
    loop {
        let epochs = (step_count * BATCH_SIZE) as f64 / images.count() as f64;
        let completed_fraction = (epochs / max_epochs).max(start_time.elapsed().as_secs_f64() / max_seconds);
        if completed_fraction >= 1.0 {
            return Ok(epochs);
        }
        on_progress(completed_fraction);
        if step_count % STEPS_PER_WINDOW == 0 {
            window.fill(&images.select(order.by_ref().take(BATCH_SIZE * STEPS_PER_WINDOW)));
        }
        schedule_step.write(&[(completed_fraction * SCHEDULE_STEP_COUNT as f64) as u32]);
        plan.run();
        // The readback keeps the host's clock in step with the device. Timing starts after shader compilation.
        readback.request()?;
        readback.receive_oldest(if step_count == 0 { 0 } else { 2 })?;
        if step_count == 0 {
            start_time = Instant::now();
        }
        step_count += 1;
    }
}

//! Networks and losses whose examples depend on each other, under the trainer.

use semcast::Result;
use semcast::data::{Batch, DataShape, Images};
use semcast::models::{Architecture, Encoding, PolicyHead, System, Task};
use semcast::nn::{BatchNorm, Forward, Linear, NamedState, Parameters};
use semcast::run::{Config, Overrides, Run, Training};
use semcast::tensor::Tensor;
use semcast::train::Trainer;

use crate::common::{
    MNIST, TINY, assert_close, create_trainer, load_digits, open_device, resolve_config, train_cycles,
};

/// The encoder normalises the mean pixel, and the classifier a constant of 2 beside its input.
#[derive(Clone)]
struct Normalised;

impl Architecture for Normalised {
    fn encoder(&self, parameters: &mut Parameters, _: DataShape, bits: usize) -> Result<Forward<Encoding>> {
        let (norm, head) = (BatchNorm::new(parameters, "norm", 1)?, PolicyHead::new(parameters, 1, bits)?);
        Ok(Box::new(move |images| {
            let brightness = images.flatten().mean_axis(1).reshape(&[images.shape()[0], 1]);
            head.forward(norm.forward(&brightness))
        }))
    }

    fn viewer(&self, _: &mut Parameters, _: DataShape, _: usize) -> Result<Forward> {
        unreachable!("these tests have no viewer")
    }

    fn classifier(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let norm = BatchNorm::new(parameters, "norm", 1 + bits)?;
        let logits = Linear::new(parameters, "logits", 1 + bits, data.classes)?;
        Ok(Box::new(move |received| {
            let constant = Tensor::full(&[received.shape()[0], 1], 2f32);
            logits.forward(&norm.forward(&Tensor::concat(&[constant, received.clone()], 1)))
        }))
    }
}

fn build_normalised_config(overrides: &[&str]) -> Config {
    let mut config =
        resolve_config("mnist", &[&["link.bits=4", "train.batch=4", "train.cycles=2"], overrides].concat());
    config.receivers.shift_remove("viewer");
    config.model.use_custom(Normalised);
    config
}

fn get_first_value(states: &[NamedState], name: &str) -> f32 {
    states.iter().find(|state| state.name == name).unwrap().export::<f32>().unwrap()[0]
}

fn get_running_means(system: &System) -> [f32; 2] {
    ["encoder", "receivers.classifier"]
        .map(|network| get_first_value(&system.parameters(), &format!("{network}.norm.running_mean")))
}

#[test]
fn batch_norm_updates_its_statistics_once_for_each_batch_that_its_network_steps_on() {
    let (device, white_images) =
        (open_device(), Images { shape: [2, 2, 1], pixels: vec![255; 80], labels: vec![3; 20] });
    let cases: [(&[&str], [i32; 2]); 4] = [
        (&["train.kappa=3", "train.weighting=forum", "train.inner_steps=2"], [2, 6]),
        (&["train.kappa=0"], [2, 2]),
        (&["train.kappa=1", "train.scheme=end-to-end"], [4, 4]),
        (&["train.kappa=1"], [0, 2]),
    ];
    for (overrides, step_counts) in cases {
        let mut config = build_normalised_config(overrides);
        config.train.freeze_encoder = step_counts[0] == 0;
        let (system, mut trainer) = create_trainer(&device, &config, &white_images);
        train_cycles(&mut trainer, 2);
        let [encoder_mean, classifier_mean] = step_counts.map(|count| 1.0 - 0.9f32.powi(count));
        assert_close(&overrides.join(" "), &get_running_means(&system), &[encoder_mean, 2.0 * classifier_mean], 1e-5);
    }
}

#[test]
fn batch_norms_statistics_are_saved_inherited_and_used_in_evaluation() {
    let (device, directory) = (open_device(), tempfile::tempdir().unwrap());
    let run = Run::new(&directory.path().join("first"), build_normalised_config(&[])).unwrap();
    let data = run.load_data(None).unwrap();
    let mut training = Training::start(&device, &run, &data).unwrap();
    training.train(None, |_| ()).unwrap();
    let expected = get_running_means(&training.into_system());
    assert!(expected[0] > 0.01, "{expected:?}");

    let (system, _) = run.load_system(&device).unwrap();
    assert_eq!(get_running_means(&system), expected);
    assert_eq!(get_running_means(Training::resume(&device, &run, &data).unwrap().system()), expected);
    let [weight, bias, variance] = ["weight", "bias", "running_var"]
        .map(|name| get_first_value(&system.parameters(), &format!("encoder.norm.{name}")));
    let features = system.encoder.forward(&Tensor::full(&[1, 28, 28, 1], 0.5f32)).features;
    let normalised = (0.5 - expected[0]) / (variance + 1e-5).sqrt() * weight + bias;
    assert_close("the feature", &device.evaluate(&[features]).unwrap()[0], &[normalised], 1e-5);

    let overrides = Overrides { set: vec!["receivers.late.task=classify".into()], ..Overrides::default() };
    let mut late_config = Config::from_parent_run(&run, None, &overrides, false).unwrap();
    late_config.model.use_custom(Normalised);
    let late_run = Run::new(&directory.path().join("late"), late_config).unwrap();
    let mut training = Training::start(&device, &late_run, &data).unwrap();
    training.train(None, |_| ()).unwrap();
    assert_eq!(get_running_means(training.system()), expected);
}

/// A task that does not override `couples_batch`.
#[derive(Clone)]
struct Undeclared;

impl Task for Undeclared {
    fn network(&self, _: &dyn Architecture, parameters: &mut Parameters, _: DataShape, bits: usize) -> Result<Forward> {
        let linear = Linear::new(parameters, "linear", bits, 1)?;
        Ok(Box::new(move |received| linear.forward(received)))
    }

    fn loss(&self, output: &Tensor, _: &Batch) -> Tensor {
        (output - output.mean()).square().sum_axis(1)
    }

    fn metric(&self, output: &Tensor, batch: &Batch) -> Tensor {
        -self.loss(output, batch)
    }

    fn scores(&self, _: &Tensor, _: &Batch) -> Vec<(&'static str, Tensor)> {
        Vec::new()
    }
}

#[test]
fn a_coupled_batch_is_never_split() {
    let mut custom_task_config = resolve_config("mnist-paper", &[&TINY[..], &["train.batch=64"]].concat());
    custom_task_config.receivers["classifier"].use_custom(Undeclared);
    for (config, cause) in [
        (custom_task_config, "`Task::couples_batch` is true for receivers.classifier"),
        (build_normalised_config(&[]), "the encoder has a BatchNorm"),
    ] {
        let device = open_device();
        let system = System::new(&device, &config.to_system_settings(), MNIST, 0).unwrap();
        let error = Trainer::with_min_micro_batches(&device, &system, load_digits(20), &config.train, 2).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
        device.gpu().set_memory_limit(Some(device.gpu().allocated_bytes() + 1024));
        let error = Trainer::new(&device, &system, load_digits(20), &config.train).err().unwrap();
        assert!(matches!(&error, semcast::Error::Memory(message) if message.contains(cause)), "{error}");
    }
}

#[test]
fn the_trainer_rejects_a_label_out_of_range() {
    let (device, config, mut images) = (open_device(), resolve_config("mnist-paper", &TINY), load_digits(20));
    images.labels[7] = 10;
    let system = System::new(&device, &config.to_system_settings(), MNIST, 0).unwrap();
    let error = Trainer::new(&device, &system, images, &config.train).err().unwrap();
    assert_eq!(error.to_string(), "the system has 10 classes, but the data has a label 10");
}

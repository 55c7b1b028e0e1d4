//! Training under a device memory limit.

use semcast::Error;
use semcast::data::{DataShape, Images};
use semcast::kernels::Target;
use semcast::models::System;
use semcast::run::Config;
use semcast::tensor::Device;
use semcast::train::{Record, Trainer};

use crate::common::{TINY, TINY_SWIN, assert_close, create_trainer, load_digits, open_device, resolve_config};

fn flatten_records(records: &[Record]) -> Vec<f32> {
    let get_values = |record: &Record| {
        [record.losses.clone(), record.weights.clone(), record.metrics.iter().map(|metric| metric.1).collect()]
    };
    records.iter().flat_map(get_values).flatten().collect()
}

/// Compares two cycles without a memory limit to two under a limit that forces micro-batches.
fn assert_micro_batches_change_nothing(config: &Config, images: &Images) {
    let train_under_limit = |limit: Option<u64>| {
        let device = open_device();
        device.gpu().set_memory_limit(limit);
        let (_, mut trainer) = create_trainer(&device, config, images);
        let allocated = device.gpu().allocated_bytes();
        (0..2).for_each(|_| assert_eq!(trainer.cycle().unwrap(), None));
        let records = flatten_records(&trainer.finish().unwrap());
        // The first moments are the gradients' running means.
        let compared =
            trainer.state().iter().filter(|state| state.name.ends_with("exp_avg") || state.name == "train.pulls");
        let moments: Vec<_> = compared.map(|state| (state.name.clone(), state.export::<f32>().unwrap())).collect();
        (trainer.micro_batch_count(), allocated, records, moments)
    };
    let (micro_batch_count, allocated, unsplit_records, unsplit_moments) = train_under_limit(None);
    assert_eq!(micro_batch_count, 1);
    let (micro_batch_count, allocated_under_limit, records, moments) = train_under_limit(Some(allocated * 6 / 10));
    assert!(micro_batch_count > 1 && allocated_under_limit <= allocated * 6 / 10);
    assert_close("the log", &records, &unsplit_records, 1e-5);
    for ((name, split), (_, unsplit)) in moments.iter().zip(&unsplit_moments) {
        assert_close(name, split, unsplit, 1e-4);
    }
}

/// A small learning rate, so that rounding in the first step cannot flip a sign in the second.
const LOW_RATE: [&str; 2] = ["train.batch=12", "train.lr=1e-6"];

#[test]
fn micro_batches_change_nothing_in_the_papers_recipe() {
    let overrides = ["train.beta=2", "receivers.viewer={channel='rician', snr_db=[0, 9], coherence=3}"];
    assert_micro_batches_change_nothing(
        &resolve_config("mnist-paper", &[&TINY[..], &LOW_RATE, &overrides].concat()),
        &load_digits(20),
    );
}

#[test]
fn micro_batches_change_nothing_when_training_by_rewards() {
    let overrides = ["train.aux=0", "train.samples=3", "train.weighting=balanced", "train.kappa=1", "train.sigma=0.5"];
    assert_micro_batches_change_nothing(
        &resolve_config("mnist-paper", &[&TINY[..], &LOW_RATE, &overrides].concat()),
        &load_digits(20),
    );
}

#[test]
fn micro_batches_change_nothing_in_the_rules_with_held_out_images() {
    for rule in ["train.weighting=forum", "train.weighting=targets"] {
        let overrides = [rule, "receivers.viewer.target.psnr_db=7", "train.inner_steps=1", "train.kappa=1"];
        assert_micro_batches_change_nothing(
            &resolve_config("mnist-paper", &[&TINY[..], &LOW_RATE, &overrides].concat()),
            &load_digits(20),
        );
    }
}

#[test]
fn micro_batches_change_nothing_in_our_swin_recipe() {
    assert_micro_batches_change_nothing(
        &resolve_config("cifar10", &[&TINY_SWIN[..], &LOW_RATE].concat()),
        &load_digits(20),
    );
}

/// A trainer for CIFAR-10's 50,000 images. Nothing is run, so a software driver compiles nothing.
fn create_full_size_trainer(device: &Device, config: &Config) -> semcast::Result<Trainer> {
    let images = Images { shape: [32, 32, 3], pixels: vec![0; 50_000 * 3072], labels: vec![0; 50_000] };
    let system = System::new(device, &config.to_system_settings(), DataShape { image: images.shape, classes: 10 }, 0)?;
    Trainer::new(device, &system, &images, &config.train)
}

#[test]
fn both_cifar10_presets_fit_unsplit_in_3_gib_with_no_buffer_over_128_mib() {
    // A GPU's plans delay some steps, which keeps their inputs alive for longer.
    for (preset, software) in [("cifar10", true), ("cifar10", false), ("cifar10-paper", false)] {
        let device = open_device();
        let device = device.with_target(Target { is_software: software, ..*device.target() });
        device.gpu().set_memory_limit(Some(3 << 30));
        let trainer = create_full_size_trainer(&device, &resolve_config(preset, &[""; 0])).unwrap();
        assert_eq!(trainer.micro_batch_count(), 1);
        let states = trainer.state().iter().map(|named| 4 * named.state.elements() as u64);
        let plans = trainer.stages().into_iter().flat_map(|stage| trainer.get_plans(stage));
        assert!(
            plans
                .flat_map(|plan| plan.schedule().slot_bytes().iter().copied())
                .chain(states)
                .all(|bytes| bytes <= 128 << 20)
        );
    }
}

#[test]
fn the_error_for_an_insufficient_limit_states_a_sufficient_one() {
    let (device, config) =
        (open_device(), resolve_config("cifar10", &[&TINY_SWIN[..], &["train.batch=1", "train.samples=256"]].concat()));
    let initial_bytes = device.gpu().allocated_bytes();
    device.gpu().set_memory_limit(Some(10 << 20));
    let Err(Error::Memory(message)) = create_full_size_trainer(&device, &config) else {
        panic!("expected Error::Memory")
    };
    assert!(message.ends_with("the limit is 10 MiB"), "{message}");
    assert_eq!(device.gpu().allocated_bytes(), initial_bytes);

    let required_mib: u64 = message.split(' ').find_map(|word| word.parse().ok()).unwrap();
    device.gpu().set_memory_limit(Some(required_mib << 20));
    assert!(create_full_size_trainer(&device, &config).is_ok());
}

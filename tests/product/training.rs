//! The trainer as a library: convergence, determinism, and the size of its plans.

use semcast::data::Images;
use semcast::kernels::Target;
use semcast::run::Evaluation;
use semcast::tensor::Random;
use semcast::train::Stage;

use crate::common::{
    TINY, TINY_SWIN, assert_close, create_trainer, load_digits, open_device, open_f16_device, resolve_config,
    train_cycles,
};

#[test]
fn the_default_recipe_learns_both_tasks() {
    let (device, digits) = (open_device(), load_digits(6000));
    let config = resolve_config("mnist", &["train.cycles=250"]);
    let (system, mut trainer) = create_trainer(&device, &config, &digits.select(0..5000));
    train_cycles(&mut trainer, 250);
    let test_images = digits.select(5000..6000);
    let rows = Evaluation { device: &device, system: &system, images: &test_images, snrs: &[-10.0, 0.0], seed: 0 }
        .rows()
        .unwrap();
    let [psnr_noisy, psnr, accuracy_noisy, accuracy] = [0, 1, 2, 3].map(|row| rows[row].scores[0].mean);
    // The mean image scores under 12 dB.
    assert!(psnr > 14.0 && accuracy > 0.85, "{rows:?}");
    assert!(psnr_noisy < psnr - 1.0 && accuracy_noisy < accuracy - 0.1, "{rows:?}");
}

#[test]
fn a_tiny_swin_learns_to_reconstruct_digits() {
    let (device, digits) = (open_device(), load_digits(1200));
    let short_schedule = ["train.cycles=120", "train.warm_up=10", "train.lr=0.01", "train.augment=none"];
    let (system, mut trainer) = create_trainer(
        &device,
        &resolve_config("cifar10", &[&TINY_SWIN[..], &short_schedule].concat()),
        &digits.select(0..1000),
    );
    train_cycles(&mut trainer, 120);
    let test_images = digits.select(1000..1200);
    let rows =
        Evaluation { device: &device, system: &system, images: &test_images, snrs: &[5.0], seed: 0 }.rows().unwrap();
    assert!(rows[0].scores[0].mean > 13.0, "{rows:?}");
}

#[test]
fn the_same_seed_gives_the_same_bits_and_another_does_not() {
    let digits = load_digits(200);
    let train_with_seed = |seed: &str| {
        let (_, mut trainer) =
            create_trainer(&open_device(), &resolve_config("mnist-paper", &[&TINY[..], &[seed]].concat()), &digits);
        let records = train_cycles(&mut trainer, 10);
        (records, trainer.state().iter().map(|state| state.export::<u32>().unwrap()).collect::<Vec<_>>())
    };
    let first = train_with_seed("train.seed=1");
    assert!(first == train_with_seed("train.seed=1"));
    assert!(first.0 != train_with_seed("train.seed=2").0);
}

#[test]
fn training_in_f16_follows_f32() {
    let (Some(device), digits) = (open_f16_device(), load_digits(200)) else { return };
    for rule in ["train.weighting=paper", "train.weighting=balanced"] {
        let [f32_values, f16_values] = ["train.precision=f32", "train.precision=f16"].map(|precision| {
            let overrides = [&TINY[..], &[rule, precision]].concat();
            let last =
                train_cycles(&mut create_trainer(&device, &resolve_config("mnist-paper", &overrides), &digits).1, 30)
                    .remove(29);
            [last.losses, last.weights].concat()
        });
        assert_ne!(f16_values, f32_values);
        assert_close(rule, &f16_values, &f32_values, 0.05);
    }
}

#[test]
fn an_overflow_in_f16_affects_only_the_step_that_overflows() {
    let (Some(device), digits) = (open_f16_device(), load_digits(200)) else { return };
    for rule in ["train.weighting=forum", "train.weighting=mgda"] {
        let overrides = [&TINY[..], &[rule, "train.precision=f16"]].concat();
        let (_, mut trainer) = create_trainer(&device, &resolve_config("mnist-paper", &overrides), &digits);
        let scale = trainer.state().iter().find(|state| state.name == "train.loss_scale").unwrap().clone();
        scale.import(&[16_777_216f32]);
        let records = train_cycles(&mut trainer, 10);
        assert!(scale.export::<f32>().unwrap()[0] < 2e6);
        let logged = records.iter().flat_map(|record| record.metrics.iter().map(|metric| metric.1));
        let saved = trainer.state().iter().flat_map(|state| state.export::<f32>().unwrap());
        assert!(logged.chain(saved).all(f32::is_finite), "{rule}");
    }
}

/// On a large GPU, the number of dependency levels determines the speed.
#[test]
fn a_receiver_step_of_the_paper_has_a_maximum_of_16_dependency_levels() {
    for software in [false, true] {
        let device = open_device();
        let device = device.with_target(Target { is_software: software, ..*device.target() });
        let count_levels = |overrides: &[&str]| {
            let (_, trainer) = create_trainer(&device, &resolve_config("mnist-paper", overrides), &load_digits(100));
            trainer.get_plans(Stage::ReceiverStep).map(|plan| plan.schedule().count_dependency_levels()).sum::<usize>()
        };
        let (level_count, extra_receivers) =
            (count_levels(&[]), ["receivers.c.task=reconstruct", "receivers.d.task=classify"]);
        assert!(level_count <= 16, "{level_count} dependency levels");
        assert_eq!(
            count_levels(&extra_receivers),
            level_count,
            "additional receivers must share the dependency levels of the first two"
        );
    }
}

#[test]
fn merging_steps_changes_no_bit_of_training() {
    let train_with_merging = |merges_steps| {
        let device = open_device();
        let device = device.with_target(Target { is_software: false, merges_steps, ..*device.target() });
        let (_, mut trainer) =
            create_trainer(&device, &resolve_config("mnist", &["train.batch=8", "link.bits=16"]), &load_digits(100));
        (0..2).for_each(|_| drop(trainer.cycle().unwrap()));
        trainer.state().iter().map(|state| state.export::<u32>().unwrap()).collect::<Vec<_>>()
    };
    assert!(train_with_merging(true) == train_with_merging(false));
}

#[test]
fn training_allocates_nothing_after_its_first_cycles() {
    let device = open_device();
    let (_, mut trainer) = create_trainer(&device, &resolve_config("mnist-paper", &TINY), &load_digits(200));
    train_cycles(&mut trainer, 5);
    let allocated = device.gpu().allocated_bytes();
    train_cycles(&mut trainer, 50);
    assert_eq!(device.gpu().allocated_bytes(), allocated);
}

#[test]
fn six_different_receivers_train_on_colour_images_of_odd_size() {
    let receivers = [
        "receivers.c={task='reconstruct', channel='rayleigh', snr_db=[0, 10]}",
        "receivers.d={task='classify', channel='rician', snr_db=5, coherence=3}",
        "receivers.e={task='reconstruct', channel='rician', channel_known=false, rician_k=10}",
        "receivers.f={task='classify', channel='rayleigh', snr_db=20}",
        "link.bits=10",
        "train.batch=5",
        "train.lr=0.01",
    ];
    // Each image is one uniform colour, determined by its label.
    let labels: Vec<u32> = (0..40).map(|image| image % 2).collect();
    let pixels =
        labels.iter().flat_map(|&label| [[20, 230, 20], [230, 20, 230]][label as usize].repeat(13 * 11)).collect();
    let images = Images { shape: [13, 11, 3], pixels, labels };

    let (_, mut trainer) =
        create_trainer(&open_device(), &resolve_config("mnist-paper", &[&TINY[..], &receivers].concat()), &images);
    let records = train_cycles(&mut trainer, 100);
    for receiver in 0..6 {
        let get_mean_loss = |records: &[semcast::train::Record]| {
            records.iter().map(|record| record.losses[receiver]).sum::<f32>() / records.len() as f32
        };
        assert!(
            get_mean_loss(&records[80..]) < 0.5 * get_mean_loss(&records[..2]),
            "receiver {receiver} did not learn"
        );
    }
    for record in &records {
        assert!(
            (record.weights.iter().sum::<f32>() - 1.0).abs() < 1e-5
                && record.weights.iter().all(|&weight| weight >= 0.0)
        );
    }
}

#[test]
fn a_priority_multiplies_a_balanced_weight() {
    let (device, digits) = (open_device(), load_digits(50));
    let get_weight_ratio = |priority: &str| {
        let overrides = [&TINY[..], &["train.weighting=balanced", priority]].concat();
        let weights =
            train_cycles(&mut create_trainer(&device, &resolve_config("mnist-paper", &overrides), &digits).1, 1)
                .remove(0)
                .weights;
        weights[1] / weights[0]
    };
    let ratio =
        get_weight_ratio("receivers.classifier.priority=3") / get_weight_ratio("receivers.classifier.priority=1");
    assert!((ratio - 3.0).abs() < 1e-4, "{ratio}");
}

#[test]
fn receivers_never_share_noise() {
    let device = open_device();
    let (system, _) = create_trainer(&device, &resolve_config("mnist-paper", &TINY), &load_digits(10));
    let zeros = semcast::tensor::Tensor::full(&[100, 1, 100], 0f32);
    let random = Random::new(&0u32.into(), &0u32.into());
    let noises = system.pair_receivers_with_streams(&random);
    let noises: Vec<_> =
        noises.map(|(receiver, random)| receiver.channel.send(&zeros, &0f32.into(), &random)).collect();
    let moments = device.evaluate(&[noises[0].square().mean(), (&noises[0] * &noises[1]).mean()]).unwrap().concat();
    assert!((moments[0] - 1.0).abs() < 0.06 && moments[1].abs() < 0.04, "{moments:?}");
}

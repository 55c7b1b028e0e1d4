//! The weighting rules.

use semcast::data::{DatasetSubset, DeviceImages, Images};
use semcast::tensor::{Random, Tensor};
use semcast::train::{Record, Trainer, Weighing, Weighting};

use crate::cli::Workspace;
use crate::common::{
    Fixture, TINY, assert_close, create_trainer, load_digits, open_device, resolve_config, train_cycles,
};

fn train_records(overrides: &[&str], cycles: usize) -> Vec<Record> {
    train_cycles(
        &mut create_trainer(
            &open_device(),
            &resolve_config("mnist-paper", &[&TINY[..], overrides].concat()),
            &load_digits(300),
        )
        .1,
        cycles,
    )
}

#[test]
fn a_custom_rule_receives_the_losses_of_the_whole_batch() {
    #[derive(Clone)]
    struct ByLoss;
    impl Weighting for ByLoss {
        fn weigh(&self, weighing: &mut Weighing) -> semcast::Result<Tensor> {
            weighing.losses()
        }
    }
    let mut config = resolve_config("mnist-paper", &TINY);
    config.train.use_custom(ByLoss);
    let (device, images) = (open_device(), load_digits(300));
    let (system, _) = create_trainer(&device, &config, &images);
    let mut split_trainer = Trainer::with_min_micro_batches(&device, &system, &images, &config.train, 2).unwrap();
    for Record { losses, weights, .. } in train_cycles(&mut split_trainer, 2) {
        assert_close("weights", &weights, &[0, 1].map(|index| losses[index] / (losses[0] + losses[1])), 1e-5);
    }
}

#[test]
fn mgda_gives_torchjds_weights() {
    let (device, fixture) = (open_device(), Fixture::open("mgda"));
    // TorchJD's solver converges slowly to a zero weight, so with many gradients its result is the less accurate one.
    for (case, tolerance) in [("unequal", 1e-5), ("one-shortest", 1e-5), ("six", 1e-3), ("sixty-four", 1e-2)] {
        let weights = fixture.upload_tensor(&device, &format!("{case}.gradients")).gram().min_norm_weights();
        assert_close(
            case,
            &device.evaluate(&[weights]).unwrap()[0],
            &fixture.get_values(&format!("{case}.weights")),
            tolerance,
        );
    }
}

#[test]
fn mgdas_weight_ratio_is_the_square_of_balanced_weightings() {
    // The gradients of two untrained receivers are independent, and so nearly orthogonal.
    let get_weight_ratio = |rule| {
        let overrides = [
            rule,
            "link.bits=512",
            "receivers.viewer.task=classify",
            "receivers.viewer.groups={a=[0], b=[1,2,3,4,5,6,7,8,9]}",
        ];
        let weights = train_records(&overrides, 1).remove(0).weights;
        weights[0] / weights[1]
    };
    let (balanced, mgda) = (get_weight_ratio("train.weighting=balanced"), get_weight_ratio("train.weighting=mgda"));
    assert!(balanced.ln().abs() > 0.05, "{balanced}");
    assert_close("the weight ratio", &[mgda], &[balanced * balanced], 0.1);
}

#[test]
fn fixed_weights_are_the_normalised_priorities() {
    for record in train_records(&["train.weighting=fixed", "receivers.viewer.priority=3"], 2) {
        assert_close("the weights", &record.weights, &[0.75, 0.25], 1e-6);
    }
}

#[test]
fn lambda_and_the_inner_steps_take_effect_under_forum_and_not_under_the_papers_rule() {
    let get_lambda = |record: &Record| record.metrics.iter().find(|(name, _)| *name == "lambda").unwrap().1;
    for (rule, has_effect) in [("train.weighting=paper", false), ("train.weighting=forum", true)] {
        let [short, long] =
            ["train.inner_steps=1", "train.inner_steps=4"].map(|steps| train_records(&[rule, steps], 10));
        assert_eq!(long.iter().any(|record| get_lambda(record) > 0.0), has_effect, "{rule}");
        assert_eq!(short[9].weights != long[9].weights, has_effect, "{rule}");
    }
}

#[test]
fn a_receiver_below_its_target_gains_weight() {
    let get_weight_ratio = |viewer: &str, classifier: &str| {
        let (viewer, classifier) =
            (format!("receivers.viewer.target.{viewer}"), format!("receivers.classifier.target.{classifier}"));
        let weights =
            train_records(&["train.weighting=targets", "train.cycles=5", &viewer, &classifier], 5).remove(4).weights;
        weights[0] / weights[1]
    };
    let balanced = train_records(&["train.weighting=balanced"], 5).remove(4).weights;
    let balanced = balanced[0] / balanced[1];
    assert!(get_weight_ratio("psnr_db=20", "accuracy=0.01") > 10.0 * balanced);
    assert!(get_weight_ratio("psnr_db=1", "accuracy=0.99") < 0.1 * balanced);
}

#[test]
fn a_run_reports_which_targets_it_met() {
    let workspace = Workspace::new();
    let targets = "--set receivers.viewer.target.psnr_db=3 --set receivers.classifier.target.accuracy=0.999";
    let output =
        workspace.assert_success(&format!("train tiny.toml --cycles 3 --set train.weighting=targets {targets}"));
    assert!(output.contains("Target met: viewer PSNR dB is"), "{output}");
    assert!(output.contains("Target NOT MET: classifier accuracy % is") && output.contains("for 99.90, at 0 dB"));
    for (setting, cause) in [
        ("train.weighting=targets", "needs a target"),
        ("receivers.viewer.target=17", "target.psnr_db = 17"),
        ("receivers.viewer.target.accuracy=0.9", "psnr_db or ssim"),
        ("receivers.classifier.target.accuracy=97", "between 0 and 1"),
    ] {
        workspace.assert_failure(&format!("train tiny.toml --set {setting}"), 2, cause);
    }
}

#[test]
fn the_held_out_and_training_subsets_partition_the_images() {
    let (device, count) = (open_device(), 207);
    let images = Images { shape: [1, 1, 1], pixels: (0..count).collect(), labels: vec![0; count.into()] };
    let images = DeviceImages::upload(&device, &images).unwrap();
    let [held_out, training] = [DatasetSubset::HeldOut, DatasetSubset::Retained].map(|subset| {
        let drawn =
            images.gather(&subset.sample_indices(count.into(), &Random::new(&0u32.into(), &0u32.into()), 5000)).images;
        let pixel_values =
            device.evaluate(&[drawn]).unwrap().remove(0).into_iter().map(|value| (value * 255.0).round() as u8);
        pixel_values.collect::<std::collections::BTreeSet<_>>()
    });
    assert_eq!((held_out.len(), training.len()), (20, 187));
    assert!(held_out.union(&training).copied().eq(0..count));
    // If a data set cycles through its ten classes in order, the held-out subset still has several of them.
    assert!(held_out.iter().map(|image| image % 10).collect::<std::collections::BTreeSet<_>>().len() >= 5);
}

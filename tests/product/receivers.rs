//! Receivers that are added to a trained run, and the tasks of receivers.

use std::fs;

use safetensors::SafeTensors;
use semcast::data::Batch;
use semcast::models::System;
use semcast::tensor::Tensor;

use crate::cli::Workspace;
use crate::common::{Fixture, MNIST, TINY, assert_close, open_device, resolve_config};

const PARITY: &str =
    "[receivers.parity]\ntask = 'classify'\ngroups = { even = [0, 2, 4, 6, 8], odd = [1, 3, 5, 7, 9] }";

/// The number of tensors in the model of run `old` that differ in run `new`, and the total number in `old`.
fn count_changed_tensors(workspace: &Workspace, old: &str, new: &str) -> (usize, usize) {
    let files = [old, new].map(|run| fs::read(workspace.path(run).join("model.safetensors")).unwrap());
    let [old, new] = files.each_ref().map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    (old.iter().filter(|(name, tensor)| new.tensor(name).unwrap().data() != tensor.data()).count(), old.len())
}

#[test]
fn a_late_receiver_learns_and_leaves_the_other_networks_bit_identical() {
    let workspace = Workspace::new();
    workspace
        .assert_success("train tiny.toml --cycles 150 --snr 10 --set train.lr=0.005 --set train.batch=32 --out first");
    fs::write(workspace.path("late.toml"), PARITY).unwrap();
    let late_command = "train late.toml --from first --channel rayleigh --snr 20";
    workspace.assert_success(&format!("{late_command} --out late"));
    assert_eq!(count_changed_tensors(&workspace, "first", "late").0, 0);
    let (before, after) = (
        workspace.run_for_json_rows("eval first --snr 20 --json"),
        workspace.run_for_json_rows("eval late --snr 20 --json"),
    );
    assert_eq!(after[..2], before[..]);
    assert!(after[2]["channel"] == "rayleigh" && after[2]["accuracy"].as_f64().unwrap() > 0.62, "{:?}", after[2]);

    workspace.assert_success(&format!("{late_command} --out tuned --fine-tune --cycles 2"));
    let (changed_count, total_count) = count_changed_tensors(&workspace, "first", "tuned");
    assert_eq!(changed_count, total_count);

    workspace.assert_success("train late/config.toml --from first --out tuned-too --fine-tune --cycles 2");
    assert_eq!(count_changed_tensors(&workspace, "first", "tuned-too").0, total_count);

    // A run that stopped before its first checkpoint reloads the parent model. With a checkpoint, it does not.
    fs::create_dir(workspace.path("early")).unwrap();
    fs::copy(workspace.path("late/config.toml"), workspace.path("early/config.toml")).unwrap();
    workspace.assert_success("train --resume early --stop-after 0");
    fs::remove_dir_all(workspace.path("first")).unwrap();
    workspace.assert_success("train --resume early");
    assert!(workspace.read_run_files("early") == workspace.read_run_files("late"));
}

#[test]
fn settings_that_are_incompatible_with_the_parent_run_are_rejected() {
    let workspace = Workspace::new();
    workspace.assert_success("train tiny.toml --cycles 1 --out first");
    let add_command = "train --from first --set receivers.new.task=classify";
    for (command, cause) in [
        ("train --from first".into(), "nothing would learn"),
        (format!("{add_command} --bits 32"), "link.bits must stay"),
        (format!("{add_command} --set model.conv.features=7"), "[model] must stay"),
        (format!("{add_command} --set receivers.viewer.task=classify"), "receivers.viewer.task must stay"),
        (format!("{add_command} --set receivers.new.frozen=true"), "has no such receiver"),
        (format!("{add_command} --set receivers.new.groups={{a=[0,1],b=[2]}}"), "leaves out label 3"),
        (format!("{add_command} --set receivers.new.groups={{a=[0,1],b=[1]}}"), "has label 1 twice"),
        (format!("{add_command} --set receivers.new.groups={{a=[0],b=[10]}}"), "has a label 10"),
        (format!("{add_command} --set receivers.new.loss=ssim"), "only for viewers"),
        ("train tiny.toml --set train.freeze_encoder=true".into(), "pass --from RUN"),
    ] {
        workspace.assert_failure(&command, 2, cause);
    }
    assert!(!workspace.path("runs").exists());
}

#[test]
fn a_grouped_classifier_is_scored_by_its_groups() {
    let (device, groups) =
        (open_device(), "receivers.classifier.groups={low=[0, 1, 2], high=[9, 8], rest=[3, 4, 5, 6, 7]}");
    let system = System::new(
        &device,
        &resolve_config("mnist-paper", &[&TINY[..], &[groups]].concat()).to_system_settings(),
        MNIST,
        0,
    )
    .unwrap();
    let classifier = &system.receivers[1];
    assert_eq!(classifier.network.forward(&Tensor::full(&[1, 16], 0f32)).shape(), [1, 3]);
    let batch = Batch { images: 0f32.into(), labels: Tensor::arange(&[10]) };
    let always_high = device.state(&[3], &[0f32, 1.0, 0.0]).unwrap().broadcast(&[10, 3]);
    let correct = device.evaluate(&[classifier.task.metric(&always_high, &batch)]).unwrap().remove(0);
    assert_eq!(correct, [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn a_viewers_losses_follow_scikit_images_scores() {
    let (device, fixture) = (open_device(), Fixture::open("metrics"));
    let batch = Batch { images: fixture.upload_tensor(&device, "digits.sent").tensor(), labels: 0u32.into() };
    let (output, psnr) = (fixture.upload_tensor(&device, "digits.received"), fixture.get_values("digits.psnr_db"));
    let psnr_losses = psnr.iter().map(|db| db * -std::f32::consts::LN_10 / 10.0).collect();
    let ssim_losses: Vec<_> = fixture.get_values("digits.ssim").iter().map(|ssim| 1.0 - ssim).collect();
    for (loss, expected) in [("receivers.viewer.loss=psnr", psnr_losses), ("receivers.viewer.loss=ssim", ssim_losses)] {
        let system = System::new(
            &device,
            &resolve_config("mnist-paper", &[&TINY[..], &[loss]].concat()).to_system_settings(),
            MNIST,
            0,
        )
        .unwrap();
        let task = &system.receivers[0].task;
        let actual = device.evaluate(&[task.loss(&output, &batch), task.scores(&output, &batch).remove(0).1]).unwrap();
        assert_close(loss, &actual[0], &expected, 1e-3);
        assert_close("the PSNR under each loss", &actual[1], &psnr, 1e-5);
    }
}

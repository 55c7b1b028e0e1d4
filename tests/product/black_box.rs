//! Training by rewards alone, and through a channel that is a program.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use semcast::models::System;
use semcast::nn::Network;
use semcast::radio::{BlackBox, Signals};
use semcast::tensor::Library;
use semcast::train::Trainer;

use crate::common::{MNIST, assert_close, load_digits, open_device, resolve_config, train_cycles};

const SMALL: [&str; 3] = ["link.bits=16", "train.batch=6", "model.dense={encoder=[16], viewer=[16], classifier=[16]}"];
const COMMAND_CHANNELS: [&str; 2] = ["receivers.viewer.channel=command", "receivers.classifier.channel=command"];

#[test]
fn rewards_only_training_never_differentiates_a_receiver_input() {
    let is_gradient_requested = |set: &[&str]| {
        let (device, config) = (open_device(), resolve_config("mnist-rewards-only", &[&SMALL[..], set].concat()));
        let (mut system, was_requested) =
            (System::new(&device, &config.to_system_settings(), MNIST, 0).unwrap(), Rc::new(Cell::new(false)));
        // Every path from a receiver back to the encoder goes through this gradient rule.
        for receiver in &mut system.receivers {
            let (was_requested, parameters) = (was_requested.clone(), receiver.network.parameters.clone());
            let placeholder = Network::new(&device, "placeholder", 0, |_| Ok(Box::new(|input| input.clone()))).unwrap();
            let inner = std::mem::replace(&mut receiver.network, placeholder);
            let name = inner.name.clone();
            let instrumented = move |input: &semcast::tensor::Tensor| {
                let (was_requested, library) =
                    (was_requested.clone(), Library::new("fn identity(x: f32) -> f32 { return x; }"));
                inner.forward(&library.call("identity", &[input]).with_gradient(0, move |op| {
                    was_requested.set(true);
                    op.gradient.clone()
                }))
            };
            receiver.network = Network::new(&device, &name, 0, |_| Ok(Box::new(instrumented))).unwrap();
            receiver.network.parameters = parameters;
        }
        let mut trainer = Trainer::new(&device, &system, load_digits(50), &config.train).unwrap();
        let before = system.encoder.parameters[0].export::<f32>().unwrap();
        train_cycles(&mut trainer, 2);
        assert_ne!(system.encoder.parameters[0].export::<f32>().unwrap(), before);
        was_requested.get()
    };
    assert!(!is_gradient_requested(&[]));
    assert!(!is_gradient_requested(&["train.kappa=1", "train.inner_steps=2", "train.weighting=paper"]));
    assert!(is_gradient_requested(&["train.aux=1"]));
}

/// An identity channel that records its input.
struct Recorder(Rc<RefCell<Vec<Signals>>>);

impl BlackBox for Recorder {
    fn pass(&mut self, signals: &mut Signals) -> semcast::Result<()> {
        self.0.borrow_mut().push(signals.clone());
        Ok(())
    }
}

#[test]
fn an_identity_black_box_trains_like_a_noiseless_channel() {
    let run_training = |set: &[&str], micro_batches: usize| {
        let noiseless =
            ["train.kappa=2", "train.lr=1e-6", "receivers.viewer.snr_db=100", "receivers.classifier.snr_db=100"];
        let (device, config) =
            (open_device(), resolve_config("mnist-rewards-only", &[&SMALL[..], &noiseless, set].concat()));
        let (system, recorded) = (System::new(&device, &config.to_system_settings(), MNIST, 0).unwrap(), Rc::default());
        system.black_box.connect(Some(Recorder(Rc::clone(&recorded))));
        let mut trainer =
            Trainer::with_min_micro_batches(&device, &system, load_digits(50), &config.train, micro_batches).unwrap();
        train_cycles(&mut trainer, 2);
        let moments = trainer.state().iter().filter(|state| state.name.ends_with("exp_avg"));
        (moments.map(|state| state.export::<f32>().unwrap()).collect::<Vec<_>>(), recorded.take(), config.train.samples)
    };
    let (simulated, ..) = run_training(&[], 1);
    for micro_batches in [1, 3] {
        let (moments, recorded, samples) = run_training(&COMMAND_CHANNELS, micro_batches);
        moments.iter().zip(&simulated).for_each(|(actual, expected)| assert_close("a moment", actual, expected, 1e-2));
        let sent: Vec<_> = recorded[..6].iter().map(|signals| (signals.receiver, signals.shape)).collect();
        assert_eq!(
            sent,
            [1, 1, samples].map(|sample_count| [(0, [6, sample_count, 8]), (1, [6, sample_count, 8])]).concat()
        );
        assert!(
            recorded
                .iter()
                .flat_map(|signals| &signals.symbols)
                .all(|component| (component * component - 0.5).abs() < 1e-6)
        );
        assert!(recorded.iter().all(|signals| signals.snr_db == [100.0; 6]));
        assert_eq!(recorded.iter().map(|signals| signals.seed).collect::<std::collections::HashSet<_>>().len(), 12);
    }
}

/// `cat` is a noiseless channel, since a response has the same format as its request.
#[cfg(unix)]
mod programs {
    use std::fs;

    use crate::cli::Workspace;

    const TRAIN: &str = "train minimal.toml --cycles 6 --channel command --set train.scheme=trirl --set train.kappa=2 \
                         --set train.aux=0 --set train.samples=2";

    #[test]
    fn a_program_that_fails_leaves_a_checkpoint_that_resumes_to_the_same_bits() {
        let workspace = Workspace::new();
        workspace.assert_success(&format!("{TRAIN} --out uninterrupted --channel-command cat"));
        // A cycle is four messages of 572 bytes and two of 1,084. So the first program fails after one receiver step
        // of a cycle, and the second after both.
        for (name, script, cause) in [
            ("exits", "dd bs=1 count=10200 2>/dev/null; exit 3", "exited (exit status: 3) before it responded"),
            ("hangs", "dd bs=1 count=7000 2>/dev/null; exec sleep 60", "no complete response within 1 s"),
            ("prints-text", "echo Starting up; exec cat", "returned \"Starting up\\n"),
            (
                "corrupts",
                "dd bs=1 count=28 2>/dev/null; exec tr '\\0' '\\377' </dev/zero",
                "where a symbol has about unit energy",
            ),
        ] {
            fs::write(workspace.path(name), script).unwrap();
            let mut command =
                workspace.build_command(&format!("{TRAIN} --out {name}.run --channel-timeout 1 --channel-command"));
            let output = command.arg(format!("sh {name}")).output().unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.code() == Some(1) && stderr.contains(cause) && stderr.contains("is saved"),
                "{stderr}"
            );
            assert!(workspace.path(format!("{name}.run/checkpoint.safetensors")).exists());
            workspace.assert_success(&format!("train --resume {name}.run --channel-command cat"));
            assert!(
                workspace.read_run_files(&format!("{name}.run")) == workspace.read_run_files("uninterrupted"),
                "{name}"
            );
        }
    }

    #[test]
    fn only_the_command_line_starts_a_program() {
        let workspace = Workspace::new();
        workspace.assert_success(&format!("{TRAIN} --out run --channel-command cat"));
        assert!(!fs::read_to_string(workspace.path("run/config.toml")).unwrap().contains("cat"));
        workspace.assert_failure("eval run", 2, "name its program with --channel-command");
        workspace.assert_failure("train --resume run", 2, "name its program with --channel-command");
        workspace.assert_failure(
            &format!("{TRAIN} --set receivers.viewer.command=cat --channel-command cat"),
            2,
            "unknown field",
        );
        workspace.assert_failure("train tiny.toml --channel-command cat", 2, "add --channel command");
        workspace.assert_failure("train tiny.toml --channel command --channel-command cat", 2, "train.aux must be 0");
        workspace.assert_failure(&format!("{TRAIN} --channel-command ./absent"), 1, "cannot start `./absent`");

        let psnr = |channel| {
            workspace.run_for_json_rows(&format!("eval run --snr 100 --json {channel}"))[0]["psnr_db"].as_f64().unwrap()
        };
        assert!((psnr("--channel-command cat") - psnr("--channel awgn")).abs() < 1e-3);
    }
}

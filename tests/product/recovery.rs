//! A run that is interrupted in any way resumes to the same bits as an uninterrupted run.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use semcast::data::DataSet;
use semcast::kernels::Target;
use semcast::run::{Config, Overrides, Run, Training, surviving_loss};
use semcast::tensor::Device;
use semcast::train::Trainer;

use crate::cli::Workspace;
use crate::common::{TINY, create_trainer, load_digits, open_device, resolve_config};

const CYCLES: usize = 150;
const TRAIN: &str = "train tiny.toml --cycles 150 --out";

/// A workspace with the reference run in `uninterrupted`.
fn create_reference_workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.assert_success(&format!("{TRAIN} uninterrupted"));
    workspace
}

fn count_logged_cycles(workspace: &Workspace, run: &str) -> usize {
    fs::read_to_string(workspace.path(run).join("metrics.jsonl")).map_or(0, |log| log.lines().count())
}

#[cfg(unix)]
fn send_signal(child: &Child, name: &str) {
    assert!(Command::new("sh").arg("-c").arg(format!("kill -{name} {}", child.id())).status().unwrap().success());
}

/// Under `nohup`, `command` would inherit an ignored SIGHUP and never end.
#[cfg(unix)]
#[allow(unsafe_code)]
fn restore_default_sighup(mut command: Command) -> Command {
    use std::os::unix::process::CommandExt;
    // SAFETY: `signal` is async-signal-safe, so it may be called between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            Ok(())
        });
    }
    command
}

fn spawn_and_wait_until(mut command: Command, is_ready: impl Fn() -> bool) -> Child {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while !is_ready() {
        assert!(child.try_wait().unwrap().is_none(), "the process exited early: {:?}", child.wait_with_output());
        std::thread::sleep(Duration::from_millis(1));
    }
    child
}

fn list_modification_times(workspace: &Workspace, run: &str) -> Vec<(std::path::PathBuf, std::time::SystemTime)> {
    let entries = fs::read_dir(workspace.path(run)).unwrap().map(Result::unwrap);
    let mut files: Vec<_> =
        entries.map(|entry| (entry.path(), entry.metadata().unwrap().modified().unwrap())).collect();
    files.sort();
    files
}

#[test]
fn twenty_kills_at_random_moments_change_nothing() {
    let (workspace, mut random) = (create_reference_workspace(), ChaCha8Rng::seed_from_u64(0));
    let (first, start_time) = (format!("{TRAIN} killed --set train.checkpoint_seconds=0"), Instant::now());
    let mut child =
        spawn_and_wait_until(workspace.build_command(&first), || count_logged_cycles(&workspace, "killed") > 0);
    let startup_duration = start_time.elapsed();
    for kill in 1..=20 {
        child.kill().unwrap();
        child.wait().unwrap();
        let before = count_logged_cycles(&workspace, "killed");
        assert!(before < CYCLES, "kill {kill} came too late");
        // Every fourth kill occurs during start-up. The others occur within about a cycle of a checkpoint write,
        // which takes most of a cycle's time.
        let (is_early, start_time, fraction) = (kill % 4 == 0, Instant::now(), random.random_range(0.0..1.0));
        let is_due = || {
            count_logged_cycles(&workspace, "killed") > before
                || is_early && start_time.elapsed() > startup_duration.mul_f64(fraction)
        };
        child = spawn_and_wait_until(workspace.build_command("train --resume killed"), is_due);
        std::thread::sleep(Duration::from_micros(random.random_range(0..3_000)));
    }
    assert!(child.wait_with_output().unwrap().status.success());
    assert!(workspace.read_run_files("killed") == workspace.read_run_files("uninterrupted"));

    let finished = list_modification_times(&workspace, "killed");
    assert_eq!(finished.len(), list_modification_times(&workspace, "uninterrupted").len());
    workspace.assert_success("train --resume killed");
    assert_eq!(list_modification_times(&workspace, "killed"), finished);

    // The last process may have been killed before it wrote the model.
    fs::remove_file(workspace.path("killed/model.safetensors")).unwrap();
    workspace.assert_success("train --resume killed");
    assert!(workspace.read_run_files("killed") == workspace.read_run_files("uninterrupted"));

    // A corrupt model is rewritten too, but one that PyTorch has written is not.
    let external_model = fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/mgda.safetensors")).unwrap();
    for (actual, expected) in
        [(&external_model[..99], &workspace.read_run_files("uninterrupted")[0]), (&external_model, &external_model)]
    {
        fs::write(workspace.path("killed/model.safetensors"), actual).unwrap();
        workspace.assert_success("train --resume killed");
        assert!(workspace.read_run_files("killed")[0] == *expected);
    }
}

#[test]
fn a_run_interrupted_in_its_first_cycle_keeps_its_micro_batches_and_data_fingerprint() {
    let workspace = Workspace::new();
    let [(run, data), (other, mut other_data)] =
        ["run", "other"].map(|name| create_run(&workspace, name, &["train.batch=64"]));
    let (unlimited, limited) = (open_device(), open_device());
    let unsplit = Training::start(&unlimited, &other, &data).unwrap();
    limited.gpu().set_memory_limit(Some(unlimited.gpu().allocated_bytes() * 2 / 3));
    drop(unsplit);
    let micro_batch_count = Training::start(&limited, &run, &data).unwrap().micro_batch_count();
    assert!(micro_batch_count > 1);
    let get_split = |training: Training| (training.micro_batch_count(), training.is_micro_batch_count_changed());
    assert_eq!(get_split(Training::resume(&unlimited, &run, &data).unwrap()), (micro_batch_count, false));
    assert_eq!(get_split(Training::resume(&limited, &other, &data).unwrap()), (micro_batch_count, true));

    other_data.train = load_digits(360).into();
    assert!(
        Training::resume(&unlimited, &run, &other_data).is_err_and(|error| error.to_string().contains("other data"))
    );
}

#[test]
fn a_truncated_log_line_is_dropped_on_resume() {
    let workspace = Workspace::new();
    workspace.assert_success("train minimal.toml --cycles 3 --stop-after 0 --out copied");
    fs::write(workspace.path("copied/metrics.jsonl"), "{\"cycle\":1,\"los").unwrap();
    workspace.assert_success("train --resume copied");
    let log = fs::read_to_string(workspace.path("copied/metrics.jsonl")).unwrap();
    let cycle = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["cycle"].as_u64().unwrap();
    assert!(log.lines().map(cycle).eq(2..=3));
}

#[cfg(unix)]
#[test]
fn ctrl_c_sigterm_and_sighup_save_a_checkpoint() {
    use std::os::unix::process::ExitStatusExt;
    let workspace = Workspace::new();
    let mut line = "train tiny.toml --cycles 1000000 --set train.checkpoint_seconds=10000 --out stopped";
    for (name, signal_number) in [("INT", 2), ("TERM", 15), ("HUP", 1)] {
        let before = count_logged_cycles(&workspace, "stopped");
        let child = spawn_and_wait_until(restore_default_sighup(workspace.build_command(line)), || {
            count_logged_cycles(&workspace, "stopped") > before
        });
        send_signal(&child, name);
        let output = child.wait_with_output().unwrap();
        let (stderr, saved) = (String::from_utf8_lossy(&output.stderr), count_logged_cycles(&workspace, "stopped"));
        assert!(stderr.contains(&format!("saved at cycle {saved}: `semcast train --resume stopped`")), "{stderr}");
        assert_eq!(Run::open(&workspace.path("stopped")).unwrap().read_saved_cycle_count().unwrap(), saved);
        assert_eq!(output.status.signal(), Some(signal_number));
        line = "train --resume stopped";
    }
    workspace.assert_success(&format!(
        "train tiny.toml --cycles {} --out uninterrupted",
        count_logged_cycles(&workspace, "stopped")
    ));
    assert!(workspace.read_run_files("stopped") == workspace.read_run_files("uninterrupted"));
}

#[cfg(unix)]
#[test]
fn an_ignored_sighup_stays_ignored() {
    use std::os::unix::process::ExitStatusExt;
    let workspace = Workspace::new();
    let line = "train minimal.toml --cycles 1000000 --set train.checkpoint_seconds=0 --out run";
    let mut child = spawn_and_wait_until(workspace.build_command_with_launcher(&["nohup"], line), || {
        count_logged_cycles(&workspace, "run") > 0
    });
    send_signal(&child, "HUP");
    let expected_cycles = count_logged_cycles(&workspace, "run") + 5;
    while count_logged_cycles(&workspace, "run") < expected_cycles {
        assert!(child.try_wait().unwrap().is_none(), "the process exited on SIGHUP");
        std::thread::sleep(Duration::from_millis(1));
    }
    send_signal(&child, "TERM");
    assert_eq!(child.wait_with_output().unwrap().status.signal(), Some(15));
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "mounts a small tmpfs in a namespace, which not every system allows; .ci/run includes it"]
fn a_full_disk_is_reported_and_loses_no_data() {
    let workspace = create_reference_workspace();
    assert!(workspace.assert_success(&format!("{TRAIN} full --stop-after 0")).contains("Stopped at cycle 1 of 150"));
    let first = workspace.read_run_files("full");
    // The run is copied to a file system with `free_kib` KiB of free space, and back.
    for (free_kib, file) in [(12, "metrics.jsonl"), (100, "checkpoint.safetensors")] {
        let script = format!(
            "mkdir -p disk && mount -t tmpfs none disk && cp -R full/. disk && \
             mount -o remount,size=$(($(du -sk disk | cut -f1) + {free_kib}))k disk && \
             \"$0\" \"$@\"; status=$?; cp -R disk/. full; exit $status"
        );
        let output = workspace
            .build_command_with_launcher(&["unshare", "-rm", "sh", "-c", &script], "train --resume disk")
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(&format!("disk/{file}: No space left")), "{stderr}");
        assert!(workspace.read_run_files("full")[..2] == first[..2]);
    }
    workspace.assert_success("train --resume full");
    assert!(workspace.read_run_files("full") == workspace.read_run_files("uninterrupted"));
}

fn create_run(workspace: &Workspace, directory: &str, set: &[&str]) -> (Run, DataSet) {
    let overrides = Overrides { set: set.iter().map(|&setting| setting.into()).collect(), ..Overrides::default() };
    let config = Config::resolve(workspace.path("tiny.toml").to_str().unwrap(), &overrides).unwrap();
    let run = Run::new(&workspace.path(directory), config).unwrap();
    let data = run.load_data(None).unwrap();
    (run, data)
}

/// Trains, and loses device i after `cycles_before_loss[i]` cycles. Also returns the number of devices opened.
fn train_with_device_loss(
    workspace: &Workspace,
    directory: &str,
    cycles_before_loss: &[usize],
) -> (semcast::Result<()>, usize) {
    let ((run, data), mut open_count) =
        (create_run(workspace, directory, &["train.cycles=20", "train.checkpoint_seconds=0"]), 0);
    let attempt = |device: &Device| {
        let begin = if open_count == 0 { Training::start } else { Training::resume };
        let mut remaining_cycles = cycles_before_loss.get(open_count).copied().unwrap_or(usize::MAX);
        open_count += 1;
        let run_cycle = |trainer: &mut Trainer| {
            remaining_cycles = remaining_cycles.checked_sub(1).unwrap_or_else(|| {
                device.gpu().destroy();
                0
            });
            trainer.cycle()
        };
        begin(device, &run, &data)?.train_with(None, run_cycle, |_| ())
    };
    (surviving_loss(open_device(), || Ok(open_device()), drop, attempt), open_count)
}

#[test]
fn training_recovers_from_device_loss_up_to_five_times() {
    let workspace = Workspace::new();
    assert!(matches!(train_with_device_loss(&workspace, "uninterrupted", &[]), (Ok(()), 1)));
    let (result, open_count) = train_with_device_loss(&workspace, "lost", &[0, 7, 4]);
    assert_eq!((result.unwrap(), open_count), ((), 4));
    assert!(workspace.read_run_files("lost") == workspace.read_run_files("uninterrupted"));

    let (result, open_count) = train_with_device_loss(&workspace, "unrecoverable", &[1; 9]);
    let error = result.unwrap_err().to_string();
    assert!(open_count == 6 && error.contains("was lost") && error.contains("6 times"), "{error}");
}

#[test]
fn a_run_resumes_with_another_adapters_kernels() {
    let (workspace, device) = (Workspace::new(), open_device());
    let other = device.with_target(Target { is_software: !device.target().is_software, ..*device.target() });
    let compute_last_losses = |directory, second: &Device| {
        let settings = ["train.cycles=2", "train.lr=1e-6", "train.inner_steps=1", "train.weighting=equal"];
        let ((run, data), mut losses) = (create_run(&workspace, directory, &settings), Vec::new());
        Training::start(&device, &run, &data).unwrap().train(Some(Duration::ZERO), |_| ()).unwrap();
        Training::resume(second, &run, &data).unwrap().train(None, |record| losses = record.losses.clone()).unwrap();
        losses
    };
    crate::common::assert_close(
        "the losses",
        &compute_last_losses("moved", &other),
        &compute_last_losses("stayed", &device),
        1e-4,
    );
}

#[test]
fn a_non_finite_gradient_is_reported_with_its_network() {
    let config = resolve_config("mnist-paper", &[&TINY[..], &["train.kappa=32"]].concat());
    let (_, mut trainer) = create_trainer(&open_device(), &config, &load_digits(20));
    let is_moment = |name: &str| name.starts_with("adam.receivers.classifier") && name.ends_with("exp_avg_sq");
    let moment = trainer.state().iter().find(|state| is_moment(&state.name)).unwrap().clone();
    moment.import(&vec![f32::INFINITY; moment.state.elements()]);
    let error = trainer.cycle().and_then(|_| trainer.finish()).unwrap_err().to_string();
    assert!(error.contains("by cycle 1;") && error.contains("a gradient of receivers.classifier"), "{error}");
    assert!(!error.contains("receivers.viewer"), "{error}");
}

#[test]
fn a_run_that_diverges_keeps_its_checkpoint() {
    let workspace = Workspace::new();
    let (run, data) = create_run(&workspace, "run", &["train.cycles=50", "train.checkpoint_seconds=0"]);
    let (mut training, mut last_valid_files) = (Training::start(&open_device(), &run, &data).unwrap(), None);
    let run_cycle = |trainer: &mut Trainer| {
        if trainer.read_cycle_count()? == 3 {
            last_valid_files = Some(workspace.read_run_files("run"));
            let bias = trainer.state().iter().rfind(|state| state.name.starts_with("receivers.classifier")).unwrap();
            bias.import(&vec![f32::NAN; bias.state.elements()]);
        }
        trainer.cycle()
    };
    let error = training.train_with(None, run_cycle, |_| ()).unwrap_err().to_string();
    assert!(error.contains("by cycle 4") && error.contains("the loss of classifier"), "{error}");
    drop(training);
    assert!(last_valid_files.unwrap() == workspace.read_run_files("run"));
}

#[test]
fn variant_validation_results_are_cached_and_applied() {
    let workspace = Workspace::new();
    let line = "eval mnist --snr 0 --limit 20 --json";
    let expected = workspace.run_for_json_rows(line);
    let file = workspace.find_cache_entry("checked");
    let results = fs::read_to_string(&file).unwrap();
    assert!(results.contains("\"matmul ") && results.contains("\"rows by "), "{results}");

    fs::write(&file, results.replace("\"ok\"", "\"as was seen\"")).unwrap();
    let output = workspace.build_command(line).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("(as was seen), and is excluded"));
    let actual: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert!((actual[0]["psnr_db"].as_f64().unwrap() - expected[0]["psnr_db"].as_f64().unwrap()).abs() < 0.01);
}

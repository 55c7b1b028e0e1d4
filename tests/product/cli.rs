//! The binary, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{TINY, encode_idx_files, load_digits, write_files};

const MINIMAL_CONFIG: &str = "
base = 'mnist'
data = { path = 'digits', validation = true }
link.bits = 16
model.dense = { encoder = [16], viewer = [16], classifier = [16] }
train = { batch = 8, scheme = 'end-to-end', weighting = 'equal', kappa = 0, cosine = false }
";

/// A number in one of [`Workspace::rows`].
pub fn get_number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap()
}

/// A temporary working directory with a small data set in `digits` and two small configurations. `tiny.toml` is the
/// paper's algorithm. `minimal.toml` compiles far fewer shaders, for tests that need only some trained model.
pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Self {
        let (directory, digits) = (tempfile::tempdir().unwrap(), load_digits(700));
        write_files(
            &directory.path().join("digits"),
            encode_idx_files(&digits.select(0..400), &digits.select(400..700)),
        );
        let recipe =
            format!("base = 'mnist-paper'\ndata = {{ path = 'digits', validation = true }}\n{}", TINY.join("\n"));
        fs::write(directory.path().join("tiny.toml"), recipe).unwrap();
        fs::write(directory.path().join("minimal.toml"), MINIMAL_CONFIG).unwrap();
        Self(directory)
    }

    pub fn build_command(&self, line: &str) -> Command {
        self.build_command_with_launcher(&[], line)
    }

    /// [`Workspace::command`], as the last arguments of a `launcher`.
    pub fn build_command_with_launcher(&self, launcher: &[&str], line: &str) -> Command {
        let arguments = [launcher, &[env!("CARGO_BIN_EXE_semcast")]].concat();
        let mut command = Command::new(arguments[0]);
        command.args(&arguments[1..]);
        command.current_dir(self.0.path()).env("SEMCAST_CACHE", self.path("cache")).env("NO_PROXY", "127.0.0.1");
        // Commands that need no device refuse --device.
        let has_no_device = ["config ", "completions ", "data ", "report "].iter().any(|name| line.starts_with(name));
        let takes_device =
            !has_no_device && !["--device", "--gather", "--compare"].iter().any(|flag| line.contains(flag));
        if let Some(device) = std::env::var_os("SEMCAST_TEST_DEVICE").filter(|_| takes_device) {
            command.arg("--device").arg(device);
        }
        command.args(line.split(' '));
        command
    }

    #[track_caller]
    pub fn assert_success(&self, line: &str) -> String {
        String::from_utf8(self.build_command(line).assert().success().get_output().stdout.clone()).unwrap()
    }

    #[track_caller]
    pub fn assert_failure(&self, line: &str, status: i32, cause: &str) {
        let assertion = self.build_command(line).assert().code(status).stdout("");
        let message = String::from_utf8_lossy(&assertion.get_output().stderr);
        assert!(message.contains(cause), "`{line}`: expected `{cause}` in stderr, got: {message}");
    }

    pub fn run_for_json_rows(&self, line: &str) -> Vec<Value> {
        serde_json::from_str(&self.assert_success(line)).unwrap()
    }

    /// The cache entry whose name begins with `prefix`.
    pub fn find_cache_entry(&self, prefix: &str) -> std::path::PathBuf {
        let mut entries = fs::read_dir(self.path("cache")).unwrap().map(Result::unwrap);
        entries.find(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).unwrap().path()
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn read_run_files(&self, run: &str) -> [Vec<u8>; 3] {
        ["model.safetensors", "checkpoint.safetensors", "metrics.jsonl"]
            .map(|name| fs::read(self.path(run).join(name)).unwrap())
    }
}

fn join_keys(object: &Value) -> String {
    object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn train_writes_a_run_that_eval_measures() {
    let workspace = Workspace::new();
    let trained = workspace.assert_success("train tiny.toml --cycles 12");
    assert!(
        trained.contains("Recipe: tiny.toml") && trained.contains("16 bits per image, 8 channel uses"),
        "{trained}"
    );
    assert!(trained.starts_with(&workspace.assert_success("eval runs/tiny")));
    assert_eq!(image::open(workspace.path("runs/tiny/samples.png")).unwrap().into_rgb8().dimensions(), (964, 436));

    let log = fs::read_to_string(workspace.path("runs/tiny/metrics.jsonl")).unwrap();
    let records: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(records.iter().map(|line| line["cycle"].as_u64().unwrap()).eq(1..=12));
    assert_eq!(join_keys(&records[0]), "cycle losses weights reward encoder_loss clipped lambda g psi");

    let rows = workspace.run_for_json_rows("eval runs/tiny --snr -6:0:3 --channel rayleigh --limit 257 --json");
    let common_keys = "receiver task channel snr_db bits channel_uses cbr bandwidth_ratio images";
    assert_eq!(join_keys(&rows[0]), format!("{common_keys} psnr_db psnr_db_ci95 ssim ssim_ci95"));
    assert_eq!(join_keys(&rows[3]), format!("{common_keys} accuracy accuracy_ci95 accuracy_interval"));
    assert_eq!(
        (rows.len(), rows[1]["snr_db"].as_f64(), rows[1]["channel"].as_str()),
        (6, Some(-3.0), Some("rayleigh"))
    );
    assert_eq!((rows[0]["images"].as_u64(), rows[0]["cbr"].as_f64()), (Some(257), Some(16.0 / 6272.0)));

    assert_eq!(
        workspace.run_for_json_rows("eval runs/tiny --snr -3 --channel rayleigh --limit 257 --json")[0],
        rows[1]
    );
    assert_ne!(
        workspace.run_for_json_rows("eval runs/tiny --snr -3 --channel rayleigh --limit 257 --json --seed 1")[0],
        rows[1]
    );
    let validation_count =
        workspace.run_for_json_rows("eval runs/tiny --snr 0 --split validation --json")[0]["images"].as_u64().unwrap();
    assert!((25..=55).contains(&validation_count), "{validation_count} of 400");
    assert!(trained.contains("bandwidth ratio 0.0102 = 1/98, the paper's CBR 0.0026"), "{trained}");
}

#[test]
fn a_resumed_run_keeps_its_micro_batches_and_stores_the_new_data_path() {
    let workspace = Workspace::new();
    workspace.assert_failure("train tiny.toml --memory-limit 1kB", 1, "the limit is");
    assert!(!workspace.path("runs").exists());
    // The final evaluation must also use micro-batches.
    let limited = "train tiny.toml --cycles 3 --set train.batch=64 --memory-limit 1.5MiB --out";
    let table = workspace.assert_success(&format!("{limited} uninterrupted"));
    assert!(table.starts_with(&workspace.assert_success("eval uninterrupted")));
    workspace.assert_success(&format!("{limited} stopped --stop-after 0"));

    fs::rename(workspace.path("digits"), workspace.path("moved")).unwrap();
    let resumed = workspace.build_command("train --resume stopped --data moved").assert().success();
    assert!(String::from_utf8_lossy(&resumed.get_output().stderr).contains("micro-batches"));
    assert!(workspace.read_run_files("stopped") == workspace.read_run_files("uninterrupted"));
    assert_eq!(workspace.run_for_json_rows("eval stopped --snr 0 --json")[0]["images"], 300);
}

#[test]
fn a_run_is_never_overwritten_and_corrupt_files_are_reported() {
    let workspace = Workspace::new();
    workspace.assert_success("train tiny.toml --cycles 1");
    let first = workspace.read_run_files("runs/tiny");
    workspace.assert_failure("train tiny.toml --out runs/tiny", 2, "--resume runs/tiny");
    assert!(workspace.assert_success("train tiny.toml --cycles 2").contains("tiny-2"));

    let lock = fs::File::open(workspace.path("runs/tiny/.lock")).unwrap();
    lock.lock().unwrap();
    workspace.assert_failure("train --resume runs/tiny", 1, "another process");
    drop(lock);

    let mut other = load_digits(50);
    write_files(&workspace.path("other"), encode_idx_files(&other, &other));
    workspace.assert_failure("train --resume runs/tiny --data other", 1, "other data");
    other.shape = [14, 56, 1];
    write_files(&workspace.path("other"), encode_idx_files(&other, &other));
    workspace.assert_failure("eval runs/tiny --data other", 2, "[14, 56, 1]");
    assert!(workspace.read_run_files("runs/tiny") == first);

    fs::write(workspace.path("runs/tiny/model.safetensors"), &first[0][..first[0].len() / 2]).unwrap();
    workspace.assert_failure("eval runs/tiny", 1, "model.safetensors: is not a valid safetensors file");
}

#[test]
fn devices_lists_the_adapter_and_config_prints_the_preset() {
    let workspace = Workspace::new();
    assert!(workspace.assert_success("devices").contains(&crate::common::open_device().gpu().adapter().name));
    assert_eq!(workspace.assert_success("config mnist-paper"), semcast::run::get_preset_text("mnist-paper").unwrap());
}

#[test]
fn a_run_in_format_1_opens_and_resumes() {
    let (workspace, fixture) =
        (Workspace::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1"));
    let files = fs::read_dir(&fixture).unwrap().map(|entry| entry.unwrap());
    write_files(
        &workspace.path("old"),
        files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())),
    );
    let expected: Vec<Value> = serde_json::from_slice(&fs::read(fixture.join("eval.json")).unwrap()).unwrap();
    let actual = workspace.run_for_json_rows("eval old --snr 0 --limit 100 --json");
    for (row, score) in [(0, "psnr_db"), (0, "ssim"), (1, "accuracy")] {
        assert!(
            (actual[row][score].as_f64().unwrap() - expected[row][score].as_f64().unwrap()).abs() < 1e-3,
            "{score}"
        );
    }
    workspace.assert_success("train --resume old");
    assert_eq!(fs::read_to_string(workspace.path("old/metrics.jsonl")).unwrap().lines().count(), 3);
    assert_eq!(fs::read(workspace.path("old/config.toml")).unwrap(), fs::read(fixture.join("config.toml")).unwrap());
}

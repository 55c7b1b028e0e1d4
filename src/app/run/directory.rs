//! A run's directory and the files in it.

use std::path::{Path, PathBuf};

use super::files::read_table;
use super::paths::get_directory;
use super::provenance::Provenance;
use super::sample_grid::is_sample_grid;
use super::{
    Config, DirectoryLock, GuardedOutput, Row, TensorFile, TrainingTiming, read_text, write_atomically, write_json,
};
use crate::data::DataSettings;
use crate::data::run_files::{self, CHECKPOINT, CONFIG, METRICS, MODEL, RESULTS, SAMPLES, TIMINGS, TRACE};
use crate::error::InFile;
use crate::{Error, Result};

/// The name of the built-in trained run. A run directory of that name takes precedence.
pub const BUILT_IN_RUN: &str = "mnist";
const BUILT_IN_CONFIG: &str = include_str!("../../../data/models/mnist/config.toml");

/// A run: its directory, which may not exist yet, and its settings.
#[derive(Clone)]
pub struct Run {
    /// The directory of the run.
    pub directory: PathBuf,
    /// Its settings.
    pub config: Config,
}

impl Run {
    /// A new, untrained run. It writes nothing, and fails if `directory` already contains a run's files.
    pub fn new(directory: &Path, config: Config) -> Result<Self> {
        let displayed_path = directory.display();
        if Self::has_config(directory) && Self::open(directory).is_ok() {
            return Err(Error::Setting(format!(
                "{displayed_path} already contains a run. Continue it with `semcast train --resume \
                 {displayed_path}`, or choose another --out"
            )));
        }
        match run_files::ALL.into_iter().find(|name| directory.join(name).exists()) {
            Some(name) => Err(Error::Setting(format!(
                "{displayed_path} contains a {name} that a run would replace; choose another --out"
            ))),
            None if directory.is_file() => {
                Err(Error::Setting(format!("{displayed_path} is a file, but a run needs a directory")))
            }
            None => Ok(Self { directory: directory.to_owned(), config }),
        }
    }

    /// The run in `directory`, or the one that is built in.
    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join(CONFIG);
        if Self::is_built_in(directory) {
            let config = Config::from_table(BUILT_IN_CONFIG.parse().expect("the built-in config is valid TOML"))?;
            return Ok(Self { directory: directory.to_owned(), config });
        }
        if !path.exists() {
            return Err(Error::file(directory, explain_missing_run(directory)));
        }
        Ok(Self { directory: directory.to_owned(), config: Config::from_table(read_table(&path)?).in_file(&path)? })
    }

    /// Whether `directory` names the run that is built in.
    pub(crate) fn is_built_in(directory: &Path) -> bool {
        directory == Path::new(BUILT_IN_RUN) && !Self::has_config(directory)
    }

    pub(crate) fn has_config(directory: &Path) -> bool {
        directory.join(CONFIG).exists()
    }

    /// Saves the metrics of the trained model, so that a report needs neither its data nor its networks.
    pub fn save_results(&self, rows: &[Row]) -> Result<()> {
        let path = self.results_path();
        let text = serde_json::to_string_pretty(rows).in_file(&path)? + "\n";
        GuardedOutput::with_recognizer(&path, &is_results_file)?.write(text.as_bytes())
    }

    /// The path of the saved metrics, which have the format of `eval --json`.
    pub fn results_path(&self) -> PathBuf {
        self.get_file_path(RESULTS)
    }

    /// The path of the log, which has a line of JSON for each cycle.
    pub fn metrics_path(&self) -> PathBuf {
        self.get_file_path(METRICS)
    }

    /// The path of the grid of sent and received images.
    pub fn samples_path(&self) -> PathBuf {
        self.get_file_path(SAMPLES)
    }

    /// Writes a trace of one cycle, and returns its path.
    pub fn save_trace(&self, trace: &serde_json::Value) -> Result<PathBuf> {
        let path = self.get_file_path(TRACE);
        GuardedOutput::with_recognizer(&path, &is_trace_file)?.write(trace.to_string().as_bytes()).map(|()| path)
    }

    /// Fails if further training would replace a file that semcast did not write.
    pub(crate) fn require_replaceable_outputs(&self, writes_trace: bool) -> Result<()> {
        // A damaged model is repaired, but an intact one without semcast's metadata is another program's.
        let is_generated_model = |path: &Path| {
            TensorFile::open(path)
                .is_ok_and(|model| model.count_tensors().is_err() || Provenance::from_file(&model).is_ok())
        };
        let is_timings_file =
            |path: &Path| read_text(path).is_ok_and(|text| serde_json::from_str::<Vec<TrainingTiming>>(&text).is_ok());
        GuardedOutput::with_recognizer(&self.get_file_path(MODEL), &is_generated_model)?;
        GuardedOutput::with_recognizer(&self.get_file_path(TIMINGS), &is_timings_file)?;
        GuardedOutput::with_recognizer(&self.results_path(), &is_results_file)?;
        GuardedOutput::with_recognizer(&self.samples_path(), &is_sample_grid)?;
        if writes_trace {
            GuardedOutput::with_recognizer(&self.get_file_path(TRACE), &is_trace_file)?;
        }
        Ok(())
    }

    /// Sets the data's new path. Resuming saves it, after verifying that the data is unchanged.
    pub fn set_data_path(&mut self, path: &Path) -> Result<()> {
        let settings = self.config.data.with_path(path);
        let absolute = settings.path.as_ref().map(std::path::absolute).transpose().in_file(path)?;
        self.config.data = DataSettings { path: absolute, ..settings };
        Ok(())
    }

    /// The timing of each process that trained the run, in order. Empty if none is recorded.
    pub(crate) fn read_timings(&self) -> Vec<TrainingTiming> {
        std::fs::read(self.get_file_path(TIMINGS))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok())
            .unwrap_or_default()
    }

    pub(super) fn save_timings(&self, timings: &[TrainingTiming]) -> Result<()> {
        write_json(&self.get_file_path(TIMINGS), &timings)
    }

    pub(super) fn save_config(&self) -> Result<()> {
        let path = self.get_file_path(CONFIG);
        write_atomically(&path, toml::to_string(&self.config).in_file(&path)?.as_bytes())
    }

    pub(super) fn get_file_path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Creates the directory if necessary, and prevents other processes from training in it until the result is
    /// dropped.
    pub(super) fn lock(&self) -> Result<DirectoryLock> {
        DirectoryLock::acquire(&self.directory, ".lock", "training this run")
    }
}

/// Why `path`, which has no config, is not a run.
fn explain_missing_run(path: &Path) -> String {
    if !path.exists() {
        return "there is no such run. A run that failed before it created its directory must be started again".into();
    }
    if path.is_dir() {
        let cause = if path.join(MODEL).exists() { "has a model but no settings, so it " } else { "" };
        return format!("{cause}is not a run, which is a directory with a {CONFIG}");
    }
    let kind = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        _ if path.ends_with(CHECKPOINT) => "a checkpoint file",
        Some("safetensors" | "pt" | "pth" | "ckpt" | "onnx") => "a model file",
        Some("toml") => "a settings file",
        _ => "a file",
    };
    let directory = get_directory(path);
    let hint = if Run::has_config(directory) { format!("; pass {}", directory.display()) } else { String::new() };
    format!("is {kind}, but a run is a directory with {CONFIG} and {MODEL}{hint}")
}

fn read_json(path: &Path) -> serde_json::Value {
    read_text(path).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

fn is_results_file(path: &Path) -> bool {
    let rows = read_json(path);
    ["receiver", "task", "channel_uses", "cbr"].iter().all(|key| rows[0].get(key).is_some())
}

fn is_trace_file(path: &Path) -> bool {
    read_json(path).as_object().is_some_and(|trace| trace.keys().eq(["traceEvents"]))
}

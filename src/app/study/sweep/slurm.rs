//! Submits experiments to Slurm: a job array, and a job that gathers the results after the array ends, even if it
//! failed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Cell, Experiment};
use crate::error::InFile;
use crate::run::{GuardedOutput, compute_digest, read_text};
use crate::{Error, Result};

/// Slurm's default limit on the size of an array. With more runs, each job trains several.
const MAX_JOBS: usize = 1000;
/// Executes its arguments as a command, so that no user-supplied name is parsed by a shell.
const SCRIPT: &str = "#!/bin/sh\nexec \"$@\"\n";

/// The IDs of the submitted jobs.
pub struct SubmittedJobs {
    /// `None` if every experiment was already finished.
    pub array: Option<String>,
    /// The job that gathers the results.
    pub gather: String,
    /// The directory of the jobs' output.
    pub log_directory: PathBuf,
}

/// Each array task runs `work_command` with the path of the experiment list appended; see [`load_array_task_runs`].
/// `options` are passed to sbatch.
pub fn submit_jobs(
    runs: &[Vec<&Experiment>],
    directory: &Path,
    [work_command, gather_command]: [&[OsString]; 2],
    options: &[String],
) -> Result<SubmittedJobs> {
    let log_directory = get_slurm_directory(directory)?;
    let (list_path, script) = (save_job_input(directory, "experiments", &runs)?, log_directory.join("job.sh"));
    write_job_file(&script, SCRIPT.as_bytes())?;

    let run_sbatch = |job_options: &[String], log_name: &str, command: &[OsString]| {
        let log_path = Path::new(&log_directory.to_string_lossy().replace('%', "%%")).join(log_name);
        let mut sbatch = Command::new("sbatch");
        sbatch
            .args(["--parsable", "--job-name=semcast", "--output"])
            .arg(log_path)
            .args(options)
            .args(job_options)
            .arg(&script)
            .args(command);
        match sbatch.output() {
            // With several clusters, the job ID is followed by a semicolon and the cluster's name.
            Ok(output) if output.status.success() => {
                Ok(String::from_utf8_lossy(&output.stdout).split([';', '\n']).take(1).collect::<String>())
            }
            Ok(output) => Err(Error::Program(format!(
                "Slurm refused the job: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            ))),
            Err(error) => Err(Error::Program(format!(
                "--slurm needs sbatch, which is available on a cluster's login node, but it cannot be started: {error}"
            ))),
        }
    };
    let submit_array = |last_index| {
        run_sbatch(
            &[format!("--array=0-{last_index}")],
            "%A_%a.log",
            &[work_command, &[list_path.clone().into()]].concat(),
        )
    };
    let array = runs.len().min(MAX_JOBS).checked_sub(1).map(submit_array).transpose()?;
    let dependency = Vec::from_iter(array.iter().map(|array| format!("--dependency=afterany:{array}")));
    let gather = run_sbatch(&dependency, "%j-gather.log", gather_command).map_err(|error| match &array {
        Some(array) => {
            Error::Program(format!("job array {array} was submitted, but not the job that gathers. {error}"))
        }
        None => error,
    })?;
    Ok(SubmittedJobs { array, gather, log_directory })
}

/// Saves a sweep's resolved `cells` for the job that gathers them, and returns the file's path.
pub fn save_snapshot(sweep_directory: &Path, cells: &[Cell]) -> Result<PathBuf> {
    save_job_input(sweep_directory, "cells", &cells)
}

/// Loads the cells that [`save_snapshot`] saved.
pub fn load_snapshot(path: &Path) -> Result<Vec<Cell>> {
    serde_json::from_str(&read_text(path)?).in_file(path)
}

fn get_slurm_directory(sweep_directory: &Path) -> Result<PathBuf> {
    std::path::absolute(sweep_directory.join("slurm")).in_file(sweep_directory)
}

/// The file is named by a digest of its content, so that neither an edit nor a later submission affects a pending job.
fn save_job_input(sweep_directory: &Path, kind: &str, input: &impl serde::Serialize) -> Result<PathBuf> {
    let content = serde_json::to_vec(input).in_file(sweep_directory)?;
    let path = get_slurm_directory(sweep_directory)?.join(format!("{kind}-{}.json", compute_digest(&content)));
    write_job_file(&path, &content).map(|()| path)
}

fn write_job_file(path: &Path, content: &[u8]) -> Result<()> {
    let has_same_content = |path: &Path| std::fs::read(path).is_ok_and(|bytes| bytes == content);
    GuardedOutput::with_recognizer(path, &has_same_content)?.write(content)
}

/// Loads the runs that are assigned to this task of a job array from the file at `list_path`.
pub fn load_array_task_runs(list_path: &Path) -> Result<Vec<Vec<Experiment>>> {
    let task_id = std::env::var("SLURM_ARRAY_TASK_ID").ok().and_then(|number| number.parse().ok());
    let task_id = task_id.ok_or_else(|| {
        Error::Setting("`work` runs only in a Slurm job array: SLURM_ARRAY_TASK_ID must be a task index".into())
    })?;
    let runs: Vec<Vec<Experiment>> = serde_json::from_str(&read_text(list_path)?).in_file(list_path)?;
    Ok(runs.into_iter().skip(task_id).step_by(MAX_JOBS).collect())
}

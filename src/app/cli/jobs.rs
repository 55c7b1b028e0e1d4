//! Selects where the runs of `sweep` and `reproduce` are trained: on this machine, or on Slurm.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::output::{print_line, print_notice};
use crate::error::InFile;
use crate::gpu::Adapter;
use crate::run::is_interrupted;
use crate::study::sweep::{
    Experiment, ExperimentEvent, SubmittedJobs, load_array_task_runs, run_experiments, select_adapters, submit_jobs,
};
use crate::{Error, Result};

#[derive(clap::Args)]
#[group(id = "jobs")]
pub struct Arguments {
    /// Submit the runs to Slurm as a job array, followed by a job that gathers the results
    #[arg(long)]
    slurm: bool,
    /// Additional options for sbatch, such as '--gpus=1 --time=30 --partition=gpu'
    #[arg(long, value_name = "OPTIONS", requires = "slurm", allow_hyphen_values = true)]
    sbatch: Option<String>,
    /// Skip training, and write the results of the finished runs
    #[arg(long, conflicts_with = "slurm")]
    gather: bool,
}

impl Arguments {
    /// Whether this process trains the runs.
    pub fn is_local(&self) -> bool {
        !self.slurm && !self.gather
    }

    /// Whether this process only writes the results of finished runs.
    pub fn is_gather_only(&self) -> bool {
        self.gather
    }

    /// Trains `runs`, or submits them to Slurm along with a job that calls semcast with the arguments from
    /// `get_gather_arguments`. Returns whether this process should gather the results.
    pub fn train_or_submit(
        &self,
        runs: &[Vec<&Experiment>],
        directory: &Path,
        device_selector: Option<&str>,
        get_gather_arguments: impl FnOnce() -> Result<Vec<OsString>>,
    ) -> Result<bool> {
        if self.is_local() {
            train_locally(runs, device_selector)?;
        }
        if !self.slurm {
            return Ok(true);
        }
        let options = shlex::split(self.sbatch.as_deref().unwrap_or_default());
        let options = options.ok_or_else(|| Error::Setting("--sbatch has an unclosed quote".into()))?;
        let program = std::env::current_exe().in_file(Path::new("the semcast executable"))?.into_os_string();
        let mut work_command = vec![program.clone(), "work".into()];
        work_command.extend(device_selector.map(|device_selector| format!("--device={device_selector}").into()));
        let gather_command = [vec![program], get_gather_arguments()?, vec!["--gather".into()]].concat();
        let SubmittedJobs { array, gather, log_directory } =
            submit_jobs(runs, directory, [&work_command, &gather_command], &options)?;
        if self.sbatch.is_none() {
            print_notice("No GPU was requested. Most clusters require --sbatch '--gpus=1'.");
        }
        let array = array
            .map_or("Every run is finished".into(), |array| format!("Job array {array} trains {} runs", runs.len()));
        print_line(format_args!(
            "{array}, and job {gather} gathers them into {}.\nLogs: {}",
            directory.display(),
            log_directory.display()
        ))?;
        Ok(false)
    }
}

/// Trains the runs of one task of a Slurm job array.
pub fn run_array_task(list_path: &Path, device_selector: Option<&str>) -> Result<()> {
    match train_locally(&Vec::from_iter(load_array_task_runs(list_path)?.iter().map(Vec::from_iter)), device_selector)?
    {
        0 => Ok(()),
        failed_count => Err(Error::Program(format!("{failed_count} of this job's runs failed"))),
    }
}

/// Returns the number of failed experiments.
fn train_locally(runs: &[Vec<&Experiment>], device_selector: Option<&str>) -> Result<usize> {
    if runs.is_empty() {
        return Ok(0);
    }
    let (adapters, experiment_count) = (select_adapters(device_selector)?, runs.iter().map(Vec::len).sum::<usize>());
    adapters.iter().try_for_each(|name| {
        Adapter::choose(Some(name)).map(|adapter| print_notice(format_args!("Device: {adapter}")))
    })?;
    let [ended_count, failed_count] = [0, 0].map(AtomicUsize::new);
    run_experiments(runs, &adapters, print_notice, |Experiment { config, .. }, event| {
        let status = match event {
            ExperimentEvent::Progress(cycle) => {
                return print_notice(format_args!("  {}: cycle {cycle}/{}", config.recipe, config.train.cycles));
            }
            ExperimentEvent::Finished(duration) => format!("{} s", duration.as_secs()),
            ExperimentEvent::Failed(message) => {
                failed_count.fetch_add(1, Ordering::Relaxed);
                format!("FAILED: {message}")
            }
        };
        let number = ended_count.fetch_add(1, Ordering::Relaxed) + 1;
        print_notice(format_args!(
            "{number}/{experiment_count} {}, seed {}: {status}",
            config.recipe, config.train.seed
        ));
    });
    if is_interrupted() {
        return Err(Error::Interrupted("every run is saved: the same command resumes them".into()));
    }
    Ok(failed_count.into_inner())
}

//! Grids of runs, on the GPUs of one machine or on Slurm.

mod cell;
mod estimate;
mod experiment;
mod file;
mod slurm;
mod table;
mod workers;

pub use cell::{Cell, list_unfinished_runs};
pub(crate) use cell::{build_table_rows, require_same_data};
pub(crate) use estimate::estimate_seconds;
pub use experiment::Experiment;
pub use file::Sweep;
pub(crate) use slurm::{SubmittedJobs, load_array_task_runs, load_snapshot, save_snapshot, submit_jobs};
pub(crate) use table::{TABLE_NAME, require_replaceable_results, save_table};
pub(crate) use workers::{ExperimentEvent, run_experiments, select_adapters};

//! `semcast sweep`

use std::path::{Path, PathBuf};

use super::jobs;
use super::output::{print_line, print_notice};
use crate::study::sweep::{
    Sweep, TABLE_NAME, build_table_rows, list_unfinished_runs, load_snapshot, require_replaceable_results,
    require_same_data, save_snapshot, save_table,
};
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "A sweep file:
  base = \"mnist\"
  seeds = [0, 1, 2]
  train.cycles = 1000
  [grid]
  link.bits = [64, 128, 256]
  channel = [\"awgn\", \"rayleigh\"]

Examples:
  semcast sweep bits.toml
  semcast sweep bits.toml --device 0,1
  semcast sweep bits.toml --slurm --sbatch '--gpus=1 --time=30'")]
pub struct Arguments {
    /// The sweep file
    #[arg(value_name = "FILE.toml")]
    file: PathBuf,
    /// The directory for the runs and results.csv. Repeating the command resumes the sweep [default: runs/FILE-sweep]
    #[arg(long, value_name = "DIRECTORY")]
    out: Option<PathBuf>,
    /// The data set, which overrides the one in the file
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The file contains the cells that --slurm saved
    #[arg(long, hide = true, requires = "gather", conflicts_with = "data")]
    snapshot: bool,
    #[command(flatten)]
    pub jobs: jobs::Arguments,
}

pub fn run(Arguments { file, out, data, snapshot, jobs }: Arguments, device: Option<&str>) -> Result<()> {
    let directory = out
        .unwrap_or_else(|| Path::new("runs").join(format!("{}-sweep", file.file_stem().unwrap_or_default().display())));
    let cells = if snapshot {
        load_snapshot(&file)?
    } else {
        Sweep::open(&file)?.build_cells(&directory, data.as_deref(), &|_| ())?
    };
    if data.is_some() && cells.iter().any(|cell| cell.values.contains_key("data.path")) {
        return Err(Error::Setting("grid.data.path has no effect with --data, which replaces it in every cell".into()));
    }
    require_same_data(&cells).and_then(|()| require_replaceable_results(&directory, &[TABLE_NAME.into()]))?;
    let invalid_cells: Vec<_> =
        cells.iter().filter_map(|cell| Some((cell.format_label(), cell.experiments.as_ref().err()?))).collect();
    invalid_cells.iter().for_each(|(label, message)| print_notice(format_args!("{label} cannot be run: {message}")));

    let runs = list_unfinished_runs(&cells);
    print_notice(format_args!(
        "Cells: {}. Runs left to do: {}. Directory: {}",
        cells.len(),
        runs.len(),
        directory.display()
    ));
    let get_gather_arguments = || {
        let (snapshot_path, output_path) = (save_snapshot(&directory, &cells)?, Path::new(".").join(&directory));
        Ok(vec!["sweep".into(), snapshot_path.into(), "--snapshot".into(), "--out".into(), output_path.into()])
    };
    if !jobs.train_or_submit(&runs, &directory, device, get_gather_arguments)? {
        return Ok(());
    }

    let (rows, table_path) = (build_table_rows(&cells)?, directory.join(TABLE_NAME));
    if !rows.is_empty() {
        if let Some(backup) = save_table(&table_path, &rows)? {
            print_notice(format_args!(
                "The earlier table has different rows, and is backed up as {}.",
                backup.display()
            ));
        }
        print_line(format_args!("Results: {}", table_path.display()))?;
    } else if table_path.exists() {
        print_notice(format_args!(
            "No run of this sweep is finished, so {} is still the earlier table.",
            table_path.display()
        ));
    }
    match invalid_cells.len() + list_unfinished_runs(&cells).len() {
        0 => Ok(()),
        missing_count => Err(Error::Program(format!(
            "the results lack {missing_count} of the runs or cells; the same command retries them"
        ))),
    }
}

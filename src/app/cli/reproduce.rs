//! `semcast reproduce`

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::HumanDuration;

use super::jobs;
use super::output::{print_line, print_notice};
use crate::data::DataName;
use crate::run::open_device;
use crate::separate::Budget;
use crate::study::figures::{FIGURE_NUMBERS, Figure};
use crate::study::report::{Section, resolve_page_path, save_page};
use crate::study::sweep::{
    estimate_seconds, list_unfinished_runs, require_replaceable_results, require_same_data, select_adapters,
};
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  semcast reproduce --budget smoke
  semcast reproduce 5 13 --budget quick --estimate
  semcast reproduce --budget full --data cifar-10-binary.tar.gz --slurm --sbatch '--gpus=1'")]
pub struct Arguments {
    /// The figure numbers in the paper, from 5 to 13 [default: all]
    #[arg(value_name = "FIGURE", value_parser = parse_figure_number)]
    figures: Vec<u32>,
    /// smoke: minutes on a CPU. quick: kappa 5, 300 cycles, one seed. full: Table III, three seeds
    #[arg(long, default_value = "quick", hide_possible_values = true, value_name = "smoke|quick|full")]
    budget: Budget,
    /// The CIFAR-10 directory or archive, for Figs. 8 and 9 [default: the one from `data fetch`]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The directory for the figures, index.html, and the runs that they share [default: runs/figures-BUDGET]
    #[arg(long, value_name = "DIRECTORY")]
    out: Option<PathBuf>,
    /// Only print an estimate of the training time on this machine
    #[arg(long, conflicts_with = "jobs")]
    estimate: bool,
    #[command(flatten)]
    jobs: jobs::Arguments,
}

fn parse_figure_number(text: &str) -> Result<u32, String> {
    let number = text.to_lowercase().trim_start_matches("fig").trim_start_matches('.').parse().ok();
    number
        .filter(|number| FIGURE_NUMBERS.contains(number))
        .ok_or("expected a figure from 5 to 13, as in `5` or `fig5`".into())
}

pub fn run(arguments: Arguments, device_selector: Option<&str>) -> Result<()> {
    let Arguments { figures: requested_numbers, budget, data, out, estimate: only_estimate, jobs } = arguments;
    let has_data_flag = data.is_some();
    let (directory, data) = (
        out.unwrap_or_else(|| format!("runs/figures-{budget}").into()),
        data.filter(|path| path.exists() || path != Path::new("cifar10")),
    );
    let (mut figures, mut reads_cifar10) = (Vec::new(), false);
    for number in FIGURE_NUMBERS {
        let figure = Figure::new(number, budget, &directory, data.as_deref())?;
        // A figure that an earlier call rendered stays on the page.
        let is_rendered =
            directory.join(&figure.list_file_names()[0]).exists() && list_unfinished_runs(&figure.cells).is_empty();
        if !(requested_numbers.is_empty() || requested_numbers.contains(&number) || is_rendered) {
            continue;
        }
        let mut experiments = figure.cells.iter().flat_map(|cell| cell.experiments.iter().flatten());
        reads_cifar10 |= experiments.any(|experiment| experiment.config.data.name == DataName::Cifar10);
        let skip_reason = figure
            .require_dependencies()
            .err()
            .inspect(|error| print_notice(format_args!("Fig. {number} is skipped: {error}")));
        figures.push((figure, skip_reason));
    }
    if has_data_flag && !reads_cifar10 {
        return Err(Error::Setting("--data has no effect without Fig. 8 or 9, which read CIFAR-10".into()));
    }
    let iterate_renderable =
        || figures.iter().filter(|(_, skip_reason)| skip_reason.is_none()).map(|(figure, _)| figure);
    if iterate_renderable().next().is_none() {
        return Err(Error::Program("every requested figure was skipped".into()));
    }

    require_same_data(iterate_renderable().flat_map(|figure| &figure.cells))?;
    let (runs, page_path) =
        (list_unfinished_runs(iterate_renderable().flat_map(|figure| &figure.cells)), resolve_page_path(&directory)?);
    let open_first_device = || {
        select_adapters(device_selector)
            .and_then(|adapters| Ok((open_device(Some(&adapters[0]), print_notice)?, adapters.len())))
    };
    if jobs.is_local() {
        let (device, device_count) = open_first_device()?;
        let duration = HumanDuration(Duration::from_secs_f64(
            estimate_seconds(&device, &runs)? / device_count.min(runs.len().max(1)) as f64,
        ));
        let message = match runs.len() {
            0 => "Every run is finished, so there is nothing to train.".into(),
            count => format!(
                "{count} runs are left, which should take about {duration} here, excluding the HEVC baseline and its classifier."
            ),
        };
        if only_estimate {
            return print_line(message);
        }
        print_notice(message);
    }
    require_replaceable_results(&directory, &Vec::from_iter(iterate_renderable().flat_map(Figure::list_file_names)))?;
    let mut gather_arguments: Vec<OsString> = ["reproduce".into(), format!("--budget={budget}")]
        .into_iter()
        .chain(requested_numbers.iter().map(u32::to_string))
        .map(Into::into)
        .collect();
    gather_arguments.extend(
        [("--out", Some(&directory)), ("--data", data.as_ref())]
            .into_iter()
            .flat_map(|(flag, path)| Some([flag.into(), Path::new(".").join(path?).into()]))
            .flatten(),
    );
    gather_arguments.extend(device_selector.map(|device_selector| format!("--device={device_selector}").into()));
    if !jobs.train_or_submit(&runs, &directory, device_selector, || Ok(gather_arguments))? {
        return Ok(());
    }

    let ((device, _), mut sections, mut failed_count) = (open_first_device()?, Vec::new(), 0);
    for (figure, skip_reason) in &figures {
        let create_note_section = |note: String| Section::with_note(figure.format_title(), note);
        sections.push(match skip_reason.as_ref().map_or_else(|| Ok(figure.render(&device, &directory)), Err) {
            Ok(Ok(section)) => print_line(format_args!(
                "{}: {}",
                figure.format_title(),
                directory.join(&figure.list_file_names()[0]).display()
            ))
            .map(|()| section)?,
            Ok(Err(error)) => {
                failed_count += 1;
                print_notice(format_args!("Fig. {} FAILED: {error}", figure.number));
                create_note_section(format!("Failed: {error}"))
            }
            Err(skip_reason) => create_note_section(format!("Skipped: {skip_reason}")),
        });
    }
    save_page(&page_path, &format!("SemanticBC-TriRL's figures, at the {budget} budget"), &sections)?;
    print_line(format_args!("Report: {}", page_path.display()))?;
    if failed_count == 0 {
        Ok(())
    } else {
        Err(Error::Program(format!("{failed_count} figures failed; the same command retries them")))
    }
}

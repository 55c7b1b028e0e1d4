//! `semcast train`: trains a run from its last checkpoint, and prints its progress and results.

use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::output::{print_line, print_notice};
use super::progress::TrainingProgress;
use super::{black_box, profile, results};
use crate::Result;
use crate::data::DataSet;
use crate::models::System;
use crate::run::{
    ChannelCommand, Evaluation, Run, Split, TestSet, Training, list_default_snrs, save_sample_grid, save_tuning,
};
use crate::study::Profile;
use crate::tensor::{Device, DispatchTiming};
use crate::train::{Stage, Trainer};

/// Limits the final evaluation on a CPU to well under a minute. The full CIFAR-10 test set would take 15 minutes.
const SOFTWARE_EVALUATION_FLOPS: u64 = 1_000_000_000_000;

/// The flags that are not settings of the run, and therefore also work with --resume.
#[derive(clap::Args)]
#[group(id = "training_loop")]
pub struct Arguments {
    #[command(flatten)]
    black_box: black_box::Arguments,
    /// Split batches into micro-batches until the run fits in this much device memory, such as 2GiB
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// Save a checkpoint and stop once training has taken this long
    #[arg(long, value_name = "SECONDS")]
    stop_after: Option<u64>,
    /// Time every kernel of the second cycle, and write a trace for ui.perfetto.dev
    #[arg(long)]
    profile: bool,
    /// Autotune the tile size of each matmul first, and cache the fastest for this adapter. Results do not change
    #[arg(long)]
    tune: bool,
}

impl Arguments {
    pub fn start_black_box(&self, run: &Run) -> Result<Option<ChannelCommand>> {
        self.black_box.start_program(run.config.receivers.values().map(|receiver| receiver.channel))
    }
}

/// The training state that is retained after device loss.
pub struct TrainingLoop<'a> {
    arguments: &'a Arguments,
    run: &'a Run,
    data: &'a DataSet,
    is_started: bool,
    /// The black-box channel's program, until it is connected to a system.
    program: Option<ChannelCommand>,
    /// The time and the cycle at which this process started training.
    start: Option<(Instant, usize)>,
}

impl<'a> TrainingLoop<'a> {
    pub fn new(
        arguments: &'a Arguments,
        (run, data): (&'a Run, &'a DataSet),
        is_started: bool,
        program: Option<ChannelCommand>,
    ) -> Self {
        Self { arguments, run, data, is_started, program, start: None }
    }

    /// Trains from the last checkpoint, and prints the results.
    pub fn train(&mut self, device: &Device) -> Result<()> {
        let (mut training, run) = (self.prepare_training(device)?, self.run);
        let (initial_cycles, total_cycles, directory) =
            (training.saved_cycle_count(), run.config.train.cycles, run.directory.display());
        if initial_cycles < total_cycles && self.start.is_none() {
            run.require_replaceable_outputs(self.arguments.profile)?;
            print_notice(format_args!("Training {} on {} images.", run.config.recipe, self.data.train.count()));
            format_class_list(&self.data.class_names).iter().for_each(print_notice);
            print_notice(format_memory_plan(device, run.config.train.batch, &training));
            print_notice(format_args!("If training stops, `semcast train --resume {directory}` resumes it."));
        }
        let (start, first_cycle) = *self.start.get_or_insert((Instant::now(), initial_cycles));
        let get_remaining_time = |seconds| Duration::from_secs(seconds).saturating_sub(start.elapsed());
        let mut progress =
            TrainingProgress::new(run.config.receivers.keys().cloned().collect(), initial_cycles, total_cycles);
        // The second cycle is profiled, because drivers compile shaders during the first.
        let (mut cycle, profiled_cycle) =
            (initial_cycles, self.arguments.profile.then_some(total_cycles.min(initial_cycles + 2)));
        let run_cycle = |trainer: &mut Trainer| {
            cycle += 1;
            if profiled_cycle == Some(cycle) {
                trainer.run_profiled_cycle(|trace| print_profile(run, trace))
            } else {
                trainer.cycle()
            }
        };
        training.train_with(self.arguments.stop_after.map(get_remaining_time), run_cycle, |record| {
            progress.update(record)
        })?;
        drop(progress);

        let completed_cycles = training.saved_cycle_count();
        if profiled_cycle
            .is_some_and(|profiled_cycle| !(initial_cycles + 1..=completed_cycles).contains(&profiled_cycle))
        {
            print_notice("There is no profile: training stopped before its second cycle.");
        }
        match completed_cycles - first_cycle {
            0 => print_notice(format_args!("{directory} is already trained.")),
            trained_count => {
                print_notice(format_args!("Trained {trained_count} cycles in {:.1} s.", start.elapsed().as_secs_f64()))
            }
        }
        if completed_cycles < total_cycles {
            return print_line(format_args!(
                "Stopped at cycle {completed_cycles} of {total_cycles}: `semcast train --resume {directory}` resumes training."
            ));
        }
        report_results(device, run, &training.into_system(), self.data, completed_cycles > first_cycle)
    }

    fn prepare_training(&mut self, device: &Device) -> Result<Training<'a>> {
        device.gpu().set_memory_limit(self.arguments.memory_limit.map(|size| size.as_u64()));
        if self.arguments.tune {
            print_notice("Tuning. Later runs with these shapes on this adapter will use the results.");
            device.tuning().is_enabled = true;
        }
        let create_training = if self.is_started { Training::resume } else { Training::start };
        let training = create_training(device, self.run, self.data)?;
        self.is_started = true;
        if training.is_micro_batch_count_changed() && training.saved_cycle_count() < self.run.config.train.cycles {
            let micro_batch_count = training.micro_batch_count();
            print_notice(format_args!(
                "A batch now needs {micro_batch_count} micro-batches to fit, so rounding will differ from an uninterrupted run."
            ));
        }
        let program = self
            .program
            .take()
            .map_or_else(|| self.arguments.start_black_box(self.run), |program| Ok(Some(program)))?;
        training.system().black_box.connect(program);
        if std::mem::take(&mut device.tuning().is_enabled) {
            save_tuning(device)?;
        }
        Ok(training)
    }
}

fn print_profile(run: &Run, cycle: &[(Stage, Vec<DispatchTiming>)]) -> Result<()> {
    let profile = Profile::new(cycle);
    let path = run.save_trace(&profile.trace)?;
    print_line(format_args!(
        "{}\nTrace: {} (open it at ui.perfetto.dev)\n",
        profile::format_profile(&profile),
        path.display()
    ))
}

fn format_class_list(names: &[String]) -> Option<String> {
    const MAX_LISTED_CLASSES: usize = 12;
    let ellipsis = if names.len() > MAX_LISTED_CLASSES { ", ..." } else { "" };
    (!names.is_empty()).then(|| {
        format!("{} classes: {}{ellipsis}", names.len(), names[..names.len().min(MAX_LISTED_CLASSES)].join(", "))
    })
}

fn format_memory_plan(device: &Device, batch_size: usize, training: &Training) -> String {
    let (micro_batch_count, streamed) =
        (training.micro_batch_count(), if training.is_streaming() { ", and the images streamed" } else { "" });
    let split = if micro_batch_count > 1 {
        format!("in {micro_batch_count} micro-batches of {}", batch_size / micro_batch_count)
    } else {
        "unsplit".into()
    };
    format!(
        "Device memory: {} MiB, with each batch of {batch_size} {split}{streamed}.",
        device.gpu().allocated_bytes().div_ceil(1 << 20)
    )
}

/// Prints the final results. They and the sample images are saved if the model `is_new`, or if their files are missing.
fn report_results(device: &Device, run: &Run, system: &System, data: &DataSet, is_new: bool) -> Result<()> {
    let full_test_set = match TestSet::new(data, Split::Test, None) {
        Ok(test_set) => test_set,
        Err(error) => {
            return print_line(format_args!(
                "Run: {}\nIt was not scored, because {error} to `semcast eval`.",
                run.directory.display()
            ));
        }
    };
    let snrs = list_default_snrs(system);
    let evaluation = Evaluation { device, system, images: &data.test, snrs: &snrs, seed: 0 };
    let max_tile_count = if device.target().is_software {
        SOFTWARE_EVALUATION_FLOPS / evaluation.count_flops_per_image()?
    } else {
        u64::MAX
    };
    let test_set = TestSet::new(data, Split::Test, Some(full_test_set.count_within(max_tile_count.max(100) as usize)))?;
    if test_set.count() < full_test_set.count() {
        let command = format!("semcast eval {}", run.directory.display());
        print_notice(format_args!(
            "On a software adapter this table covers {} test images. `{command}` covers all.",
            test_set.count()
        ));
    }
    let rows = test_set.evaluate(device, system, &snrs, 0)?;
    print_line(results::format_summary(run, system, Split::Test, &rows))?;
    if is_new || !run.results_path().exists() {
        run.save_results(&rows)?;
    }
    if !is_new && run.samples_path().exists() {
        return print_line(format_args!("Run: {}\nPicture: {}", run.directory.display(), run.samples_path().display()));
    }

    let viewers = save_sample_grid(&evaluation, &run.samples_path())?;
    let snrs: Vec<_> = snrs.iter().map(f64::to_string).collect();
    let received: String = viewers.iter().map(|name| format!(", then {name} at {} dB", snrs.join(", "))).collect();
    print_line(format_args!(
        "Run: {}\nPicture: {} (rows: sent{received})",
        run.directory.display(),
        run.samples_path().display()
    ))
}

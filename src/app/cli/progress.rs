//! Progress bars.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::output::print_notice;
use crate::Result;
use crate::data::DataSet;
use crate::train::Record;

const BAR_INTERVAL: Duration = Duration::from_millis(100);
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// Creates a progress bar over `count` items, which is cleared when it is dropped.
pub fn create_progress_bar(count: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}").expect("the template is valid");
    ProgressBar::new(count as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

pub fn set_progress(bar: &ProgressBar, completed: usize, total: usize) {
    bar.set_length(total as u64);
    bar.set_position(completed as u64);
}

/// Calls `load` with a progress bar for image files, and prints the data set's notices.
pub fn load_with_progress(load: impl FnOnce(&(dyn Fn(usize, usize) + Sync)) -> Result<DataSet>) -> Result<DataSet> {
    let bar = create_progress_bar(0).with_message("images read");
    let data = load(&|completed, total| set_progress(&bar, completed, total));
    drop(bar);
    data.inspect(|data| data.notices.iter().for_each(print_notice))
}

/// Shows a bar on a terminal, and otherwise prints a line every `LINE_INTERVAL`.
pub struct TrainingProgress {
    bar: ProgressBar,
    receiver_names: Vec<String>,
    cycle_count: usize,
    /// The time and the cycle of the first record. Speed is measured from there, since drivers compile shaders on first
    /// use.
    start: Option<(Instant, usize)>,
    last_update_time: Instant,
}

impl TrainingProgress {
    pub fn new(receiver_names: Vec<String>, completed_cycles: usize, cycle_count: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {prefix}\n{wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(cycle_count as u64)
            .with_position(completed_cycles as u64)
            .with_style(style)
            .with_prefix("starting");
        bar.tick();
        Self { bar, receiver_names, cycle_count, start: None, last_update_time: Instant::now() }
    }

    pub fn update(&mut self, record: &Record) {
        let (start_time, first_cycle) = *self.start.get_or_insert((Instant::now(), record.cycle));
        let interval = if self.bar.is_hidden() { LINE_INTERVAL } else { BAR_INTERVAL };
        if self.last_update_time.elapsed() < interval && record.cycle < self.cycle_count {
            return;
        }
        self.last_update_time = Instant::now();

        let mut status = format!("cycle {}/{}", record.cycle, self.cycle_count);
        if record.cycle > first_cycle {
            let speed = (record.cycle - first_cycle) as f64 / start_time.elapsed().as_secs_f64().max(1e-6);
            let remaining_time = Duration::from_secs_f64((self.cycle_count - record.cycle) as f64 / speed);
            status += &format!(", {speed:.2} cycles/s, {} left", HumanDuration(remaining_time));
        }
        let format_receiver = |(name, (loss, weight))| format!("{name} loss {loss:.4} weight {weight:.3}");
        let metrics: Vec<_> =
            self.receiver_names.iter().zip(record.losses.iter().zip(&record.weights)).map(format_receiver).collect();
        if self.bar.is_hidden() {
            print_notice(format_args!("{status} | {}", metrics.join(" | ")));
        }
        self.bar.set_position(record.cycle as u64);
        self.bar.set_prefix(status);
        self.bar.set_message(metrics.join(" | "));
    }
}

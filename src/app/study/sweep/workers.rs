//! Distributes experiments over the GPUs of one machine.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Experiment;
use crate::gpu::Adapter;
use crate::run::{is_interrupted, open_device, surviving_loss};
use crate::train::Record;
use crate::{Error, Result};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

/// Resolves a comma-separated `device_selector`. The default is the best adapter, and all others of its kind and back
/// end.
pub fn select_adapters(device_selector: Option<&str>) -> Result<Vec<String>> {
    let Some(device_selector) = device_selector else {
        // A GPU is listed once for each back end that supports it.
        let best = Adapter::choose(None)?;
        let equivalent_adapters = Adapter::list_all()
            .into_iter()
            .enumerate()
            .filter(|(_, adapter)| (adapter.kind, adapter.backend) == (best.kind, best.backend));
        return Ok(equivalent_adapters.map(|(index, _)| index.to_string()).collect());
    };
    // An adapter's name may itself contain a comma.
    let names = if Adapter::choose(Some(device_selector)).is_ok() {
        vec![device_selector]
    } else {
        device_selector.split(',').map(str::trim).collect()
    };
    names.into_iter().map(|name| Adapter::choose(Some(name)).map(|_| name.to_owned())).collect()
}

/// A change in the status of an experiment.
pub enum ExperimentEvent {
    /// Training has reached this cycle. Sent every `PROGRESS_INTERVAL`.
    Progress(usize),
    /// The experiment finished in this time.
    Finished(Duration),
    /// The experiment failed with this message. The other experiments continue.
    Failed(String),
}

/// Executes `runs` from a shared queue, with one thread per adapter, until the queue is empty or an interrupt arrives.
pub fn run_experiments(
    runs: &[Vec<&Experiment>],
    adapters: &[String],
    notify: fn(String),
    on_event: impl Fn(&Experiment, ExperimentEvent) + Sync,
) {
    let shown_notices = Mutex::new(HashSet::new());
    let queue = Mutex::new(runs.iter());
    let pop_run = || queue.lock().expect("the queue's mutex is not poisoned").next();
    let run_worker = |adapter: &String| {
        // If the GPU is removed, its index refers to a slower adapter. The remaining runs are then left to the other
        // workers.
        let describe_adapter = || Adapter::choose(Some(adapter)).map(|adapter| adapter.to_string()).ok();
        let initial_description = describe_adapter();
        let runs = std::iter::from_fn(|| (describe_adapter() == initial_description).then(pop_run).flatten());
        for experiment in runs.flatten().take_while(|_| !is_interrupted()) {
            let (start_time, mut last_report_time) = (Instant::now(), Instant::now());
            let mut on_cycle = |record: &Record| {
                if last_report_time.elapsed() >= PROGRESS_INTERVAL {
                    last_report_time = Instant::now();
                    on_event(experiment, ExperimentEvent::Progress(record.cycle));
                }
            };
            // Each experiment opens a new device, so that a device loss affects only that experiment.
            let open_adapter = || open_device(Some(adapter), notify);
            let run_experiment = || {
                surviving_loss(open_adapter()?, open_adapter, notify, |device| experiment.run(device, &mut on_cycle))
            };
            let event = match catch_unwind(AssertUnwindSafe(run_experiment)) {
                Ok(Ok(notices)) => {
                    let mut shown = shown_notices.lock().expect("the notices' mutex is not poisoned");
                    notices.into_iter().filter(|notice| shown.insert(notice.clone())).for_each(notify);
                    ExperimentEvent::Finished(start_time.elapsed())
                }
                Ok(Err(Error::Interrupted(_))) => return,
                Ok(Err(error)) => ExperimentEvent::Failed(error.to_string()),
                Err(_) => ExperimentEvent::Failed("the worker thread panicked".into()),
            };
            on_event(experiment, event);
        }
    };
    std::thread::scope(|scope| adapters.iter().for_each(|adapter| _ = scope.spawn(|| run_worker(adapter))));
}

//! The names of a run's files. They are defined in this layer because a run's directory may be, or be inside, the
//! directory of its images, whose listing must skip them.

use std::path::Path;

pub const CONFIG: &str = "config.toml";
pub const METRICS: &str = "metrics.jsonl";
pub const MODEL: &str = "model.safetensors";
pub const CHECKPOINT: &str = "checkpoint.safetensors";
pub const SAMPLES: &str = "samples.png";
pub const RESULTS: &str = "eval.json";
pub const TIMINGS: &str = "timings.json";
pub const TRACE: &str = "trace.json";
pub const ALL: [&str; 8] = [CONFIG, METRICS, MODEL, CHECKPOINT, SAMPLES, RESULTS, TIMINGS, TRACE];

/// Whether `path`, whose file name in lower case is `name`, is one of these files in a run's directory.
pub(super) fn is_run_file(path: &Path, name: &str) -> bool {
    ALL.contains(&name) && [CONFIG, METRICS].iter().all(|required| path.with_file_name(required).is_file())
}

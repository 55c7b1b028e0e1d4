//! One run of a sweep: training it from its last checkpoint, and evaluating it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::InFile;
use crate::run::{Config, EvalSettings, Run, Training, compute_digest, write_atomically, write_json};
use crate::tensor::Device;
use crate::train::Record;

/// A run and its evaluation. Both are named by a digest of their settings, so that sweeps in one directory share them,
/// and a run with different settings is never mistaken for a finished one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Experiment {
    /// The run directory.
    #[serde(rename = "folder")]
    pub directory: PathBuf,
    /// The run's settings.
    pub config: Config,
    /// The evaluation settings.
    pub eval: EvalSettings,
}

impl Experiment {
    pub(super) fn new(sweep_directory: &Path, config: &Config, seed: u32, eval: &EvalSettings) -> Result<Self> {
        let mut config = config.clone();
        config.train.seed = seed;
        let mut identity = Config { recipe: String::new(), ..config.clone() };
        identity.train.checkpoint_seconds = 0.0;
        let (scheme, bits) = (config.train.scheme, config.link.bits);
        let name = format!(
            "{scheme}-{bits}-seed{seed}-{}",
            compute_digest(toml::to_string(&identity).in_file(sweep_directory)?)
        );
        Ok(Self { directory: sweep_directory.join("runs").join(name), config, eval: eval.clone() })
    }

    /// Returns the path of the results, in the format of `eval --json`. The experiment is finished once this file
    /// exists.
    pub fn get_results_path(&self) -> PathBuf {
        self.directory.join(format!("eval-{}.json", compute_digest(serde_json::json!(self.eval).to_string())))
    }

    /// Returns the path of the file with the digest of the evaluated images.
    pub(super) fn get_digest_path(&self) -> PathBuf {
        self.get_results_path().with_extension("digest")
    }

    /// Whether any cycles remain to be trained.
    pub fn needs_training(&self) -> bool {
        !Run::open(&self.directory)
            .and_then(|run| run.read_saved_cycle_count())
            .is_ok_and(|completed| completed >= self.config.train.cycles)
    }

    /// Finishes training, evaluates, and returns the notices about the data. `on_cycle` receives each cycle's record.
    pub fn run(&self, device: &Device, on_cycle: impl FnMut(&Record)) -> Result<Vec<String>> {
        let is_started = Run::has_config(&self.directory);
        let mut run =
            if is_started { Run::open(&self.directory) } else { Run::new(&self.directory, self.config.clone()) }?;
        let data = run.load_data(None)?;
        if data.shape.classes == 0 {
            run.config.remove_classifiers()?;
        }
        // Selected before training, so that a missing split fails early.
        let images = self.eval.select_images(&data)?;
        if self.needs_training() {
            let create_training = if is_started { Training::resume } else { Training::start };
            create_training(device, &run, &data)?.train(None, on_cycle)?;
        }

        let (mut system, _) = run.load_system(device)?;
        let rows = self.eval.compute_rows(device, &mut system, &images, 0)?;
        write_atomically(&self.get_digest_path(), images.compute_digest().as_bytes())?;
        write_json(&self.get_results_path(), &rows).map(|()| data.notices)
    }
}

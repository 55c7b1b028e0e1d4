//! `semcast train`: resolves the run that the arguments describe.

use std::path::{Path, PathBuf};

use super::device_setup::open_device;
use super::output::{find_unused_path, print_notice};
use super::progress::load_with_progress;
use super::results::{remove_classifiers, warn_if_unfinished};
use super::training_loop::{self, TrainingLoop};
use crate::Result;
use crate::radio::{ChannelKind, Snr};
use crate::run::{Config, DEFAULT_PRESET, Overrides, Run, surviving_loss};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  semcast train
  semcast train --data my-photos --set data.size=48
  semcast train --set train.scheme=deep-jscc
  semcast train mnist-paper --cycles 300 --set train.kappa=5
  semcast train --channel rayleigh --snr 0:10 --bits 256 --out runs/fading
  semcast train --resume runs/fading
  semcast train --from runs/mnist --set receivers.far.task=classify --channel rayleigh
  semcast train --channel command --channel-command 'python3 examples/amplifier.py'")]
pub struct Arguments {
    /// mnist, mnist-best, mnist-rewards-only, photos or cifar10 (semcast's recipes), mnist-paper or cifar10-paper (the paper's algorithm), or a TOML file [default: mnist, or photos for colour image files and arrays]
    #[arg(value_name = "PRESET | FILE.toml")]
    recipe: Option<String>,
    /// The run directory [default: a new one under runs/]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    /// A directory of images, with one subdirectory per class if they have labels; .npy or .npz arrays; a directory of IDX files; or CIFAR-10 [default: the preset's data set]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The number of bits per image
    #[arg(long, value_name = "B")]
    bits: Option<u32>,
    /// Every receiver's channel
    #[arg(long, value_name = "KIND", ignore_case = true)]
    channel: Option<ChannelKind>,
    /// Every receiver's training SNR in dB, or a range to sample it from
    #[arg(long, value_name = "DB | LO:HI", allow_hyphen_values = true, value_parser = Snr::parse)]
    snr: Option<Snr>,
    /// The number of training cycles, each of which runs all three levels
    #[arg(long, value_name = "N")]
    cycles: Option<u32>,
    /// The random seed of the initial parameters, the batches and the noise
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Override any setting that `semcast config` prints
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Start from this run's model and settings, and train only the receivers that are added to them
    #[arg(long, value_name = "RUN")]
    from: Option<PathBuf>,
    /// With --from, also train the encoder and the existing receivers
    #[arg(long, requires = "from")]
    fine_tune: bool,
    #[command(flatten)]
    training_loop: training_loop::Arguments,
    /// Resume a run from its last checkpoint; if its data set has moved, give the new path with --data
    #[arg(long, value_name = "RUN", conflicts_with_all = ["recipe", "out", "bits", "channel", "snr", "cycles", "seed", "set", "from"])]
    resume: Option<PathBuf>,
}

pub fn run(arguments: Arguments, device_selector: Option<&str>) -> Result<()> {
    // The default preset depends on the data. Until the data is loaded, any preset that accepts the settings suffices.
    let provisional_run =
        arguments.choose_run(if arguments.data.is_some() { &[DEFAULT_PRESET, "photos"] } else { &[DEFAULT_PRESET] })?;
    let program = arguments.training_loop.start_black_box(&provisional_run)?;
    let (device, data) = std::thread::scope(|scope| {
        let loader_thread =
            scope.spawn(|| load_with_progress(|progress| provisional_run.load_data_with(None, None, progress)));
        (open_device(device_selector), loader_thread.join().expect("loading does not panic"))
    });
    let (data, device) = (data?, device?);

    let mut run =
        arguments.choose_run(if data.is_photo_data { &["photos", DEFAULT_PRESET] } else { &[DEFAULT_PRESET] })?;
    if let Some(base_run) = arguments.from.as_deref().map(Run::open).transpose()? {
        warn_if_unfinished(&base_run, base_run.read_saved_cycle_count()?);
    }
    if data.shape.classes == 0 {
        remove_classifiers(&mut run.config)?;
    }
    let mut training_loop =
        TrainingLoop::new(&arguments.training_loop, (&run, &data), arguments.resume.is_some(), program);
    surviving_loss(
        device,
        || crate::run::open_device(device_selector, print_notice),
        print_notice,
        |device| training_loop.train(device),
    )
}

impl Arguments {
    /// Opens the run to resume, or creates one from the first of `presets` that accepts the other settings.
    fn choose_run(&self, presets: &[&str]) -> Result<Run> {
        let Some(directory) = &self.resume else {
            let try_other_presets = || presets[1..].iter().find_map(|preset| self.create_run(preset).ok());
            return self.create_run(presets[0]).or_else(|error| try_other_presets().ok_or(error));
        };
        let mut run = Run::open(directory)?;
        self.data.iter().try_for_each(|path| run.set_data_path(path))?;
        Ok(run)
    }

    fn create_run(&self, default_preset: &str) -> Result<Run> {
        let flags = [("link.bits", self.bits), ("train.cycles", self.cycles), ("train.seed", self.seed)];
        let flags = flags.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?)));
        let set = flags.chain(self.set.iter().cloned()).collect();
        let overrides = Overrides { data: self.data.clone(), channel: self.channel, snr: self.snr, set };
        // The default preset needs gradients through the channel, which a `command` channel does not provide.
        let preset = if self.channel == Some(ChannelKind::Command) { "mnist-rewards-only" } else { default_preset };
        let recipe = self.recipe.as_deref().unwrap_or(if self.from.is_some() { "continued" } else { preset });
        let config = match &self.from {
            Some(directory) => {
                Config::from_parent_run(&Run::open(directory)?, self.recipe.as_deref(), &overrides, self.fine_tune)?
            }
            None => Config::resolve(recipe, &overrides)?,
        };
        let name = Path::new(recipe).file_stem().unwrap_or_default().to_string_lossy();
        Run::new(&self.out.clone().unwrap_or_else(|| find_unused_path(&name, "")), config)
    }
}

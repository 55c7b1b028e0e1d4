//! An activity of a preset's training, such as `mnist-paper cycle` or `mnist-paper receiver-step batch=16 receivers=6`.

use std::path::Path;
use std::process::Command;

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use crate::check::Timer;
use crate::data::{DataName, DataShape, Images};
use crate::error::InFile;
use crate::models::System;
use crate::run::{Config, Evaluation, Overrides, TensorFile, write_atomically};
use crate::study::bench::timing::create_host_timer;
use crate::tensor::{Device, Plan};
use crate::train::{Stage, TrainSettings, Trainer};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    /// The encoder's forward pass on one batch, and a step of every receiver.
    ReceiverStep,
    Cycle,
    /// 10,000 images at one SNR, including compilation.
    Eval,
    /// Downloading the training state and writing it to disk.
    Checkpoint,
    /// A `semcast train` process that stops after a cycle of one receiver step.
    Start,
}

const ACTIVITIES: [(&str, Activity); 5] = [
    ("receiver-step", Activity::ReceiverStep),
    ("cycle", Activity::Cycle),
    ("eval", Activity::Eval),
    ("checkpoint", Activity::Checkpoint),
    ("start", Activity::Start),
];

pub struct PresetWorkload {
    preset: String,
    activity: Activity,
    overrides: Vec<String>,
    config: Config,
}

impl PresetWorkload {
    /// `options` are any of `bits=`, `receivers=` and the keys of `[train]`. `None` if `activity` is unknown.
    pub fn parse<'a>(preset: &str, activity: &str, options: impl Iterator<Item = &'a str>) -> Result<Option<Self>> {
        let Some((_, activity)) = ACTIVITIES.into_iter().find(|(name, _)| *name == activity) else {
            return Ok(None);
        };
        let is_single_step = matches!(activity, Activity::ReceiverStep | Activity::Start);
        let mut overrides: Vec<String> = is_single_step.then(|| "train.kappa=1".into()).into_iter().collect();
        for option in options {
            match option.split_once('=').map(|(key, value)| (key, value.parse::<u8>())) {
                Some(("receivers", Ok(count @ 2..))) => {
                    let get_task = |index: u8| ["reconstruct", "classify"][usize::from(index % 2)];
                    overrides.extend((2..count).map(|index| format!("receivers.r{index}.task={}", get_task(index))));
                }
                Some(("receivers", _)) => {
                    return Err(Error::Setting(format!("expected receivers=N with N from 2 to 64, got `{option}`")));
                }
                Some(("precision", _)) => return Err(Error::Setting(format!("give `{option}` as --precision"))),
                Some(("bits", _)) => overrides.push(format!("link.{option}")),
                _ => overrides.push(format!("train.{option}")),
            }
        }
        let config = Config::resolve(preset, &Overrides { set: overrides.clone(), ..Overrides::default() })?;
        Ok(Some(Self { preset: preset.into(), activity, overrides, config }))
    }

    pub fn is_training(&self) -> bool {
        matches!(self.activity, Activity::ReceiverStep | Activity::Cycle)
    }

    pub fn inspect_plans<T>(&self, device: &Device, inspect: impl FnOnce(&[&Plan]) -> T) -> Result<T> {
        let (_, trainer) = self.build_trainer(device)?;
        Ok(inspect(&self.list_plans(&trainer)))
    }

    pub fn run_timer<T>(&self, device: &Device, measure: impl FnOnce(&mut Timer) -> Result<T>) -> Result<T> {
        let directory = tempfile::tempdir().in_file(&std::env::temp_dir())?;
        if self.activity == Activity::Start {
            let run_commands =
                |run_count| (0..run_count).try_for_each(|_| self.run_train_command(device, directory.path()));
            return measure(&mut create_host_timer(run_commands)?);
        }
        let (system, mut trainer) = self.build_trainer(device)?;
        let test_images =
            generate_images(self.config.data.name, if self.activity == Activity::Eval { 10_000 } else { 0 });
        let evaluation = Evaluation { device, system: &system, images: &test_images, snrs: &[0.0], seed: 0 };
        let result = measure(&mut create_host_timer(|run_count| {
            for _ in 0..run_count {
                match self.activity {
                    Activity::Cycle => drop(trainer.cycle()?),
                    Activity::Eval => drop(evaluation.rows()?),
                    Activity::Checkpoint => write_atomically(
                        &directory.path().join("checkpoint"),
                        &TensorFile::encode(trainer.state(), &())?,
                    )?,
                    _ => self.list_plans(&trainer).into_iter().for_each(Plan::run),
                }
            }
            trainer.finish().and_then(|_| device.gpu().synchronize())
        })?)?;
        // Encoding fails if a parameter is no longer finite.
        TensorFile::encode(&system.parameters(), &())?;
        Ok(result)
    }

    fn build_trainer(&self, device: &Device) -> Result<(System, Trainer)> {
        let data = generate_images(self.config.data.name, 50_000);
        let system =
            System::new(device, &self.config.to_system_settings(), DataShape { image: data.shape, classes: 10 }, 0)?;
        let settings = TrainSettings { precision: device.target().precision, ..self.config.train.clone() };
        Trainer::new(device, &system, &data, &settings).map(|trainer| (system, trainer))
    }

    fn list_plans<'a>(&self, trainer: &'a Trainer) -> Vec<&'a Plan> {
        let step_stages = vec![Stage::Broadcast, Stage::ReceiverStep];
        let stages = if self.activity == Activity::ReceiverStep { step_stages } else { trainer.stages() };
        stages.into_iter().flat_map(|stage| trainer.get_plans(stage)).collect()
    }

    fn run_train_command(&self, device: &Device, directory: &Path) -> Result<()> {
        let program = std::env::current_exe().in_file(Path::new("this program"))?;
        let output_directory = tempfile::tempdir_in(directory).in_file(directory)?;
        let mut command = Command::new(&program);
        command.args(["train", &self.preset, "--stop-after", "0", "--device", &device.gpu().adapter().name, "--out"]);
        let output = command
            .arg(output_directory.path())
            .args(self.overrides.iter().flat_map(|setting| ["--set", setting]))
            .output();
        match output.in_file(&program)? {
            output if output.status.success() => Ok(()),
            output => Err(Error::file(&program, String::from_utf8_lossy(&output.stderr).trim())),
        }
    }
}

/// Random images of a data set's shape. Speed does not depend on their content.
fn generate_images(name: DataName, count: usize) -> Images {
    let shape = if name == DataName::Mnist { [28, 28, 1] } else { [32, 32, 3] };
    let mut pixels = vec![0; count * shape.iter().product::<usize>()];
    ChaCha8Rng::seed_from_u64(0).fill_bytes(&mut pixels);
    Images { shape, pixels, labels: (0..10).cycle().take(count).collect() }
}

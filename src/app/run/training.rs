//! The training loop, with its log and its checkpoints.

use std::time::{Duration, Instant};

use super::interrupt::SignalDeferral;
use super::metrics::MetricsLog;
use super::provenance::Provenance;
use super::{DirectoryLock, Run, TensorFile, TrainingTiming, is_interrupted, write_atomically};
use crate::data::DataSet;
use crate::data::run_files::{CHECKPOINT, MODEL};
use crate::error::InFile;
use crate::models::System;
use crate::tensor::Device;
use crate::train::{Record, Trainer};
use crate::{Error, Result};

/// A run that this process is training.
pub struct Training<'a> {
    system: System,
    run: &'a Run,
    trainer: Trainer,
    /// As of the last checkpoint.
    provenance: Provenance,
    metrics: MetricsLog,
    adapter: String,
    is_micro_batch_count_changed: bool,
    _lock: DirectoryLock,
}

impl<'a> Training<'a> {
    /// Starts a run from [`Run::new`]. Its directory is written only after the cycle has compiled.
    pub fn start(device: &Device, run: &'a Run, data: &DataSet) -> Result<Self> {
        let (system, trainer) = Self::compile(device, run, data, 1)?;
        run.load_parent_parameters(&system, &data.class_names)?;
        // The initial checkpoint records the data and the split for resuming. It stores tensors only if they are
        // inherited, since the others can be initialised again from the seed.
        let inherited =
            run.config.from.as_deref().map(|parent| Run::open(parent)?.load_training_images()).transpose()?;
        let provenance = Provenance::new(data, inherited.unwrap_or_default().0, trainer.micro_batch_count())?;
        let checkpoint =
            TensorFile::encode(if run.config.from.is_some() { trainer.state() } else { &[] }, &provenance)?;
        // Detects a lost device before the directory is created.
        device.gpu().synchronize()?;
        let lock = run.lock()?;
        // Another process may have created a run in the directory while this one compiled.
        Run::new(&run.directory, run.config.clone())?.save_config()?;
        write_atomically(&run.get_file_path(CHECKPOINT), &checkpoint)?;
        Self::assemble(device, run, provenance, system, trainer, lock)
    }

    /// Resumes a run from [`Run::open`] at its last checkpoint.
    pub fn resume(device: &Device, run: &'a Run, data: &DataSet) -> Result<Self> {
        if Run::is_built_in(&run.directory) {
            return Err(Error::Setting(
                "the built-in model is finished and cannot be resumed; `--from mnist --fine-tune` trains it further"
                    .into(),
            ));
        }
        let lock = run.lock()?;
        let checkpoint = run
            .get_file_path(CHECKPOINT)
            .exists()
            .then(|| TensorFile::open(&run.get_file_path(CHECKPOINT)))
            .transpose()?;
        let stored = checkpoint.as_ref().map(Provenance::from_file).transpose()?;
        if stored.is_none() && run.get_file_path(MODEL).exists() {
            return Err(Error::file(
                &run.directory,
                format!("has a model but no {CHECKPOINT}, so it cannot be resumed"),
            ));
        }
        let recorded = stored.as_ref().map(Provenance::to_model_data).transpose().in_file(&run.directory)?;
        let recorded = recorded.map(|model| model.training_images).unwrap_or_default();
        let current = Provenance::new(data, recorded, stored.as_ref().map_or(1, |stored| stored.micro_batches))?;
        if stored
            .as_ref()
            .is_some_and(|stored| (stored.fingerprint, stored.data) != (current.fingerprint, current.data))
        {
            return Err(Error::file(&run.directory, "was trained on other data; pass the path of that data as --data"));
        }

        let (system, trainer) = Self::compile(device, run, data, current.micro_batches)?;
        checkpoint.filter(|checkpoint| !matches!(checkpoint.count_tensors(), Ok(0))).map_or_else(
            || run.load_parent_parameters(&system, &data.class_names),
            |checkpoint| checkpoint.load_into(trainer.state()),
        )?;
        if Run::open(&run.directory)?.config != run.config {
            run.save_config()?;
        }
        let is_micro_batch_count_changed = stored.is_some() && trainer.micro_batch_count() != current.micro_batches;
        let provenance =
            Provenance { cycles: trainer.read_cycle_count()?, micro_batches: trainer.micro_batch_count(), ..current };
        Ok(Self { is_micro_batch_count_changed, ..Self::assemble(device, run, provenance, system, trainer, lock)? })
    }

    fn compile(device: &Device, run: &Run, data: &DataSet, micro_batches: usize) -> Result<(System, Trainer)> {
        let system = System::new(device, &run.config.to_system_settings(), data.shape, run.config.train.seed)?;
        let trainer =
            Trainer::with_min_micro_batches(device, &system, data.train.clone(), &run.config.train, micro_batches)?;
        Ok((system, trainer))
    }

    fn assemble(
        device: &Device,
        run: &'a Run,
        provenance: Provenance,
        system: System,
        trainer: Trainer,
        _lock: DirectoryLock,
    ) -> Result<Self> {
        let metrics = MetricsLog::open(run, provenance.cycles)?;
        let adapter = device.gpu().adapter().to_string();
        Ok(Self { system, run, trainer, provenance, metrics, adapter, is_micro_batch_count_changed: false, _lock })
    }

    /// The number of cycles in the last checkpoint.
    pub fn saved_cycle_count(&self) -> usize {
        self.provenance.cycles
    }

    /// The networks in training.
    pub fn system(&self) -> &System {
        &self.system
    }

    /// The networks in their current state. This releases the trainer's memory and the directory's lock.
    pub fn into_system(self) -> System {
        self.system
    }

    /// The number of micro-batches that a batch is split into to fit in memory.
    pub fn micro_batch_count(&self) -> usize {
        self.trainer.micro_batch_count()
    }

    /// Whether the micro-batch count rose on resuming, so that rounding differs from an uninterrupted run's.
    pub fn is_micro_batch_count_changed(&self) -> bool {
        self.is_micro_batch_count_changed
    }

    /// Whether the images stay on the host, and are uploaded as they are needed.
    pub fn is_streaming(&self) -> bool {
        self.trainer.is_streaming()
    }

    /// Trains to the end of the run, or until `time_limit` has passed, and saves the run. `observe` receives every
    /// cycle's record. See also [`save_on_signals`](super::save_on_signals).
    pub fn train(&mut self, time_limit: Option<Duration>, observe: impl FnMut(&Record)) -> Result<()> {
        self.train_with(time_limit, Trainer::cycle, observe)
    }

    /// [`Training::train`], where `run_cycle` queues each cycle, and may trace it.
    pub fn train_with(
        &mut self,
        time_limit: Option<Duration>,
        run_cycle: impl FnMut(&mut Trainer) -> Result<Option<Record>>,
        observe: impl FnMut(&Record),
    ) -> Result<()> {
        if self.provenance.cycles >= self.run.config.train.cycles {
            return self.repair_model();
        }
        let deferral = SignalDeferral::new();
        let result = self.run_cycles(time_limit, run_cycle, observe);
        drop(deferral);

        let (saved, directory) = (self.provenance.cycles, self.run.directory.display());
        let channel_flag = if self.system.needs_black_box() { " --channel-command PROGRAM" } else { "" };
        let resume = format!("semcast train --resume {directory}{channel_flag}");
        match result {
            Err(Error::Channel(message)) => Err(Error::Channel(format!(
                "{message}. The run is saved in cycle {}: `{resume}` continues it",
                saved + 1
            ))),
            Err(Error::File { path, message }) => {
                Err(Error::file(&path, format!("{message}. After that is fixed, `{resume}` continues the run")))
            }
            Ok(()) if is_interrupted() => {
                Err(Error::Interrupted(format!("saved at cycle {saved}: `{resume}` continues it")))
            }
            other => other,
        }
    }

    fn run_cycles(
        &mut self,
        time_limit: Option<Duration>,
        mut run_cycle: impl FnMut(&mut Trainer) -> Result<Option<Record>>,
        mut observe: impl FnMut(&Record),
    ) -> Result<()> {
        let (settings, started_at, mut saved_at) = (&self.run.config.train, Instant::now(), Instant::now());
        let (previous_timings, initial_cycle_count) = (self.run.read_timings(), self.provenance.cycles);
        for cycle in initial_cycle_count + 1..=settings.cycles {
            let (mut records, failure): (Vec<_>, _) = match run_cycle(&mut self.trainer) {
                // A channel failure leaves the state consistent, so it is saved before the error is returned.
                Err(failure @ Error::Channel(_)) => (Vec::new(), Some(failure)),
                record => (record?.into_iter().collect(), None),
            };
            let is_timed_out = time_limit.is_some_and(|limit| started_at.elapsed() >= limit);
            let should_stop = cycle == settings.cycles || is_timed_out || failure.is_some() || is_interrupted();
            let should_save = should_stop || saved_at.elapsed().as_secs_f64() >= settings.checkpoint_seconds;
            if should_save {
                records.extend(self.trainer.finish()?);
            }
            for record in records {
                self.metrics.append(&record)?;
                observe(&record);
            }
            if should_save {
                self.save(cycle - usize::from(failure.is_some()))?;
                let (cycles, seconds) =
                    (self.provenance.cycles - initial_cycle_count, started_at.elapsed().as_secs_f64());
                let timing = TrainingTiming { device: self.adapter.clone(), cycles, seconds };
                self.run.save_timings(&[&previous_timings[..], &[timing]].concat())?;
                saved_at = Instant::now();
            }
            if should_stop {
                return failure.map_or(Ok(()), Err);
            }
        }
        Ok(())
    }

    /// Writes the log first, so that it is never behind the checkpoint, and the model last, since it can be regenerated
    /// from the checkpoint.
    fn save(&mut self, cycles: usize) -> Result<()> {
        let device_cycle_count = self.trainer.read_cycle_count()?;
        if device_cycle_count != cycles {
            return Err(Error::Device(format!(
                "the device's cycle counter is {device_cycle_count}, expected {cycles}: it has lost submitted work"
            )));
        }
        let provenance = Provenance { cycles, ..self.provenance.clone() };
        let checkpoint = TensorFile::encode(self.trainer.state(), &provenance)?;
        self.metrics.sync()?;
        write_atomically(&self.run.get_file_path(CHECKPOINT), &checkpoint)?;
        self.provenance = provenance;
        self.save_model()
    }

    fn save_model(&self) -> Result<()> {
        write_atomically(
            &self.run.get_file_path(MODEL),
            &TensorFile::encode(&self.system.parameters(), &self.provenance)?,
        )
    }

    /// Rewrites the model if it is damaged or older than the last checkpoint. A model that another program wrote is not
    /// replaced.
    fn repair_model(&self) -> Result<()> {
        let model = TensorFile::open(&self.run.get_file_path(MODEL)).ok().filter(|model| model.count_tensors().is_ok());
        let is_stale =
            |model: TensorFile| Provenance::from_file(&model).is_ok_and(|saved| saved.cycles < self.provenance.cycles);
        if model.is_none_or(is_stale) { self.save_model() } else { Ok(()) }
    }
}

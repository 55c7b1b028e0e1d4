//! A broadcast system with your own encoder, task and weighting rule, trained into an ordinary run directory.
//!
//! cargo run --release --example own_system -- runs/own
//! semcast report runs/own

use std::path::Path;

use semcast::Result;
use semcast::data::{Batch, DataShape};
use semcast::models::{Architecture, DenseNetworks, Encoding, PolicyHead, Task};
use semcast::nn::{Forward, Linear, Parameters};
use semcast::run::{Config, Evaluation, Overrides, Row, Run, Training};
use semcast::tensor::{Device, Tensor};
use semcast::train::{Weighing, Weighting};

/// An encoder with one gated layer. The viewer and the classifier are the usual ones.
#[derive(Clone)]
struct Gated;

impl Architecture for Gated {
    fn encoder(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward<Encoding>> {
        let value = Linear::from_image(parameters, "value", data.image, 256)?;
        let gate = Linear::from_image(parameters, "gate", data.image, 256)?;
        let head = PolicyHead::new(parameters, 256, bits)?;
        Ok(Box::new(move |images| {
            head.forward(value.forward(&images.flatten()) * gate.forward(&images.flatten()).gelu())
        }))
    }

    fn viewer(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        DenseNetworks::default().viewer(parameters, data, bits)
    }

    fn classifier(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        DenseNetworks::default().classifier(parameters, data, bits)
    }
}

/// A receiver that estimates only the mean intensity: the amount of ink.
#[derive(Clone)]
struct Ink;

impl Task for Ink {
    fn network(&self, _: &dyn Architecture, parameters: &mut Parameters, _: DataShape, bits: usize) -> Result<Forward> {
        let amount = Linear::new(parameters, "amount", bits, 1)?;
        Ok(Box::new(move |received| amount.forward(received) * 0.1))
    }

    fn loss(&self, output: &Tensor, batch: &Batch) -> Tensor {
        output.mean_squared_error(&batch.images.flatten().mean_axis(1).reshape(output.shape()))
    }

    /// Each image's loss is independent, so a batch may be split to fit in memory.
    fn couples_batch(&self) -> bool {
        false
    }

    fn metric(&self, output: &Tensor, batch: &Batch) -> Tensor {
        -self.loss(output, batch)
    }

    fn scores(&self, output: &Tensor, batch: &Batch) -> Vec<(&'static str, Tensor)> {
        vec![("ink_error", self.loss(output, batch).sqrt())]
    }
}

/// Each weight is inversely proportional to the recent peak of its receiver's gradient norm at the bits.
#[derive(Clone)]
struct PeakBalanced;

impl Weighting for PeakBalanced {
    fn weigh(&self, weighing: &mut Weighing) -> Result<Tensor> {
        let pulls = weighing.pulls()?;
        let peaks = weighing.remember("peaks", |peaks| (peaks * 0.99 - &pulls).relu() + &pulls)?;
        Ok(weighing.priorities() / (peaks + 1e-12))
    }
}

/// A run's config.toml says only "custom" for these, so they are supplied whenever the run is opened.
fn supply_custom_parts(config: &mut Config) {
    config.model.use_custom(Gated);
    config.receivers["ink"].use_custom(Ink);
    config.train.use_custom(PeakBalanced);
}

fn main() -> Result<()> {
    let (device, run_directory) = (Device::open(None)?, std::env::args().nth(1).unwrap_or("runs/own".into()));
    train(&device, run_directory.as_ref(), 1000)?;
    for row in evaluate(&device, run_directory.as_ref())? {
        row.scores
            .iter()
            .for_each(|score| println!("{} at {} dB: {} {:.3}", row.receiver, row.snr_db, score.name, score.mean));
    }
    Ok(())
}

pub fn train(device: &Device, run_directory: &Path, cycles: usize) -> Result<()> {
    let set = vec![format!("train.cycles={cycles}"), "receivers.ink.task=custom".into()];
    let mut config = Config::resolve("mnist", &Overrides { set, ..Overrides::default() })?;
    config.recipe = "gated encoder, with an ink meter".into();
    supply_custom_parts(&mut config);

    let run = Run::new(run_directory, config)?;
    Training::start(device, &run, &run.load_data(None)?)?.train(None, |record| {
        if record.cycle % 100 == 0 {
            println!("cycle {}: losses {:.4?}, weights {:.3?}", record.cycle, record.losses, record.weights);
        }
    })
}

/// What `semcast eval` does. The scores are stored in the run, where `semcast report` finds them.
pub fn evaluate(device: &Device, run_directory: &Path) -> Result<Vec<Row>> {
    let mut run = Run::open(run_directory)?;
    supply_custom_parts(&mut run.config);
    let ((system, _), images) = (run.load_system(device)?, run.load_data(None)?.test);
    let rows = Evaluation { device, system: &system, images: &images, snrs: &[-5.0, 0.0, 5.0], seed: 0 }.rows()?;
    run.save_results(&rows).map(|()| rows)
}

//! A digit classifier from scratch: layers, a loss, its gradients and Adam, compiled once and run many times.
//!
//! cargo run --release --example classifier

use semcast::data::{Augment, DataSet, DataSettings, DeviceImages, measure_images};
use semcast::nn::{Adam, Conv, Linear, Network, StepSize, cosine_schedule};
use semcast::tensor::{Device, Program, Random};

fn main() -> semcast::Result<()> {
    println!("test accuracy: {:.2}%", 100.0 * train(&Device::open(None)?, 1000)?);
    Ok(())
}

/// Returns the accuracy on MNIST's test set.
pub fn train(device: &Device, step_count: usize) -> semcast::Result<f32> {
    let mnist = DataSet::load(&DataSettings::default())?;

    // A network is its parameters and a forward pass. Images are [count, height, width, channels].
    let network = Network::new(device, "classifier", 0, |parameters| {
        let conv = Conv::new(parameters, "conv", [1, 16], 5, 2)?;
        let hidden = Linear::from_image(parameters, "hidden", [14, 14, 16], 64)?;
        let logits = Linear::new(parameters, "logits", 64, 10)?;
        Ok(Box::new(move |images| logits.forward(&hidden.forward(&conv.forward(images).relu().flatten()).gelu())))
    })?;

    // Nothing runs yet: this describes one step. The batch and the rate follow from a counter on the device.
    let step = device.state(&[], &[0u32])?;
    let batch =
        DeviceImages::upload(device, &mnist.train)?.sample(&Random::new(&0u32.into(), &step), 64, Augment::None);
    let loss = network.forward(&batch.images).cross_entropy(&batch.labels).mean();
    let size = StepSize { rate: cosine_schedule(&step, step_count, 10) * 5e-3, weight_decay: 0.0, clip_norm: 0.0 };

    let mut program = Program::default();
    Adam::new(device, &network)?.step(&mut program, &loss.gradients(&network.tensors()), &size);
    program.set(&step, step.tensor() + 1u32);
    let last_loss = program.keep(device, &loss)?;

    let plan = device.compile(&program)?;
    for step_number in 1..=step_count {
        plan.run();
        // Only a read waits for the device.
        if step_number % 100 == 0 {
            println!("step {step_number}: loss {:.3}", last_loss.read::<f32>()?[0]);
        }
    }

    let correct =
        measure_images(device, [&mnist.test], |[test]| vec![network.forward(&test.images).correct(&test.labels)])?;
    Ok(correct[0].iter().sum::<f32>() / mnist.test.count() as f32)
}

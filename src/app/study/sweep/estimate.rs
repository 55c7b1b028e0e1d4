//! Estimates the duration of experiments from their FLOP count and this device's matmul rate.

use super::Experiment;
use crate::Result;
use crate::data::{DataSettings, DataShape, LoadOptions};
use crate::models::System;
use crate::run::{count_forward_flops, load_data};
use crate::tensor::{DType, Device, Program};
use crate::train::Scheme;

/// The fraction of a large matmul's FLOP rate that a training step reaches.
const EFFICIENCY: f64 = 0.3;
/// The minimum time of a step, which is the latency of its chain of dispatches.
const SECONDS_PER_STEP: f64 = 3e-4;
/// The shader compilation time of a run.
const SECONDS_PER_RUN: f64 = 5.0;

/// Estimates the time to execute `runs` sequentially, to within about a factor of two.
pub fn estimate_seconds(device: &Device, runs: &[Vec<&Experiment>]) -> Result<f64> {
    let matrix_size = if device.target().is_software { 512 } else { 2048 };
    let (matrix, mut program) = (device.zeros(&[matrix_size, matrix_size], DType::F32)?, Program::default());
    program.keep(device, &matrix.matmul(&matrix))?;
    let plan = device.compile(&program)?;
    let flops_per_second =
        EFFICIENCY * plan.schedule().flops() as f64 / plan.time(1).and_then(|_| plan.time(10))?.as_secs_f64().max(1e-6);

    let (mut seconds, mut data_sets): (_, Vec<(&DataSettings, DataShape, usize)>) = (0.0, Vec::new());
    for experiment in runs.iter().map(|experiments| experiments[0]) {
        let (config, train) = (&experiment.config, &experiment.config.train);
        if !data_sets.iter().any(|(settings, ..)| **settings == config.data) {
            let data = load_data(&config.data, &LoadOptions { uses_labels: false, ..LoadOptions::default() })?;
            data_sets.push((&config.data, data.shape, data.test.count()));
        }
        let &(_, shape, image_count) =
            data_sets.iter().find(|(settings, ..)| **settings == config.data).expect("it was added");
        let [encoder_flops, receiver_flops] =
            count_forward_flops(device, &System::new(device, &config.to_system_settings(), shape, 0)?)?
                .map(|flops| flops as f64);

        // A backward pass costs two forward passes.
        let (kappa, forward_backward_flops) = (train.kappa as f64, 3.0 * (encoder_flops + receiver_flops));
        let cycle_flops = match train.scheme {
            Scheme::Trirl => {
                kappa * (encoder_flops + 3.0 * receiver_flops) + train.inner_steps as f64 * forward_backward_flops
            }
            _ => (kappa + 1.0) * forward_backward_flops,
        };
        let cycles = if experiment.needs_training() { train.cycles as f64 } else { 0.0 };
        let test_image_count = image_count.min(experiment.eval.limit.map_or(usize::MAX, usize::from)) as f64;
        let flops = cycles * train.batch as f64 * cycle_flops
            + test_image_count * (encoder_flops + experiment.eval.snr.len() as f64 * receiver_flops);
        seconds += (flops / flops_per_second).max(cycles * (kappa + train.inner_steps as f64) * SECONDS_PER_STEP)
            + SECONDS_PER_RUN;
    }
    Ok(seconds)
}

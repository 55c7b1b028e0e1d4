//! A training step of the GPT in examples/gpt.rs, such as `gpt step context=256 width=384 heads=6`.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::check::Timer;
use crate::study::bench::timing::create_host_timer;
use crate::tensor::{Device, Plan, State};
use crate::{Error, Result};

#[expect(dead_code, reason = "only the model and its training step are timed")]
mod example {
    use crate as semcast;
    include!("../../../../../examples/gpt.rs");
}

/// The number of positions at which a training sequence can start.
const START_COUNT: usize = 1 << 16;

pub struct GptStep {
    config: example::Config,
    vocabulary_size: usize,
}

impl GptStep {
    /// Each of `options` is `key=value`. The defaults are the example's.
    pub fn parse<'a>(options: impl Iterator<Item = &'a str>) -> Result<Self> {
        let (mut config, mut vocabulary_size) = (example::CONFIG, 128);
        let reject =
            |expected: &str, actual: &str| Error::Setting(format!("gpt step: expected {expected}, got {actual}"));
        for option in options {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            let (size, max_size) = match key {
                "batch" => (&mut config.batch_size, 1 << 16),
                "context" => (&mut config.context_length, 8192),
                "width" => (&mut config.width, 1 << 14),
                "heads" => (&mut config.head_count, 1 << 10),
                "layers" => (&mut config.layer_count, 128),
                "vocabulary" => (&mut vocabulary_size, 1 << 20),
                _ => return Err(reject("batch, context, width, heads, layers or vocabulary", &format!("`{key}`"))),
            };
            let value = value.parse().ok().filter(|value| (1..=max_size).contains(value));
            *size =
                value.ok_or_else(|| reject(&format!("{key}=N with N from 1 to {max_size}"), &format!("`{option}`")))?;
        }
        let example::Config { width, head_count, .. } = config;
        if !width.is_multiple_of(head_count) || width / head_count > 256 {
            let actual = format!("width={width} heads={head_count}");
            return Err(reject("heads to divide width into at most 256 channels each", &actual));
        }
        Ok(Self { config, vocabulary_size })
    }

    /// The step's plan, and the state that receives its loss.
    pub fn compile(&self, device: &Device) -> Result<(Plan, State)> {
        let gpt = example::build_gpt(device, self.config, self.vocabulary_size)?;
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let tokens =
            (0..START_COUNT + self.config.context_length).map(|_| random.random_range(0..self.vocabulary_size as u32));
        let (program, loss) = example::build_training_step(device, &gpt, self.config, &Vec::from_iter(tokens))?;
        Ok((device.compile(&program)?, loss))
    }

    pub fn run_timer<T>(&self, device: &Device, measure: impl FnOnce(&mut Timer) -> Result<T>) -> Result<T> {
        let (plan, loss) = self.compile(device)?;
        let result = measure(&mut create_host_timer(|run_count| {
            (0..run_count).for_each(|_| plan.run());
            device.gpu().synchronize()
        })?)?;
        let loss = loss.read::<f32>()?[0];
        if !loss.is_finite() {
            return Err(Error::Numbers(format!("gpt step: expected a finite loss, got {loss}")));
        }
        Ok(result)
    }
}

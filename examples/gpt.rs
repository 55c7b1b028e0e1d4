// A character-level GPT: trains on a text file, and then writes text in its style.
//
// cargo run --release --example gpt [-- FILE]
//
// Without FILE, it reads this repository's README.md and docs/*.md.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use semcast::nn::{
    Adam, Embedding, Forward, Init, LayerNorm, Linear, Network, Parameters, StepSize, chain_layers, cosine_schedule,
};
use semcast::tensor::{Device, Program, Random, State, Tensor};
use semcast::{Error, Result};

/// The sizes of the model and of a batch.
#[derive(Clone, Copy)]
pub struct Config {
    pub batch_size: usize,
    pub context_length: usize,
    pub width: usize,
    pub head_count: usize,
    pub layer_count: usize,
}

/// Small enough to train on a software adapter. On a GPU, raise these sizes and `STEP_COUNT`.
pub const CONFIG: Config = Config { batch_size: 16, context_length: 32, width: 64, head_count: 4, layer_count: 2 };
const STEP_COUNT: usize = 600;
const LEARNING_RATE: f32 = 6e-3;
const SAMPLE_LENGTH: usize = 500;
const TEMPERATURE: f32 = 0.7;

/// A pre-norm transformer block over `[batch, length, width]`.
fn build_block(parameters: &mut Parameters, name: &str, Config { width, head_count, .. }: Config) -> Result<Forward> {
    let attention_norm = LayerNorm::new(parameters, &format!("{name}.attention_norm"), width)?;
    let qkv = Linear::new(parameters, &format!("{name}.qkv"), width, 3 * width)?;
    let projection = Linear::new(parameters, &format!("{name}.projection"), width, width)?;
    let mlp_norm = LayerNorm::new(parameters, &format!("{name}.mlp_norm"), width)?;
    let mlp_input = Linear::new(parameters, &format!("{name}.mlp_input"), width, 4 * width)?;
    let mlp_output = Linear::new(parameters, &format!("{name}.mlp_output"), 4 * width, width)?;
    Ok(Box::new(move |x| {
        // Views copy nothing: the attention kernel reads each head straight from the projection's output.
        let [batch, length, _] = x.dims();
        let heads =
            qkv.forward(&attention_norm.forward(x)).reshape(&[batch, length, 3, head_count, width / head_count]);
        let [query, key, value] = [0, 1, 2].map(|index| heads.select_index(2, index).permute(&[0, 2, 1, 3]));
        let attended = query.scaled_dot_product_attention(&key, &value, true);
        let x = x + projection.forward(&attended.permute(&[0, 2, 1, 3]).reshape(x.shape()));
        &x + mlp_output.forward(&mlp_input.forward(&mlp_norm.forward(&x)).gelu())
    }))
}

/// Maps `[batch, length]` tokens to `[batch * length, vocabulary_size]` logits for the token after each.
pub fn build_gpt(device: &Device, config: Config, vocabulary_size: usize) -> Result<Network> {
    Network::new(device, "gpt", 0, |parameters| {
        let mut add_embedding =
            |name, count| Embedding::with_init(parameters, name, [count, config.width], Init::Normal(0.3));
        let token_embedding = add_embedding("token_embedding", vocabulary_size)?;
        let position_embedding = add_embedding("position_embedding", config.context_length)?;
        let blocks = (0..config.layer_count).map(|index| build_block(parameters, &format!("blocks.{index}"), config));
        let blocks = chain_layers(blocks.collect::<Result<_>>()?);
        let norm = LayerNorm::new(parameters, "norm", config.width)?;
        let head = Linear::new(parameters, "head", config.width, vocabulary_size)?;
        Ok(Box::new(move |tokens| {
            let x = token_embedding.forward(tokens) + position_embedding.forward(&Tensor::arange(&tokens.shape()[1..]));
            head.forward(&norm.forward(&blocks(&x))).reshape(&[tokens.elements(), vocabulary_size])
        }))
    })
}

/// The mean cross-entropy of predicting each token of `[batch, length + 1]` sequences from the tokens before it.
pub fn compute_loss(gpt: &Network, sequences: &Tensor) -> Tensor {
    let length = sequences.shape()[1] - 1;
    let (inputs, targets) = (sequences.slice(1, 0..length), sequences.slice(1, 1..length + 1));
    gpt.forward(&inputs).cross_entropy(&targets.reshape(&[targets.elements()])).mean()
}

/// A program for one AdamW step on random sequences of `tokens`, and the state that receives its loss.
pub fn build_training_step(device: &Device, gpt: &Network, config: Config, tokens: &[u32]) -> Result<(Program, State)> {
    // The batch and the learning rate follow from a counter on the device, so a step needs nothing from the host.
    let step = device.state(&[], &[0u32])?;
    let starts =
        Random::new(&0u32.into(), &step).randint(tokens.len() - config.context_length, &[config.batch_size, 1]);
    let text = device.state(&[tokens.len()], tokens)?;
    let loss = compute_loss(gpt, &text.gather(&(starts + Tensor::arange(&[config.context_length + 1]))));
    let rate = cosine_schedule(&step, STEP_COUNT, 20) * LEARNING_RATE;

    let (mut program, step_size) = (Program::default(), StepSize { rate, weight_decay: 0.1, clip_norm: 1.0 });
    Adam::new(device, gpt)?.step(&mut program, &loss.gradients(&gpt.tensors()), &step_size);
    program.set(&step, step.tensor() + 1u32);
    program.keep(device, &loss).map(|loss| (program, loss))
}

/// Samples `count` tokens, one at a time, after a `prompt` that fills the context.
pub fn generate_tokens(device: &Device, gpt: &Network, prompt: &[u32], count: usize) -> Result<Vec<u32>> {
    let (context, step) = (device.state(&[1, prompt.len()], prompt)?, device.state(&[], &[0u32])?);
    let logits = gpt.forward(&context).select_index(0, prompt.len() - 1) / TEMPERATURE;
    // The Gumbel-max trick: with this noise, the index of the maximum is a sample from the softmax of the logits.
    let noise = -(-Random::new(&1u32.into(), &step).uniform(logits.shape()).ln()).maximum(1e-7).ln();
    let mut program = Program::default();
    let next_token = program.keep(device, &(logits + noise).argmax())?;
    program.set(&step, step.tensor() + 1u32);

    let (plan, mut tokens) = (device.compile(&program)?, prompt.to_vec());
    for start in 0..count {
        context.write(&tokens[start..]);
        plan.run();
        tokens.extend(next_token.read::<u32>()?);
    }
    Ok(tokens.split_off(prompt.len()))
}

/// The lowest loss, in nats, of any model that sees only the previous token.
pub fn compute_bigram_entropy(tokens: &[u32]) -> f64 {
    let (mut pair_counts, mut first_counts) = (HashMap::new(), HashMap::new());
    for pair in tokens.windows(2) {
        *pair_counts.entry(pair).or_insert(0f64) += 1.0;
        *first_counts.entry(pair[0]).or_insert(0f64) += 1.0;
    }
    let surprisals = tokens.windows(2).map(|pair| (first_counts[&pair[0]] / pair_counts[pair]).ln());
    surprisals.sum::<f64>() / (tokens.len() - 1) as f64
}

/// Reads the file at `path`, or else this repository's manual. The text must hold one training sequence.
pub fn read_text(path: Option<PathBuf>) -> Result<String> {
    let to_error = |path: &Path, error| Error::Setting(format!("cannot read {}: {error}", path.display()));
    let read_file = |path: &Path| std::fs::read_to_string(path).map_err(|error| to_error(path, error));
    let Some(path) = path else {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
        let paths = docs.read_dir().map_err(|error| to_error(&docs, error))?.flatten().map(|entry| entry.path());
        let paths = BTreeSet::from_iter(paths.chain([docs.with_file_name("README.md")]));
        return paths
            .iter()
            .filter(|path| path.extension() == Some("md".as_ref()))
            .map(|path| read_file(path))
            .collect();
    };
    let (text, min_length) = (read_file(&path)?, CONFIG.context_length + 1);
    match text.chars().count() {
        length if length >= min_length => Ok(text),
        length => {
            Err(Error::Setting(format!("{}: expected at least {min_length} characters, got {length}", path.display())))
        }
    }
}

fn train_and_sample() -> Result<()> {
    let text = read_text(std::env::args_os().nth(1).map(PathBuf::from))?;
    let vocabulary = Vec::from_iter(BTreeSet::from_iter(text.chars()));
    let tokens = Vec::from_iter(text.chars().map(|character| vocabulary.partition_point(|&c| c < character) as u32));
    println!("{} characters, {} distinct", tokens.len(), vocabulary.len());
    println!("bigram entropy: {:.3} nats", compute_bigram_entropy(&tokens));

    let device = Device::open(None)?;
    let gpt = build_gpt(&device, CONFIG, vocabulary.len())?;
    let (program, loss) = build_training_step(&device, &gpt, CONFIG, &tokens)?;
    let plan = device.compile(&program)?;
    for first_step in (1..=STEP_COUNT).step_by(100) {
        let mut loss_sum = 0.0;
        for _ in 0..100 {
            plan.run();
            loss_sum += loss.read::<f32>()?[0];
        }
        println!("steps {first_step} to {}: mean loss {:.3}", first_step + 99, loss_sum / 100.0);
    }

    let sample = generate_tokens(&device, &gpt, &tokens[..CONFIG.context_length], SAMPLE_LENGTH)?;
    println!("\n{}", String::from_iter(sample.iter().map(|&token| vocabulary[token as usize])));
    Ok(())
}

fn main() -> ExitCode {
    train_and_sample()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

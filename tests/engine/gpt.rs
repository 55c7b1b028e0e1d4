//! The GPT of examples/gpt.rs against PyTorch, and the operations that it needs at the limits of their ranges.

#[expect(dead_code, reason = "its main function is not called")]
#[path = "../../examples/gpt.rs"]
mod example;

use example::Config;
use semcast::check::Suite;
use semcast::kernels::Target;
use semcast::nn::{Adam, StepSize};
use semcast::tensor::{DType, Program, Random, Schedule, Tensor};

use crate::common::{Fixture, assert_close, open_device};

#[test]
fn the_loss_and_every_gradient_match_pytorch_over_three_steps() {
    let (device, fixture) = (open_device(), Fixture::open("gpt"));
    let config = Config { batch_size: 4, context_length: 37, width: 12, head_count: 2, layer_count: 2 };
    let gpt = example::build_gpt(&device, config, 11).unwrap();
    assert_eq!(gpt.parameters.len(), fixture.list_names().iter().filter(|name| name.starts_with("initial.")).count());
    for parameter in &gpt.parameters {
        parameter.import(&fixture.get_values(&format!("initial.{}", parameter.name)));
    }

    let sequences = device.zeros(&[config.batch_size, config.context_length + 1], DType::U32).unwrap();
    let loss = example::compute_loss(&gpt, &sequences);
    let (mut program, gradients) = (Program::default(), loss.gradients(&gpt.tensors()));
    let step_size = StepSize { rate: 6e-3f32.into(), weight_decay: 0.1, clip_norm: 0.1 };
    Adam::new(&device, &gpt).unwrap().step(&mut program, &gradients, &step_size);
    let names = gpt.parameters.iter().map(|parameter| format!("gradient.{}", parameter.name)).chain(["loss".into()]);
    let states = gradients.iter().chain([&loss]).map(|tensor| program.keep(&device, tensor).unwrap());
    let results = Vec::from_iter(names.zip(states));
    let plan = device.compile(&program).unwrap();
    for step in 0..3 {
        sequences.write::<u32>(&bytemuck::pod_collect_to_vec(fixture.get_bytes(&format!("step{step}.sequences"))));
        plan.run();
        for (name, state) in &results {
            let name = format!("step{step}.{name}");
            assert_close(&name, &state.read().unwrap(), &fixture.get_values(&name), 1e-4);
        }
    }
}

#[test]
fn the_example_learns_and_samples_a_sequence_that_no_bigram_model_can() {
    const PERIOD: [u32; 4] = [0, 1, 0, 2];
    let (device, tokens) = (open_device(), PERIOD.repeat(50));
    let bigram_entropy = example::compute_bigram_entropy(&tokens);
    assert!((bigram_entropy - 2f64.ln() * 100.0 / 199.0).abs() < 1e-9, "{bigram_entropy}");

    let config = Config { batch_size: 8, context_length: 16, width: 16, head_count: 2, layer_count: 1 };
    let gpt = example::build_gpt(&device, config, 3).unwrap();
    let (program, loss) = example::build_training_step(&device, &gpt, config, &tokens).unwrap();
    let plan = device.compile(&program).unwrap();
    (0..300).for_each(|_| plan.run());
    let loss = f64::from(loss.read::<f32>().unwrap()[0]);
    assert!(loss < bigram_entropy / 4.0, "{loss}");
    assert_eq!(example::generate_tokens(&device, &gpt, &tokens[..16], 12).unwrap(), tokens[16..28]);
}

#[test]
fn the_example_reads_the_manual_and_rejects_a_missing_empty_or_short_file() {
    assert!(example::read_text(None).unwrap().starts_with(include_str!("../../README.md")));
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("text.txt");
    let read_error = || example::read_text(Some(path.clone())).unwrap_err().to_string();
    assert!(read_error().contains("cannot read") && read_error().contains("text.txt"));
    for length in [0, 32] {
        std::fs::write(&path, "é".repeat(length)).unwrap();
        assert!(read_error().ends_with(&format!("text.txt: expected at least 33 characters, got {length}")));
    }
}

/// The check cases run only the tiles that this adapter selects, at short lengths and small vocabularies.
#[test]
fn attention_and_embedding_match_their_references_in_each_tile_and_at_large_sizes() {
    let (device, suite) = (open_device(), Suite::built_in());
    for (operation, shape, software) in [
        ("causal-attention", "1x1x1024x16", true),
        ("causal-attention", "1x1x1021x10", false),
        ("causal-attention", "1x1x130x128", false),
        ("causal-attention", "3x1x2x1", true),
        ("embedding", "70001x66000x3", true),
    ] {
        let case = suite.build_benchmark(operation, shape).unwrap().unwrap();
        let outcome = case.check(&device, Target { is_software: software, ..*device.target() }).unwrap();
        assert!(outcome.passed, "{}: {outcome}", case.name);
    }
}

#[test]
fn attention_never_stores_the_score_matrix() {
    let case = Suite::built_in().build_benchmark("causal-attention", "1x1x1024x16").unwrap().unwrap();
    let schedule = Schedule::new(&case.build_program(&open_device(), true).unwrap(), &Target::default());
    assert!(schedule.scratch_bytes() < 1024 * 1024);
}

#[test]
fn one_attention_can_be_differentiated_for_two_losses() {
    let device = open_device();
    let x = device.state(&[3, 2], &[0.5f32, -1.0, 0.25, 2.0, -0.5, 1.0]).unwrap();
    let loss = x.scaled_dot_product_attention(&x, &x, true).square().sum();
    let gradients = [loss.clone(), &loss * 2.0].map(|loss| loss.gradients(&[x.tensor()]).remove(0));
    let gradients = device.evaluate(&gradients).unwrap();
    assert!(gradients[0].iter().all(|gradient| gradient.abs() > 0.0));
    assert_close(
        "the second gradient",
        &gradients[1],
        &Vec::from_iter(gradients[0].iter().map(|value| 2.0 * value)),
        1e-6,
    );
}

#[test]
fn an_embedding_index_out_of_range_gives_nan_and_no_gradient() {
    let device = open_device();
    let weight = device.state(&[2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    // The offset of row 2^31 wraps around to 0.
    let rows = device.state(&[5], &[1u32, 1, 2, 1 << 31, u32::MAX]).unwrap().embedding(&weight);
    let results = device.evaluate(&[rows.sum().gradients(&[weight.tensor()]).remove(0), rows]).unwrap();
    assert_eq!(results[0], [0.0, 0.0, 2.0, 2.0]);
    assert_eq!(results[1][..4], [3.0, 4.0, 3.0, 4.0]);
    assert!(results[1][4..].iter().all(|value| value.is_nan()), "{results:?}");
}

#[test]
fn dropout_keeps_everything_at_probability_zero_and_nothing_at_one() {
    let (ones, random) = (Tensor::full(&[64], 1f32), Random::new(&0u32.into(), &0u32.into()));
    let results = open_device().evaluate(&[0.0, 1.0].map(|probability| ones.dropout(probability, &random))).unwrap();
    assert_eq!(results, [[1.0; 64], [0.0; 64]]);
}

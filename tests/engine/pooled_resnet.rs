//! A ResNet with pooling and grouped convolutions against PyTorch, and the edge cases of its operations.
//! `reference/make_pooled_resnet_fixture.py` writes the fixture.

use std::panic::{AssertUnwindSafe, catch_unwind};

use semcast::Result;
use semcast::check::Suite;
use semcast::kernels::{Target, Vendor};
use semcast::nn::{Adam, BatchNorm, Conv, Forward, Linear, Network, Parameters, StepSize};
use semcast::tensor::{DType, Program, Schedule, Tensor, gradients};

use crate::common::{Fixture, assert_close, open_device};

const TOLERANCE: f64 = 1e-4;

fn build_resnet(parameters: &mut Parameters) -> Result<Forward> {
    let stem = Conv::grouped(parameters, "stem", [3, 12], [3, 1], 1, false)?;
    let stem_norm = BatchNorm::new(parameters, "stem_norm", 12)?;
    let grouped = Conv::grouped(parameters, "grouped", [12, 12], [3, 1], 3, false)?;
    let grouped_norm = BatchNorm::new(parameters, "grouped_norm", 12)?;
    let depthwise = Conv::grouped(parameters, "depthwise", [12, 24], [3, 2], 12, true)?;
    let pointwise = Conv::grouped(parameters, "pointwise", [24, 12], [1, 1], 1, false)?;
    let pointwise_norm = BatchNorm::new(parameters, "pointwise_norm", 12)?;
    let head = Linear::from_image(parameters, "head", [2, 2, 12], 5)?;
    Ok(Box::new(move |images| {
        let x = stem_norm.forward(&stem.forward(images)).relu().max_pool2d(3, 2, 1);
        let x = (&x + grouped_norm.forward(&grouped.forward(&x))).relu();
        let residual = pointwise_norm.forward(&pointwise.forward(&depthwise.forward(&x).relu()));
        let x = (x.avg_pool2d(3, 2, 1) + residual).relu();
        head.forward(&x.avg_pool2d(2, 2, 1).flatten())
    }))
}

#[test]
fn the_loss_and_every_gradient_match_pytorch_over_three_steps() {
    let (device, fixture) = (open_device(), Fixture::open("pooled-resnet"));
    let network = Network::new(&device, "resnet", 0, build_resnet).unwrap();
    let (images, labels) = (fixture.upload_tensor(&device, "0.images"), device.zeros(&[4], DType::U32).unwrap());

    let mut program = Program::default();
    let loss = network.forward_training(&images, &mut program).cross_entropy(&labels).mean();
    let gradients = loss.gradients(&network.tensors());
    let mut gradient_states = Vec::new();
    for (parameter, gradient) in network.parameters.iter().zip(&gradients) {
        parameter.import(&fixture.get_values(&parameter.name));
        let named_state = parameter.zeros_like(&device, format!("{}.gradient", parameter.name)).unwrap();
        program.set(&named_state.state, gradient.clone());
        gradient_states.push(named_state);
    }
    let step_size = StepSize { rate: 0.01f32.into(), weight_decay: 0.0, clip_norm: 0.0 };
    Adam::new(&device, &network).unwrap().step(&mut program, &gradients, &step_size);
    let loss = program.keep(&device, &loss).unwrap();
    let plan = device.compile(&program).unwrap();

    for step in 0..3 {
        let read_fixture = |name: &str| fixture.get_values(&format!("{step}.{name}"));
        images.write(&read_fixture("images"));
        labels.write(&Vec::from_iter(read_fixture("labels").into_iter().map(|label| label as u32)));
        plan.run();
        assert_close(&format!("loss at step {step}"), &loss.read().unwrap(), &read_fixture("loss"), TOLERANCE);
        for gradient in &gradient_states {
            let description = format!("{} at step {step}", gradient.name);
            assert_close(&description, &gradient.export().unwrap(), &read_fixture(&gradient.name), TOLERANCE);
        }
    }
}

#[test]
fn max_pooling_selects_the_first_maximum_propagates_nan_and_ignores_padding() {
    let device = open_device();
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let windows = [[-3.0, -1.0, -1.0, -2.0], [1.0, nan, infinity, 2.0], [-infinity; 4], [nan, 5.0, nan, 1.0]];
    // Each window is one image in the scalar kernel, and one channel in the vector kernel.
    let scalar_input = device.state(&[4, 2, 2, 1], windows.as_flattened()).unwrap();
    for images in [scalar_input.tensor(), scalar_input.permute(&[3, 1, 2, 0])] {
        let output = images.max_pool2d(3, 2, 1);
        let gradient = output.sum().gradients(&[scalar_input.tensor()]).remove(0);
        let results = device.evaluate(&[output, gradient]).unwrap();
        assert_eq!(format!("{:?}", results[0]), "[-1.0, NaN, -inf, NaN]");
        let expected = [1, 1, 0, 2].map(|argmax| [0, 1, 2, 3].map(|tap| f32::from(tap == argmax)));
        assert_eq!(results[1], expected.as_flattened());
    }
}

#[test]
fn other_windows_and_group_sizes_match_their_references() {
    let (device, suite) = (open_device(), Suite::built_in());
    for (operation, shape) in [
        ("max-pool", "2x8x7x4x5x3"),
        ("max-pool", "1x8x7x3x1x3"),
        ("max-pool", "1x91x91x1x91x91"),
        ("avg-pool", "1x8x7x3x2x3"),
        ("avg-pool", "1x10x9x2x9x1"),
        ("conv-grouped", "2x5x6x6x9x3x2x3"),
        ("conv-grouped", "1x5x4x2x22x3x1x2"),
        ("conv-grouped", "2x6x6x16x32x3x2x2"),
        ("bmm", "2x12x8x600"),
        ("strided-slice", "3x5x4x9"),
    ] {
        let case = suite.build_benchmark(operation, shape).unwrap().unwrap();
        let outcome = case.check(&device, Target { is_software: false, ..*device.target() }).unwrap();
        assert!(outcome.passed, "{}: {outcome}", case.name);
    }
}

#[test]
fn each_pass_is_one_dispatch_and_only_wide_groups_use_a_matmul_tile() {
    let device = open_device();
    let create_zeros = |shape: &[usize]| device.zeros(shape, DType::F32).unwrap().tensor();
    let (images, matrices) = (create_zeros(&[2, 8, 8, 32]), create_zeros(&[5, 24, 24]));
    let (grouped_filter, depthwise_filter) = (create_zeros(&[32, 3, 3, 8]), create_zeros(&[32, 3, 3, 1]));
    let other_matrices = create_zeros(matrices.shape());
    for (output, inputs, is_tiled) in [
        (matrices.bmm(&other_matrices), vec![&matrices, &other_matrices], true),
        (images.grouped_conv2d(&grouped_filter, 2, 1, 4), vec![&images, &grouped_filter], true),
        (images.grouped_conv2d(&depthwise_filter, 2, 1, 32), vec![&images, &depthwise_filter], false),
        (images.avg_pool2d(3, 1, 1), vec![&images], false),
        (images.slice_with_step(1, 0..8, 2), vec![&images], false),
    ] {
        let inputs = Vec::from_iter(inputs.into_iter().cloned());
        let input_gradients = gradients(&[(output.clone(), create_zeros(output.shape()))], &inputs);
        for (pass, result) in [output].iter().chain(&input_gradients).enumerate() {
            let mut program = Program::default();
            program.keep(&device, result).unwrap();
            let schedule = Schedule::new(&program, &Target::for_vendor(Vendor::Intel));
            let names = Vec::from_iter(schedule.shaders().map(|(name, _)| name.to_owned()));
            // The depthwise filter's gradient is a transposed view of its sum, so copying it to a state is a dispatch.
            let copy_count = usize::from(!is_tiled && pass == 2);
            assert_eq!(names.len(), 1 + copy_count, "pass {pass}: {names:?}");
            assert_eq!(names[0].contains("staged"), is_tiled, "pass {pass}: {names:?}");
        }
    }
}

#[test]
fn invalid_arguments_are_reported_with_their_expected_values() {
    let create_ones = |shape: &[usize]| Tensor::full(shape, 1f32);
    let (images, matrices) = (create_ones(&[1, 4, 4, 6]), create_ones(&[2, 3, 3]));
    let operations: [(&str, &dyn Fn() -> Tensor); 9] = [
        ("expected padding <= 1, got 2", &|| images.max_pool2d(3, 1, 2)),
        ("kernel_size in 1..=4", &|| images.avg_pool2d(5, 1, 0)),
        ("got stride 0", &|| images.max_pool2d(2, 0, 0)),
        ("to divide [6, 4] channels, got 3", &|| images.grouped_conv2d(&create_ones(&[4, 3, 3, 2]), 1, 1, 3)),
        ("to divide [6, 4] channels, got 0", &|| images.grouped_conv2d(&create_ones(&[4, 3, 3, 2]), 1, 1, 0)),
        ("expected filter shape [4, 3, 3, 3]", &|| images.grouped_conv2d(&create_ones(&[4, 3, 3, 6]), 1, 1, 2)),
        ("expected equal batch sizes, got 2 and 1", &|| matrices.bmm(&create_ones(&[1, 3, 3]))),
        ("expected equal inner sizes, got 3 and 4", &|| matrices.bmm(&create_ones(&[2, 4, 3]))),
        ("expected step >= 1", &|| images.slice_with_step(1, 0..4, 0)),
    ];
    for (expected, operation) in operations {
        let payload = catch_unwind(AssertUnwindSafe(operation)).err().expect(expected);
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied()).unwrap();
        assert!(message.contains(expected), "{message}");
    }
    let network: Result<Network> = Network::new(&open_device(), "net", 0, |parameters| {
        let conv = Conv::grouped(parameters, "conv", [6, 4], [3, 1], 3, true)?;
        Ok(Box::new(move |images| conv.forward(images)))
    });
    assert!(network.err().unwrap().to_string().contains("conv: expected groups to divide [6, 4] channels, got 3"));
}

//! Matmuls in f16, and loss scaling.

use semcast::kernels::Target;
use semcast::nn::{Adam, Init, Layout, Linear, LossScale, Network, StepSize};
use semcast::tensor::{Device, Program, Tensor};

use crate::common::{assert_close, open_f16_device};

#[test]
fn operands_are_rounded_but_sums_are_not() {
    let Some(device) = open_f16_device() else { return };
    let ones = device.state(&[4099, 1], &[1f32; 4099]).unwrap();
    let rows = [[1.0001f32; 4099], [70_000.0; 4099]].concat();
    let sums = device.evaluate(&[device.state(&[2, 4099], &rows).unwrap().matmul(&ones)]).unwrap().concat();
    // An f16 sum would stop growing at 2,048.
    assert_eq!(sums, [4099.0, f32::INFINITY]);
}

#[test]
fn a_result_that_only_matmuls_read_takes_half_the_memory_and_gives_the_same_bits() {
    let Some(device) = open_f16_device() else { return };
    let values: Vec<_> = (0..33 * 33).map(|index| (index as f32).sin()).collect();
    let matrix = device.state(&[33, 33], &values).unwrap();
    let run_plan = |is_also_read_as_f32: bool| {
        let (hidden, mut program) = (matrix.matmul(&matrix).tanh(), Program::default());
        let result = program.keep(&device, &hidden.permute(&[1, 0]).matmul(&matrix)).unwrap();
        if is_also_read_as_f32 {
            program.keep(&device, &hidden.permute(&[1, 0])).unwrap();
        }
        let plan = device.compile(&program).unwrap();
        plan.run();
        (plan.schedule().scratch_bytes(), result.read::<f32>().unwrap())
    };
    let ((f16_bytes, f16_result), (f32_bytes, f32_result)) = (run_plan(false), run_plan(true));
    assert_eq!((f16_bytes, f32_bytes), (33 * 33 * 2 + 2, 33 * 33 * 4));
    assert_eq!(f16_result, f32_result);
}

/// On matrix units, the weight and the hidden values are each stored in both precisions.
#[test]
fn copies_in_f16_give_the_gradients_of_rounding_at_each_load() {
    let Some(device) = open_f16_device() else { return };
    let network: Network = Network::new(&device, "residual", 0, |parameters| {
        let layer = Linear::new(parameters, "layer", 72, 72)?;
        Ok(Box::new(move |input| layer.forward(&input.tanh()) + input.tanh()))
    })
    .unwrap();
    let input = device.state(&[68, 72], &Vec::from_iter((0..68 * 72).map(|index| (index as f32).sin()))).unwrap();
    let gradients =
        network.forward(&input).square().sum().gradients(&[network.tensors(), vec![input.tensor()]].concat());
    let [with_copies, without_copies] = [device.target().matrix_units, None].map(|matrix_units| {
        device
            .with_target(Target { is_software: false, matrix_units, ..*device.target() })
            .evaluate(&gradients)
            .unwrap()
    });
    for (actual, expected) in with_copies.iter().zip(&without_copies) {
        assert_close("a gradient", actual, expected, 1e-3);
    }
}

/// Minimises `slope` times the sum of a 1x2 weight, computed by a matmul. Returns the weight, its first moment and the
/// loss scale.
fn train_with_loss_scale(device: &Device, slope: f32, step_count: usize) -> [Vec<f32>; 3] {
    let network: Network = Network::new(device, "line", 0, |parameters| {
        let weight = parameters.add("weight", Layout::identity(&[1, 2]), Init::Constant(1.0))?;
        Ok(Box::new(move |input| input.linear(&weight)))
    })
    .unwrap();
    let (adam, scale) = (Adam::new(device, &network).unwrap(), LossScale::new(device, "scale").unwrap());
    let output = network.forward(&Tensor::full(&[1, 2], 1f32));
    let gradients = scale.gradients(&[(output, Tensor::full(&[1, 1], slope))], &network.tensors());
    let (mut program, size) = (Program::default(), StepSize { rate: 0.5f32.into(), weight_decay: 0.0, clip_norm: 0.0 });
    let skipped = adam.step_unless_overflowed(&adam, &mut program, &gradients, &size);
    scale.update(&mut program, &skipped);
    let plan = device.compile(&program).unwrap();
    (0..step_count).for_each(|_| plan.run());
    [&network.parameters[0], &adam.list_states()[0], &scale.list_states()[0]].map(|named| named.export().unwrap())
}

#[test]
fn an_overflow_skips_the_step_and_halves_the_scale() {
    let Some(device) = open_f16_device() else { return };
    // 3 x 65,536 and 3 x 32,768 are both too large for an f16.
    assert_eq!(train_with_loss_scale(&device, 3.0, 2), [vec![1.0; 2], vec![0.0; 2], vec![16_384.0]]);
    let [weight, first_moment, scale] = train_with_loss_scale(&device, 3.0, 3);
    assert_close("Adam's first step", &[weight, first_moment, scale].concat(), &[0.5, 0.5, 0.3, 0.3, 16_384.0], 1e-9);
}

#[test]
fn a_gradient_too_small_for_f16_is_preserved_and_the_scale_grows() {
    let Some(device) = open_f16_device() else { return };
    assert_close("the first moment", &train_with_loss_scale(&device, 1e-8, 1)[1], &[1e-9; 2], 1e-3);
    assert_eq!(
        [train_with_loss_scale(&device, 1e-8, 999)[2][0], train_with_loss_scale(&device, 1e-8, 1000)[2][0]],
        [65_536.0, 131_072.0]
    );
}

//! ResNet-20, and with it batch normalisation, against PyTorch. `reference/make_baseline_fixtures.py` wrote the fixture.

use semcast::data::DataShape;
use semcast::separate::build_classifier_network;
use semcast::tensor::Program;

use crate::common::{Fixture, assert_close, open_device};

#[test]
fn a_training_pass_and_then_an_evaluation_match_pytorch() {
    let (device, fixture) = (open_device(), Fixture::open("resnet20"));
    let network = build_classifier_network(&device, DataShape { image: [10, 10, 3], classes: 10 }).unwrap();
    for parameter in &network.parameters {
        let offset = f32::from(parameter.name.ends_with("norm.weight"));
        let compute_value =
            |i: u32| (((i * i).wrapping_mul(2_654_435_761) >> 16) as f32 / 32768.0 - 1.0) / 8.0 + offset;
        parameter.import(&Vec::from_iter((1..=parameter.state.elements() as u32).map(compute_value)));
    }
    let (images, labels) = (fixture.upload_tensor(&device, "images"), device.state(&[3], &[3u32, 0, 9]).unwrap());
    let mut program = Program::default();
    let loss = network.forward_training(&images, &mut program).cross_entropy(&labels).mean();
    let gradient_states: Vec<_> = network
        .parameters
        .iter()
        .map(|parameter| parameter.zeros_like(&device, parameter.name.clone()).unwrap())
        .collect();
    gradient_states
        .iter()
        .zip(loss.gradients(&network.tensors()))
        .for_each(|(target, gradient)| program.set(&target.state, gradient));
    let loss = program.keep(&device, &loss).unwrap();
    device.compile(&program).unwrap().run();

    assert_close("the loss", &loss.read().unwrap(), &fixture.get_values("loss"), 1e-5);
    for gradient in gradient_states {
        let sampled: Vec<f32> = gradient.export().unwrap().into_iter().step_by(97).collect();
        assert_close(&gradient.name, &sampled, &fixture.get_values(&gradient.name), 2e-3);
    }
    let evaluated = device.evaluate(&[network.forward(&images)]).unwrap();
    assert_close("the logits", &evaluated[0], &fixture.get_values("evaluated"), 1e-4);
}

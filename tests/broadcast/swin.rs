//! Swin's layers against torchvision's, and whole small networks against PyTorch.
//! `reference/make_swin_fixtures.py` wrote the fixtures.

use semcast::data::DataShape;
use semcast::kernels::Target;
use semcast::models::System;
use semcast::nn::{Forward, NamedState, Network, PatchMerging, SwinBlock, Windows};
use semcast::run::TensorFile;
use semcast::tensor::{Device, Program, Tensor};

use crate::common::{Fixture, assert_close, open_device, resolve_config};

fn assert_matches(
    device: &Device,
    fixture: &Fixture,
    name: &str,
    parameters: &[NamedState],
    forward: impl Fn(&Tensor) -> Tensor,
) {
    TensorFile::open(&fixture.path).unwrap().load_into(parameters).unwrap();
    let [input, probe] =
        ["input", "probe"].map(|suffix| fixture.upload_tensor(device, &format!("{name}.{suffix}")).tensor());
    let output = forward(&input);
    let inputs: Vec<_> = parameters.iter().map(|parameter| parameter.state.tensor()).chain([input]).collect();
    let mut gradients = (&output * probe).sum().gradients(&inputs);

    let mut program = Program::default();
    let activations = [("output", output), ("input.gradient", gradients.pop().unwrap())];
    let activations =
        activations.map(|(suffix, tensor)| (format!("{name}.{suffix}"), program.keep(device, &tensor).unwrap()));
    let mut parameter_gradients = Vec::new();
    for (parameter, gradient) in parameters.iter().zip(gradients) {
        parameter_gradients.push(parameter.zeros_like(device, format!("{}.gradient", parameter.name)).unwrap());
        program.set(&parameter_gradients.last().unwrap().state, gradient);
    }
    device.compile(&program).unwrap().run();

    let actual = activations.map(|(key, state)| (key, state.read().unwrap()));
    let actual = actual
        .into_iter()
        .chain(parameter_gradients.iter().map(|gradient| (gradient.name.clone(), gradient.export().unwrap())));
    let checked_count =
        actual.map(|(key, values)| assert_close(&key, &values, &fixture.get_values(&key), 1e-4)).count();
    let is_gradient_key = |key: &&String| key.starts_with(&format!("{name}.")) && key.ends_with(".gradient");
    assert_eq!(
        checked_count,
        1 + fixture.list_names().iter().filter(is_gradient_key).count(),
        "{name} lacks some of PyTorch's parameters"
    );
}

#[test]
fn blocks_and_patch_merging_match_torchvision() {
    let fixture = Fixture::open("swin-layers");
    // Attention has one kernel everywhere, so one block is enough for the other kernels of a GPU.
    let all_windows = [(2, 0), (2, 1), (4, 0), (4, 2), (8, 0), (8, 4)];
    for (device, windows) in
        [(open_device(), &all_windows[..]), (open_device().with_target(Target::default()), &[(4, 2)])]
    {
        let check_layer = |name: &str, build: &dyn Fn(&mut semcast::nn::Parameters) -> Forward| {
            let network = Network::new(&device, name, 0, |parameters| Ok(build(parameters))).unwrap();
            assert_matches(&device, &fixture, &format!("{name}.layer"), &network.parameters, |input| {
                network.forward(input)
            });
        };
        check_layer("merging", &|parameters| {
            let merging = PatchMerging::new(parameters, "layer", 5, 10).unwrap();
            Box::new(move |tokens| merging.forward(tokens))
        });
        for &(window_size, shift) in windows {
            check_layer(&format!("block-{window_size}-{shift}"), &|parameters| {
                let block = SwinBlock::new(
                    parameters,
                    "layer",
                    6,
                    Windows { size: window_size, head_count: 2, is_shifted: shift > 0 },
                )
                .unwrap();
                Box::new(move |tokens| block.forward(tokens))
            });
        }
    }
}

fn assert_networks_match(mapping: &str, image: [usize; 3]) {
    let (device, fixture) = (open_device(), Fixture::open(&format!("swin-{mapping}")));
    let settings = resolve_config("cifar10-paper", &fixture.get_settings()).to_system_settings();
    let system = System::new(&device, &settings, DataShape { image, classes: 10 }, 0).unwrap();
    assert_matches(&device, &fixture, "encoder", &system.encoder.parameters, |images| {
        let encoding = system.encoder.forward(images);
        Tensor::concat(&[encoding.mean, encoding.spread], 1)
    });
    for network in system.receivers.iter().map(|receiver| &receiver.network) {
        assert_matches(&device, &fixture, &network.name, &network.parameters, |received| network.forward(received));
    }
}

#[test]
fn the_papers_networks_match_pytorch() {
    assert_networks_match("dense", [16, 16, 3]);
}

#[test]
fn token_networks_match_pytorch_on_images_that_need_padding() {
    assert_networks_match("tokens", [13, 27, 3]);
}

#[test]
fn no_parameter_of_the_token_networks_depends_on_the_image_size() {
    let device = open_device();
    let list_shapes = |size: usize, bits: usize| -> Vec<Vec<usize>> {
        let settings = resolve_config("cifar10", &[format!("link.bits={bits}")]).to_system_settings();
        let system = System::new(&device, &settings, DataShape { image: [size, size, 3], classes: 10 }, 0).unwrap();
        system.parameters().iter().map(|parameter| parameter.file_shape().to_vec()).collect()
    };
    assert_eq!(list_shapes(32, 4992), list_shapes(64, 4 * 4992));
}

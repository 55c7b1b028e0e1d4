//! Optimisers, initialisers and saved networks.

use std::fs;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use semcast::Error;
use semcast::nn::{Adam, BatchNorm, Init, Layout, Network, Sgd, StepSize};
use semcast::tensor::{Device, Program, Tensor};

use crate::common::{assert_close, open_device};

/// The name, dtype, shape and data of a tensor in a file.
type StoredTensor<'a> = (&'a str, Dtype, &'a [usize], &'a [u8]);

/// An unnamed network with the given parameters, whose forward pass is the identity.
fn create_network(device: &Device, seed: u32, parameter_list: &[(&str, Layout, Init)]) -> Network {
    Network::new(device, "", seed, |parameters| {
        for (name, layout, init) in parameter_list {
            parameters.add(name, layout.clone(), *init)?;
        }
        Ok(Box::new(Tensor::clone))
    })
    .unwrap()
}

/// A network with the weight `[[1, -2]]` and the bias `[0.5]`.
fn create_linear_network(device: &Device) -> Network {
    let weight = ("weight", Layout::identity(&[1, 2]), Init::Constant(0.0));
    let network = create_network(device, 0, &[weight, ("bias", Layout::identity(&[1]), Init::Constant(0.5))]);
    network.parameters[0].import(&[1f32, -2.0]);
    network
}

fn read_values(network: &Network) -> Vec<f32> {
    network.list_states().iter().flat_map(|state| state.export().unwrap()).collect()
}

/// Takes five steps on the loss `(weight . [1, 2] + bias)^2`, with weight decay and clipping.
fn train(device: &Device, network: &Network, step: impl FnOnce(&mut Program, &[Tensor], &StepSize)) -> Vec<f32> {
    let (parameters, input) = (network.tensors(), device.state(&[1, 2], &[1f32, 2.0]).unwrap());
    let loss = (input.linear(&parameters[0]) + &parameters[1]).square().sum();
    let (mut program, size) =
        (Program::default(), StepSize { rate: 0.1f32.into(), weight_decay: 0.05, clip_norm: 3.0 });
    step(&mut program, &loss.gradients(&parameters), &size);
    let plan = device.compile(&program).unwrap();
    (0..5).for_each(|_| plan.run());
    read_values(network)
}

fn write_tensors(path: &Path, tensors: &[StoredTensor]) {
    let views = tensors
        .iter()
        .map(|&(name, dtype, shape, bytes)| (name, TensorView::new(dtype, shape.to_vec(), bytes).unwrap()));
    fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

/// The expected values are from `clip_grad_norm_` and `torch.optim.SGD`.
#[test]
fn sgd_matches_pytorch() {
    let device = open_device();
    let network = create_linear_network(&device);
    let sgd = Sgd::new(&device, &network, 0.9).unwrap();
    let values = train(&device, &network, |program, gradients, size| sgd.step(program, gradients, size));
    assert_close("the parameters", &values, &[1.668319, -0.40356767, 1.2007931], 1e-5);
    let names = Vec::from_iter(sgd.list_states().into_iter().map(|state| state.name));
    assert_eq!(names, ["sgd.weight.momentum_buffer", "sgd.bias.momentum_buffer"]);
}

/// The expected values are from `torch.optim.AdamW`, with no decay of the bias.
#[test]
fn adam_with_custom_betas_matches_pytorch() {
    let device = open_device();
    let network = create_linear_network(&device);
    let adam = Adam::new(&device, &network).unwrap().with_betas(0.5, 0.75).unwrap();
    // Clipping would make this gradient constant, and the betas would then have no effect.
    let values = train(&device, &network, |program, gradients, size| {
        adam.step(program, gradients, &StepSize { rate: size.rate.clone(), clip_norm: 0.0, ..*size })
    });
    assert_close("the parameters", &values, &[1.429382, -1.496364, 0.9589549], 1e-5);
}

#[test]
fn sgd_skips_a_step_whose_gradient_is_not_finite() {
    let device = open_device();
    let network = create_linear_network(&device);
    let (sgd, bias_gradient) = (Sgd::new(&device, &network, 0.9).unwrap(), device.state(&[1], &[0f32]).unwrap());
    let (mut program, size) = (Program::default(), StepSize { rate: 0.5f32.into(), weight_decay: 0.0, clip_norm: 0.0 });
    let is_skipped =
        sgd.step_unless_overflowed(&mut program, &[Tensor::full(&[1, 2], 1f32), bias_gradient.tensor()], &size);
    let is_skipped = program.keep(&device, &is_skipped).unwrap();
    let plan = device.compile(&program).unwrap();
    for (gradient, expected) in [(f32::INFINITY, [1.0, -2.0, 0.5, 1.0]), (2.0, [0.5, -2.5, -0.5, 0.0])] {
        bias_gradient.write(&[gradient]);
        plan.run();
        assert_eq!([read_values(&network), is_skipped.read().unwrap()].concat(), expected);
    }
}

#[test]
fn a_beta_or_momentum_outside_its_range_is_rejected() {
    let device = open_device();
    let network = create_linear_network(&device);
    for value in [-0.1, 1.0, f64::NAN] {
        for (name, error) in [
            ("beta1", Adam::new(&device, &network).unwrap().with_betas(value, 0.9).err()),
            ("beta2", Adam::new(&device, &network).unwrap().with_betas(0.9, value).err()),
            ("momentum", Sgd::new(&device, &network, value).err()),
        ] {
            let message = error.unwrap().to_string();
            assert!(message.starts_with(name) && message.ends_with(&format!("got {value}")), "{message}");
        }
    }
}

#[test]
fn normal_initialisation_is_seeded_and_has_the_moments_of_a_normal_distribution() {
    let device = open_device();
    let sample = |seed| {
        read_values(&create_network(&device, seed, &[("weight", Layout::identity(&[100_000]), Init::Normal(0.02))]))
    };
    let values = sample(1);
    assert!(values == sample(1) && values != sample(2));
    // Each tolerance is about five standard errors.
    for (order, expected, tolerance) in [(1, 0.0, 0.016), (2, 1.0, 0.022), (3, 0.0, 0.06), (4, 3.0, 0.15)] {
        let moment = values.iter().map(|&value| (f64::from(value) / 0.02).powi(order)).sum::<f64>() / 100_000.0;
        assert!((moment - expected).abs() < tolerance, "moment {order}: expected {expected}, got {moment}");
    }
}

#[test]
fn a_saved_network_has_pytorch_names_and_layouts_and_loads_again() {
    let (device, directory) = (open_device(), tempfile::tempdir().unwrap());
    let [saved, loaded]: [Network; 2] = [1, 2].map(|seed| {
        Network::new(&device, "net", seed, |parameters| {
            parameters.add("conv.weight", Layout::filter(1, 2, 2), Init::Normal(1.0))?;
            let norm = BatchNorm::new(parameters, "norm", 1)?;
            Ok(Box::new(move |input| norm.forward(input)))
        })
        .unwrap()
    });
    saved.parameters[0].state.write(&[0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
    saved.list_states()[3].import(&[0.25f32]);
    let path = directory.path().join("net.safetensors");
    loaded.save(&path).and(saved.save(&path)).unwrap();
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);

    let bytes = fs::read(&path).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let filter = tensors.tensor("net.conv.weight").unwrap();
    assert_eq!((tensors.len(), filter.shape()), (5, &[1, 2, 2, 2][..]));
    assert_eq!(bytemuck::pod_collect_to_vec::<_, f32>(filter.data()), [0.0, 2.0, 4.0, 6.0, 1.0, 3.0, 5.0, 7.0]);
    assert_eq!(tensors.tensor("net.norm.running_mean").unwrap().data(), 0.25f32.to_le_bytes());

    loaded.load(&path).unwrap();
    assert_eq!(read_values(&loaded), read_values(&saved));
}

#[test]
fn every_finite_f16_value_loads_exactly() {
    let (device, file) = (open_device(), tempfile::NamedTempFile::new().unwrap());
    let bits: Vec<u16> = (0..0x7C00).chain(0x8000..0xFC00).collect();
    write_tensors(file.path(), &[("weight", Dtype::F16, &[bits.len()], bytemuck::cast_slice(&bits))]);
    let network = create_network(&device, 0, &[("weight", Layout::identity(&[bits.len()]), Init::Constant(0.0))]);
    network.load(&file).unwrap();
    for (bits, value) in bits.into_iter().zip(read_values(&network)) {
        let (exponent, fraction) = (i32::from(bits >> 10 & 31), f32::from(bits & 1023) / 1024.0);
        let magnitude = (fraction + f32::from(exponent > 0)) * 2f32.powi(exponent.max(1) - 15);
        assert_eq!((value.abs(), value.is_sign_negative()), (magnitude, bits >= 0x8000), "{bits:#x}");
    }
}

#[test]
fn a_failed_load_names_its_cause_and_changes_nothing() {
    let (device, directory) = (open_device(), tempfile::tempdir().unwrap());
    let (network, path) = (create_linear_network(&device), directory.path().join("net.safetensors"));
    let assert_load_fails = |cause: &str| {
        let message = network.load(&path).unwrap_err().to_string();
        assert!(message.contains("net.safetensors: ") && message.contains(cause), "{message}");
        assert_eq!(read_values(&network), [1.0, -2.0, 0.5]);
    };
    assert_load_fails("os error");
    let invalid_biases: [(StoredTensor, &str); 4] = [
        (("other", Dtype::F32, &[1], &[0; 4]), "contains no tensor bias"),
        (("bias", Dtype::F32, &[1, 1], &[0; 4]), "bias has shape [1, 1], expected [1]"),
        (("bias", Dtype::I32, &[1], &[0; 4]), "bias has dtype I32, expected F32"),
        (("bias", Dtype::F16, &[1], &[0, 0x7E]), "bias is not finite: its element 0 is NaN"),
    ];
    for (bias, cause) in invalid_biases {
        write_tensors(&path, &[("weight", Dtype::F32, &[1, 2], &[0; 8]), bias]);
        assert_load_fails(cause);
    }
    let bytes = fs::read(&path).unwrap();
    for length in [0, 20, bytes.len() - 1] {
        fs::write(&path, &bytes[..length]).unwrap();
        assert_load_fails("is not a valid safetensors file");
    }
}

#[test]
fn a_failed_save_keeps_the_existing_file_and_leaves_no_other() {
    let (device, directory) = (open_device(), tempfile::tempdir().unwrap());
    let (network, path) = (create_linear_network(&device), directory.path().join("net.safetensors"));
    network.save(&path).unwrap();
    let bytes = fs::read(&path).unwrap();

    fs::create_dir(directory.path().join("directory")).unwrap();
    for invalid_path in ["directory", "missing/net.safetensors"] {
        assert!(matches!(network.save(directory.path().join(invalid_path)), Err(Error::File { .. })));
    }
    network.parameters[1].import(&[f32::INFINITY]);
    assert_eq!(network.save(&path).unwrap_err().to_string(), "bias is not finite: its element 0 is inf");
    let parameter = ("bias", Layout::identity(&[1]), Init::Constant(0.0));
    let error = create_network(&device, 0, &[parameter.clone(), parameter]).save(&path).unwrap_err();
    assert!(error.to_string().ends_with("the same name, bias"), "{error}");

    assert_eq!((fs::read(&path).unwrap(), directory.path().read_dir().unwrap().count()), (bytes, 2));
}

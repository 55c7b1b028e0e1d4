//! Table IV's networks, and a step of both receivers on one encoded batch.

use burn::nn::conv::{Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::optim::{AdamConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::{relu, sigmoid};

const BATCH_SIZE: usize = 64;
const BITS: usize = 128;
/// Random images stand in for MNIST. 40,000 is as many as fit in the smallest binding that an adapter may have.
const IMAGE_COUNT: usize = 40_000;

struct Encoder {
    convs: [Conv2d; 2],
    dense: Linear,
    mean: Linear,
    norm: LayerNorm,
    spread: Linear,
}

#[derive(Module, Debug)]
struct Receivers {
    viewer: [Linear; 2],
    deconvs: [ConvTranspose2d; 2],
    classifier: [Linear; 3],
}

fn draw_noise(device: &Device) -> Tensor<2> {
    Tensor::random([BATCH_SIZE, BITS], Distribution::Normal(0.0, 1.0), device)
}

fn create_linear([inputs, outputs]: [usize; 2], device: &Device) -> Linear {
    LinearConfig::new(inputs, outputs).init(device)
}

impl Encoder {
    fn new(device: &Device) -> Self {
        let padding = PaddingConfig2d::Explicit(1, 1, 1, 1);
        let conv = |channels| Conv2dConfig::new(channels, [3, 3]).with_stride([2, 2]).with_padding(padding.clone());
        let [dense, mean, spread] = [[3136, 128], [128, BITS], [128, BITS]].map(|sizes| create_linear(sizes, device));
        let convs = [[1, 32], [32, 64]].map(|channels| conv(channels).init(device));
        Self { convs, dense, mean, norm: LayerNormConfig::new(BITS).init(device), spread }
    }

    fn encode(&self, images: Tensor<4>) -> Tensor<2> {
        let draws = draw_noise(&images.device());
        let grid = self.convs.iter().fold(images, |grid, conv| relu(conv.forward(grid)));
        let features = self.dense.forward(grid.reshape([BATCH_SIZE, 3136]));
        let deviation = self.spread.forward(features.clone()).tanh().exp() * 0.1;
        (self.norm.forward(self.mean.forward(features)) + deviation * draws).sign()
    }
}

impl Receivers {
    fn new(device: &Device) -> Self {
        let deconv = |channels| {
            let config = ConvTranspose2dConfig::new(channels, [3, 3]).with_stride([2, 2]);
            config.with_padding([1, 1]).with_padding_out([1, 1]).init(device)
        };
        Self {
            viewer: [[BITS, 64], [64, 3136]].map(|sizes| create_linear(sizes, device)),
            deconvs: [[64, 32], [32, 1]].map(deconv),
            classifier: [[BITS, 64], [64, 32], [32, 10]].map(|sizes| create_linear(sizes, device)),
        }
    }

    /// The receivers share no parameter, so one backward pass over the sum of their losses serves both.
    fn compute_loss(&self, bits: Tensor<2>, images: Tensor<4>, labels: Tensor<1, Int>) -> Tensor<1> {
        let device = bits.device();
        let apply_layers = |layers: &[Linear]| {
            layers.iter().fold(bits.clone() + draw_noise(&device), |values, layer| layer.forward(values))
        };
        let grid = apply_layers(&self.viewer).reshape([BATCH_SIZE, 64, 7, 7]);
        let reconstruction = sigmoid(self.deconvs[1].forward(relu(self.deconvs[0].forward(grid))));
        let logits = self.classifier[2].forward(relu(apply_layers(&self.classifier[..2])));
        (reconstruction - images).square().mean() + CrossEntropyLossConfig::new().init(&device).forward(logits, labels)
    }
}

pub fn create_receiver_step(device: &Device) -> impl FnMut() + use<> {
    let device = device.clone();
    let images = Tensor::<4>::random([IMAGE_COUNT, 1, 28, 28], Distribution::Default, &device);
    let labels = Tensor::<1, Int>::random([IMAGE_COUNT], Distribution::Uniform(0.0, 10.0), &device);
    let encoder = Encoder::new(&device);
    let mut receivers = Some(Receivers::new(&device.clone().autodiff()));
    let mut adam = AdamConfig::new().with_epsilon(1e-8).init();
    move || {
        let indices = Tensor::<1, Int>::random([BATCH_SIZE], Distribution::Uniform(0.0, IMAGE_COUNT as f64), &device);
        let (images, labels) = (images.clone().select(0, indices.clone()), labels.clone().select(0, indices));
        let bits = encoder.encode(images.clone());
        let current = receivers.take().expect("each step leaves the receivers");
        let loss =
            current.compute_loss(Tensor::from_inner(bits), Tensor::from_inner(images), Tensor::from_inner(labels));
        let gradients = GradientsParams::from_grads(loss.backward(), &current);
        receivers = Some(adam.step(1e-3, current, gradients));
    }
}

//! One pass from the encoder's output through the channels to the receivers' losses and gradients.

use super::context::{Context, Sample};
use super::link::Link;
use super::settings::SignSlope;
use crate::models::{Encoding, Policy};
use crate::nn::{Network, StatisticUpdates};
use crate::radio::{Stream, quantise, quantise_with_tanh_slope};
use crate::tensor::Tensor;

/// The pass for the first sample of each image. The vectors from `outputs` on have one entry per receiver.
pub struct ForwardPass {
    pub policy: Policy,
    /// `[count, 1, bits]`.
    pub bits: Tensor,
    pub encoder_parameters: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub receiver_statistics: Vec<StatisticUpdates>,
    /// The loss of each image.
    pub image_losses: Vec<Tensor>,
    /// L_n, the mean of `image_losses`.
    pub losses: Vec<Tensor>,
    /// dL_n/dbits. Empty if `train.aux` is 0, since no gradient then crosses the channel.
    pub symbol_gradients: Vec<Tensor>,
    /// The gradient of L_n with respect to each of the receiver's parameters.
    pub receiver_gradients: Vec<Vec<Tensor>>,
}

impl ForwardPass {
    /// `encoding` is the output of `encoder` for `sample`. Without a `link`, the pass ends at the bits.
    pub fn new(
        context: &Context,
        encoder: &Network<Encoding>,
        encoding: &Encoding,
        sample: &Sample,
        link: Option<&Link>,
    ) -> Self {
        let settings = context.settings;
        let policy = encoding.policy(settings.sigma);
        let sign = if settings.sign_slope == SignSlope::Tanh { quantise_with_tanh_slope } else { quantise };
        let action = if settings.samples_policy() {
            policy.sample(&sample.policy_noise.slice(1, 0..1))
        } else {
            policy.mean.clone()
        };
        let mut pass = Self {
            policy,
            bits: sign(&action),
            encoder_parameters: encoder.tensors(),
            outputs: Vec::new(),
            receiver_statistics: Vec::new(),
            image_losses: Vec::new(),
            losses: Vec::new(),
            symbol_gradients: Vec::new(),
            receiver_gradients: Vec::new(),
        };
        let Some(link) = link else { return pass };

        for (index, receiver) in context.system.receivers.iter().enumerate() {
            let (output, statistics) = link.receive_in_training(index, &pass.bits, 0..1);
            let image_losses = receiver.task.loss(&output, &sample.batch);
            let (loss, mut variables) = (image_losses.mean(), receiver.network.tensors());
            variables.extend((settings.aux > 0.0).then(|| pass.bits.clone()));
            let mut gradients = context.compute_gradients(&loss, &variables);
            pass.symbol_gradients.extend(gradients.split_off(receiver.network.parameters.len()));
            pass.receiver_gradients.push(gradients);
            pass.outputs.push(output);
            pass.receiver_statistics.push(statistics);
            pass.image_losses.push(image_losses);
            pass.losses.push(loss);
        }
        pass
    }

    /// The pass of `encoder` over the `sample` of this cycle's rollout, with the same noise and fading. If `train.aux`
    /// is 0, L_TX does not depend on the receivers' losses, so nothing is transmitted.
    pub fn replay(context: &Context, encoder: &Network<Encoding>, sample: &Sample) -> Self {
        let rng = context.create_batch_rng(Stream::Rollout);
        let link = (context.settings.aux > 0.0).then(|| Link::without_black_box(context.system, &rng));
        let (encoding, _) = context.encode_images(encoder, &sample.batch.images);
        Self::new(context, encoder, &encoding, sample, link.as_ref())
    }
}

//! The value function, which is the baseline of the advantages when each image has one sample.

use super::context::Context;
use super::stage::StageBuilder;
use crate::Result;
use crate::nn::{Linear, Network};
use crate::tensor::Tensor;

/// A small MLP that estimates an image's reward from the encoder's features.
pub struct Critic(Network);

impl Critic {
    /// `None` if `train.samples` is above 1: the mean reward of an image's samples is then the baseline.
    pub fn new(context: &Context) -> Result<Option<Self>> {
        let Context { device, system, settings, .. } = context;
        if settings.samples > 1 {
            return Ok(None);
        }
        let image = Tensor::full(&[&[1], &system.data.image[..]].concat(), 0f32);
        let feature_count = system.encoder.forward(&image).features.elements();
        let network = Network::new(device, "critic", settings.seed, |parameters| {
            let hidden = Linear::new(parameters, "hidden", feature_count, settings.critic_width)?;
            let value = Linear::new(parameters, "value", settings.critic_width, 1)?;
            Ok(Box::new(move |features| value.forward(&hidden.forward(features).relu())))
        })?;
        Ok(Some(Self(network)))
    }

    /// The `[count, 1]` estimates. Their gradient does not reach the encoder.
    pub fn estimate_values(&self, features: &Tensor) -> Tensor {
        self.0.forward(&features.detach())
    }

    /// One step on the value loss (13), given the result of [`Critic::estimate_values`].
    pub fn take_step(
        &self,
        context: &Context,
        stage: &mut StageBuilder,
        values: &Tensor,
        reward: &Tensor,
    ) -> Result<()> {
        let loss = values.mean_squared_error(&reward.detach()).mean();
        let gradient = stage.average_all(&context.compute_gradients(&loss, &self.0.tensors()))?;
        stage.states.checkpointed.extend_from_slice(&self.0.parameters);
        let optimizer = stage.create_optimizer(&self.0)?;
        stage.apply_optimizer_step([&optimizer; 2], &gradient, &context.get_step_size());
        Ok(())
    }
}

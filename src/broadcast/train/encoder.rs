//! The encoder's optimiser, and the copy of the encoder that takes the inner steps.

use super::context::Context;
use super::stage::StageBuilder;
use crate::Result;
use crate::models::Encoding;
use crate::nn::{Adam, Network};
use crate::tensor::Tensor;

pub struct EncoderOptimizer {
    /// The optimiser of theta.
    outer: Adam,
    /// Theta tilde and its optimiser. With `keep_inner` there is none: theta itself takes the inner steps.
    copy: Option<(Network<Encoding>, Adam)>,
}

impl EncoderOptimizer {
    pub fn new(context: &Context, stage: &mut StageBuilder) -> Result<Self> {
        let outer = stage.create_optimizer(&context.system.encoder)?;
        if context.settings.keep_inner {
            return Ok(Self { outer, copy: None });
        }
        let network = context.system.create_encoder(context.device, "inner")?;
        let optimizer = Adam::new(context.device, &network)?;
        stage.states.transient.extend(optimizer.list_states());
        Ok(Self { outer, copy: Some((network, optimizer)) })
    }

    /// The network that takes the inner steps.
    pub fn get_inner_network<'a>(&'a self, context: &'a Context) -> &'a Network<Encoding> {
        self.copy.as_ref().map_or(&context.system.encoder, |(network, _)| network)
    }

    /// Steps from theta into theta tilde, so that line 3 needs no copy of its own.
    pub fn take_first_inner_step(&self, context: &Context, stage: &mut StageBuilder, gradient: &[Tensor]) {
        stage.apply_optimizer_step([&self.outer, self.get_inner_optimizer()], gradient, &context.get_step_size());
    }

    /// Steps theta tilde.
    pub fn take_inner_step(&self, context: &Context, stage: &mut StageBuilder, gradient: &[Tensor]) {
        stage.apply_optimizer_step([self.get_inner_optimizer(); 2], gradient, &context.get_step_size());
    }

    /// Steps theta.
    pub fn take_outer_step(&self, context: &Context, stage: &mut StageBuilder, gradient: &[Tensor]) {
        stage.apply_optimizer_step([&self.outer; 2], gradient, &context.get_step_size());
    }

    fn get_inner_optimizer(&self) -> &Adam {
        self.copy.as_ref().map_or(&self.outer, |(_, optimizer)| optimizer)
    }
}

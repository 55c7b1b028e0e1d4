//! The Swin encoder, viewer and classifier.

use super::settings::{BitMapping, SwinNetworks};
use super::{classifier, stages};
use crate::data::DataShape;
use crate::error::require_within;
use crate::models::architecture::{Architecture, Encoding, build_relu_layers, require_widths};
use crate::models::token_bits::TokenBits;
use crate::nn::{Forward, Init, Layout, Linear, Parameters};
use crate::{Error, Result};

impl SwinNetworks {
    /// From `[count, bits]` soft values to the last stage's grid, with the values of [`SwinNetworks::get_code_sizes`].
    fn build_dequantiser(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let ([height, width], (per_token, code_size)) = (self.get_grid_size(data), self.get_code_sizes(data, bits));
        if self.mapping == BitMapping::Tokens {
            let token_bits = TokenBits::new([height, width], bits);
            return Ok(Box::new(move |received| token_bits.scatter(received)));
        }
        let dequantise = Linear::new(parameters, "dequantise", bits, code_size)?;
        Ok(Box::new(move |received| {
            dequantise.forward(received).reshape(&[received.shape()[0], height, width, per_token])
        }))
    }
}

impl Architecture for SwinNetworks {
    fn validate(&self) -> Result<()> {
        require_widths("model.swin.widths", &self.widths)?;
        require_widths("model.swin.heads", &self.heads)?;
        require_widths("model.swin.token_values", &[self.token_values])?;
        require_widths("model.swin.classifier", &self.classifier)?;
        require_within("the number of stages in model.swin.widths", self.widths.len(), 1, 5)?;
        self.depths.iter().try_for_each(|&depth| require_within("model.swin.depths", depth, 0, 32))?;
        let Self { widths, depths, heads, window, .. } = self;
        let message = if [depths.len(), heads.len()] != [widths.len(); 2] {
            format!(
                "model.swin.widths, depths and heads must each have an entry for every stage, but they are \
                 {widths:?}, {depths:?} and {heads:?}"
            )
        } else if ![2, 4, 8].contains(window) {
            format!("model.swin.window must be 2, 4 or 8, not {window}")
        } else if widths.iter().zip(heads).any(|(width, &count)| !width.is_multiple_of(count) || width / count > 512) {
            format!("model.swin.heads {heads:?} must divide model.swin.widths {widths:?} into heads at most 512 wide")
        } else {
            return Ok(());
        };
        Err(Error::Setting(message))
    }

    fn encoder(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward<Encoding>> {
        let (per_token, code_size) = self.get_code_sizes(data, bits);
        let stages = stages::build_encoder_stages(self, parameters, data, per_token)?;
        let dense = (self.mapping == BitMapping::Dense)
            .then(|| Linear::new(parameters, "mean", code_size, bits))
            .transpose()?;
        let spread_count = if dense.is_some() { bits } else { per_token };
        let spread = parameters.add("spread", Layout::identity(&[spread_count]), Init::Constant(0.0))?;
        let token_bits = TokenBits::new(self.get_grid_size(data), bits);
        Ok(Box::new(move |images| {
            let (tokens, count) = (stages(images), images.shape()[0]);
            let features = tokens.flatten();
            let (mean, spread) = match &dense {
                Some(dense) => (dense.forward(&features), spread.broadcast(&[count, bits])),
                None => (token_bits.gather(&tokens), token_bits.gather(&spread.broadcast(tokens.shape()))),
            };
            Encoding::new(features, &mean, spread)
        }))
    }

    fn viewer(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let dequantise = self.build_dequantiser(parameters, data, bits)?;
        let stages = stages::build_viewer_stages(self, parameters, data, self.get_code_sizes(data, bits).0)?;
        Ok(Box::new(move |received| stages(&dequantise(received)).sigmoid()))
    }

    fn classifier(&self, parameters: &mut Parameters, data: DataShape, bits: usize) -> Result<Forward> {
        let (dequantise, (per_token, code_size)) =
            (self.build_dequantiser(parameters, data, bits)?, self.get_code_sizes(data, bits));
        let features = match self.mapping {
            BitMapping::Dense => build_relu_layers(parameters, code_size, &self.classifier)?,
            BitMapping::Tokens => classifier::build_convolutional_layers(parameters, per_token, &self.classifier)?,
        };
        let logits = Linear::new(parameters, "logits", self.classifier[self.classifier.len() - 1], data.classes)?;
        Ok(Box::new(move |received| logits.forward(&features(&dequantise(received)))))
    }
}

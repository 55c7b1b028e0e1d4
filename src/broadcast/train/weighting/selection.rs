//! The task weights of a rollout, under each rule.

use super::balanced::compute_balanced_weights;
use super::feedback::create_weighing;
use super::mgda::compute_mgda_weights;
use super::rule::WeightingRule;
use super::targets::compute_priority_factors;
use super::weighing::normalise_weights;
use crate::Result;
use crate::tensor::Tensor;
use crate::train::context::Context;
use crate::train::rollout::RolloutResult;
use crate::train::stage::StageBuilder;

/// The weights for level 2. Rules that have no step in level 3 compute them from `result`, and store them.
pub fn select_task_weights(context: &Context, stage: &mut StageBuilder, result: &RolloutResult) -> Result<Tensor> {
    let mut weighing = create_weighing(context, stage, result);
    let weights = match context.settings.weighting {
        WeightingRule::Paper | WeightingRule::Equal | WeightingRule::Forum => return Ok(context.weights.tensor()),
        WeightingRule::Fixed => normalise_weights(&weighing.priorities),
        WeightingRule::Balanced => compute_balanced_weights(&mut weighing)?,
        WeightingRule::Mgda => compute_mgda_weights(&mut weighing)?,
        WeightingRule::Targets => {
            weighing.priorities = weighing.priorities() * compute_priority_factors(context, weighing.stage)?;
            compute_balanced_weights(&mut weighing)?
        }
        WeightingRule::Custom => {
            normalise_weights(&context.settings.custom.instantiate("train.weighting")?.weigh(&mut weighing)?.detach())
        }
    };
    stage.set_state(&context.weights, weights.clone());
    Ok(weights)
}

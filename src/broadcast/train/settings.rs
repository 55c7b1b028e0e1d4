//! The settings of Algorithm 1.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::scheme::Scheme;
use super::weighting::{Weighting, WeightingRule};
use crate::data::Augment;
use crate::error::require_within;
use crate::kernels::Precision;
use crate::models::{Custom, Family, ModelSettings, System};
use crate::{Error, Result};

const MAX_COUPLED_BATCH_SIZE: usize = 1024;

/// A receiver's term in the reward (11).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reward {
    /// SSIM or correctness, as in the paper.
    Metric,
    /// The negated loss of the receiver, which is a denser reward than correctness.
    Loss,
}

/// The scope of PPO's probability ratio.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ratio {
    /// One ratio for each bit, with the mean of their losses.
    Bit,
    /// One for the whole action, as printed in the paper.
    Joint,
}

/// The surrogate derivative of the sign in the backward pass, since its true derivative is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignSlope {
    /// One: the gradient passes straight through.
    #[default]
    Identity,
    /// The derivative of tanh, so that values far from the threshold get almost no gradient.
    Tanh,
}

/// The `[train]` settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainSettings {
    /// How the system is trained.
    pub scheme: Scheme,
    /// The number of cycles, each of which runs all three levels.
    pub cycles: usize,
    /// The number of images in a batch.
    pub batch: usize,
    /// Each receiver's steps in a cycle. At 0 they take one on the rollout instead, at the same time as the encoder.
    pub kappa: usize,
    /// The paper's H: the encoder's inner steps in a cycle.
    pub inner_steps: usize,
    /// Whether the encoder adopts the inner steps, which the paper discards.
    pub keep_inner: bool,
    /// How the task weights are chosen.
    pub weighting: WeightingRule,
    /// See [`TrainSettings::use_custom`].
    #[serde(skip)]
    pub custom: Custom<dyn Weighting>,
    /// The number of actions per image. With one, a critic is the baseline; with more, their mean reward is.
    pub samples: usize,
    /// The receivers' terms in the reward.
    pub reward: Reward,
    /// The scope of PPO's ratio.
    pub ratio: Ratio,
    /// The weight of PPO's loss in L_TX.
    pub actor: f64,
    /// The weight of the receivers' losses in L_TX. At 0, no gradient crosses the channel.
    pub aux: f64,
    /// The surrogate derivative of the sign.
    #[serde(default)]
    pub sign_slope: SignSlope,
    /// The policy's initial standard deviation.
    pub sigma: f64,
    /// PPO's epsilon.
    pub clip: f64,
    /// The paper's beta, in rho = beta |grad g|^2.
    pub beta: f64,
    /// The learning rate of the networks.
    pub lr: f64,
    /// In a preset or a file, the maximum bit count that `lr` suits. Loading lowers `lr` above it, and clears this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lr_bits: Option<NonZeroUsize>,
    /// The learning rate of the task weights, under the rules that step them. The default is `lr`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights_lr: Option<f64>,
    /// Whether only the receivers learn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub freeze_encoder: bool,
    /// Whether the networks' rate warms up and then decays along a cosine.
    pub cosine: bool,
    /// With `cosine`, the cycles of the warm-up.
    pub warm_up: usize,
    /// AdamW's decay of the networks' weights. 0 is plain Adam.
    pub weight_decay: f64,
    /// The maximum norm of a network's gradient. 0 sets no limit.
    pub clip_norm: f64,
    /// The precision of matmul operands. f16 enables dynamic loss scaling.
    #[serde(default)]
    pub precision: Precision,
    /// The augmentation of training images.
    pub augment: Augment,
    /// The width of the critic's hidden layer.
    pub critic_width: usize,
    /// The seed of the initial parameters, the batches, the actions and the noise.
    pub seed: u32,
    /// The interval between checkpoints.
    pub checkpoint_seconds: f64,
}

impl TrainSettings {
    /// Chooses the task weights by a user-defined rule.
    pub fn use_custom(&mut self, rule: impl Weighting + Clone + Send + Sync + 'static) {
        self.weighting = WeightingRule::Custom;
        self.custom = Custom::<dyn Weighting>::new(move || Box::new(rule.clone()));
    }

    /// Rejects invalid settings, with an error that names the key.
    pub fn validate(&self) -> Result<()> {
        require_within("train.kappa", self.kappa, 0, 100_000)?;
        // The device counts steps in 32 bits.
        require_within("train.cycles", self.cycles, 1, u32::MAX as usize / (self.kappa + 1))?;
        require_within("train.batch", self.batch, 1, 16_384)?;
        require_within("train.inner_steps", self.inner_steps, 1, 1000)?;
        require_within("train.samples", self.samples, 1, 256)?;
        require_within("train.critic_width", self.critic_width, 1, 16_384)?;
        require_within("train.actor", self.actor, 0.0, 1e6)?;
        require_within("train.aux", self.aux, 0.0, 1e6)?;
        require_within("train.sigma", self.sigma, 1e-4, 100.0)?;
        require_within("train.clip", self.clip, 0.0, 1e6)?;
        require_within("train.beta", self.beta, 0.0, 1e6)?;
        require_within("train.lr", self.lr, 0.0, 1.0)?;
        require_within("train.weights_lr", self.weights_lr.unwrap_or(0.0), 0.0, 1e6)?;
        require_within("train.weight_decay", self.weight_decay, 0.0, 10.0)?;
        require_within("train.clip_norm", self.clip_norm, 0.0, 1e9)?;
        require_within("train.checkpoint_seconds", self.checkpoint_seconds, 0.0, 1e9)?;
        let Self { scheme, weighting, inner_steps, .. } = self;
        let message = match self.scheme {
            _ if self.freeze_encoder => return Ok(()),
            _ if self.is_end_to_end() && weighting.uses_constraint() => format!(
                "train.weighting = \"{weighting}\" needs the inner steps of train.scheme = \"trirl\", but the scheme \
                 is \"{scheme}\""
            ),
            _ if self.is_end_to_end() => return Ok(()),
            _ if self.actor == 0.0 && self.aux == 0.0 => {
                "train.actor and train.aux are both 0, so the encoder would never learn".into()
            }
            _ if self.kappa == 0 && self.replays_rollout() => format!(
                "with train.kappa = 0 the receivers are updated on the rollout, so it cannot be replayed: \
                 train.inner_steps must be 1 and train.weighting neither \"paper\" nor \"forum\", but they are \
                 {inner_steps} and \"{weighting}\""
            ),
            _ if weighting.reads_feedback() && self.aux == 0.0 && self.samples == 1 => format!(
                "with train.aux = 0, {weighting} weighting uses the standard deviation of an image's rewards, so \
                 train.samples must be 2 or more, not 1"
            ),
            _ => return Ok(()),
        };
        Err(Error::Setting(message))
    }

    /// Rejects a `model` that the scheme cannot train.
    pub fn validate_for_model(&self, model: &ModelSettings) -> Result<()> {
        let message = match (self.scheme, model.deep_jscc) {
            _ if self.freeze_encoder => return Ok(()),
            (Scheme::Jscc, _) if model.networks != Family::Jscc => {
                format!("needs model.networks = \"jscc\", not \"{}\", and no other family's widths", model.networks)
            }
            (Scheme::DeepJscc, None) => "needs [model.deep_jscc], which cannot be added to an existing run".into(),
            (Scheme::DeepJscc, _) | (_, None) => return Ok(()),
            (_, Some(_)) => "cannot train [model.deep_jscc], which is for \"deep-jscc\"".into(),
        };
        Err(Error::Setting(format!("train.scheme = \"{}\" {message}", self.scheme)))
    }

    /// Rejects settings that cannot train `system` on `image_count` images.
    pub(super) fn validate_for_system(&self, system: &System, image_count: usize) -> Result<()> {
        self.validate_for_model(&system.settings.model)?;
        let message = match self.to_effective() {
            _ if self.is_end_to_end() && system.needs_black_box() => format!(
                "no gradient can cross a channel that is a command, so train.scheme must be \"trirl\", not \"{}\"",
                self.scheme
            ),
            _ if system.has_rate_reduction() && self.batch > MAX_COUPLED_BATCH_SIZE => format!(
                "deep-jscc inverts a matrix of the batch's size, so train.batch can be at most \
                 {MAX_COUPLED_BATCH_SIZE}, not {}",
                self.batch
            ),
            Self { aux, .. } if aux > 0.0 && system.needs_black_box() => format!(
                "no gradient can cross a channel that is a command, so train.aux must be 0, as in mnist-rewards-only, \
                 not {aux}"
            ),
            Self { weighting, .. } if weighting.holds_images_out() && image_count < 10 => format!(
                "{weighting} weighting holds out a tenth of the images, so it needs 10 or more, not {image_count}"
            ),
            _ if self.freeze_encoder && system.receivers.iter().all(|receiver| receiver.frozen) => {
                "the encoder and every receiver are frozen, so nothing would learn: add a receiver, or --fine-tune"
                    .into()
            }
            _ => return Ok(()),
        };
        Err(Error::Setting(message))
    }

    /// Whether the encoder and the receivers step together, by backpropagation alone.
    pub(crate) fn is_end_to_end(&self) -> bool {
        self.scheme != Scheme::Trirl && !self.freeze_encoder
    }

    /// Whether the encoder sends samples of its policy, rather than the mean.
    pub(super) fn samples_policy(&self) -> bool {
        self.scheme == Scheme::Trirl && !self.freeze_encoder
    }

    /// Whether L_TX is evaluated on a cycle's rollout again after the first inner step.
    pub(super) fn replays_rollout(&self) -> bool {
        self.inner_steps > 1 || self.weighting.uses_constraint()
    }

    /// The number of receiver steps per cycle, each on its own batch. An end-to-end scheme takes `kappa` + 1, with the
    /// extra step replacing the rollout, so that every scheme draws the same number of batches.
    pub(super) fn get_receiver_step_count(&self) -> usize {
        self.kappa + usize::from(self.is_end_to_end())
    }

    /// These settings, with neutral values for those that the scheme or a frozen encoder does not use.
    pub(super) fn to_effective(&self) -> Self {
        if self.samples_policy() {
            return self.clone();
        }
        let settings = Self { samples: 1, inner_steps: 1, ..self.clone() };
        if self.freeze_encoder {
            Self { aux: 0.0, weighting: WeightingRule::Equal, ..settings }
        } else {
            Self { actor: 0.0, aux: 1.0, keep_inner: true, ..settings }
        }
    }
}

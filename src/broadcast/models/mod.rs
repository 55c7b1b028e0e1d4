//! The broadcast system: an encoder, and receivers that each have a channel, a network and a task.

mod architecture;
mod conv;
mod custom;
mod deep_jscc;
mod dense;
mod jscc;
mod policy;
mod receiver_settings;
mod settings;
pub(crate) mod swin;
mod system;
mod task;
mod token_bits;

pub use super::ops::SSIM_WINDOW_SIZE;
pub use architecture::{Architecture, Encoding, PolicyHead};
pub use conv::ConvNetworks;
pub use custom::Custom;
pub use deep_jscc::DeepJscc;
pub use dense::DenseNetworks;
pub use jscc::JsccNetworks;
pub use policy::{Policy, ppo_clipped, ppo_loss};
pub use receiver_settings::ReceiverSettings;
pub use settings::{Family, MAX_RECEIVERS, ModelSettings, SystemSettings};
pub use swin::{BitMapping, SwinNetworks};
pub use system::{Receiver, System};
pub use task::{DecodedOutput, ImageLoss, Task, TaskKind, find_top_class, viewer_scores};

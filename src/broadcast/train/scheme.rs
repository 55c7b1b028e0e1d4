//! The schemes that a system can be trained by.

use serde::{Deserialize, Serialize};

/// How the system is trained. All schemes except `Trirl` send the policy's mean, and step all networks together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scheme {
    /// The three alternating levels of Algorithm 1.
    Trirl,
    /// The same networks, with the receivers' gradients passed through the channel and the sign.
    EndToEnd,
    /// End to end, on [`JsccNetworks`](crate::models::JsccNetworks).
    Jscc,
    /// End to end, with [`DeepJscc`](crate::models::DeepJscc).
    DeepJscc,
}

impl std::fmt::Display for Scheme {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

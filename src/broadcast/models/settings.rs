//! The settings of the networks, and of a whole system.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    Architecture, ConvNetworks, Custom, DeepJscc, DenseNetworks, JsccNetworks, ReceiverSettings, SwinNetworks,
};
use crate::error::require_within;
use crate::radio::LinkSettings;
use crate::tensor::Random;
use crate::{Error, Result};

/// The maximum number of receivers. Each uses one stream of random numbers.
pub const MAX_RECEIVERS: usize = Random::STREAM_COUNT;

/// Everything that describes a [`System`](super::System) except its data.
#[derive(Clone, Debug, PartialEq)]
pub struct SystemSettings {
    /// The number of bits.
    pub link: LinkSettings,
    /// The networks.
    pub model: ModelSettings,
    /// The receivers by name, in order.
    pub receivers: IndexMap<String, ReceiverSettings>,
}

impl SystemSettings {
    /// Rejects invalid settings, with an error that names the key.
    pub fn validate(&self) -> Result<()> {
        self.link.validate()?;
        self.model.validate()?;
        require_within("the number of receivers", self.receivers.len(), 1, MAX_RECEIVERS)?;
        self.receivers.iter().try_for_each(|(name, receiver)| receiver.validate(name, &self.link))
    }
}

/// The families of networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// [`ConvNetworks`]
    Conv,
    /// [`DenseNetworks`]
    Dense,
    /// [`SwinNetworks`]
    Swin,
    /// [`JsccNetworks`]
    Jscc,
    /// A user-defined [`Architecture`].
    Custom,
}

impl std::fmt::Display for Family {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The `[model]` settings: a family of networks, and its widths if they are not the default ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    /// The family in use.
    pub networks: Family,
    /// The widths for [`Family::Conv`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conv: Option<ConvNetworks>,
    /// The widths for [`Family::Dense`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dense: Option<DenseNetworks>,
    /// The widths for [`Family::Swin`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swin: Option<SwinNetworks>,
    /// The widths for [`Family::Jscc`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jscc: Option<JsccNetworks>,
    /// If given, receivers have a gate, and classifiers choose the nearest subspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deep_jscc: Option<DeepJscc>,
    /// See [`ModelSettings::use_custom`].
    #[serde(skip)]
    pub custom: Custom<dyn Architecture>,
}

impl ModelSettings {
    /// These settings with explicit widths for the selected family, and none for any other.
    pub fn with_explicit_widths(&self) -> Self {
        let without_widths = Self { conv: None, dense: None, swin: None, jscc: None, ..self.clone() };
        match self.networks {
            Family::Conv => Self { conv: Some(self.conv.clone().unwrap_or_default()), ..without_widths },
            Family::Dense => Self { dense: Some(self.dense.clone().unwrap_or_default()), ..without_widths },
            Family::Custom => without_widths,
            Family::Jscc => Self { jscc: Some(self.jscc.clone().unwrap_or_default()), ..without_widths },
            Family::Swin => Self { swin: Some(self.swin.clone().unwrap_or_default()), ..without_widths },
        }
    }

    /// Builds the system from user-defined networks.
    pub fn use_custom(&mut self, networks: impl Architecture + Clone + Send + Sync + 'static) {
        let custom = Custom::<dyn Architecture>::new(move || Box::new(networks.clone()));
        *self = Self { networks: Family::Custom, custom, ..self.clone() }.with_explicit_widths();
    }

    pub(super) fn create_architecture(&self) -> Result<Box<dyn Architecture>> {
        Ok(match self.networks {
            Family::Conv => Box::new(self.conv.clone().unwrap_or_default()),
            Family::Dense => Box::new(self.dense.clone().unwrap_or_default()),
            Family::Jscc => Box::new(self.jscc.clone().unwrap_or_default()),
            Family::Swin => Box::new(self.swin.clone().unwrap_or_default()),
            Family::Custom => self.custom.instantiate("model.networks")?,
        })
    }

    fn validate(&self) -> Result<()> {
        let sections = [
            (Family::Conv, self.conv.is_some()),
            (Family::Dense, self.dense.is_some()),
            (Family::Swin, self.swin.is_some()),
            (Family::Jscc, self.jscc.is_some()),
        ];
        if let Some((unused, _)) =
            sections.into_iter().find(|&(family, is_present)| is_present && family != self.networks)
        {
            let used = self.networks;
            return Err(Error::Setting(format!("model.{unused} has no effect while model.networks is \"{used}\"")));
        }
        self.deep_jscc.iter().try_for_each(DeepJscc::validate)?;
        // A run opens without its custom networks, provided that nothing builds them.
        self.create_architecture().map_or(Ok(()), |architecture| architecture.validate())
    }
}

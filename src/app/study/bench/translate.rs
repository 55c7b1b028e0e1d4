//! Translation of WGSL to the shading languages of wgpu's Metal and DX12 back ends.

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use crate::{Error, Result};

/// A shading language.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    /// The generated WGSL
    Wgsl,
    /// Metal Shading Language
    Msl,
    /// HLSL, for DX12
    Hlsl,
}

impl Language {
    /// Validates a WGSL module, and returns its source in this language.
    pub fn translate(self, wgsl: &str) -> Result<String> {
        let create_error = |cause: String| Error::Device(format!("a shader does not translate to {self:?}: {cause}"));
        let capabilities = match self {
            Self::Wgsl => return Ok(wgsl.to_owned()),
            Self::Msl => msl::supported_capabilities(),
            Self::Hlsl => hlsl::supported_capabilities() - Capabilities::COOPERATIVE_MATRIX,
        };
        let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| create_error(error.emit_to_string(wgsl)))?;
        let info = (Validator::new(ValidationFlags::all(), capabilities).validate(&module))
            .map_err(|error| create_error(error.emit_to_string(wgsl)))?;
        if self == Self::Msl {
            let options = msl::Options { lang_version: (2, 3), ..Default::default() };
            let result = msl::write_string(&module, &info, &options, &Default::default());
            return result.map(|(text, _)| text).map_err(|error| create_error(error.to_string()));
        }
        let (options, mut text) =
            (hlsl::Options { shader_model: hlsl::ShaderModel::V6_2, ..Default::default() }, String::new());
        let result = hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None);
        result.map(|_| text).map_err(|error| create_error(error.to_string()))
    }
}

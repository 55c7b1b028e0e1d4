//! Saving and loading named states as safetensors files, with PyTorch's names and layouts.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::{NamedState, Network};
use crate::error::InFile;
use crate::tensor::DType;
use crate::{Error, Result};

impl<Output> Network<Output> {
    /// Saves the parameters and running statistics as a safetensors file. It fails if a value is not finite. After a
    /// failure, an existing file at `path` is unchanged.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, bytes) = (path.as_ref(), serialize_states(&self.list_states(), None)?);
        let temporary_path = path.with_added_extension(format!("{:x}.partial", RandomState::new().hash_one(())));
        let mut file = File::create_new(&temporary_path).in_file(path)?;
        let result = file.write_all(&bytes).and_then(|()| file.sync_all());
        drop(file);
        let result = result.and_then(|()| fs::rename(&temporary_path, path));
        result.inspect_err(|_| _ = fs::remove_file(&temporary_path)).in_file(path)
    }

    /// Loads the parameters and running statistics from a safetensors file, as [`StateDict::load_into`] does.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        StateDict::parse(path, &fs::read(path).in_file(path)?)?.load_into(&self.list_states())
    }
}

/// The bytes of a safetensors file that contains `states` and `metadata`. If a value is not finite, the result is
/// [`Error::Numbers`], so that it cannot replace a usable file.
pub fn serialize_states(states: &[NamedState], metadata: Option<HashMap<String, String>>) -> Result<Vec<u8>> {
    let values: Vec<Vec<f32>> = states.iter().map(NamedState::export).collect::<Result<_>>()?;
    let mut views = HashMap::new();
    for (state, values) in states.iter().zip(&values) {
        require_finite(state, values).map_err(Error::Numbers)?;
        let view = TensorView::new(get_dtype(state), state.file_shape().to_vec(), bytemuck::cast_slice(values));
        if views.insert(&state.name, view.expect("the element count matches the shape")).is_some() {
            return Err(Error::Setting(format!("cannot save two tensors with the same name, {}", state.name)));
        }
    }
    Ok(safetensors::serialize(views, metadata).expect("the views are valid"))
}

/// The tensors of a safetensors file.
pub struct StateDict<'a> {
    path: &'a Path,
    tensors: SafeTensors<'a>,
    metadata: HashMap<String, String>,
}

impl<'a> StateDict<'a> {
    /// Parses the `bytes` of a file. Its `path` is used only in error messages.
    pub fn parse(path: &'a Path, bytes: &'a [u8]) -> Result<Self> {
        let create_error = |error| Error::file(path, format!("is not a valid safetensors file: {error}"));
        let metadata =
            SafeTensors::read_metadata(bytes).map_err(create_error)?.1.metadata().clone().unwrap_or_default();
        Ok(Self { path, tensors: SafeTensors::deserialize(bytes).map_err(create_error)?, metadata })
    }

    /// The names of the tensors, in no particular order.
    pub fn list_names(&self) -> Vec<&str> {
        self.tensors.names()
    }

    /// The text entries of the file's header.
    pub fn metadata(&self) -> &HashMap<String, String> {
        &self.metadata
    }

    /// Overwrites each of `states` with the tensor of the same name, and ignores other tensors. f16, bf16 and f64 are
    /// converted to f32. If a tensor is missing, has another shape or dtype, or is not finite, no state is changed.
    pub fn load_into(&self, states: &[NamedState]) -> Result<()> {
        let values: Result<Vec<_>, _> = states.iter().map(|state| self.decode_tensor(state)).collect();
        states.iter().zip(values.in_file(self.path)?).for_each(|(state, values)| state.import(&values));
        Ok(())
    }

    /// A `u32` is returned as the `f32` with the same bits.
    fn decode_tensor(&self, state: &NamedState) -> Result<Cow<'a, [f32]>, String> {
        let (name, expected_shape) = (&state.name, state.file_shape());
        let tensor = self.tensors.tensor(name).map_err(|_| format!("contains no tensor {name}"))?;
        if tensor.shape() != expected_shape {
            return Err(format!("{name} has shape {:?}, expected {expected_shape:?}", tensor.shape()));
        }
        let bytes = tensor.data();
        let values = match (tensor.dtype(), get_dtype(state)) {
            // Aligned data is borrowed, so that a large file is not in memory twice.
            (actual, expected) if actual == expected => bytemuck::try_cast_slice(bytes)
                .map_or_else(|_| bytemuck::pod_collect_to_vec(bytes).into(), Cow::Borrowed),
            (Dtype::F16, Dtype::F32) => convert_elements(bytes, decode_f16),
            (Dtype::BF16, Dtype::F32) => convert_elements(bytes, |[low, high]| f32::from_le_bytes([0, 0, low, high])),
            (Dtype::F64, Dtype::F32) => convert_elements(bytes, |element| f64::from_le_bytes(element) as f32),
            (actual, expected) => return Err(format!("{name} has dtype {actual:?}, expected {expected:?}")),
        };
        require_finite(state, &values).map(|()| values)
    }
}

fn get_dtype(state: &NamedState) -> Dtype {
    match state.state.dtype() {
        DType::F32 => Dtype::F32,
        DType::U32 => Dtype::U32,
    }
}

fn require_finite(state: &NamedState, values: &[f32]) -> Result<(), String> {
    match values.iter().position(|value| !value.is_finite()).filter(|_| state.state.dtype() == DType::F32) {
        Some(index) => Err(format!("{} is not finite: its element {index} is {}", state.name, values[index])),
        None => Ok(()),
    }
}

fn convert_elements<const SIZE: usize>(bytes: &[u8], convert: fn([u8; SIZE]) -> f32) -> Cow<'static, [f32]> {
    bytes.as_chunks().0.iter().copied().map(convert).collect()
}

fn decode_f16(bytes: [u8; 2]) -> f32 {
    let bits = u32::from(u16::from_le_bytes(bytes));
    let widened = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13;
    match bits & 0x7C00 {
        // Infinity and NaN keep the maximum exponent.
        0x7C00 => f32::from_bits(widened | 0x7F80_0000),
        // Multiplying by 2^112 changes the exponent bias from 15 to 127, and is also exact for subnormal values.
        _ => f32::from_bits(widened) * (1u128 << 112) as f32,
    }
}

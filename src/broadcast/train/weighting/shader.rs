//! The WGSL functions that the weighting rules call.

use crate::broadcast::wgsl;
use crate::tensor::Library;

pub const WEIGHTS: Library = Library::from_file(wgsl::WEIGHTS);

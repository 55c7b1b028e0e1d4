//! Elementwise operations written as WGSL functions.

use crate::kernels::ShaderFile;
use crate::tensor::{DType, Op, Tensor};

/// A WGSL file of scalar functions. Any of them can be applied to tensors, and is fused like a built-in operation.
#[derive(Clone, Copy, PartialEq)]
pub struct Library {
    file: ShaderFile,
}

impl Library {
    /// The functions in `source`. Their names must differ from those of every other library.
    pub const fn new(source: &'static str) -> Self {
        Self::from_file(ShaderFile::new("library", source))
    }

    /// [`Library::new`] for a named file, which can be overridden.
    pub const fn from_file(file: ShaderFile) -> Self {
        Self { file }
    }

    /// Applies a function that returns `f32` to up to seven tensors, which are broadcast against each other.
    /// Differentiating an argument panics unless [`Tensor::with_gradient`] has given it a rule.
    pub fn call(self, function: &'static str, arguments: &[&Tensor]) -> Tensor {
        self.call_as(DType::F32, function, arguments)
    }

    /// [`Library::call`] for a function that returns `dtype`.
    pub fn call_as(self, dtype: DType, function: &'static str, arguments: &[&Tensor]) -> Tensor {
        let rank = arguments.iter().map(|argument| argument.shape().len()).max().unwrap_or(0);
        let mut shape = vec![1; rank];
        for argument in arguments {
            for (size, &argument_size) in shape.iter_mut().rev().zip(argument.shape().iter().rev()) {
                *size = argument_size.max(*size);
            }
        }
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.broadcast(&shape)).collect();
        Tensor::new(&shape, dtype, Op::Function(self.file, function), &arguments.iter().collect::<Vec<_>>())
    }
}

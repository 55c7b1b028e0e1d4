//! Comparisons and selection. Operands broadcast, and can be scalars.
//!
//! A comparison takes two `f32` or two `u32` operands, and gives a mask: an `f32` tensor of ones and zeros, which can
//! be summed or multiplied. Its derivative is zero. NaN is unordered, so only `ne` is true for it.

use super::arithmetic::{ARITHMETIC, require_same_dtype};
use crate::tensor::{DType, Tensor};

macro_rules! define_comparisons {
    ($($method:ident $operator:literal),*) => {$(
        #[doc = concat!("An `f32` mask: 1 where `self ", $operator, " other`, and 0 elsewhere. Its derivative is 0.")]
        pub fn $method(&self, other: impl Into<Tensor>) -> Tensor {
            let other = other.into();
            require_same_dtype(stringify!($method), self, &other);
            let function = match self.dtype() {
                DType::F32 => concat!("compare_", stringify!($method)),
                DType::U32 => concat!("compare_", stringify!($method), "_u32"),
            };
            ARITHMETIC.call(function, &[self, &other]).with_zero_gradient(0).with_zero_gradient(1)
        }
    )*};
}

impl Tensor {
    define_comparisons!(lt "<", le "<=", gt ">", ge ">=", eq "==", ne "!=");

    /// PyTorch's `where`: `then` where this `f32` mask is nonzero, and `otherwise` elsewhere.
    ///
    /// The element that is not selected has no effect on the result, even if it is NaN, and its gradient is exactly 0.
    /// As in PyTorch, an earlier operation whose derivative is infinite or NaN there still turns that 0 into NaN.
    pub fn select(&self, then: impl Into<Tensor>, otherwise: impl Into<Tensor>) -> Tensor {
        let (then, otherwise) = (then.into(), otherwise.into());
        assert!(self.dtype() == DType::F32, "select: expected an f32 mask, got {}", self.dtype());
        require_same_dtype("select", &then, &otherwise);
        let function = if then.dtype() == DType::U32 { "select_by_mask_u32" } else { "select_by_mask" };
        ARITHMETIC
            .call_as(then.dtype(), function, &[self, &then, &otherwise])
            .with_zero_gradient(0)
            .with_gradient(1, |op| op.inputs[0].select(op.gradient, 0f32))
            .with_gradient(2, |op| op.inputs[0].select(0f32, op.gradient))
    }

    /// The elementwise maximum, which is NaN if either operand is. Equal operands each get half of the gradient.
    pub fn maximum(&self, other: impl Into<Tensor>) -> Tensor {
        self.select_extremum(&other.into(), ["maximum", "max"], |a, b| a.lt(b))
    }

    /// The elementwise minimum, which is NaN if either operand is. Equal operands each get half of the gradient.
    pub fn minimum(&self, other: impl Into<Tensor>) -> Tensor {
        self.select_extremum(&other.into(), ["minimum", "min"], |a, b| a.gt(b))
    }

    /// `functions` are for `f32` and for `u32`. `is_rejected(a, b)` is the mask of where `b` is selected and not `a`.
    fn select_extremum(
        &self,
        other: &Self,
        functions: [&'static str; 2],
        is_rejected: fn(&Self, &Self) -> Self,
    ) -> Self {
        require_same_dtype(functions[0], self, other);
        let result =
            ARITHMETIC.call_as(self.dtype(), functions[usize::from(self.dtype() == DType::U32)], &[self, other]);
        [0, 1].into_iter().fold(result, |result, input| {
            result.with_gradient(input, move |op| {
                let (a, b) = (&op.inputs[input], &op.inputs[1 - input]);
                is_rejected(a, b).select(0f32, a.eq(b).select(op.gradient * 0.5, op.gradient))
            })
        })
    }

    /// `then` where two `u32` tensors are equal, and `otherwise` elsewhere, as one operation with no gradient rule.
    pub fn where_equal([a, b]: [&Tensor; 2], then: &Tensor, otherwise: &Tensor) -> Tensor {
        let function = if then.dtype() == DType::U32 { "where_equal_u32" } else { "where_equal" };
        ARITHMETIC.call_as(then.dtype(), function, &[a, b, then, otherwise])
    }

    /// Each element if it is finite, and `otherwise` if not. It has no gradient rule.
    pub fn finite_or(&self, otherwise: &Tensor) -> Tensor {
        ARITHMETIC.call("finite_or", &[self, otherwise])
    }
}

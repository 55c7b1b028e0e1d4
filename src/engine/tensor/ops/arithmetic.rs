//! Elementwise arithmetic. Operands broadcast as in NumPy, and the right-hand one can be a scalar.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use super::Library;
use crate::kernels::wgsl;
use crate::tensor::{DType, Tensor};

pub(super) const ARITHMETIC: Library = Library::from_file(wgsl::ARITHMETIC);

#[track_caller]
pub(super) fn require_same_dtype(op_name: &str, a: &Tensor, b: &Tensor) {
    assert!(a.dtype() == b.dtype(), "{op_name}: expected operands of one dtype, got {} and {}", a.dtype(), b.dtype());
}

/// Combines one or more `operands` in a balanced tree, so that many of them need few dependency levels.
pub(super) fn reduce_pairwise(
    operands: impl IntoIterator<Item = Tensor>,
    combine: impl Fn(&Tensor, &Tensor) -> Tensor,
) -> Tensor {
    let mut operands = Vec::from_iter(operands);
    while operands.len() > 1 {
        let combine_pair = |pair: &[Tensor]| pair.get(1).map_or(pair[0].clone(), |second| combine(&pair[0], second));
        operands = operands.chunks(2).map(combine_pair).collect();
    }
    operands.pop().expect("expected at least one tensor to reduce, got none")
}

fn add(a: &Tensor, b: &Tensor) -> Tensor {
    if a.dtype() == DType::U32 {
        return ARITHMETIC.call_as(DType::U32, "add_u32", &[a, b]);
    }
    ARITHMETIC
        .call("add", &[a, b])
        .with_gradient(0, |op| op.gradient.clone())
        .with_gradient(1, |op| op.gradient.clone())
}

fn subtract(a: &Tensor, b: &Tensor) -> Tensor {
    ARITHMETIC.call("subtract", &[a, b]).with_gradient(0, |op| op.gradient.clone()).with_gradient(1, |op| -op.gradient)
}

fn multiply(a: &Tensor, b: &Tensor) -> Tensor {
    if a.dtype() == DType::U32 {
        return ARITHMETIC.call_as(DType::U32, "multiply_u32", &[a, b]);
    }
    ARITHMETIC
        .call("multiply", &[a, b])
        .with_gradient(0, |op| op.gradient * &op.inputs[1])
        .with_gradient(1, |op| op.gradient * &op.inputs[0])
}

fn divide(a: &Tensor, b: &Tensor) -> Tensor {
    ARITHMETIC
        .call("divide", &[a, b])
        .with_gradient(0, |op| op.gradient / &op.inputs[1])
        .with_gradient(1, |op| -(op.gradient * op.output / &op.inputs[1]))
}

/// Only for `u32` tensors.
fn remainder(a: &Tensor, b: &Tensor) -> Tensor {
    ARITHMETIC.call_as(DType::U32, "remainder_u32", &[a, b])
}

macro_rules! implement_operators {
    ($($operator:ident $method:ident $function:ident),*) => {$(
        impl<T: Into<Tensor>> $operator<T> for &Tensor {
            type Output = Tensor;
            fn $method(self, other: T) -> Tensor {
                let other = other.into();
                require_same_dtype(stringify!($function), self, &other);
                $function(self, &other)
            }
        }

        impl<T: Into<Tensor>> $operator<T> for Tensor {
            type Output = Tensor;
            fn $method(self, other: T) -> Tensor {
                (&self).$method(other)
            }
        }
    )*};
}

implement_operators!(Add add add, Sub sub subtract, Mul mul multiply, Div div divide, Rem rem remainder);

impl Neg for &Tensor {
    type Output = Tensor;
    fn neg(self) -> Tensor {
        self * -1.0
    }
}

impl Neg for Tensor {
    type Output = Tensor;
    fn neg(self) -> Tensor {
        -&self
    }
}

impl Tensor {
    /// The elementwise sum of one or more tensors.
    pub fn add_all(terms: impl IntoIterator<Item = Tensor>) -> Tensor {
        reduce_pairwise(terms, |a, b| a + b)
    }

    /// Adds a bias along the last axis of a matmul's result. The bias's gradient is equivalent to a matmul with ones,
    /// so it reads the same rounded values as the matmul's other gradients.
    pub(in crate::engine) fn add_bias(&self, bias: &Tensor) -> Tensor {
        let (bias_length, shape) = (bias.elements(), self.shape().to_vec());
        let broadcast_bias =
            Tensor::deferred("add_bias", self.shape(), &[bias], move |_, inputs| inputs[0].broadcast(&shape));
        self + broadcast_bias.with_gradient(0, move |op| {
            op.gradient.reshape(&[op.gradient.elements() / bias_length, bias_length]).sum_axis_with_precision(0, None)
        })
    }

    /// e to the power of each element.
    pub fn exp(&self) -> Tensor {
        ARITHMETIC.call("exp", &[self]).with_gradient(0, |op| op.gradient * op.output)
    }

    /// The natural logarithm.
    pub fn ln(&self) -> Tensor {
        ARITHMETIC.call("log", &[self]).with_gradient(0, |op| op.gradient / &op.inputs[0])
    }

    /// The square root.
    pub fn sqrt(&self) -> Tensor {
        ARITHMETIC.call("sqrt", &[self]).with_gradient(0, |op| op.gradient * 0.5 / op.output)
    }

    /// The square of each element.
    pub fn square(&self) -> Tensor {
        self * self
    }

    /// The mean squared error for each index of the first axis. The shapes must be equal.
    pub fn mean_squared_error(&self, other: &Tensor) -> Tensor {
        self.require_same_shape("mean_squared_error", other);
        let backward = |dy: &Tensor, a: &Tensor, b: &Tensor| ARITHMETIC.call("squared_error_backward", &[dy, a, b]);
        ARITHMETIC
            .call("squared_error", &[self, other])
            .with_gradient(0, move |op| backward(op.gradient, &op.inputs[0], &op.inputs[1]))
            .with_gradient(1, move |op| backward(op.gradient, &op.inputs[1], &op.inputs[0]))
            .flatten()
            .mean_axis(1)
    }

    /// Panics, naming `op_name`, unless the shapes are equal. Losses call it because broadcasting would compare each
    /// example with all of the others.
    #[track_caller]
    pub fn require_same_shape(&self, op_name: &str, other: &Tensor) {
        let (shape, other_shape) = (self.shape(), other.shape());
        assert!(shape == other_shape, "`{op_name}` needs equal shapes, not {shape:?} and {other_shape:?}");
    }

    /// The same values as a node that can have a buffer, which a view cannot.
    pub(in crate::engine::tensor) fn to_copy(&self) -> Tensor {
        ARITHMETIC.call_as(self.dtype(), if self.dtype() == DType::U32 { "copy_u32" } else { "copy" }, &[self])
    }
}

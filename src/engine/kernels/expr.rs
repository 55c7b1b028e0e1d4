//! Scalar expressions over indexed buffers: the only WGSL that is generated rather than written.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use super::{Index, Size};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    /// Values and gradients.
    F32,
    /// Indices, labels and counters.
    U32,
}

impl DType {
    /// The size of one element.
    pub fn bytes(self) -> u64 {
        4
    }
}

impl fmt::Display for DType {
    /// The type's name in WGSL.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::U32 => "u32",
        })
    }
}

/// A scalar that a [`Body`] has computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Expr(Rc<str>);

impl Expr {
    /// A parameter of the function being generated.
    pub fn parameter(name: &str) -> Self {
        Self(name.into())
    }

    /// One component of this vector.
    pub fn get_component(&self, component: usize) -> Self {
        Self(format!("{self}.{}", ["x", "y", "z", "w"][component]).into())
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The statements of one generated function. Equal expressions are computed once.
#[derive(Default)]
pub struct Body {
    text: String,
    computed: HashMap<String, Expr>,
}

impl Body {
    pub fn emit_literal(&mut self, dtype: DType, bits: u32) -> Expr {
        self.emit_value(match dtype {
            DType::F32 => format!("{:?}f", f32::from_bits(bits)),
            DType::U32 => format!("{bits}u"),
        })
    }

    pub fn emit_index(&mut self, index: &Index) -> Expr {
        self.emit_value(index.to_string())
    }

    /// An element of a buffer that has `length` of them. An index that may be out of bounds is clamped.
    pub fn emit_load(&mut self, buffer: &str, index: &Index, length: usize) -> Expr {
        match index.is_within(length as i64) {
            true => self.emit_value(format!("{buffer}[{index}]")),
            false => self.emit_value(format!("{buffer}[min({index}, {})]", Size(length - 1))),
        }
    }

    /// `index`, or the last index below `length` if it is larger.
    pub fn clamp_index(&mut self, index: &Expr, length: usize) -> Expr {
        self.emit_value(format!("min({index}, {})", Size(length - 1)))
    }

    /// A vector of `components`, or the scalar if there is one.
    pub fn join_components(&mut self, components: &[Expr]) -> Expr {
        if let [scalar] = components { scalar.clone() } else { self.emit_call("vec4", components) }
    }

    pub fn emit_call(&mut self, function: &str, arguments: &[Expr]) -> Expr {
        let arguments: Vec<_> = arguments.iter().map(|argument| &*argument.0).collect();
        self.emit_value(format!("{function}({})", arguments.join(", ")))
    }

    /// `value` where the WGSL `condition` holds, and `zero` elsewhere.
    pub fn zero_unless(&mut self, condition: Option<String>, value: Expr, zero: &str) -> Expr {
        match condition {
            Some(condition) => self.emit_value(format!("select({zero}, {value}, {condition})")),
            None => value,
        }
    }

    pub fn emit_statement(&mut self, statement: &str) {
        self.text += &format!("    {statement}\n");
    }

    /// Ends a block, whose values are then out of scope.
    pub fn end_block(&mut self) {
        self.emit_statement("}");
        self.computed.clear();
    }

    pub fn into_function(self, signature: &str) -> String {
        format!("fn {signature} {{\n{}}}\n", self.text)
    }

    fn emit_value(&mut self, wgsl: String) -> Expr {
        if let Some(computed) = self.computed.get(&wgsl) {
            return computed.clone();
        }
        let name = Expr(format!("v{}", self.computed.len()).into());
        self.emit_statement(&format!("let {name} = {wgsl};"));
        self.computed.insert(wgsl, name.clone());
        name
    }
}

//! The nodes of a computation graph.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;
use std::rc::{Rc, Weak};

use crate::gpu::{Buffer, Gpu};
use crate::kernels::{Address, DType, Index, Kernel, ShaderFile, Target};

/// A Rust type that tensors can hold.
pub trait Element: bytemuck::Pod {
    /// The corresponding type on the device.
    const DTYPE: DType;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for u32 {
    const DTYPE: DType = DType::U32;
}

/// A node of a graph: an array with a static shape, in row-major order. Clones are the same node.
#[derive(Clone)]
pub struct Tensor(pub(super) Rc<Node>);

pub(super) struct Node {
    shape: Vec<usize>,
    dtype: DType,
    pub op: Op,
    pub inputs: Vec<Tensor>,
    /// How the gradient reaches the inputs. It is an error to differentiate an input that no rule covers.
    pub rules: Vec<Rule>,
    /// The operation's name in messages, where `op` does not identify it.
    name: Option<&'static str>,
    /// A kernel writes its second output once, so every request for it must get the same node.
    side_output: RefCell<Weak<Node>>,
}

/// The operation that produces a node's values.
pub(super) enum Op {
    /// Memory that outlives a plan.
    State(Gpu, Buffer),
    /// The same bits in every element.
    Constant(u32),
    /// Each element's row-major index.
    Arange,
    /// The input's elements in their order.
    Reshape,
    /// The input's element at an address computed from the index.
    View(Box<dyn Fn(&Index) -> Address>),
    /// A WGSL function of the inputs' elements at the same index.
    Function(ShaderFile, &'static str),
    /// The first input's element at the index in the second input, or NaN or `u32::MAX` if that is out of range.
    Gather,
    /// A kernel, into which views and elementwise operations are fused.
    Kernel(Box<Kernel>),
    /// The second output of the input, which is a kernel.
    SideOutput,
    /// A subgraph over the inputs, built once the target is known.
    Deferred(Box<Expansion>),
}

type Expansion = dyn Fn(&Target, &[Tensor]) -> Tensor;

/// A node's identity, valid while the node lives.
pub(super) type NodeId = *const Node;

/// The arguments of a gradient rule.
pub struct Backward<'a> {
    /// The operation's inputs.
    pub inputs: &'a [Tensor],
    /// The operation's result.
    pub output: &'a Tensor,
    /// The gradient of the result.
    pub gradient: &'a Tensor,
}

/// Computes the gradients of some of an operation's inputs.
pub(super) struct Rule {
    pub inputs: Range<usize>,
    /// `None` if their gradients are zero.
    pub apply: Option<Box<Apply>>,
}

type Apply = dyn Fn(&Backward) -> Vec<Tensor>;

impl Tensor {
    pub(super) fn new(shape: &[usize], dtype: DType, op: Op, inputs: &[&Tensor]) -> Self {
        assert!(!shape.contains(&0), "expected a shape without a size of 0, got {shape:?}");
        let inputs = inputs.iter().map(|&input| input.clone()).collect();
        Self(Rc::new(Node {
            shape: shape.to_vec(),
            dtype,
            op,
            inputs,
            rules: Vec::new(),
            name: None,
            side_output: RefCell::default(),
        }))
    }

    /// An `f32` operation whose subgraph depends on the target: `expand` builds it from `inputs` at compile time.
    /// Gradients follow the rules that are added to the result, not those of the subgraph.
    pub fn deferred(
        name: &'static str,
        shape: &[usize],
        inputs: &[&Tensor],
        expand: impl Fn(&Target, &[Tensor]) -> Tensor + 'static,
    ) -> Self {
        Self::new(shape, DType::F32, Op::Deferred(Box::new(expand)), inputs).with_name(name)
    }

    /// Sets the name that messages use for the operation that has just created this tensor.
    pub fn with_name(mut self, name: &'static str) -> Self {
        Rc::get_mut(&mut self.0).expect("a name is given before the tensor is used").name = Some(name);
        self
    }

    pub(super) fn get_op_name(&self) -> &str {
        match (self.0.name, &self.0.op) {
            (Some(name), _) | (None, &Op::Function(_, name)) => name,
            (None, Op::Kernel(kernel)) => &kernel.name,
            (None, Op::SideOutput) => self.0.inputs[0].get_op_name(),
            (None, _) => "view",
        }
    }

    /// The `f32` output of `kernel`, whose load ports read `inputs` in order. See [`crate::kernels`] for an example.
    pub fn launch(shape: &[usize], kernel: Kernel, inputs: &[Tensor]) -> Self {
        let (name, port_count) = (&kernel.name, kernel.loads.len());
        assert!(
            (port_count.min(1)..=port_count).contains(&inputs.len()),
            "kernel `{name}`: expected an input for each of its {port_count} load ports, got {}",
            inputs.len()
        );
        let port_inputs: Vec<_> = inputs.iter().cycle().take(port_count).collect();
        Self::new(shape, DType::F32, Op::Kernel(kernel.into()), &port_inputs)
    }

    /// The second output of the kernel that computes this tensor.
    pub fn get_side_output(&self, shape: &[usize]) -> Self {
        let mut cached = self.0.side_output.borrow_mut();
        let node = cached.upgrade().unwrap_or_else(|| Self::new(shape, DType::F32, Op::SideOutput, &[self]).0);
        *cached = Rc::downgrade(&node);
        Self(node)
    }

    /// A tensor with `value` in every element. It uses no memory.
    pub fn full<T: Element>(shape: &[usize], value: T) -> Self {
        let bits = bytemuck::cast(value);
        assert!(
            T::DTYPE != DType::F32 || f32::from_bits(bits).is_finite(),
            "Tensor::full: expected a finite value, got {}",
            f32::from_bits(bits)
        );
        Self::new(shape, T::DTYPE, Op::Constant(bits), &[])
    }

    /// A `u32` tensor that counts 0, 1, 2 and so on in row-major order. It uses no memory.
    pub fn arange(shape: &[usize]) -> Self {
        Self::new(shape, DType::U32, Op::Arange, &[])
    }

    /// The size along each axis. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The shape of a tensor whose rank is known.
    pub fn dims<const RANK: usize>(&self) -> [usize; RANK] {
        self.shape().try_into().unwrap_or_else(|_| panic!("expected {RANK} axes, got shape {:?}", self.shape()))
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub(super) fn bytes(&self) -> u64 {
        self.elements() as u64 * self.dtype().bytes()
    }

    /// The shape collapsed to `[product of the sizes before axis, size of axis, product of the sizes after it]`.
    pub fn split_shape_at(&self, axis: usize) -> [usize; 3] {
        let shape = self.shape();
        [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
    }

    /// The shape with `size` along `axis`.
    pub fn get_shape_with(&self, axis: usize, size: usize) -> Vec<usize> {
        let mut shape = self.shape().to_vec();
        shape[axis] = size;
        shape
    }

    pub(super) fn id(&self) -> NodeId {
        Rc::as_ptr(&self.0)
    }
}

impl<T: Element> From<T> for Tensor {
    fn from(scalar: T) -> Self {
        Self::full(&[], scalar)
    }
}

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}

/// The nodes that `roots` reach through `get_inputs`, each after all of its inputs.
pub(super) fn sort_topologically(roots: &[Tensor], mut get_inputs: impl FnMut(&Tensor) -> Vec<Tensor>) -> Vec<Tensor> {
    let (mut order, mut visited) = (Vec::new(), HashSet::new());
    let mut stack: Vec<_> = roots.iter().rev().map(|root| (root.clone(), false)).collect();
    while let Some((tensor, are_inputs_sorted)) = stack.pop() {
        if are_inputs_sorted {
            order.push(tensor);
        } else if visited.insert(tensor.id()) {
            let inputs = get_inputs(&tensor);
            stack.push((tensor, true));
            stack.extend(inputs.into_iter().rev().map(|input| (input, false)));
        }
    }
    order
}

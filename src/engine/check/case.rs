//! One operation at one shape, with its reference.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;

use super::variant::{KernelFamily, Variant};
use crate::Result;
use crate::kernels::Target;
use crate::tensor::{Device, Tensor};

type Build = Box<dyn Fn(&Device, &[Tensor]) -> Result<Vec<Tensor>>>;
type Inputs = [Vec<f64>];
type AllElements = dyn Fn(&Inputs) -> Vec<f64>;
type Element = dyn Fn(&Inputs, usize) -> f64;

/// What an operation should compute.
pub(super) enum Reference {
    /// All outputs, concatenated.
    AllElements(Box<AllElements>),
    /// The output's element at any index, so that a large one can be sampled.
    ByElement(Box<Element>),
}

impl Reference {
    pub fn compute_all(&self, inputs: &Inputs, count: usize) -> Vec<f64> {
        let values = match self {
            Self::AllElements(reference) => reference(inputs),
            Self::ByElement(element) => (0..count).map(|index| element(inputs, index)).collect(),
        };
        assert_eq!(values.len(), count, "expected the reference to have as many elements as the operation");
        values
    }
}

/// The values that an input is filled with.
#[derive(Clone)]
pub enum Fill {
    /// Uniform in a range, with the gradient checked.
    Differentiable(Range<f64>),
    /// Uniform in a range, with no gradient.
    Uniform(Range<f64>),
    /// `u32` values below a limit.
    Integer(u32),
    /// Normal values that repeat after `period` of them, with no gradient.
    #[expect(missing_docs, reason = "the variant describes them")]
    Normal { mean: f64, deviation: f64, period: usize },
}

/// An operation, inputs for it, and what it should compute.
pub struct Case {
    /// The operation and its shape.
    pub name: String,
    /// The FLOP count of the forward pass, for compute-bound cases.
    pub flops: u64,
    family: KernelFamily,
    is_split: bool,
    pub(super) inputs: Vec<(Vec<usize>, Fill)>,
    pub(super) build: Build,
    pub(super) reference: Reference,
    /// The function whose gradient is expected, if that is not the reference.
    pub(super) surrogate: Option<Reference>,
    pub(super) tolerance: f64,
    /// The reference's values by index, and its directional derivatives by input and direction. Variants share them.
    pub(super) expected: OnceCell<Vec<(usize, f64)>>,
    pub(super) derivatives: RefCell<HashMap<(usize, usize), f64>>,
}

impl Case {
    /// A case with a shape and a [`Fill`] for each input. `build` applies the operation, and `reference` computes its
    /// output in `f64`. The expected gradients are finite differences of `reference`.
    pub fn new(
        name: impl Into<String>,
        inputs: &[(&[usize], Fill)],
        build: impl Fn(&[Tensor]) -> Tensor + 'static,
        reference: impl Fn(&Inputs) -> Vec<f64> + 'static,
    ) -> Self {
        Self::with_device(name, inputs, move |_, inputs| Ok(vec![build(inputs)]), reference)
    }

    /// [`Case::new`] with access to the device. `build` returns one output, or up to four of equal size.
    pub fn with_device(
        name: impl Into<String>,
        inputs: &[(&[usize], Fill)],
        build: impl Fn(&Device, &[Tensor]) -> Result<Vec<Tensor>> + 'static,
        reference: impl Fn(&Inputs) -> Vec<f64> + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            flops: 0,
            family: KernelFamily::Single,
            is_split: false,
            inputs: inputs.iter().map(|(shape, fill)| (shape.to_vec(), fill.clone())).collect(),
            build: Box::new(build),
            reference: Reference::AllElements(Box::new(reference)),
            surrogate: None,
            tolerance: 1e-4,
            expected: OnceCell::new(),
            derivatives: RefCell::default(),
        }
    }

    /// [`Case::new`] with a reference that computes one output element, so that a large output can be sampled.
    pub fn by_element(
        name: impl Into<String>,
        inputs: &[(&[usize], Fill)],
        build: impl Fn(&[Tensor]) -> Tensor + 'static,
        element: impl Fn(&Inputs, usize) -> f64 + 'static,
    ) -> Self {
        Self { reference: Reference::ByElement(Box::new(element)), ..Self::new(name, inputs, build, |_| Vec::new()) }
    }

    /// The same inputs and reference, with another implementation.
    pub fn with_implementation(self, build: impl Fn(&Device, &[Tensor]) -> Result<Vec<Tensor>> + 'static) -> Self {
        Self { family: KernelFamily::Single, build: Box::new(build), ..self }
    }

    /// Checks every matmul variant. The forward pass has `multiply_add_count` multiply-adds.
    pub fn with_matmul_variants(self, multiply_add_count: usize) -> Self {
        Self { family: KernelFamily::Matmul, flops: 2 * multiply_add_count as u64, ..self }
    }

    /// Sets [`Case::flops`].
    pub fn with_flops(self, flops: u64) -> Self {
        Self { flops, ..self }
    }

    /// Checks every variant of the row kernels.
    pub fn with_row_variants(self) -> Self {
        Self { family: KernelFamily::Rows, ..self }
    }

    /// The same case with its long reductions split across workgroups.
    pub fn with_split_reductions(self) -> Self {
        Self { is_split: true, ..self }
    }

    /// Expects the gradient of `surrogate`, as for a straight-through estimator.
    pub fn with_surrogate(self, surrogate: impl Fn(&Inputs) -> Vec<f64> + 'static) -> Self {
        Self { surrogate: Some(Reference::AllElements(Box::new(surrogate))), ..self }
    }

    /// Sets the maximum relative error in f32. The default is 1e-4.
    pub fn with_tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Whether it runs on the matmul kernel, and so depends on the precision.
    pub fn uses_matmul(&self) -> bool {
        matches!(self.family, KernelFamily::Matmul)
    }

    /// Every variant of this case's kernels that `target` can run, with its reductions split only if the case requests it.
    pub fn list_variants(&self, target: &Target) -> Vec<Variant> {
        let mut variants =
            self.variants_for(&Target { split_count: Some(if self.is_split { 3 } else { 1 }), ..*target });
        variants.iter_mut().filter(|_| self.is_split).for_each(|variant| variant.name += ", split");
        variants
    }

    /// [`Case::list_variants`], but splitting reductions as `target` would.
    pub fn variants_for(&self, target: &Target) -> Vec<Variant> {
        self.family.list_variants(target)
    }
}

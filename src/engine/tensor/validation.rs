//! Excludes the kernel variants that fail validation on an adapter.

use std::cell::RefCell;

use super::materialization::MaterializationPlan;
use super::{Op, Program};
use crate::gpu::Adapter;
use crate::kernels::{KernelVariant, KernelVariants, Target};
use crate::{Error, Result};

/// Validates a variant on a device, and describes its fault if it has one.
type FindFault<Device> = dyn Fn(&Device, KernelVariant) -> Result<Option<String>>;

/// A validation function, and its results so far.
pub struct VariantValidator<Device> {
    find_fault: Box<FindFault<Device>>,
    results: RefCell<Vec<(KernelVariant, Option<String>)>>,
}

impl<Device> VariantValidator<Device> {
    pub fn new(find_fault: Box<FindFault<Device>>) -> Self {
        Self { find_fault, results: RefCell::default() }
    }

    /// Repeats the materialization of `program` until every variant that it selects has passed validation.
    pub fn plan_materialization(
        &self,
        device: &Device,
        program: &Program,
        target: &Target,
        adapter: &Adapter,
    ) -> Result<MaterializationPlan> {
        loop {
            let excluded_variants = self.get_excluded_variants();
            let target = Target { excluded_variants, ..*target };
            let materialization = MaterializationPlan::new(program, &target);
            let selected_variants = materialization.nodes.iter().filter_map(|node| match &node.0.op {
                Op::Kernel(kernel) => kernel.variant.filter(|variant| !variant.is_forced_on(&target)),
                _ => None,
            });
            for variant in selected_variants {
                // An excluded variant is selected only if its kernel has no other.
                if let Some(fault) = self.validate(device, variant)?
                    && (excluded_variants.contains(variant) || matches!(variant, KernelVariant::Named(_)))
                {
                    return Err(Error::Numbers(format!(
                        "{variant} failed validation on {adapter} ({fault}), and no other variant can replace it. Try \
                         another driver or adapter, and please report this error"
                    )));
                }
            }
            if self.get_excluded_variants() == excluded_variants {
                return Ok(materialization);
            }
        }
    }

    /// The fault of `variant`, if it has one. Each variant is validated once.
    pub fn validate(&self, device: &Device, variant: KernelVariant) -> Result<Option<String>> {
        if let Some((_, fault)) = self.results.borrow().iter().find(|(validated, _)| *validated == variant) {
            return Ok(fault.clone());
        }
        // Validation compiles plans that select `variant`, so it counts as passed until there is a result.
        self.results.borrow_mut().push((variant, None));
        let fault = (self.find_fault)(device, variant);
        self.results.borrow_mut().retain(|(validated, _)| *validated != variant);
        fault.inspect(|fault| self.results.borrow_mut().push((variant, fault.clone())))
    }

    fn get_excluded_variants(&self) -> KernelVariants {
        let results = self.results.borrow();
        let failures = results.iter().filter(|(_, fault)| fault.is_some());
        failures.fold(KernelVariants::default(), |variants, &(variant, _)| variants.with_variant(variant))
    }
}

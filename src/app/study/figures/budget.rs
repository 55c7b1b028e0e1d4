//! The limits that each budget applies to a figure's runs.

use std::num::NonZeroUsize;

use crate::models::Family;
use crate::run::Config;
use crate::separate::Budget;

/// The upper limits of a shortened run.
struct Limits {
    kappa: usize,
    cycles: usize,
    test_images: usize,
}

impl Budget {
    fn get_limits(self) -> Option<Limits> {
        match self {
            Self::Smoke => Some(Limits { kappa: 2, cycles: 20, test_images: 100 }),
            Self::Quick => Some(Limits { kappa: 5, cycles: 300, test_images: 2000 }),
            Self::Full => None,
        }
    }

    pub(super) fn get_seed_count(self) -> usize {
        if self == Self::Full { 3 } else { 1 }
    }

    pub(super) fn get_test_image_limit(self) -> Option<NonZeroUsize> {
        self.get_limits().and_then(|limits| NonZeroUsize::new(limits.test_images))
    }

    pub(super) fn apply_limits(self, config: &mut Config) {
        let (Some(Limits { kappa, cycles, .. }), train) = (self.get_limits(), &mut config.train) else { return };
        // A recipe with fewer receiver steps gets more cycles, so that the batch count is equal.
        train.kappa = train.kappa.min(kappa);
        train.cycles = train.cycles.min(cycles * (kappa + 1) / (train.kappa + 1));
        train.warm_up = train.warm_up.min(train.cycles / 10);
        config.recipe += &format!(", at the {self} budget");
        if self == Self::Smoke {
            train.batch = 16;
            train.inner_steps = train.inner_steps.min(2);
            if let Some(swin) = config.model.swin.as_mut().filter(|_| config.model.networks == Family::Swin) {
                (swin.widths, swin.depths, swin.heads) = (vec![16, 32], vec![0, 1], vec![1, 2]);
                (swin.token_values, swin.classifier) = (2, vec![16]);
            }
        }
    }

    /// Describes the budget for a figure's heading.
    pub(super) fn describe(self) -> String {
        let Some(Limits { kappa, cycles, test_images }) = self.get_limits() else {
            return "Budget full: Table III, three seeds, the full test set. Bands are 95% intervals over the seeds."
                .into();
        };
        let remark = if self == Self::Smoke {
            "Small batches and tiny Swin networks: only a smoke test"
        } else {
            "Bands are 95% intervals over the images"
        };
        format!(
            "Budget {self}: kappa {kappa}, {cycles} cycles or as many batches, one seed, {test_images} test images. {remark}."
        )
    }
}

//! Assignments to states.

use super::{State, Tensor};

/// States of one size, with their new values, that one dispatch writes.
pub(super) type Update = Vec<(State, Tensor)>;

/// New values for some states. All values are computed from the states as they were before the program ran.
#[derive(Default)]
pub struct Program {
    pub(super) updates: Vec<Update>,
}

impl Program {
    /// Assigns `value` to `state`.
    pub fn set(&mut self, state: &State, value: Tensor) {
        self.set_together([(state, value)]);
    }

    /// Assigns up to four states of equal size in one dispatch, which computes their common subexpressions once.
    pub fn set_together<const COUNT: usize>(&mut self, values: [(&State, Tensor); COUNT]) {
        const { assert!(1 <= COUNT && COUNT <= 4) };
        for (index, (state, value)) in values.iter().enumerate() {
            assert_eq!(
                (value.shape(), value.dtype()),
                (state.shape(), state.dtype()),
                "Program::set: expected a value with the shape and dtype of the state"
            );
            assert_eq!(
                state.elements(),
                values[0].0.elements(),
                "Program::set_together: expected states of equal size"
            );
            let earlier =
                self.updates.iter().flatten().map(|(set, _)| set).chain(values[..index].iter().map(|(set, _)| *set));
            assert!(
                earlier.into_iter().all(|set| set.id() != state.id()),
                "Program::set: the program already sets this state"
            );
        }
        self.updates.push(values.into_iter().map(|(state, value)| (state.clone(), value)).collect());
    }

    /// Whether the program sets nothing.
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }
}

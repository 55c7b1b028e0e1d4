//! Reverse-mode differentiation. Gradients are graph nodes, so they are fused and scheduled like any others.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::node::{Backward, NodeId, Op, Rule, Tensor, sort_topologically};

impl Tensor {
    /// Adds the gradient rule for the `input`-th input of the operation that has just created this tensor.
    /// Differentiating an input that has no rule panics.
    pub fn with_gradient(self, input: usize, rule: impl Fn(&Backward) -> Tensor + 'static) -> Self {
        self.with_rule(Rule { inputs: input..input + 1, apply: Some(Box::new(move |op| vec![rule(op)])) })
    }

    /// [`Tensor::with_gradient`] for all inputs at once, for gradients that share a computation.
    pub fn with_gradients(self, rule: impl Fn(&Backward) -> Vec<Tensor> + 'static) -> Self {
        let inputs = 0..self.0.inputs.len();
        self.with_rule(Rule { inputs, apply: Some(Box::new(rule)) })
    }

    /// Declares that the derivative with respect to the `input`-th input is zero.
    pub(super) fn with_zero_gradient(self, input: usize) -> Self {
        self.with_rule(Rule { inputs: input..input + 1, apply: None })
    }

    /// The same values as one operation on `inputs`. Its gradient rules replace those of the graph that computes it.
    pub fn to_single_op(&self, name: &'static str, inputs: &[&Tensor]) -> Tensor {
        let value = self.clone();
        Tensor::deferred(name, self.shape(), inputs, move |_, _| value.clone())
    }

    /// The same values, through which no gradient flows. No other operation cuts a gradient.
    pub fn detach(&self) -> Tensor {
        Tensor::new(self.shape(), self.dtype(), Op::Reshape, &[self]).with_zero_gradient(0)
    }

    fn with_rule(mut self, rule: Rule) -> Self {
        Rc::get_mut(&mut self.0).expect("a gradient rule is given before the tensor is used").rules.push(rule);
        self
    }

    /// The gradient of this scalar with respect to each of `variables`.
    pub fn gradients(&self, variables: &[Tensor]) -> Vec<Tensor> {
        assert_eq!(self.elements(), 1, "gradients: expected a scalar, got shape {:?}", self.shape());
        gradients(&[(self.clone(), Tensor::full(self.shape(), 1.0))], variables)
    }
}

/// Backpropagates from `seeds`, each a tensor and its gradient, to each of `variables`.
///
/// Only the paths that end at `variables` are built, so a frozen network costs no weight gradients. A tensor that
/// the seeds do not depend on gets zeros.
///
/// # Panics
///
/// If a path from a seed to one of `variables` crosses an operation that has no gradient rule for it. The message names
/// the operation. [`Tensor::detach`] cuts such a path.
pub fn gradients(seeds: &[(Tensor, Tensor)], variables: &[Tensor]) -> Vec<Tensor> {
    let roots: Vec<_> = seeds.iter().map(|(tensor, _)| tensor.clone()).collect();
    let order = sort_topologically(&roots, |tensor| get_differentiable_inputs(tensor).cloned().collect());
    require_rules(&roots, &order, variables);

    let mut dependents: HashSet<_> = variables.iter().map(Tensor::id).collect();
    for tensor in &order {
        if get_differentiable_inputs(tensor).any(|input| dependents.contains(&input.id())) {
            dependents.insert(tensor.id());
        }
    }

    let mut accumulated = HashMap::new();
    for (tensor, gradient) in seeds {
        accumulate_gradient(&mut accumulated, tensor, gradient.clone());
    }
    for output in order.iter().rev() {
        let Some(gradient) = accumulated.get(&output.id()).cloned() else { continue };
        let backward = Backward { inputs: &output.0.inputs, output, gradient: &gradient };
        for rule in &output.0.rules {
            let inputs = &output.0.inputs[rule.inputs.clone()];
            if let Some(apply) = &rule.apply
                && inputs.iter().any(|input| dependents.contains(&input.id()))
            {
                let input_gradients = apply(&backward);
                assert_eq!(
                    input_gradients.len(),
                    inputs.len(),
                    "the gradient rule of `{}` must return one gradient for each input",
                    output.get_op_name()
                );
                inputs
                    .iter()
                    .zip(input_gradients)
                    .for_each(|(input, input_gradient)| accumulate_gradient(&mut accumulated, input, input_gradient));
            }
        }
    }
    let get_gradient =
        |tensor: &Tensor| accumulated.get(&tensor.id()).cloned().unwrap_or_else(|| Tensor::full(tensor.shape(), 0.0));
    variables.iter().map(get_gradient).collect()
}

/// Panics if one of the `differentiated` nodes depends on `variables` through an input that has no rule.
fn require_rules(roots: &[Tensor], differentiated: &[Tensor], variables: &[Tensor]) {
    let get_attached_inputs = |tensor: &Tensor| {
        Vec::from_iter(
            get_differentiable_inputs(tensor).chain(get_inputs_without_rule(tensor).map(|(_, input)| input)).cloned(),
        )
    };
    let mut dependents: HashSet<_> = variables.iter().map(Tensor::id).collect();
    for tensor in sort_topologically(roots, get_attached_inputs) {
        if get_attached_inputs(&tensor).iter().any(|input| dependents.contains(&input.id())) {
            dependents.insert(tensor.id());
        }
    }
    for tensor in differentiated {
        if let Some((index, _)) = get_inputs_without_rule(tensor).find(|(_, input)| dependents.contains(&input.id())) {
            panic!(
                "`{}` has no gradient rule for its input {index}, which depends on a differentiated tensor: call \
                 `detach` on that input to cut the gradient, or add a rule by `with_gradient`",
                tensor.get_op_name()
            );
        }
    }
}

fn get_inputs_without_rule(tensor: &Tensor) -> impl Iterator<Item = (usize, &Tensor)> {
    tensor
        .0
        .inputs
        .iter()
        .enumerate()
        .filter(|(index, _)| !tensor.0.rules.iter().any(|rule| rule.inputs.contains(index)))
}

fn get_differentiable_inputs(tensor: &Tensor) -> impl Iterator<Item = &Tensor> {
    tensor.0.rules.iter().filter(|rule| rule.apply.is_some()).flat_map(|rule| &tensor.0.inputs[rule.inputs.clone()])
}

fn accumulate_gradient(accumulated: &mut HashMap<NodeId, Tensor>, tensor: &Tensor, gradient: Tensor) {
    assert_eq!(gradient.shape(), tensor.shape(), "expected a gradient with the shape of its tensor");
    accumulated.entry(tensor.id()).and_modify(|sum| *sum = &*sum + &gradient).or_insert(gradient);
}

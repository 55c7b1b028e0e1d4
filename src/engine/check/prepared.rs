//! A case on a device, and the comparison of its results with its reference.

use std::ops::Range;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::Case;
use super::case::{Fill, Reference};
use crate::Result;
use crate::kernels::{Precision, Target};
use crate::tensor::{DType, Device, Program, State, gradients};

/// The FLOP budget of a reference that computes single elements.
const MAX_REFERENCE_FLOPS: u64 = 500_000_000;
/// An f16 has 11 significant bits.
const F16_TOLERANCE: f64 = 2e-3;

/// How much of an operation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passes {
    /// Its results.
    Forward,
    /// Its results and its gradients.
    Both,
    /// Both, with inputs that are computed, and an output whose gradient is. Fused loaders and epilogues are then
    /// part of what is checked.
    MidGraph,
}

/// How far a case's results were from its reference.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// The largest error in any output, over the largest output.
    pub value_error: f64,
    /// The largest relative L2 error of any input's gradient, if the case has gradients.
    pub gradient_error: Option<f64>,
    /// Whether nothing was written past the end of a buffer.
    pub in_bounds: bool,
    /// Whether both errors are within the case's tolerance, and all writes in bounds.
    pub passed: bool,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the values have a relative error of {:.1e}", self.value_error)?;
        self.gradient_error.iter().try_for_each(|error| write!(f, ", and the gradients of {error:.1e}"))?;
        f.write_str(if self.in_bounds { "" } else { "; it writes past the end of a buffer" })
    }
}

/// Random inputs, and a program that leaves a case's results in states.
pub struct PreparedCase<'a> {
    /// What to compile, for the device that the case was prepared on.
    pub program: Program,
    case: &'a Case,
    device: Device,
    passes: Passes,
    inputs: Vec<Vec<f64>>,
    /// The loss is the dot product of the first output with this.
    output_gradient: Vec<f32>,
    outputs: Vec<State>,
    /// For each input that has one, its index and its gradient.
    gradients: Vec<(usize, State)>,
}

fn draw_uniform(random: &mut ChaCha8Rng, count: usize, range: &Range<f64>) -> Vec<f32> {
    (0..count).map(|_| random.random_range(range.clone()) as f32).collect()
}

impl Case {
    /// A program that runs the operation on random inputs, forward only or with its gradients.
    pub fn build_program(&self, device: &Device, backward: bool) -> Result<Program> {
        Ok(self.prepare(device, if backward { Passes::MidGraph } else { Passes::Forward })?.program)
    }

    /// Puts random inputs on `device`, and builds the program.
    pub fn prepare(&self, device: &Device, passes: Passes) -> Result<PreparedCase<'_>> {
        PreparedCase::new(self, device, passes)
    }

    /// Runs the case with the kernel variants of `target`, in buffers that are filled with NaNs and have guard regions.
    pub fn check(&self, device: &Device, target: Target) -> Result<Outcome> {
        let device = device.with_target(target).with_guards();
        let prepared = self.prepare(&device, Passes::MidGraph)?;
        device.compile(&prepared.program)?.run();
        prepared.compute_outcome()
    }
}

impl<'a> PreparedCase<'a> {
    fn new(case: &'a Case, device: &Device, passes: Passes) -> Result<Self> {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let (mut inputs, mut tensors, mut differentiated, mut leaves) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (index, (shape, fill)) in case.inputs.iter().enumerate() {
            let count = shape.iter().product();
            device.gpu().require_within_buffer_limit("an input", count as u64 * DType::F32.bytes())?;
            let values = match fill {
                Fill::Differentiable(range) | Fill::Uniform(range) => draw_uniform(&mut random, count, range),
                &Fill::Normal { mean, deviation, period } => {
                    // A sum of twelve uniform numbers has a variance of one.
                    let mut normal = || draw_uniform(&mut random, 12, &(-0.5..0.5)).iter().sum::<f32>();
                    let distinct: Vec<_> = (0..period).map(|_| mean as f32 + deviation as f32 * normal()).collect();
                    distinct.into_iter().cycle().take(count).collect()
                }
                Fill::Integer(limit) => draw_uniform(&mut random, count, &(0.0..f64::from(*limit) - 0.5))
                    .into_iter()
                    .map(f32::floor)
                    .collect(),
            };
            let has_gradient = matches!(fill, Fill::Differentiable(_)) && passes != Passes::Forward;
            let is_negated = has_gradient && passes == Passes::MidGraph;
            let state = match fill {
                Fill::Integer(_) => {
                    device.state(shape, &values.iter().map(|&value| value as u32).collect::<Vec<_>>())?
                }
                _ if is_negated => device.state(shape, &values.iter().map(|value| -value).collect::<Vec<_>>())?,
                _ => device.state(shape, &values)?,
            };
            if has_gradient {
                differentiated.push(index);
                leaves.push(state.tensor());
            }
            tensors.push(if is_negated { -state.tensor() } else { state.tensor() });
            inputs.push(values.into_iter().map(f64::from).collect());
        }

        let (results, mut program) = ((case.build)(device, &tensors)?, Program::default());
        let outputs = program.keep_together(device, &results)?;
        let (mut output_gradient, mut gradient_states) = (Vec::new(), Vec::new());
        if !leaves.is_empty() {
            output_gradient = draw_uniform(&mut random, results[0].elements(), &(-1.0..1.0));
            let seed = device.state(results[0].shape(), &output_gradient)?.tensor();
            // Negated as the inputs were, so that the leaves' gradients are those of the inputs.
            let seed = if passes == Passes::MidGraph { -seed } else { seed };
            for (index, gradient) in differentiated.into_iter().zip(gradients(&[(results[0].clone(), seed)], &leaves)) {
                gradient_states.push((index, program.keep(device, &gradient)?));
            }
        }
        Ok(Self {
            program,
            case,
            device: device.clone(),
            passes,
            inputs,
            output_gradient,
            outputs,
            gradients: gradient_states,
        })
    }

    /// Compares what the program has written with the reference.
    pub fn compute_outcome(&self) -> Result<Outcome> {
        let actual = self.outputs.iter().map(State::read::<f32>).collect::<Result<Vec<_>>>()?.concat();
        let expected = self.case.expected.get_or_init(|| self.compute_expected_values(actual.len()));
        let errors = expected.iter().map(|&(index, expected)| (f64::from(actual[index]) - expected).abs());
        // An element that was never written is still a NaN, even if it is not sampled.
        let errors = errors.chain(actual.iter().map(|&value| f64::from(value) * 0.0));
        let value_error = find_max(errors) / find_max(expected.iter().map(|(_, value)| value.abs())).max(1e-30);

        let mut gradient_errors = Vec::new();
        for (input, gradient) in &self.gradients {
            gradient_errors.push(self.compute_gradient_error(*input, &gradient.read()?));
        }
        let gradient_error = (!gradient_errors.is_empty()).then(|| find_max(gradient_errors));
        let in_bounds = self.device.guards_are_intact()?;
        let is_rounded = self.device.target().precision == Precision::F16 && self.case.uses_matmul();
        let tolerance = if is_rounded { F16_TOLERANCE } else { self.case.tolerance };
        let passed = in_bounds && value_error <= tolerance && gradient_error.unwrap_or(0.0) <= tolerance;
        Ok(Outcome { value_error, gradient_error, in_bounds, passed })
    }

    /// Output indices with their expected values: all of them, or a random sample for a large matmul.
    fn compute_expected_values(&self, count: usize) -> Vec<(usize, f64)> {
        let mut random = ChaCha8Rng::seed_from_u64(2);
        match &self.case.reference {
            Reference::ByElement(element) if self.case.flops > MAX_REFERENCE_FLOPS => {
                let samples = (count as u64 * MAX_REFERENCE_FLOPS).div_ceil(self.case.flops);
                let indices = (0..samples).map(|_| random.random_range(0..count)).chain([0, count - 1]);
                indices.map(|index| (index, element(&self.inputs, index))).collect()
            }
            reference => reference.compute_all(&self.inputs, count).into_iter().enumerate().collect(),
        }
    }

    /// Compares `gradient` with the reference's central differences along random directions. Each direction
    /// involves every element, so a few of them estimate the L2 error of the whole gradient.
    fn compute_gradient_error(&self, input: usize, gradient: &[f32]) -> f64 {
        let directions = if self.passes == Passes::MidGraph { 8 } else { 2 };
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut squared_error = 0.0;
        for direction_index in 0..directions {
            let direction: Vec<f64> = gradient.iter().map(|_| random.random_range(-1.0..1.0)).collect();
            let mut derivatives = self.case.derivatives.borrow_mut();
            let expected = *derivatives
                .entry((input, direction_index))
                .or_insert_with(|| self.compute_derivative(input, &direction));
            let actual: f64 =
                gradient.iter().zip(&direction).map(|(&derivative, component)| f64::from(derivative) * component).sum();
            squared_error += (actual - expected).powi(2) / directions as f64;
        }
        // A direction's entries have a mean square of a third.
        let squared_norm = gradient.iter().map(|&derivative| f64::from(derivative).powi(2)).sum::<f64>() / 3.0;
        (squared_error / squared_norm.max(1e-30)).sqrt()
    }

    fn compute_derivative(&self, input: usize, direction: &[f64]) -> f64 {
        const STEP: f64 = 1e-7;
        let [above, below] = [STEP, -STEP].map(|step| {
            let mut perturbed = self.inputs.clone();
            perturbed[input].iter_mut().zip(direction).for_each(|(value, component)| *value += step * component);
            self.case
                .surrogate
                .as_ref()
                .unwrap_or(&self.case.reference)
                .compute_all(&perturbed, self.output_gradient.len())
        });
        let changes = above.iter().zip(below).map(|(above, below)| (above - below) / (2.0 * STEP));
        changes.zip(&self.output_gradient).map(|(change, &output_gradient)| change * f64::from(output_gradient)).sum()
    }
}

/// The largest value, or NaN if there is one: `f64::max` would hide it.
fn find_max(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, |max, value| if value.is_nan() || value > max { value } else { max })
}

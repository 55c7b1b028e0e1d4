//! Optimisers and learning rate schedules.

use super::{Case, Fill, Suite, map_elements};
use crate::engine::nn::{DEFAULT_BETAS, StepSize, compute_adam_step, compute_sgd_step, cosine_schedule};
use crate::tensor::{Device, Tensor};

const SHAPE: &[usize] = &[7, 37];
const UNIFORM: Fill = Fill::Uniform(-1.0..1.0);
const LEARNING_RATE: f64 = 0.5;
const MOMENTUM: f64 = 0.9;
const CUSTOM_BETAS: [f64; 2] = [0.8, 0.95];

pub fn register(suite: &mut Suite) {
    let schedule = map_elements(|[step]| {
        ((step + 1.0) / 100.0).min(1.0) * (1.0 + (std::f64::consts::PI * step / 300.0).cos()) / 2.0
    });
    suite.cases.extend([
        build_adam_case(259, DEFAULT_BETAS, 0.0, 0.0),
        build_adam_case(259, DEFAULT_BETAS, 0.3, 2.0),
        build_adam_case(259, CUSTOM_BETAS, 0.0, 0.0),
        build_sgd_case(259, 0.0, 0.0),
        build_sgd_case(259, 0.3, 2.0),
        Case::new("cosine schedule", &[(SHAPE, Fill::Integer(300))], |x| cosine_schedule(&x[0], 300, 100), schedule)
            .with_tolerance(2e-3),
    ]);
    suite.add_benchmark("adam", "ELEMENTS", |[length]| Ok(build_adam_case(length, DEFAULT_BETAS, 0.0, 0.0)));
    suite.add_benchmark("adam-betas", "ELEMENTS", |[length]| Ok(build_adam_case(length, CUSTOM_BETAS, 0.0, 0.0)));
    suite.add_benchmark("sgd", "ELEMENTS", |[length]| Ok(build_sgd_case(length, 0.0, 0.0)));
}

/// The eighth Adam step on a parameter of `length` elements. The outputs are the parameter and its two moments.
pub fn build_adam_case(length: usize, betas: [f64; 2], weight_decay: f64, clip_norm: f64) -> Case {
    let compute_corrections = move |step| betas.map(|beta| 1.0 - beta.powi(step));
    let build = move |_: &Device, x: &[Tensor]| {
        let corrections = Tensor::stack(compute_corrections(7).map(|correction| Tensor::from(correction as f32)));
        let (slot, size) = (std::array::from_fn(|index| x[index].clone()), create_step_size(weight_decay, clip_norm));
        Ok(compute_adam_step(&[slot], &x[3..], &corrections, betas, &size, false).0.concat())
    };
    let reference = move |x: &[Vec<f64>]| {
        let (clipping_factor, corrections) = (compute_clipping_factor(&x[3], clip_norm), compute_corrections(8));
        let update = |[parameter, first, second, gradient]: [f64; 4]| {
            let gradient = clipping_factor * gradient;
            let first = betas[0] * first + (1.0 - betas[0]) * gradient;
            let second = betas[1] * second + (1.0 - betas[1]) * gradient * gradient;
            let direction = first / corrections[0] / ((second / corrections[1]).sqrt() + 1e-8);
            [parameter - LEARNING_RATE * (direction + weight_decay * parameter), first, second]
        };
        (0..3).flat_map(|output| map_elements(|inputs| update(inputs)[output])(x)).collect()
    };
    let shape = &[1, length][..];
    let inputs = [(shape, UNIFORM), (shape, UNIFORM), (shape, Fill::Uniform(0.1..1.0)), (shape, UNIFORM)];
    let operation = if betas == DEFAULT_BETAS { "adam" } else { "adam-betas" };
    Case::with_device(format_name(operation, length, weight_decay), &inputs, build, reference)
}

/// An SGD step on a parameter of `length` elements. The outputs are the parameter and its momentum buffer.
fn build_sgd_case(length: usize, weight_decay: f64, clip_norm: f64) -> Case {
    let build = move |_: &Device, x: &[Tensor]| {
        let (slot, size) = ([x[0].clone(), x[1].clone()], create_step_size(weight_decay, clip_norm));
        Ok(compute_sgd_step(&[slot], &x[2..], MOMENTUM as f32, &size, false).0.concat())
    };
    let reference = move |x: &[Vec<f64>]| {
        let clipping_factor = compute_clipping_factor(&x[2], clip_norm);
        let update = |[parameter, buffer, gradient]: [f64; 3]| {
            let buffer = MOMENTUM * buffer + clipping_factor * gradient + weight_decay * parameter;
            [parameter - LEARNING_RATE * buffer, buffer]
        };
        (0..2).flat_map(|output| map_elements(|inputs| update(inputs)[output])(x)).collect()
    };
    let shape = &[1, length][..];
    let inputs = [(shape, UNIFORM), (shape, UNIFORM), (shape, UNIFORM)];
    Case::with_device(format_name("sgd", length, weight_decay), &inputs, build, reference)
}

fn create_step_size(weight_decay: f64, clip_norm: f64) -> StepSize {
    StepSize { rate: (LEARNING_RATE as f32).into(), weight_decay: weight_decay as f32, clip_norm: clip_norm as f32 }
}

fn compute_clipping_factor(gradient: &[f64], clip_norm: f64) -> f64 {
    let norm = gradient.iter().map(|element| element * element).sum::<f64>().sqrt();
    if clip_norm > 0.0 { (clip_norm / norm).min(1.0) } else { 1.0 }
}

fn format_name(operation: &str, length: usize, weight_decay: f64) -> String {
    format!("{operation} {length}{}", if weight_decay > 0.0 { ", with decay and clipping" } else { "" })
}

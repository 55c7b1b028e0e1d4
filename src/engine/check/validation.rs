//! Validating one kernel variant on an adapter, before its first use.

use super::{Suite, cases};
use crate::engine::nn::{Adam, Init, Layout, LossScale, Network, StepSize};
use crate::kernels::{KernelVariant, Target};
use crate::tensor::{DType, Device, Program, Tensor};
use crate::{Error, Result};

impl Device {
    /// [`Device::open`] with another validation function, and another destination for its notices.
    pub fn open_validated(
        adapter_selector: Option<&str>,
        find_fault: fn(&Self, KernelVariant) -> Result<Option<String>>,
        notify: impl Fn(String) + 'static,
    ) -> Result<Self> {
        Ok(Self::open_unvalidated(adapter_selector)?.with_validator(move |device, variant| {
            let fault = find_fault(device, variant)?;
            if let Some(fault) = &fault {
                notify(format!("{variant} failed validation on this adapter ({fault}), and is excluded."));
            }
            Ok(fault)
        }))
    }
}

impl Suite {
    /// The fault of `variant` on the adapter of `device`, if it has one. A shader that is rejected, or that loses the device,
    /// is a fault. The shaders run on a second device, so `device` stays usable.
    pub fn find_fault(&self, device: &Device, variant: KernelVariant) -> Result<Option<String>> {
        let target = variant.apply_to(&Target { split_count: Some(1), ..Target::from_adapter(device.gpu().adapter()) });
        let trial_device = device.get_trial_device()?.with_target(target);
        match run_validation(self, &trial_device, variant) {
            Err(Error::Device(fault)) => Ok(Some(fault)),
            result => result,
        }
    }
}

/// The variants of `target` whose validation tests more than the cases of a [`Suite`] do.
pub fn list_stress_tested_variants(target: &Target) -> impl Iterator<Item = KernelVariant> {
    KernelVariant::iter_all().filter(|variant| match variant {
        KernelVariant::Tile(tile, _) => is_cooperative(*variant) && tile.is_supported_by(&variant.apply_to(target)),
        _ => *variant == KernelVariant::OverflowDetection && target.has_f16,
    })
}

fn is_cooperative(variant: KernelVariant) -> bool {
    matches!(variant, KernelVariant::Tile(tile, _) if tile.kind() == "cooperative")
}

fn run_validation(suite: &Suite, device: &Device, variant: KernelVariant) -> Result<Option<String>> {
    let cases = match variant {
        // Its gradients are products of the other two layouts.
        KernelVariant::Tile(..) => vec![cases::matmul(131, 37, 41)],
        KernelVariant::ReductionLayout(_) => {
            vec![cases::build_sum_case([3, 77, 13]), cases::build_layer_norm_case(11, 301)]
        }
        KernelVariant::Named(_) => Vec::new(),
        KernelVariant::OverflowDetection => return find_overflow_fault(device),
    };
    let named_cases = suite.validations.iter().filter(|(name, _)| variant == KernelVariant::Named(name));
    for case in cases.iter().chain(named_cases.map(|(_, case)| case)) {
        let outcome = case.check(device, *device.target())?;
        if !outcome.passed {
            return Ok(Some(outcome.to_string()));
        }
    }
    if is_cooperative(variant) { find_data_race(device) } else { Ok(None) }
}

/// Under Vulkan's memory model, naga's barriers may not order cooperative loads and stores. A race shows only under
/// load, so a product that fills the device is repeated. Its operands are small integers, which makes it exact.
fn find_data_race(device: &Device) -> Result<Option<String>> {
    // The operands repeat with these periods, which no tile shares, so the reference is a small table.
    const ROW_PERIOD: usize = 61;
    const COLUMN_PERIOD: usize = 67;
    let (size, k, run_count) = if device.target().is_software { (256, 128, 2) } else { (2048, 512, 8) };
    let get_a = |row: usize, index: usize| ((row % ROW_PERIOD + 1) * (index + 1) % 251 % 15) as f32 - 7.0;
    let get_b = |index: usize, column: usize| ((column % COLUMN_PERIOD + 1) * (index + 3) % 241 % 13) as f32 - 6.0;
    let expected: Vec<f32> = build_matrix([ROW_PERIOD, COLUMN_PERIOD], |row, column| {
        (0..k).map(|index| get_a(row, index) * get_b(index, column)).sum()
    });

    let a = device.state(&[size, k], &build_matrix([size, k], get_a))?;
    let b = device.state(&[k, size], &build_matrix([k, size], get_b))?;
    let mut program = Program::default();
    let product = program.keep(device, &a.matmul(&b))?;
    let plan = device.compile(&program)?;
    for run in 1..=run_count {
        plan.run();
        for (index, value) in product.read::<f32>()?.into_iter().enumerate() {
            let (row, column) = (index / size, index % size);
            let expected = expected[row % ROW_PERIOD * COLUMN_PERIOD + column % COLUMN_PERIOD];
            if value != expected {
                return Ok(Some(format!(
                    "run {run} of matmul {size}x{size}x{k} gave {value} at [{row}, {column}], expected {expected}"
                )));
            }
        }
    }
    Ok(None)
}

/// A row-major matrix.
fn build_matrix([row_count, column_count]: [usize; 2], get_element: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    (0..row_count * column_count).map(|index| get_element(index / column_count, index % column_count)).collect()
}

/// Loss scaling relies on infinity and NaN, which WGSL leaves indeterminate and fast math may remove.
fn find_overflow_fault(device: &Device) -> Result<Option<String>> {
    const SIZE: usize = 32;
    let network: Network = Network::new(device, "validation", 0, |parameters| {
        let weight = parameters.add("weight", Layout::identity(&[SIZE, SIZE]), Init::Constant(1.0))?;
        Ok(Box::new(move |input| input.linear(&weight)))
    })?;
    let (adam, loss_scale) = (Adam::new(device, &network)?, LossScale::new(device, "loss_scale")?);
    let output = network.forward(&Tensor::full(&[SIZE, SIZE], 1f32));
    let output_gradient = device.zeros(&[SIZE, SIZE], DType::F32)?;
    let gradients = loss_scale.gradients(&[(output, output_gradient.tensor())], &network.tensors());
    let (mut program, step_size) =
        (Program::default(), StepSize { rate: 0.5f32.into(), weight_decay: 0.0, clip_norm: 1.0 });
    let skipped = adam.step_unless_overflowed(&adam, &mut program, &gradients, &step_size);
    loss_scale.update(&mut program, &skipped);
    let plan = device.compile(&program)?;

    // The scale starts at 65,536. Rows of the gradient alternate between two values, and the backward pass sums them.
    for (description, row_values, expected_weight, expected_scale) in [
        ("an infinite", [8.0, 8.0], 1.0, 32_768.0),
        ("a NaN", [8.0, -8.0], 1.0, 16_384.0),
        ("a finite", [1.0, 1.0], 0.5, 16_384.0),
    ] {
        output_gradient.write(&build_matrix([SIZE, SIZE], |row, _| row_values[row % 2]));
        plan.run();
        let (weights, scale) =
            (network.parameters[0].export::<f32>()?, loss_scale.list_states()[0].export::<f32>()?[0]);
        let wrong_weight =
            weights.into_iter().find(|weight| weight.is_nan() || (weight - expected_weight).abs() > 1e-3);
        if wrong_weight.is_some() || scale != expected_scale {
            return Ok(Some(format!(
                "{description} gradient gave weight {} and loss scale {scale}, expected {expected_weight} and \
                 {expected_scale}",
                wrong_weight.unwrap_or(expected_weight)
            )));
        }
    }
    Ok(None)
}

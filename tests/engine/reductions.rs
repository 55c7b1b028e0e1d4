//! Softmax, maxima, comparisons and selection: ties, non-finite values, every axis, and invalid arguments.

use std::panic::{AssertUnwindSafe, catch_unwind};

use semcast::check::Suite;
use semcast::kernels::{ReductionLayout, Target, Vendor};
use semcast::tensor::{Device, Program, Schedule, Tensor, gradients};

use crate::common::{assert_close, open_device};

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

fn upload_values(device: &Device, shape: &[usize], values: &[f32]) -> Tensor {
    device.state(shape, values).unwrap().tensor()
}

fn evaluate_u32(device: &Device, tensor: &Tensor) -> Vec<u32> {
    let mut program = Program::default();
    let result = program.keep(device, tensor).unwrap();
    device.compile(&program).unwrap().run();
    result.read().unwrap()
}

fn differentiate_sum(output: &Tensor, input: &Tensor) -> Tensor {
    output.sum().gradients(std::slice::from_ref(input)).remove(0)
}

/// Exact equality, except that NaN equals NaN.
#[track_caller]
fn assert_values(device: &Device, tensor: &Tensor, expected: &[f32]) {
    let actual = device.evaluate(std::slice::from_ref(tensor)).unwrap().remove(0);
    let is_equal = |(a, b): (&f32, &f32)| a == b || (a.is_nan() && b.is_nan());
    let is_match = actual.len() == expected.len() && actual.iter().zip(expected).all(is_equal);
    assert!(is_match, "expected {expected:?}, got {actual:?}");
}

/// The device with each reduction layout, and with the vector accesses of a GPU.
fn list_layout_devices() -> [Device; 4] {
    let device = open_device();
    ReductionLayout::ALL.map(|layout| {
        device.with_target(Target { reduction_layout: Some(layout), is_software: false, ..*device.target() })
    })
}

/// For each row along `axis`, the row-major indices of its elements.
fn list_row_indices(shape: &[usize], axis: usize) -> Vec<Vec<usize>> {
    let (length, stride) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let starts = (0..shape.iter().product()).filter(|index: &usize| (index / stride).is_multiple_of(length));
    starts.map(|start| (0..length).map(|i| start + i * stride).collect()).collect()
}

/// Eleven distinct values, so that the maximum of a long row is tied.
fn generate_tied_values(count: usize) -> Vec<f32> {
    (0..count).map(|index| ((index * index + 7 * index) % 101 % 11) as f32 - 12.0).collect()
}

#[test]
fn max_and_its_gradient_select_the_first_maximum_along_every_axis() {
    let (device, shape) = (open_device(), [19, 5, 23]);
    let values = generate_tied_values(shape.iter().product());
    let x = upload_values(&device, &shape, &values);
    let find_first_maximum =
        |row: &[usize]| (0..row.len()).find(|&i| row.iter().all(|&other| values[other] <= values[row[i]])).unwrap();
    for axis in 0..shape.len() {
        let (mut indices, mut maxima, mut gradient) = (Vec::new(), Vec::new(), vec![0.0; values.len()]);
        for row in list_row_indices(&shape, axis) {
            let index = find_first_maximum(&row);
            indices.push(index as u32);
            maxima.push(values[row[index]]);
            gradient[row[index]] = 1.0;
        }
        assert_eq!(x.argmax_axis(axis).shape(), x.sum_axis(axis).shape());
        assert_eq!(evaluate_u32(&device, &x.argmax_axis(axis)), indices, "axis {axis}");
        assert_values(&device, &x.max_axis(axis), &maxima);
        assert_values(&device, &differentiate_sum(&x.max_axis(axis), &x), &gradient);
    }
    let index = find_first_maximum(&Vec::from_iter(0..values.len()));
    assert!(x.max().shape().is_empty() && x.argmax().shape().is_empty());
    assert_eq!(evaluate_u32(&device, &x.argmax()), [index as u32]);
    assert_values(&device, &x.max(), &[values[index]]);
}

#[test]
fn max_propagates_nan_and_orders_infinities_in_every_layout() {
    let devices = list_layout_devices();
    // A length of 8 is expanded inline, and so has no layout.
    for (device, length) in devices.iter().map(|device| (device, 44)).chain([(&devices[0], 8)]) {
        let mut rows = [1.0, -INFINITY, 1.0, -INFINITY].map(|value| vec![value; length]);
        (rows[0][2], rows[0][5], rows[0][7]) = (INFINITY, -NAN, NAN);
        (rows[2][6], rows[2][7], rows[3][length - 1]) = (INFINITY, INFINITY, f32::MIN);
        let x = upload_values(device, &[4, length], &rows.concat());
        for (x, axis) in [(x.permute(&[1, 0]), 0), (x, 1)] {
            assert_values(device, &x.max_axis(axis), &[NAN, -INFINITY, INFINITY, f32::MIN]);
            assert_eq!(evaluate_u32(device, &x.argmax_axis(axis)), [5, 0, 6, length as u32 - 1]);
        }
    }
}

#[test]
fn argmax_is_exact_for_indices_that_f32_cannot_represent() {
    let (device, index) = (open_device(), (1 << 24) + 1);
    let mask = Tensor::arange(&[index as usize + 6]).ge(index);
    assert_eq!(evaluate_u32(&device, &mask.argmax()), [index]);
}

#[test]
fn long_rows_match_their_reference_and_are_split_on_a_gpu() {
    let (device, suite) = (open_device(), Suite::built_in());
    for (operation, shape) in [("max", "1x70004x1"), ("argmax", "1x9001x4"), ("log-softmax", "1x70001x1")] {
        let case = suite.build_benchmark(operation, shape).unwrap().unwrap();
        for software in [true, false] {
            let outcome = case.check(&device, Target { is_software: software, ..*device.target() }).unwrap();
            assert!(outcome.passed, "{}: {outcome}", case.name);
        }
    }
    let mut program = Program::default();
    program.keep(&device, &upload_values(&device, &[1 << 20], &vec![0.0; 1 << 20]).max()).unwrap();
    let schedule = Schedule::new(&program, &Target::for_vendor(Vendor::Nvidia));
    let (name, source) = schedule.shaders().next().unwrap();
    assert!(name.starts_with("max 64x16384") && source.contains("array<vec4<f32>>"), "{name}");
}

#[test]
fn softmax_and_log_softmax_match_their_definition_along_every_axis() {
    let (device, shape) = (open_device(), [19, 5, 23]);
    let values = generate_tied_values(shape.iter().product());
    let x = upload_values(&device, &shape, &values);
    for axis in 0..shape.len() {
        let mut probabilities = Vec::from_iter(values.iter().map(|value| value.exp()));
        for row in list_row_indices(&shape, axis) {
            let sum: f32 = row.iter().map(|&index| probabilities[index]).sum();
            row.iter().for_each(|&index| probabilities[index] /= sum);
        }
        let actual = device.evaluate(&[x.softmax(axis), x.log_softmax(axis).exp()]).unwrap();
        actual.iter().for_each(|actual| assert_close(&format!("axis {axis}"), actual, &probabilities, 1e-5));
    }
}

#[test]
fn masked_logits_get_zero_probability_and_finite_gradients_in_every_layout() {
    for device in list_layout_devices() {
        let x = upload_values(&device, &[2, 4], &[-INFINITY, 3.0, -INFINITY, 3.0, -500.0, f32::MIN, -500.0, -INFINITY]);
        let seed = upload_values(&device, &[2, 4], &[1.0, 2.0, 3.0, 6.0, 4.0, 1.0, 0.0, 1.0]);
        let get_gradient = |output| gradients(&[(output, seed.clone())], std::slice::from_ref(&x)).remove(0);
        let results = [x.softmax(1), x.log_softmax(1), get_gradient(x.softmax(1)), get_gradient(x.log_softmax(1))];
        let actual = device.evaluate(&results).unwrap();
        assert_close("softmax", &actual[0], &[0.0, 0.5, 0.0, 0.5, 0.5, 0.0, 0.5, 0.0], 1e-6);
        assert_eq!([actual[0][0], actual[0][5], actual[1][0]], [0.0, 0.0, -INFINITY]);
        assert_close("softmax's gradient", &actual[2], &[0.0, -1.0, 0.0, 1.0, 1.0, 0.0, -1.0, 0.0], 1e-5);
        assert_close("log_softmax's gradient", &actual[3], &[1.0, -4.0, 3.0, 0.0, 1.0, 1.0, -3.0, 1.0], 1e-5);
    }
}

#[test]
fn softmax_of_a_row_with_nan_or_only_negative_infinity_is_nan() {
    let device = open_device();
    let x = upload_values(&device, &[3, 2], &[1.0, NAN, -INFINITY, -INFINITY, f32::MIN, f32::MIN]);
    assert_values(&device, &x.softmax(1), &[NAN, NAN, NAN, NAN, 0.5, 0.5]);
}

#[test]
fn only_ne_is_true_for_nan() {
    let device = open_device();
    let x = upload_values(&device, &[5], &[-INFINITY, -0.0, 0.0, INFINITY, NAN]);
    assert_values(&device, &x.lt(0f32), &[1.0, 0.0, 0.0, 0.0, 0.0]);
    assert_values(&device, &x.le(0f32), &[1.0, 1.0, 1.0, 0.0, 0.0]);
    assert_values(&device, &x.gt(0f32), &[0.0, 0.0, 0.0, 1.0, 0.0]);
    assert_values(&device, &x.ge(0f32), &[0.0, 1.0, 1.0, 1.0, 0.0]);
    assert_values(&device, &x.eq(&x), &[1.0, 1.0, 1.0, 1.0, 0.0]);
    assert_values(&device, &x.ne(&x), &[0.0, 0.0, 0.0, 0.0, 1.0]);
}

#[test]
fn u32_operands_are_compared_and_selected_exactly() {
    let device = open_device();
    let x = device.state(&[3], &[0, u32::MAX - 1, u32::MAX]).unwrap().tensor();
    assert_values(&device, &x.lt(u32::MAX), &[1.0, 1.0, 0.0]);
    assert_eq!(evaluate_u32(&device, &x.eq(u32::MAX).select(7u32, &x)), [0, u32::MAX - 1, 7]);
    assert_eq!(evaluate_u32(&device, &x.maximum(5u32).minimum(u32::MAX - 1)), [5, u32::MAX - 1, u32::MAX - 1]);
}

#[test]
fn maximum_and_minimum_propagate_nan_and_split_the_gradient_of_a_tie() {
    let device = open_device();
    let a = upload_values(&device, &[5], &[1.0, 2.0, 3.0, NAN, 1.0]);
    let b = upload_values(&device, &[5], &[2.0, 2.0, 2.0, 2.0, NAN]);
    assert_values(&device, &a.maximum(&b), &[2.0, 2.0, 3.0, NAN, NAN]);
    assert_values(&device, &a.minimum(&b), &[1.0, 2.0, 2.0, NAN, NAN]);
    assert_values(&device, &differentiate_sum(&a.maximum(&b), &a), &[0.0, 0.5, 1.0, 1.0, 1.0]);
    assert_values(&device, &differentiate_sum(&a.minimum(&b), &b), &[0.0, 0.5, 1.0, 1.0, 1.0]);
}

#[test]
fn select_passes_no_nan_from_or_to_the_unselected_branch() {
    let device = open_device();
    let mask = upload_values(&device, &[2, 1], &[1.0, 0.0]);
    let then = upload_values(&device, &[2, 2], &[1.0, 2.0, NAN, INFINITY]);
    let otherwise = upload_values(&device, &[2], &[3.0, 4.0]);
    let selected = mask.select(&then, &otherwise);
    assert_values(&device, &selected, &[1.0, 2.0, 3.0, 4.0]);
    let seed = upload_values(&device, &[2, 2], &[NAN, 5.0, 6.0, INFINITY]);
    let branch_gradients = gradients(&[(selected, seed)], &[then, otherwise]);
    assert_values(&device, &branch_gradients[0], &[NAN, 5.0, 0.0, 0.0]);
    assert_values(&device, &branch_gradients[1], &[6.0, INFINITY]);
}

#[test]
fn masks_and_argmax_indices_have_a_zero_derivative() {
    let device = open_device();
    let x = upload_values(&device, &[1, 2], &[-1.0, 2.0]);
    assert_values(&device, &differentiate_sum(&(x.square() * x.gt(0f32)), &x), &[0.0, 4.0]);
    let get_gradient = |labels| differentiate_sum(&x.cross_entropy(&labels), &x);
    let actual = device.evaluate(&[x.argmax_axis(1), Tensor::full(&[1], 1u32)].map(get_gradient)).unwrap();
    assert_close("the gradient with argmax labels", &actual[0], &actual[1], 1e-6);
}

#[test]
fn an_invalid_axis_or_dtype_panics_with_the_expected_and_actual_values() {
    let (x, indices) = (Tensor::full(&[2, 3], 1f32), Tensor::arange(&[3]));
    let cases: [(&dyn Fn() -> Tensor, &str); 7] = [
        (&|| x.softmax(2), "softmax: expected an axis below 2 for shape [2, 3], got 2"),
        (&|| x.argmax_axis(5), "max: expected an axis below 2 for shape [2, 3], got 5"),
        (&|| indices.max(), "max: expected an f32 tensor, got u32"),
        (&|| x.lt(&indices), "lt: expected operands of one dtype, got f32 and u32"),
        (&|| indices.select(&x, 0f32), "select: expected an f32 mask, got u32"),
        (&|| x.select(&indices, 0f32), "select: expected operands of one dtype, got u32 and f32"),
        (&|| x.correct(&indices), "correct: expected u32 labels of shape [2], got u32 of shape [3]"),
    ];
    for (build, expected) in cases {
        let payload = catch_unwind(AssertUnwindSafe(build)).err().expect(expected);
        assert_eq!(payload.downcast_ref::<String>().unwrap(), expected);
    }
}

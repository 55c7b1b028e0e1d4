//! Graphs that have no correct result must fail, and must not return an incorrect one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use semcast::nn::{BatchNorm, Network, cosine_schedule};
use semcast::tensor::{Library, Program, Tensor};

use crate::common::{assert_close, open_device};

const CUBE: Library = Library::new("fn cube(x: f32) -> f32 { return x * x * x; }");

type Operation<'a> = &'a dyn Fn(&Tensor) -> Tensor;

fn create_ones(shape: &[usize]) -> Tensor {
    Tensor::full(shape, 1f32)
}

fn differentiate(output: &Tensor, input: &Tensor) -> Tensor {
    output.sum().gradients(std::slice::from_ref(input)).remove(0)
}

#[track_caller]
fn assert_panics(expected: &str, build: impl FnOnce() -> Tensor) {
    let payload = catch_unwind(AssertUnwindSafe(build)).err().unwrap_or_else(|| panic!("no panic for {expected}"));
    let message = payload.downcast_ref::<String>().unwrap();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn a_gradient_through_an_op_without_a_rule_panics_with_its_name_unless_it_is_detached() {
    let (device, indices) = (open_device(), Tensor::arange(&[2]));
    let operations: [(&str, Operation); _] = [
        ("gather", &|x| x.gather(&indices)),
        ("block", &|x| x.block(&1u32.into(), &[2])),
        ("block", &|x| x.block(&0u32.into(), &[4])),
        ("where_equal", &|x| Tensor::where_equal([&indices, &0u32.into()], &0f32.into(), x)),
        ("cube", &|x| CUBE.call("cube", &[x])),
        ("finite_or", &|x| x.finite_or(&0f32.into())),
        ("correct", &|x| x.correct(&indices)),
        #[cfg(feature = "broadcast")]
        ("onto_simplex", &|x| x.onto_simplex()),
        #[cfg(feature = "broadcast")]
        ("min_norm_weights", &|x| x.min_norm_weights()),
        #[cfg(feature = "broadcast")]
        ("weighted_log_determinants", &|x| create_ones(&[2, 2]).weighted_log_determinants(&x.select_index(0, 0))),
    ];
    let x = device.state(&[2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    let mut gradients = Vec::new();
    for (name, operation) in operations {
        // The second term has a gradient, which would hide the loss of the first.
        let build_gradient = |input: Tensor| differentiate(&(operation(&input).sum() + x.square().sum()), &x);
        assert_panics(&format!("`{name}` has no gradient rule"), || build_gradient(x.tensor() * 2.0));
        gradients.push(build_gradient(x.detach()));
    }
    assert_eq!(device.evaluate(&gradients).unwrap(), vec![[2.0, 4.0, 6.0, 8.0]; operations.len()]);
}

#[test]
fn a_rule_for_some_inputs_does_not_cover_the_others() {
    let (library, a, b) =
        (Library::new("fn plus(a: f32, b: f32) -> f32 { return a + b; }"), create_ones(&[3]), create_ones(&[3]));
    let partial = library.call("plus", &[&a, &b]).with_gradient(0, |op| op.gradient.clone());
    assert_eq!(differentiate(&partial, &a).shape(), [3]);
    assert_panics("`plus` has no gradient rule for its input 1", || differentiate(&partial, &b));
    let short = library.call("plus", &[&a, &b]).with_gradients(|op| vec![op.gradient.clone()]);
    assert_panics("one gradient for each input", || differentiate(&short, &b));
}

#[test]
fn a_second_derivative_is_correct_or_panics_with_the_ops_name() {
    let operations: [(&str, Operation); _] = [
        ("tanh_backward", &|x| x.tanh()),
        ("gelu_backward", &|x| x.gelu()),
        ("layer_norm_backward", &|x| x.layer_norm()),
        ("cross_entropy_backward", &|x| x.cross_entropy(&Tensor::arange(&[2]))),
        ("squared_error_backward", &|x| x.mean_squared_error(&create_ones(&[2, 2]))),
        #[cfg(feature = "broadcast")]
        ("log_determinant_backward", &|x| x.log_determinant()),
        ("conv2d_backward", &|x| x.reshape(&[1, 2, 2, 1]).conv2d(&create_ones(&[1, 1, 1, 1]), 1, 0).square()),
    ];
    let device = open_device();
    let x = device.state(&[2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    for (name, operation) in operations {
        let first = differentiate(&operation(&x), &x);
        assert_panics(&format!("`{name}` has no gradient rule"), || differentiate(&first, &x));
    }
    let second = differentiate(&differentiate(&(x.square() * x.tensor()), &x), &x);
    assert_eq!(device.evaluate(&[second]).unwrap(), [[6.0, 12.0, 18.0, 24.0]]);
}

#[test]
fn batch_norms_gradient_does_not_change_when_the_whole_batch_is_shifted() {
    let device = open_device();
    let network: Network = Network::new(&device, "net", 0, |parameters| {
        let norm = BatchNorm::new(parameters, "norm", 1)?;
        Ok(Box::new(move |input| norm.forward(input)))
    })
    .unwrap();
    let x = device.state(&[3, 1], &[0.5f32, -1.0, 2.0]).unwrap();
    let output = network.forward_training(&x, &mut Program::default());
    let first = differentiate(&output.slice(0, 0..1).exp(), &x);
    let hessian_row = device.evaluate(&[differentiate(&first.slice(0, 1..2), &x)]).unwrap().remove(0);
    assert!(hessian_row[1].abs() > 0.05 && hessian_row.iter().sum::<f32>().abs() < 1e-5, "{hessian_row:?}");
}

#[test]
fn comparisons_and_concatenation_reject_shapes_that_would_broadcast() {
    assert_panics("`mean_squared_error` needs equal shapes, not [4, 1] and [4]", || {
        create_ones(&[4, 1]).mean_squared_error(&create_ones(&[4]))
    });
    #[cfg(feature = "broadcast")]
    assert_panics("`ssim` needs equal shapes", || create_ones(&[2, 11, 11, 3]).ssim(&create_ones(&[2, 11, 11, 1])));
    assert_panics("not [[2, 3], [1, 5]]", || Tensor::concat(&[create_ones(&[2, 3]), create_ones(&[1, 5])], 1));
    assert_panics("`concat` along axis 0", || Tensor::concat(&[create_ones(&[2, 4]), create_ones(&[2])], 0));
    assert_panics("cannot broadcast [4] to [4, 1]", || create_ones(&[4, 1]).prelu(&create_ones(&[4])));
    assert_panics("`block` needs", || create_ones(&[7]).block(&0u32.into(), &[2]));
    assert_eq!(Tensor::concat(&[create_ones(&[2, 3]), create_ones(&[2, 5])], 1).shape(), [2, 8]);
}

#[test]
fn a_label_or_an_index_out_of_range_gives_nan_only_in_that_row() {
    let device = open_device();
    let logits = device.state(&[3, 2], &[0f32, 0.0, 1.0, 2.0, 3.0, 4.0]).unwrap();
    let indices = device.state(&[3], &[0u32, 2, u32::MAX]).unwrap();
    let losses = logits.cross_entropy(&indices);
    let indirect_labels = Tensor::arange(&[2]).gather(&indices);
    let results = [
        losses.clone(),
        logits.correct(&indices),
        logits.select_index(0, 2).gather(&indices),
        logits.cross_entropy(&indirect_labels),
        differentiate(&losses, &logits),
    ];
    let expected: [&[f32]; 5] = [&[2f32.ln()], &[1.0], &[3.0], &[2f32.ln()], &[-0.5, 0.5]];
    for (values, expected) in device.evaluate(&results).unwrap().iter().zip(expected) {
        let (first_row, other_rows) = values.split_at(expected.len());
        assert_close("the first row", first_row, expected, 1e-5);
        assert!(other_rows.iter().all(|value| value.is_nan()), "{values:?}");
    }
}

#[test]
fn the_cosine_schedule_stays_at_zero_after_its_end() {
    let device = open_device();
    let steps = device.state(&[5], &[20u32, 40, 41, 80, u32::MAX]).unwrap();
    let factors = device.evaluate(&[cosine_schedule(&steps, 40, 4)]).unwrap().remove(0);
    assert!((factors[0] - 0.5).abs() < 2e-3 && factors[1..] == [0.0; 4], "{factors:?}");
}

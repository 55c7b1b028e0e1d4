//! Activations, arithmetic, comparisons and selection.

use super::{Case, DIFFERENTIABLE, Fill, Suite, iter_indices, map_elements, normal_cdf};
use crate::tensor::Tensor;

const LENGTH: usize = 1031;

pub fn register(suite: &mut Suite) {
    suite.cases.extend([
        build_unary_case("relu", -2.0..2.0, Tensor::relu, |x| x.max(0.0)),
        Case::new(
            "prelu",
            &[(&[LENGTH], DIFFERENTIABLE), (&[LENGTH], DIFFERENTIABLE)],
            |x| x[0].prelu(&x[1]),
            map_elements(|[x, slope]| x.max(0.0) + slope * x.min(0.0)),
        ),
        build_unary_case("sigmoid", -6.0..6.0, Tensor::sigmoid, sigmoid),
        build_unary_case("sigmoid, large inputs", -200.0..200.0, Tensor::sigmoid, sigmoid),
        build_unary_case("tanh", -3.0..3.0, Tensor::tanh, f64::tanh),
        build_unary_case("tanh, large inputs", -100.0..100.0, Tensor::tanh, f64::tanh),
        build_gelu_case(LENGTH),
        build_unary_case("gelu, large inputs", -200.0..200.0, Tensor::gelu, |x| x * normal_cdf(x)),
        build_unary_case("exp", -3.0..3.0, Tensor::exp, f64::exp),
        build_unary_case("ln", 0.1..9.0, Tensor::ln, f64::ln),
        build_unary_case("sqrt", 0.1..9.0, Tensor::sqrt, f64::sqrt),
        build_unary_case("square", -2.0..2.0, Tensor::square, |x| x * x),
        build_arithmetic_case(),
        build_maximum_case(LENGTH),
        build_minimum_case(LENGTH),
        build_select_case(LENGTH),
        build_comparison_case(LENGTH),
        build_broadcast_comparison_case(),
    ]);
    suite.add_benchmark("gelu", "ELEMENTS", |[length]| Ok(build_gelu_case(length)));
    suite.add_benchmark("maximum", "ELEMENTS", |[length]| Ok(build_maximum_case(length)));
    suite.add_benchmark("minimum", "ELEMENTS", |[length]| Ok(build_minimum_case(length)));
    suite.add_benchmark("select", "ELEMENTS", |[length]| Ok(build_select_case(length)));
    suite.add_benchmark("compare", "ELEMENTS", |[length]| Ok(build_comparison_case(length)));
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn build_unary_case(
    name: &str,
    range: std::ops::Range<f64>,
    build: fn(&Tensor) -> Tensor,
    reference: fn(f64) -> f64,
) -> Case {
    Case::new(
        name,
        &[(&[LENGTH], Fill::Differentiable(range))],
        move |x| build(&x[0]),
        map_elements(move |[x]| reference(x)),
    )
}

/// GELU over `length` values.
pub fn build_gelu_case(length: usize) -> Case {
    Case::new(
        format!("gelu {length}"),
        &[(&[length], Fill::Differentiable(-5.0..5.0))],
        |x| x[0].gelu(),
        map_elements(|[x]| x * normal_cdf(x)),
    )
}

fn build_arithmetic_case() -> Case {
    Case::new(
        "arithmetic with broadcasting",
        &[(&[19, 1, 23], DIFFERENTIABLE), (&[5, 1], DIFFERENTIABLE), (&[23], Fill::Differentiable(1.0..2.0))],
        |x| (&x[0] + &x[1]) * &x[0] / &x[2] - &x[1],
        |x| {
            let compute_element =
                |[a, b, c]: [usize; 3]| (x[0][a * 23 + c] + x[1][b]) * x[0][a * 23 + c] / x[2][c] - x[1][b];
            iter_indices([19, 5, 23]).map(compute_element).collect()
        },
    )
}

fn build_maximum_case(length: usize) -> Case {
    let inputs = [(&[length][..], DIFFERENTIABLE), (&[length], DIFFERENTIABLE)];
    Case::new(format!("maximum {length}"), &inputs, |x| x[0].maximum(&x[1]), map_elements(|[a, b]| a.max(b)))
}

fn build_minimum_case(length: usize) -> Case {
    let inputs = [(&[length][..], DIFFERENTIABLE), (&[length], DIFFERENTIABLE)];
    Case::new(format!("minimum {length}"), &inputs, |x| x[0].minimum(&x[1]), map_elements(|[a, b]| a.min(b)))
}

fn build_select_case(length: usize) -> Case {
    Case::new(
        format!("select {length}"),
        &[(&[length], Fill::Uniform(-1.0..1.0)), (&[length], DIFFERENTIABLE), (&[length], DIFFERENTIABLE)],
        |x| x[0].gt(0f32).select(&x[1], &x[2]),
        map_elements(|[condition, then, otherwise]| if condition > 0.0 { then } else { otherwise }),
    )
}

/// ReLU makes a quarter of the `f32` pairs equal.
fn build_comparison_case(length: usize) -> Case {
    Case::new(
        format!("compare {length}"),
        &[(&[length], Fill::Uniform(-1.0..1.0)), (&[length], Fill::Uniform(-1.0..1.0))],
        |x| pack_masks(&x[0].relu(), &x[1].relu()),
        map_elements(|[a, b]| pack_comparisons(a.max(0.0), b.max(0.0))),
    )
}

fn build_broadcast_comparison_case() -> Case {
    Case::new(
        "compare u32 with broadcasting",
        &[(&[19, 1], Fill::Integer(4)), (&[23], Fill::Integer(4))],
        |x| pack_masks(&x[0], &x[1]),
        |x| iter_indices([19, 23]).map(|[row, column]| pack_comparisons(x[0][row], x[1][column])).collect(),
    )
}

/// The six comparisons as the bits of one number.
fn pack_masks(a: &Tensor, b: &Tensor) -> Tensor {
    [a.le(b), a.gt(b), a.ge(b), a.eq(b), a.ne(b)].into_iter().fold(a.lt(b), |bits, mask| bits * 2.0 + mask)
}

/// The reference of [`pack_masks`].
fn pack_comparisons(a: f64, b: f64) -> f64 {
    [a < b, a <= b, a > b, a >= b, a == b, a != b].into_iter().fold(0.0, |bits, bit| bits * 2.0 + f64::from(bit))
}

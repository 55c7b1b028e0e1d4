//! Views.

use super::{Case, DIFFERENTIABLE, Suite, flatten_index, format_shape, iter_indices};
use crate::tensor::Tensor;

const INPUT_SHAPE: [usize; 3] = [5, 7, 3];

pub fn register(suite: &mut Suite) {
    let concatenate = |x: &Tensor| Tensor::concat(&[x.clone(), x.slice(1, 0..2)], 1);
    suite.cases.extend([
        build_view_case("permute", [3, 5, 7], |x| x.permute(&[2, 0, 1]), |[c, a, b]| [a, b, c]),
        build_view_case("slice", [5, 3, 3], |x| x.slice(1, 2..5), |[a, b, c]| [a, b + 2, c]),
        build_view_case("strided-slice", [5, 2, 3], |x| x.slice_with_step(1, 1..6, 3), |[a, b, c]| [a, 1 + 3 * b, c]),
        build_view_case("reverse", INPUT_SHAPE, |x| x.reverse(1), |[a, b, c]| [a, 6 - b, c]),
        build_view_case("concat", [5, 9, 3], concatenate, |[a, b, c]| [a, b % 7, c]),
    ]);
    suite.add_benchmark("strided-slice", "OUTERxLENGTHxINNERxSTEP", |sizes| Ok(build_strided_slice_case(sizes)));
}

/// `locate` maps an index in `output_shape` to an index in the input.
fn build_view_case(
    name: &str,
    output_shape: [usize; 3],
    build: fn(&Tensor) -> Tensor,
    locate: fn([usize; 3]) -> [usize; 3],
) -> Case {
    let reference = move |x: &[Vec<f64>]| {
        iter_indices(output_shape).map(|index| x[0][flatten_index(locate(index), INPUT_SHAPE)]).collect()
    };
    Case::new(name, &[(&INPUT_SHAPE, DIFFERENTIABLE)], move |x| build(&x[0]), reference)
}

fn build_strided_slice_case(sizes @ [outer, length, inner, step]: [usize; 4]) -> Case {
    Case::new(
        format!("strided-slice {}", format_shape(&sizes)),
        &[(&[outer, length, inner], DIFFERENTIABLE)],
        move |x| x[0].slice_with_step(1, 0..length, step),
        move |x| {
            x[0].chunks(length * inner).flat_map(|rows| rows.chunks(inner).step_by(step)).flatten().copied().collect()
        },
    )
}

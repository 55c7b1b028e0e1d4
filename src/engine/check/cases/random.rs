//! Random numbers and dropout.

use std::f64::consts::TAU;

use super::{Case, DIFFERENTIABLE, Fill, Suite};
use crate::tensor::{Random, Tensor};

const LENGTH: usize = 202;
const KEY: (&[usize], Fill) = (&[], Fill::Integer(1 << 20));

/// WGSL guarantees `cos` only to 2^-11, and every normal draw calls it.
pub const NORMAL_TOLERANCE: f64 = 2e-3;

pub(super) fn register(suite: &mut Suite) {
    suite.cases.extend([
        build_draw_case("uniform draws", Random::uniform, |[first, _]| first),
        build_draw_case("normal draws", Random::normal, to_normal).with_tolerance(NORMAL_TOLERANCE),
        build_dropout_case(LENGTH),
    ]);
    suite.add_benchmark("dropout", "ELEMENTS", |[element_count]| Ok(build_dropout_case(element_count)));
}

/// Threefry-2x32 with 20 rounds.
fn threefry(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    let mut x = [counter[0].wrapping_add(key[0]), counter[1].wrapping_add(key[1])];
    for round in 0..20 {
        x[0] = x[0].wrapping_add(x[1]);
        x[1] = x[1].rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round % 8]) ^ x[0];
        if round % 4 == 3 {
            let injection = round / 4 + 1;
            x = [
                x[0].wrapping_add(keys[injection % 3]),
                x[1].wrapping_add(keys[(injection + 1) % 3]).wrapping_add(injection as u32),
            ];
        }
    }
    x
}

/// The two uniform numbers at `index` in stream 0.
pub fn draw_uniform_pair(seed: f64, step: f64, index: usize) -> [f64; 2] {
    threefry([seed as u32, 1], [step as u32, index as u32])
        .map(|word| (f64::from(word >> 9) + 0.5) / f64::from(1 << 23))
}

/// The Box-Muller transform of two uniform numbers.
pub fn to_normal([first, second]: [f64; 2]) -> f64 {
    (-2.0 * first.ln()).sqrt() * (TAU * (second - 0.5)).cos()
}

fn build_draw_case(name: &str, build: fn(&Random, &[usize]) -> Tensor, reference: fn([f64; 2]) -> f64) -> Case {
    Case::new(
        name,
        &[KEY, (&[3], KEY.1)],
        move |x| build(&Random::new(&x[0], &x[1]).stream(0), &[3, LENGTH]),
        move |x| {
            x[1].iter()
                .flat_map(|&step| (0..LENGTH).map(move |index| reference(draw_uniform_pair(x[0][0], step, index))))
                .collect()
        },
    )
}

fn build_dropout_case(element_count: usize) -> Case {
    const PROBABILITY: f32 = 0.3;
    Case::by_element(
        format!("dropout {element_count}"),
        &[(&[element_count], DIFFERENTIABLE), KEY, KEY],
        |x| x[0].dropout(PROBABILITY, &Random::new(&x[1], &x[2]).stream(0)),
        |x, index| {
            let ([draw, _], probability) = (draw_uniform_pair(x[1][0], x[2][0], index), f64::from(PROBABILITY));
            if draw < probability { 0.0 } else { x[0][index] / (1.0 - probability) }
        },
    )
}

#[cfg(test)]
mod tests {
    /// Random123's test vectors.
    #[test]
    fn the_reference_generator_is_threefry() {
        assert_eq!(super::threefry([0, 0], [0, 0]), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(super::threefry([u32::MAX; 2], [u32::MAX; 2]), [0x1cb9_96fc, 0xbb00_2be7]);
        assert_eq!(super::threefry([0x1319_8a2e, 0x0370_7344], [0x243f_6a88, 0x85a3_08d3]), [0xc492_3a9c, 0x483d_f7a0]);
    }
}

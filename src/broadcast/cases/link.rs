//! The quantiser and the channels.

use std::f64::consts::SQRT_2;

use crate::check::reference::{DIFFERENTIABLE, map_elements};
use crate::check::{Case, Fill, Suite};
use crate::radio::{add_noise, apply_fading, quantise, quantise_with_tanh_slope};

const LENGTH: usize = 202;
const SNR_DB: Fill = Fill::Uniform(2.0..8.0);
/// Stands in for random gains and noise, so that the references need no generator.
const SAMPLES: Fill = Fill::Uniform(-1.5..1.5);

pub fn register(suite: &mut Suite) {
    let build_sign_reference = || map_elements(|[x]| if x >= 0.0 { 1.0 } else { -1.0 });
    suite.cases.extend([
        Case::new("quantiser", &[(&[LENGTH], DIFFERENTIABLE)], |x| quantise(&x[0]), build_sign_reference())
            .with_surrogate(|x| x[0].clone()),
        Case::new(
            "quantiser, tanh's slope",
            &[(&[LENGTH], DIFFERENTIABLE)],
            |x| quantise_with_tanh_slope(&x[0]),
            build_sign_reference(),
        )
        .with_surrogate(map_elements(|[x]| x.tanh())),
        build_awgn_case(),
        build_fading_case(true),
        build_fading_case(false),
    ]);
}

fn compute_noise_power(snr_db: f64) -> f64 {
    10f64.powf(-snr_db / 10.0)
}

fn build_awgn_case() -> Case {
    Case::new(
        "awgn",
        &[(&[LENGTH], DIFFERENTIABLE), (&[LENGTH], SAMPLES), (&[], SNR_DB)],
        |x| add_noise(&x[0], &x[1], &x[2]),
        |x| (0..LENGTH).map(|i| x[0][i] + compute_noise_power(x[2][0]).sqrt() * x[1][i]).collect(),
    )
}

/// The reference uses symbols of unit energy, whereas the kernel scales them so that a bit is +1 or -1.
fn build_fading_case(equalises: bool) -> Case {
    let (bit_shape, symbol_shape) = (&[LENGTH / 2, 2][..], &[LENGTH / 2, 1][..]);
    let reference = move |x: &[Vec<f64>]| {
        let n0 = compute_noise_power(x[4][0]);
        let receive_symbol = |s: usize| {
            let ([a, b], [re, im]) = ([x[0][2 * s] / SQRT_2, x[0][2 * s + 1] / SQRT_2], [x[1][s], x[2][s]]);
            let [noise_a, noise_b] = [x[3][2 * s], x[3][2 * s + 1]].map(|normal| normal * (n0 / 2.0).sqrt());
            let [c, d] = [re * a - im * b + noise_a, re * b + im * a + noise_b];
            let gain = (1.0 + n0) / (re * re + im * im + n0);
            if equalises { [(re * c + im * d) * gain, (re * d - im * c) * gain] } else { [c, d] }
                .map(|component| component * SQRT_2)
        };
        (0..LENGTH / 2).flat_map(receive_symbol).collect()
    };
    Case::new(
        if equalises { "fading, equalised" } else { "fading, unknown" },
        &[
            (bit_shape, DIFFERENTIABLE),
            (symbol_shape, SAMPLES),
            (symbol_shape, SAMPLES),
            (bit_shape, SAMPLES),
            (&[], SNR_DB),
        ],
        move |x| apply_fading(&x[0], [&x[1], &x[2]], &x[3], &x[4], equalises),
        reference,
    )
}

//! The channels against closed-form bit error rates.

use std::f64::consts::{PI, SQRT_2};

use semcast::radio::{Channel, ChannelKind, Snr, quantise};
use semcast::tensor::{Device, Random, Tensor};

use crate::common::open_device;

const SHAPE: [usize; 3] = [1000, 1, 500];

fn create_random() -> Random {
    Random::new(&5u32.into(), &9u32.into())
}

fn create_channel(kind: ChannelKind) -> Channel {
    Channel { kind, rician_k: 3.0, coherence: 1, is_gain_known: true }
}

fn assert_error_rate(device: &Device, channel: Channel, snr: Snr, expected: f64) {
    let bits = quantise(&create_random().stream(0).normal(&SHAPE));
    let received = channel.send(&bits, &snr.sample(&create_random().stream(1), SHAPE[0]), &create_random().stream(2));
    let actual = f64::from(device.evaluate(&[(quantise(&received) - bits).square().mean() / 4.0]).unwrap()[0][0]);
    // A symbol's two bits share their fading, and an image's bits their SNR.
    let independent_count = if matches!(snr, Snr::Fixed(_)) { SHAPE[0] * SHAPE[2] / 2 } else { SHAPE[0] * 20 };
    let four_sigma = 4.0 * (expected * (1.0 - expected) / independent_count as f64).sqrt();
    assert!((actual - expected).abs() < four_sigma, "{channel:?} at {snr}: expected {expected}, got {actual}");
}

fn convert_from_db(db: f64) -> f64 {
    10f64.powf(db / 10.0)
}

fn compute_awgn_error_rate(db: f64) -> f64 {
    0.5 * libm::erfc(convert_from_db(db).sqrt() / SQRT_2)
}

fn average_over_interval(low: f64, high: f64, function: impl Fn(f64) -> f64) -> f64 {
    (0..1000).map(|i| function(low + (high - low) * (f64::from(i) + 0.5) / 1000.0)).sum::<f64>() / 1000.0
}

#[test]
fn awgn_error_rate_is_q_of_sqrt_snr() {
    let device = open_device();
    assert_error_rate(&device, create_channel(ChannelKind::Awgn), Snr::Fixed(0.0), 0.1587);
    for db in [-6.0, 5.0, 10.0] {
        assert_error_rate(&device, create_channel(ChannelKind::Awgn), Snr::Fixed(db), compute_awgn_error_rate(db));
    }
    assert_error_rate(
        &device,
        create_channel(ChannelKind::Awgn),
        Snr::Range([-4.0, 8.0]),
        average_over_interval(-4.0, 8.0, compute_awgn_error_rate),
    );
}

#[test]
fn fading_gives_the_textbook_error_rates() {
    let device = open_device();
    for db in [0.0, 12.0] {
        let per_bit = convert_from_db(db) / 2.0;
        let rayleigh = 0.5 * (1.0 - (per_bit / (1.0 + per_bit)).sqrt());
        assert_error_rate(&device, create_channel(ChannelKind::Rayleigh), Snr::Fixed(db), rayleigh);

        // Craig's form of Q, averaged with the moment generating function of Rician fading with K = 3.
        let rician = 0.5
            * average_over_interval(0.0, PI / 2.0, |angle| {
                let scattered = 4.0 * angle.sin().powi(2);
                scattered / (scattered + per_bit) * (-3.0 * per_bit / (scattered + per_bit)).exp()
            });
        assert_error_rate(&device, create_channel(ChannelKind::Rician), Snr::Fixed(db), rician);
    }
    assert_error_rate(
        &device,
        Channel { is_gain_known: false, ..create_channel(ChannelKind::Rayleigh) },
        Snr::Fixed(20.0),
        0.5,
    );
}

#[test]
fn fading_is_constant_over_the_coherence_length_and_shared_by_samples() {
    let channel = Channel { coherence: 3, is_gain_known: false, ..create_channel(ChannelKind::Rayleigh) };
    let received = channel.send(&Tensor::full(&[2, 2, 16], 1f32), &100f32.into(), &create_random());
    let received = open_device().evaluate(&[received]).unwrap().remove(0);
    let get_real_parts = |image: usize, sample: usize| -> Vec<_> {
        received[32 * image + 16 * sample..][..16].iter().step_by(2).collect()
    };
    let changes: Vec<_> = get_real_parts(0, 0).windows(2).map(|pair| (pair[0] - pair[1]).abs() > 1e-3).collect();
    assert_eq!(changes, [false, false, true, false, false, true, false]);
    assert_eq!(get_real_parts(0, 0), get_real_parts(0, 1));
    assert_ne!(get_real_parts(0, 0), get_real_parts(1, 0));
}

//! LDPC codes and QAM against Sionna and closed forms. `reference/make_ldpc_fixtures.py` wrote the fixtures.

use std::collections::HashSet;

use semcast::radio::{BaseGraph, Channel, ChannelKind, Ldpc, Modem, Qam};
use semcast::study::{Coding, ErrorCounter};
use semcast::tensor::Device;
use serde_json::Value;

use crate::common::{Fixture, assert_close, open_device};

const GRAPHS: [BaseGraph; 2] = [BaseGraph::One, BaseGraph::Two];

fn create_message(length: usize) -> Vec<u8> {
    (1..=length as u64).map(|index| ((index * index * 2_654_435_761) >> 19 & 1) as u8).collect()
}

fn create_modem(code: Option<Ldpc>, order: usize, kind: ChannelKind) -> Modem {
    Modem {
        code,
        iterations: Ldpc::DEFAULT_ITERATIONS,
        qam: Qam::new(order).unwrap(),
        channel: Channel::from_kind(kind),
    }
}

#[test]
fn the_encoder_matches_every_test_vector() {
    let vectors: Value = serde_json::from_str(include_str!("../fixtures/ldpc-vectors.json")).unwrap();
    let bits = |text: &Value| text.as_str().unwrap().bytes().map(|digit| digit - b'0').collect::<Vec<_>>();
    let mut codeword_count = 0;
    for case in vectors["cases"].as_array().unwrap() {
        let [k, n, graph, lifting, fillers] =
            ["k", "n", "base_graph", "lifting_size", "filler_bits"].map(|key| case[key].as_u64().unwrap() as usize);
        let code = if case["base_graph_forced"] == true {
            Ldpc::with_base_graph(GRAPHS[graph - 1], k, n)
        } else {
            Ldpc::new(k, n)
        };
        let code = code.unwrap();
        assert_eq!((code.base_graph(), code.lifting_size()), (GRAPHS[graph - 1], lifting));
        for vector in case["vectors"].as_array().unwrap() {
            let (message, full_codeword) = (bits(&vector["message"]), bits(&vector["full_codeword"]));
            assert_eq!(code.encode(&message), bits(&vector["codeword"]));
            // At a low enough rate every parity bit is sent, and then the circular buffer wraps around.
            let circular_buffer = [&full_codeword[2 * lifting..k], &full_codeword[k + fillers..]].concat();
            let repeating_code = Ldpc::with_base_graph(code.base_graph(), k, circular_buffer.len() + 100).unwrap();
            assert_eq!(repeating_code.encode(&message), [&circular_buffer, &circular_buffer[..100]].concat());
            codeword_count += 1;
        }
    }
    assert_eq!(codeword_count, 15);
}

#[test]
fn every_lifting_size_of_both_graphs_encodes_as_sionna_does() {
    let (fixture, device, mut covered) = (Fixture::open("ldpc-sionna"), open_device(), HashSet::new());
    for name in fixture.list_names() {
        let Some(sizes) = name.strip_prefix("codeword.") else { continue };
        let sizes: Vec<usize> = sizes.split('.').map(|size| size.parse().unwrap()).collect();
        let [graph, k, n, bits_per_symbol, lifting] = sizes[..] else { panic!("{name}") };
        let code = Ldpc::with_base_graph(GRAPHS[graph - 1], k, n).unwrap();
        let codeword = code.encode(&create_message(k));
        let interleaved: Vec<_> =
            (0..n).map(|i| codeword[i % bits_per_symbol * (n / bits_per_symbol) + i / bits_per_symbol]).collect();
        let packed = fixture.get_bytes(&name);
        let expected: Vec<_> = (0..n).map(|bit| packed[bit / 8] >> (7 - bit % 8) & 1).collect();
        assert!(code.lifting_size() == lifting && interleaved == expected, "{name}");
        if lifting < 5 {
            let codeword = device.state(&[1, n], &Vec::from_iter(codeword.into_iter().map(f32::from))).unwrap();
            let actual = device.evaluate(&[Qam::new(1 << bits_per_symbol).unwrap().interleave(&codeword)]).unwrap();
            assert_eq!(actual[0], Vec::from_iter(expected.into_iter().map(f32::from)));
        }
        covered.insert((graph, lifting));
    }
    assert_eq!(covered.len(), 2 * 51);
}

#[test]
fn mapping_and_demapping_match_sionna() {
    let (fixture, device) = (Fixture::open("ldpc-sionna"), open_device());
    for qam in Qam::ALL {
        let key = |name: &str| format!("qam{}.{name}", 1 << qam.bits_per_symbol());
        let state = |name: &str| fixture.upload_tensor(&device, &key(name)).tensor();
        let matched = state("matched").reshape(&[1, 1, 192]) * 2f32.sqrt();
        let power = state("power").reshape(&[96, 1]).broadcast(&[96, 2]).reshape(&[1, 1, 192]);
        let outputs = [qam.modulate(&state("bits")) / 2f32.sqrt(), qam.demap([&matched, &power], &10f32.into())];
        for (name, actual) in ["sent", "ratios"].into_iter().zip(device.evaluate(&outputs).unwrap()) {
            assert_close(&key(name), &actual, &fixture.get_values(&key(name)), 1e-5);
        }
    }
}

fn measure_block_error_rates<const COUNT: usize>(
    device: &Device,
    modem: &Modem,
    block_count: usize,
    snrs: [f64; COUNT],
) -> [f64; COUNT] {
    let counter = ErrorCounter::new(device, modem, Some(block_count), 0).unwrap();
    snrs.map(|snr_db| match counter.measure_rates(snr_db).unwrap().coding {
        Coding::Coded { bler, .. } => bler,
        Coding::Uncoded { .. } => panic!("expected a coded result, got an uncoded one"),
    })
}

#[test]
fn the_waterfall_is_within_a_tenth_of_a_decibel_of_sionnas() {
    let (points, device): (Vec<Value>, _) =
        (serde_json::from_str(include_str!("../fixtures/ldpc-waterfall.json")).unwrap(), open_device());
    assert_eq!(points.len(), 12);
    for point in points.iter().skip(1).step_by(3) {
        let kind = serde_json::from_value(point["channel"].clone()).unwrap();
        let modem = create_modem(Ldpc::new(3072, 4608).ok(), point["qam"].as_u64().unwrap() as usize, kind);
        let [snr_db, bler] = ["snr_db", "bler"].map(|key| point[key].as_f64().unwrap());
        let [above, below] = measure_block_error_rates(&device, &modem, 300, [snr_db - 0.1, snr_db + 0.1]);
        assert!(below < bler && bler < above, "{point} is not between {below} and {above}");
    }
}

/// An odd lifting size with repetition, the first graph, and the highest rate.
#[test]
fn codes_of_every_kind_fail_below_capacity_and_work_above_it() {
    let device = open_device();
    for (k, n, order) in [(50, 600, 4), (4000, 6000, 64), (570, 600, 16)] {
        let modem = create_modem(Ldpc::new(k, n).ok(), order, ChannelKind::Awgn);
        let limit = 10.0 * (2f64.powf((k * modem.qam.bits_per_symbol()) as f64 / n as f64) - 1.0).log10();
        assert_eq!(
            measure_block_error_rates(&device, &modem, 10, [limit - 5.0, limit + 8.0, 100.0]),
            [1.0, 0.0, 0.0],
            "{k}"
        );
    }
}

#[test]
fn uncoded_error_rates_follow_theory() {
    let [awgn, rayleigh, rician] =
        [ChannelKind::Awgn, ChannelKind::Rayleigh, ChannelKind::Rician].map(Channel::from_kind);
    let assert_near = |actual: f64, expected: f64| {
        assert!((actual / expected - 1.0).abs() < 1e-5, "expected {expected}, got {actual}")
    };
    let q_function = |x: f64| 0.5 * libm::erfc(x / 2f64.sqrt());
    assert_near(awgn.compute_bit_error_rate(Qam::ALL[0], 0.0), q_function(1.0));
    let gap = 2f64.sqrt();
    assert_near(
        awgn.compute_bit_error_rate(Qam::ALL[1], 10.0),
        (3.0 * q_function(gap) + 2.0 * q_function(3.0 * gap) - q_function(5.0 * gap)) / 4.0,
    );
    assert_near(rayleigh.compute_bit_error_rate(Qam::ALL[0], 10.0), 0.5 * (1.0 - (5.0f64 / 6.0).sqrt()));
    assert_near(awgn.compute_capacity(30.0), 1001f64.log2());
    // The Euler-Gompertz constant.
    assert_near(rayleigh.compute_capacity(0.0), 0.596_347_362 / 2f64.ln());

    let device = open_device();
    for (order, channel) in [(4, rayleigh), (16, awgn), (64, rician)] {
        let modem = create_modem(None, order, channel.kind);
        let counter = ErrorCounter::new(&device, &modem, Some(200), 0).unwrap();
        for snr_db in [-5.0, 12.0] {
            let (actual, theory) =
                (counter.measure_rates(snr_db).unwrap(), channel.compute_bit_error_rate(modem.qam, snr_db));
            assert!((actual.ber - theory).abs() < actual.ber_interval[1] - actual.ber_interval[0], "{actual:?}");
        }
    }
}

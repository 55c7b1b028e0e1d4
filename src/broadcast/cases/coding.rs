//! QAM, and LDPC decoding.

use crate::Result;
use crate::check::{Case, Fill, Suite};
use crate::radio::{BaseGraph, DECODER_NAME, Ldpc, LiftedGraph, Qam, count_decoder_flops};

/// A large case repeats this many blocks, which bounds the time of its reference.
const DISTINCT_BLOCK_COUNT: usize = 8;

pub fn register(suite: &mut Suite) {
    let build_code = |base, k, n| Ldpc::with_base_graph(base, k, n).expect("the standard has this code");
    suite.cases.extend([
        build_demapping_case(),
        build_decoding_case(3, &build_code(BaseGraph::Two, 77, 120), 3, 0.5),
        build_decoding_case(2, &build_code(BaseGraph::One, 8000, 8800), 20, 6.0),
    ]);
    suite.add_benchmark("ldpc", "BLOCKSxKxN", |[block_count, k, n]| build_ldpc_case(block_count, k, n, false));
    suite.add_benchmark("ldpc-settling", "BLOCKSxKxN", |[block_count, k, n]| build_ldpc_case(block_count, k, n, true));
    // A lifting size of 384 takes several subgroups, whose accesses only the barriers order.
    suite.validations.push((DECODER_NAME, build_ldpc_case(2, 3824, 5760, true).expect("the standard has this code")));
}

/// Decoding of a (k, n) code. The SNR is high enough for early termination if `converges`, and otherwise so low that
/// all twenty iterations run.
fn build_ldpc_case(block_count: usize, k: usize, n: usize, converges: bool) -> Result<Case> {
    let code = Ldpc::new(k, n)?;
    let capacity_snr = 4f64.powf(k as f64 / n as f64) - 1.0;
    Ok(build_decoding_case(
        block_count,
        &code,
        Ldpc::DEFAULT_ITERATIONS,
        capacity_snr * if converges { 2.0 } else { 0.5 },
    ))
}

/// The all-zero codeword, sent as 4-QAM through AWGN at `snr`, which is linear, not in dB.
fn build_decoding_case(block_count: usize, code: &Ldpc, iterations: usize, snr: f64) -> Case {
    let (name, n, device_code) = (format!("ldpc {block_count}x{}x{}", code.k(), code.n()), code.n(), code.clone());
    let llrs = Fill::Normal { mean: 2.0 * snr, deviation: 2.0 * snr.sqrt(), period: DISTINCT_BLOCK_COUNT * n };
    let (flops, code) = (count_decoder_flops(&code.graph, block_count, iterations), code.clone());
    let reference = move |x: &[Vec<f64>]| {
        let decode_block = |llrs: &[f64]| {
            let mut beliefs = vec![0.0; code.graph.column_count * code.lifting_size()];
            let [message, parity] = code.get_circular_buffer_ranges();
            beliefs[message.end..parity.start].fill(1e4);
            message.chain(parity).cycle().zip(llrs).for_each(|(bit, llr)| beliefs[bit] += llr);
            propagate_beliefs(&code.graph, &mut beliefs, iterations);
            beliefs[..code.k()].to_vec()
        };
        let distinct: Vec<_> = x[0].chunks(n).take(DISTINCT_BLOCK_COUNT).flat_map(decode_block).collect();
        distinct.into_iter().cycle().take(block_count * code.k()).collect()
    };
    let case = Case::new(name, &[(&[block_count, n], llrs)], move |x| device_code.decode(&x[0], iterations), reference);
    case.with_flops(flops).with_tolerance(1e-3)
}

/// Gallager's form of the check-node update, one check at a time.
fn propagate_beliefs(graph: &LiftedGraph, beliefs: &mut [f64], iterations: usize) {
    let phi = |x: f64| (2.0 / x.exp_m1()).ln_1p();
    let lifting_size = graph.lifting_size;
    let list_check_bits = |layer: &Vec<[usize; 2]>, i| {
        layer.iter().map(|[column, shift]| column * lifting_size + (i + shift) % lifting_size).collect()
    };
    let checks: Vec<Vec<usize>> =
        graph.layers.iter().flat_map(|layer| (0..lifting_size).map(move |i| list_check_bits(layer, i))).collect();
    let mut messages: Vec<_> = checks.iter().map(|bits| vec![0.0; bits.len()]).collect();
    for _ in 0..iterations {
        let mut has_converged = true;
        for (bits, messages) in checks.iter().zip(&mut messages) {
            has_converged &= bits.iter().filter(|&&bit| beliefs[bit] < 0.0).count() % 2 == 0;
            let extrinsic: Vec<_> = bits.iter().zip(&*messages).map(|(&bit, message)| beliefs[bit] - message).collect();
            let phi_values: Vec<_> = extrinsic.iter().map(|extrinsic| phi(extrinsic.abs().min(30.0))).collect();
            for (i, &bit) in bits.iter().enumerate() {
                let iter_other_indices = || (0..bits.len()).filter(|&j| j != i);
                messages[i] = iter_other_indices().map(|j| extrinsic[j].signum()).product::<f64>()
                    * phi(iter_other_indices().map(|j| phi_values[j]).sum());
                has_converged &= (beliefs[bit] < 0.0) == (extrinsic[i] + messages[i] < 0.0);
                beliefs[bit] = extrinsic[i] + messages[i];
            }
        }
        if has_converged {
            break;
        }
    }
}

/// 64-QAM, whose levels are written out as the standard gives them.
fn build_demapping_case() -> Case {
    const COMPONENT_COUNT: usize = 202;
    let get_level = |label: usize| {
        let [first, second, third] = [0, 1, 2].map(|bit_index| 1.0 - 2.0 * (label >> bit_index & 1) as f64);
        first * (4.0 - second * (2.0 - third)) / 21f64.sqrt()
    };
    let compute_llr = move |x: &[Vec<f64>], bit: usize| {
        let (component, bit_index) = (bit / 6 * 2 + bit % 2, bit % 6 / 2);
        let (estimate, variance) = (x[0][component] / x[1][component], 10f64.powf(-x[2][0] / 10.0) / x[1][component]);
        let compute_likelihood = |label: usize| (-(estimate - get_level(label)).powi(2) / (2.0 * variance)).exp();
        let [zero, one] = [0, 1]
            .map(|value| (0..8).filter(|label| label >> bit_index & 1 == value).map(compute_likelihood).sum::<f64>());
        (zero / one).ln()
    };
    let shape = &[1, 1, COMPONENT_COUNT][..];
    let inputs = [(shape, Fill::Uniform(-2.0..2.0)), (shape, Fill::Uniform(0.5..2.0)), (&[], Fill::Uniform(8.0..12.0))];
    Case::by_element("64-qam demapping", &inputs, |x| Qam::ALL[2].demap([&x[0], &x[1]], &x[2]), compute_llr)
}

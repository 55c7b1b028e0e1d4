//! Fusion, scheduling and memory planning: none of them changes a program's result.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use semcast::kernels::{Target, Tile, Vendor};
use semcast::tensor::{Library, Program, Schedule, State, Tensor};

use crate::common::{assert_close, open_device};

const MATRIX_SIZE: usize = 18;

/// A square matrix in a graph, with the values that it should have.
type Matrix = (Tensor, Vec<f32>);

fn build_matrix(element: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    (0..MATRIX_SIZE * MATRIX_SIZE).map(|index| element(index / MATRIX_SIZE, index % MATRIX_SIZE)).collect()
}

fn generate_operation(random: &mut ChaCha8Rng, (a, x): &Matrix, (b, y): &Matrix) -> Matrix {
    let (x, y) = (|i: usize, j: usize| x[i * MATRIX_SIZE + j], |i: usize, j: usize| y[i * MATRIX_SIZE + j]);
    let sum = |term: &dyn Fn(usize) -> f32| (0..MATRIX_SIZE).map(term).sum::<f32>();
    match random.random_range(0..8) {
        0 | 1 => (a + b, build_matrix(|i, j| x(i, j) + y(i, j))),
        2 => (a * b.tanh(), build_matrix(|i, j| x(i, j) * y(i, j).tanh())),
        3 => (a.permute(&[1, 0]), build_matrix(|i, j| x(j, i))),
        4 => (a.reverse(0) - b, build_matrix(|i, j| x(MATRIX_SIZE - 1 - i, j) - y(i, j))),
        5 => (a.matmul(b) * 0.1, build_matrix(|i, j| 0.1 * sum(&|k| x(i, k) * y(k, j)))),
        6 => (a + b.mean_axis(0), build_matrix(|i, j| x(i, j) + sum(&|k| y(k, j)) / MATRIX_SIZE as f32)),
        _ => {
            let joined = Tensor::concat(&[a.slice(1, 5..MATRIX_SIZE), b.slice(1, 0..5)], 1);
            (joined, build_matrix(|i, j| if j + 5 < MATRIX_SIZE { x(i, j + 5) } else { y(i, j + 5 - MATRIX_SIZE) }))
        }
    }
}

/// The programs overwrite the states that they read, in any order and through any view.
#[test]
fn random_programs_match_their_host_reference() {
    let device = open_device();
    for seed in 0..30 {
        // A GPU's plans merge independent steps.
        let device = device.with_target(Target { is_software: seed % 2 == 0, ..*device.target() });
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut nodes: Vec<Matrix> = Vec::new();
        let mut states: Vec<State> = Vec::new();
        for _ in 0..10 {
            let values: Vec<_> = (0..MATRIX_SIZE * MATRIX_SIZE).map(|_| random.random_range(-1.0..1.0)).collect();
            states.push(device.state(&[MATRIX_SIZE, MATRIX_SIZE], &values).unwrap());
            nodes.push((states.last().unwrap().tensor(), values));
        }
        for _ in 0..30 {
            let [a, b] = [0; 2].map(|_| random.random_range(0..nodes.len()));
            nodes.push(generate_operation(&mut random, &nodes[a], &nodes[b]));
        }

        let selected: Vec<_> = states.iter().map(|_| &nodes[random.random_range(0..nodes.len())]).collect();
        let mut program = Program::default();
        program.set_together([0, 1, 2].map(|n| (&states[n], selected[n].0.clone())));
        (3..states.len()).for_each(|n| program.set(&states[n], selected[n].0.clone()));
        device.compile(&program).unwrap().run();
        for (state, (_, expected)) in states.iter().zip(selected) {
            assert_close(&format!("seed {seed}"), &state.read().unwrap(), expected, 1e-4);
        }
    }
}

#[test]
fn a_sum_of_more_tensors_than_a_shader_can_bind_is_split() {
    let device = open_device();
    let terms = (1..=70).map(|n| device.state(&[2], &[n as f32, 1.0]).unwrap().tensor());
    assert_eq!(device.evaluate(&[Tensor::add_all(terms)]).unwrap(), [[2485.0, 70.0]]);
}

#[test]
fn a_dense_layer_with_its_bias_and_activation_is_one_dispatch() {
    let device = open_device();
    let create_ones = |shape: &[usize]| device.state(shape, &vec![1f32; shape.iter().product()]).unwrap().tensor();
    let mut program = Program::default();
    program.keep(&device, &(create_ones(&[4, 20]).linear(&create_ones(&[7, 20])) + create_ones(&[7])).relu()).unwrap();
    let schedule = Schedule::new(&program, device.target());
    assert_eq!((schedule.shaders().count(), schedule.scratch_bytes()), (1, 0));
}

#[test]
fn independent_steps_share_dispatches_within_the_buffer_limit() {
    let device = open_device();
    let mut program = Program::default();
    let states: Vec<_> =
        (1..=20).map(|length| device.state(&[length], &vec![length as f32; length]).unwrap()).collect();
    states.iter().for_each(|state| program.set(state, state.square()));
    let count_dispatches = |target: Target| Schedule::new(&program, &target).shaders().count();
    assert_eq!(count_dispatches(Target::for_vendor(Vendor::Radeon)), 1);
    assert_eq!(count_dispatches(Target::default()), 3);
    assert_eq!(count_dispatches(Target { merges_steps: false, ..Target::default() }), 20);

    device.with_target(Target::default()).compile(&program).unwrap().run();
    for state in states {
        assert_eq!(state.read::<f32>().unwrap(), vec![state.elements().pow(2) as f32; state.elements()]);
    }
}

#[test]
fn layers_that_differ_only_in_size_share_a_shader() {
    let device = open_device();
    let create_ones = |shape: &[usize]| device.state(shape, &vec![1f32; shape.iter().product()]).unwrap().tensor();
    let mut program = Program::default();
    let hidden = create_ones(&[64, 128]).matmul(&create_ones(&[128, 256])).matmul(&create_ones(&[256, 192]));
    let output = program.keep(&device, &hidden).unwrap();
    let target = Target { tile: Some(Tile::ALL[0]), split_count: Some(1), ..*device.target() };
    let plan = device.with_target(target).compile(&program).unwrap();
    let sources: Vec<_> = plan.schedule().shaders().map(|(_, source)| source).collect();
    assert!(sources.len() == 2 && sources[0] == sources[1]);
    plan.run();
    assert_eq!(output.read::<f32>().unwrap(), vec![128.0 * 256.0; 64 * 192]);
}

#[test]
fn a_long_chain_reuses_two_buffers() {
    let device = open_device();
    let x = device.state(&[32, 32], &[0f32; 1024]).unwrap();
    let mut program = Program::default();
    program.keep(&device, &(0..20).fold(x.tensor(), |y, _| y.matmul(&x))).unwrap();
    assert_eq!(Schedule::new(&program, device.target()).scratch_bytes(), 2 * 4096);
}

#[test]
fn an_invalid_shader_is_an_error_that_leaves_the_device_usable() {
    let device = open_device();
    let x = device.state(&[1], &[2f32]).unwrap();
    let broken = Library::new("fn broken(x: f32) -> f32 { return no_such_name; }").call("broken", &[&x]);
    assert!(device.evaluate(&[broken]).unwrap_err().to_string().contains("no_such_name"));
    assert_eq!(device.evaluate(&[x.square()]).unwrap(), [[4.0]]);
}

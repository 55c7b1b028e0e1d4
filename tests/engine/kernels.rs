//! Every case in every variant, and the shapes that are too many or too large for `semcast check`.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use semcast::check::{Case, Suite, cases};
use semcast::gpu::MatrixUnits;
use semcast::kernels::{ReductionLayout, Target, Tile};
use semcast::tensor::{DType, Device, Library, Program, Schedule, Tensor};

use crate::common::open_device;

fn assert_passes(device: &Device, case: &Case, target: Target) {
    let outcome = case.check(device, target).unwrap();
    assert!(outcome.passed, "{} for {target:?}: {outcome:?}", case.name);
}

#[test]
fn every_variant_matches_its_reference_and_its_gradient() {
    let device = open_device();
    for case in Suite::built_in().cases {
        case.list_variants(device.target())
            .into_iter()
            .for_each(|variant| assert_passes(&device, &case, variant.target));
    }
    // A software adapter unrolls only matmuls that are larger than those.
    assert_passes(&device, &cases::matmul(140, 136, 148), *device.target());

    // Mesa's software driver lists only 8x8 matrices, but also computes correctly the 16x16 of NVIDIA and AMD. Its subgroups
    // are narrower than is claimed here, which leaves idle ones in each workgroup.
    if device.target().is_software && device.target().matrix_units.is_some() {
        let matrix_units = Some(MatrixUnits { fragment_size: 16, subgroup_width: 16 });
        let case = cases::matmul(37, 35, 41);
        let smallest = case.list_variants(&Target { matrix_units, ..*device.target() }).pop().unwrap();
        assert_eq!(smallest.name, "cooperative 32x32x128");
        assert_passes(&device, &case, smallest.target);
    }
}

/// The other tests run the shaders as released, without naga's bounds, loop and division checks.
#[test]
fn every_case_matches_its_reference_with_runtime_checks() {
    let device = open_device();
    for case in Suite::built_in().cases {
        assert_passes(&device, &case, Target { forces_runtime_checks: true, ..*device.target() });
    }
}

#[test]
fn shapes_that_allow_vector_accesses_match_their_reference() {
    let device = open_device();
    let target = Target { is_software: false, ..*device.target() };
    for case in [
        cases::linear(136, 72, 40),
        cases::conv([2, 8, 8, 16], 8, [3, 2, 1]),
        cases::build_gelu_case(1 << 15),
        cases::build_layer_norm_case(9, 128),
    ] {
        let schedule = Schedule::new(&case.build_program(&device, false).unwrap(), &target);
        assert!(schedule.shaders().all(|(_, source)| !source.contains("array<f32>")), "{}", case.name);
        assert_passes(&device, &case, target);
    }
}

/// With one or two channels, the four components of a vector lie under different taps of the filter.
#[test]
fn a_vector_that_straddles_a_convolutions_padding_keeps_each_components_bounds() {
    let device = open_device();
    for case in [cases::conv([2, 15, 15, 1], 8, [2, 1, 1]), cases::conv([1, 2, 2, 4], 2, [3, 2, 1])] {
        assert_passes(&device, &case, Target { tile: Some(Tile::ALL[0]), ..*device.target() });
    }
}

#[test]
fn a_users_shader_keeps_the_runtime_checks() {
    let device = open_device();
    let zero = device.state(&[1], &[0u32]).unwrap();
    // WGSL defines x / 0 as x, which only naga's check guarantees.
    let library = Library::new("fn divide_seven(divisor: u32) -> f32 { return f32(7u / divisor); }");
    assert_eq!(device.evaluate(&[library.call("divide_seven", &[&zero])]).unwrap(), [[7.0]]);
}

#[test]
fn a_dispatch_that_could_exceed_the_watchdog_timeout_is_split() {
    let device = open_device();
    let case = cases::matmul(200, 136, 40);
    let target = Target { max_dispatch_work: 1_000_000, ..*device.target() };
    let schedule = Schedule::new(&case.build_program(&device, false).unwrap(), &target);
    let sources: Vec<_> = schedule.shaders().map(|(_, source)| source).collect();
    assert!(sources.len() >= 4 && sources.iter().all(|source| *source == sources[0]), "{} dispatches", sources.len());
    assert_eq!(schedule.flops(), case.flops);
    assert_passes(&device, &case, target);
}

#[test]
fn random_shapes_match_in_random_variants() {
    let (device, mut random) = (open_device(), ChaCha8Rng::seed_from_u64(7));
    for iteration in 0..40 {
        let mut draw_size = |max: usize| random.random_range(1..=max);
        let (kernel_size, stride) = (draw_size(4), draw_size(3));
        let window = [kernel_size, stride, draw_size(kernel_size) - 1];
        let images = [
            draw_size(3),
            kernel_size + draw_size(7) - 1,
            kernel_size + draw_size(7) - 1,
            [1, 3, 5, 16][draw_size(4) - 1],
        ];
        let case = match iteration % 5 {
            0 => cases::matmul(draw_size(70), draw_size(70), draw_size(70)),
            1 => cases::linear(draw_size(3), draw_size(40), draw_size(200)),
            2 => cases::conv(images, draw_size(20), window),
            3 => cases::conv_transposed(images, draw_size(20), window),
            _ => cases::build_sum_case([draw_size(9), draw_size(700), draw_size(40)]),
        };
        let case = if draw_size(2) == 1 { case.with_split_reductions() } else { case };
        let variants = case.list_variants(device.target());
        let target = variants[draw_size(variants.len()) - 1].target;
        assert_passes(&device, &case, Target { forces_runtime_checks: iteration % 2 == 1, ..target });
    }
}

/// Mesa 22 silently ends an invocation's loops after 65,535 iterations.
#[test]
fn long_reductions_are_complete_for_software_and_for_hardware() {
    let device = open_device();
    for software in [true, false] {
        let target = Target { is_software: software, ..*device.target() };
        for case in [
            cases::matmul(2, 3, 70_001),
            cases::build_sum_case([1, 300_007, 1]),
            cases::build_layer_norm_case(2, 65_536),
        ] {
            assert_passes(&device, &case, target);
        }
    }
    // A row that exceeds the loop limit in its layout is unrolled, as the longest rows are in any layout.
    assert_passes(
        &device,
        &cases::build_cross_entropy_case(1, 30_000),
        Target { reduction_layout: Some(ReductionLayout::ALL[0]), ..*device.target() },
    );
    assert_passes(&device, &cases::build_layer_norm_case(1, 600_000), *device.target());
}

#[test]
fn a_grid_of_more_than_65535_workgroups_is_folded() {
    let device = open_device();
    let count = 65_536 * 256 + 77;
    let state = device.zeros(&[count], DType::U32).unwrap();
    let mut program = Program::default();
    program.set(&state, Tensor::arange(&[count]));
    device.compile(&program).unwrap().run();
    assert!(state.read::<u32>().unwrap().into_iter().eq(0..count as u32));
}

//! A variant that is wrong on an adapter is found, and excluded. An edited shader simulates a faulty driver.

use std::cell::RefCell;
use std::rc::Rc;

use semcast::check::{Suite, cases};
use semcast::kernels::{KernelVariant, Precision, ShaderOverrides, Target};
use semcast::tensor::{AsyncReadback, Device, Program};

use crate::common::{get_test_device_name, open_device};

type ValidationLog = Rc<RefCell<Vec<(KernelVariant, Option<String>)>>>;

/// Compiling a shader with this comment loses the device.
const DEVICE_LOSS_MARKER: &str = "// semcast: lose the device\n";

/// One shader file, with `original` replaced by `replacement`.
fn edit_shader(shader: &str, original: &str, replacement: &str) -> ShaderOverrides {
    let file = *Suite::built_in().shader_files.iter().find(|file| file.name() == shader).unwrap();
    assert!(file.source().contains(original), "{shader} does not contain `{original}`");
    ShaderOverrides([(file, file.source().replace(original, replacement))].into())
}

fn open_logged_device(overrides: ShaderOverrides) -> (Device, ValidationLog) {
    let log = ValidationLog::default();
    let shared_log = log.clone();
    let device = open_device().with_shader_overrides(overrides).with_validator(move |device, variant| {
        Suite::built_in()
            .find_fault(device, variant)
            .inspect(|fault| shared_log.borrow_mut().push((variant, fault.clone())))
    });
    (device, log)
}

fn list_failed_variants(log: &ValidationLog) -> Vec<String> {
    log.borrow().iter().filter(|(_, fault)| fault.is_some()).map(|(variant, _)| variant.to_string()).collect()
}

fn open_default_device() -> Device {
    Device::open(get_test_device_name().as_deref()).unwrap()
}

#[test]
fn wrong_tiles_are_replaced_by_another_kind_and_are_validated_once() {
    let (device, log) = open_logged_device(edit_shader("matmul_direct", "m, n, sum);", "m, n, sum * 1.01);"));
    let (case, target) =
        (cases::matmul(20, 9, 7), Target { is_software: true, subgroup_width: None, ..*device.target() });
    assert!(case.check(&device, target).unwrap().passed);
    assert_eq!(list_failed_variants(&log).len(), 2);
    assert!(list_failed_variants(&log).iter().all(|name| name.starts_with("matmul direct")));

    let validation_count = log.borrow().len();
    assert!(case.check(&device, target).unwrap().passed);
    assert_eq!(log.borrow().len(), validation_count);
}

#[test]
fn a_variant_that_does_not_compile_or_loses_the_device_is_replaced_at_once() {
    for fault in ["?\n", DEVICE_LOSS_MARKER] {
        let faulty = format!("#if LANES == 32\n{fault}#endif\nfn run_workgroup");
        let (device, log) = open_logged_device(edit_shader("rows", "fn run_workgroup", &faulty));
        let case = cases::build_layer_norm_case(3, 100);
        assert!(case.check(&device, Target { is_software: false, ..*device.target() }).unwrap().passed);
        assert_eq!(list_failed_variants(&log), ["rows by a team of 32"]);
    }
}

#[test]
fn a_family_with_no_valid_variant_is_an_error() {
    let (device, log) = open_logged_device(edit_shader("rows", "fn run_workgroup", "? fn run_workgroup"));
    let error = cases::build_sum_case([11, 301, 1]).check(&device, *device.target()).unwrap_err().to_string();
    assert!(error.contains("no other variant can replace it"), "{error}");
    assert_eq!(list_failed_variants(&log).len(), 4);
}

#[test]
#[cfg(feature = "broadcast")]
fn the_ldpc_decoder_is_validated_by_default() {
    let case = Suite::built_in().build_benchmark("ldpc-settling", "1x40x60").unwrap().unwrap();
    let device = open_default_device();
    assert!(case.check(&device, *device.target()).unwrap().passed);

    let device = open_default_device().with_shader_overrides(edit_shader("ldpc", "return log(", "return 0.5 * log("));
    let error = case.check(&device, *device.target()).unwrap_err().to_string();
    assert!(error.starts_with("LDPC decoding failed validation"), "{error}");
}

#[test]
fn f16_is_refused_where_an_overflow_is_not_detected() {
    let device = open_default_device();
    assert_eq!(device.with_precision(Precision::F16).is_ok(), device.target().has_f16);

    // Fast math assumes that every value is finite.
    let overrides = edit_shader("prelude", "!= 0x7F800000u", "!= 1u");
    let error = open_default_device()
        .with_shader_overrides(overrides)
        .with_precision(Precision::F16)
        .err()
        .unwrap()
        .to_string();
    let cause = if device.target().has_f16 { "cannot skip a step that overflows f16" } else { "has no f16" };
    assert!(error.contains(cause) && error.ends_with("use f32"), "{error}");
}

#[test]
fn a_cooperative_tile_is_validated_on_a_large_product() {
    let device = open_device();
    let find_tile = |variant: &KernelVariant| {
        matches!(variant, KernelVariant::Tile(tile, _)
            if tile.kind() == "cooperative" && tile.is_supported_by(&variant.apply_to(device.target())))
    };
    let variant = KernelVariant::iter_all().filter(find_tile).last();
    assert_eq!(variant.is_some(), device.target().matrix_units.is_some());
    let Some(variant) = variant else { return };
    assert_eq!(Suite::built_in().find_fault(&device, variant).unwrap(), None);

    // The small case has too few workgroups to reach this fault.
    let overrides = edit_shader("matmul", "invocation.workgroup / GROUP_COUNT", "min(invocation.workgroup, 40u)");
    let fault = Suite::built_in().find_fault(&device.with_shader_overrides(overrides), variant).unwrap().unwrap();
    assert!(fault.starts_with("run 1 of matmul"), "{fault}");
}

#[test]
fn tuning_skips_a_variant_that_loses_the_device() {
    // Among the alternatives, and not the first choice, is a tile with 32 rows.
    let faulty = format!("#if TILE_M == 32\n{DEVICE_LOSS_MARKER}#endif\nfn run_workgroup");
    let device = open_device().with_shader_overrides(edit_shader("matmul", "fn run_workgroup", &faulty));
    let case = cases::matmul(512, 128, 96);
    let has_marker = |device: &Device| {
        let schedule = device.schedule(&case.build_program(device, false).unwrap()).unwrap();
        schedule.shaders().any(|(_, source)| source.contains(DEVICE_LOSS_MARKER))
    };
    assert!(!has_marker(&device));
    device.tuning().is_enabled = true;
    assert!(!has_marker(&device));
    assert_eq!(device.tuning().choices.len(), 1);
    assert!(!device.gpu().is_lost());
}

#[test]
fn matrix_units_are_enabled_only_by_f16_and_states_survive() {
    let device = open_device();
    let has_matrix_units = device.target().matrix_units.is_some();
    let state = device.state(&[2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    let mut program = Program::default();
    program.set(&state, state.tensor() * 2.0);
    let plan = device.compile(&program).unwrap();
    plan.run();
    assert!(!device.gpu().has_matrix_units_enabled());

    // A plan or a readback keeps the device as it is.
    let get_f16_matrix_units = || device.with_precision(Precision::F16).ok().and_then(|f16| f16.target().matrix_units);
    assert_eq!(get_f16_matrix_units(), None);
    plan.run();
    drop(plan);
    let mut readback = AsyncReadback::new([&state]);
    readback.request().unwrap();
    assert_eq!(get_f16_matrix_units(), None);
    assert_eq!(readback.receive_oldest(0).unwrap().unwrap(), [[4.0, 8.0, 12.0, 16.0]]);
    drop(readback);

    let allocated_bytes = device.gpu().allocated_bytes();
    assert_eq!(get_f16_matrix_units().is_some(), has_matrix_units);
    assert_eq!(device.gpu().has_matrix_units_enabled(), has_matrix_units);
    assert_eq!(device.gpu().allocated_bytes(), allocated_bytes);
    device.compile(&program).unwrap().run();
    assert_eq!(state.read::<f32>().unwrap(), [8.0, 16.0, 24.0, 32.0]);
}

//! A kernel from another crate, which has only the public API.

#[path = "../../examples/custom_kernel.rs"]
#[expect(dead_code, reason = "its main function is not called")]
mod example;

use semcast::check::{Passes, Suite};
use semcast::tensor::Program;

use crate::common::open_device;

#[test]
fn a_custom_kernel_passes_its_cases_and_has_a_benchmark() {
    let (device, mut suite) = (open_device(), Suite::default());
    example::register(&mut suite);
    for case in &suite.cases {
        let outcome = case.check(&device, *device.target()).unwrap();
        assert!(outcome.passed && outcome.gradient_error.is_some(), "{}: {outcome}", case.name);
    }
    let case = suite.build_benchmark("cumsum", "2x70").unwrap().unwrap();
    assert!(case.compile_checked(&device, Passes::Both).is_ok());
    let error = suite.build_benchmark("cumsum", "70").err().unwrap().to_string();
    assert_eq!(error, "cumsum: expected a shape of the form ROWSxLENGTH, got `70`");
}

#[test]
fn views_and_elementwise_operations_are_fused_into_a_custom_kernel() {
    let (device, mut program) = (open_device(), Program::default());
    let input = device.state(&[3, 2], &[1f32, -4.0, 2.0, 5.0, 3.0, -6.0]).unwrap();
    let output = program.keep(&device, &example::cumsum(&(input.permute(&[1, 0]) * 2.0)).relu()).unwrap();
    let plan = device.compile(&program).unwrap();
    plan.run();
    assert_eq!(output.read::<f32>().unwrap(), [2.0, 6.0, 12.0, 0.0, 2.0, 0.0]);
    assert_eq!(plan.schedule().shaders().count(), 1);
}

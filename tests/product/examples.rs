//! The programs in examples/, which use only the public API.

#![allow(dead_code, reason = "their main functions are not called")]

#[path = "../../examples/classifier.rs"]
mod classifier;
#[path = "../../examples/custom_op.rs"]
mod custom_op;
#[path = "../../examples/own_system.rs"]
mod own_system;

use crate::cli::Workspace;
use crate::common::{assert_close, open_device};

#[test]
fn the_classifier_learns() {
    assert!(classifier::train(&open_device(), 100).unwrap() > 0.9);
}

#[test]
fn the_custom_op_gradient_matches_finite_differences() {
    let device = open_device();
    assert!((custom_op::fit(&device).unwrap() - 1.5).abs() < 0.01);

    let (x, a) = (device.state(&[2], &[0.3f32, -1.1]).unwrap(), device.state(&[], &[0.8f32]).unwrap());
    let gradients = device.evaluate(&custom_op::snake(&x, &a).sum().gradients(&[x.tensor(), a.tensor()])).unwrap();
    let snake = |x: f64, a: f64| x + (a * x).sin().powi(2) / a;
    let differentiate =
        |x: f64, [dx, da]: [f64; 2]| ((snake(x + dx, 0.8 + da) - snake(x - dx, 0.8 - da)) / 2e-6) as f32;
    assert_close("by x", &gradients[0], &[0.3, -1.1].map(|x| differentiate(x, [1e-6, 0.0])), 2e-3);
    assert_close("by a", &gradients[1], &[differentiate(0.3, [0.0, 1e-6]) + differentiate(-1.1, [0.0, 1e-6])], 2e-3);
}

#[test]
fn a_user_defined_system_trains_into_an_ordinary_run() {
    let (workspace, device) = (Workspace::new(), open_device());
    own_system::train(&device, &workspace.path("own"), 120).unwrap();
    let rows = own_system::evaluate(&device, &workspace.path("own")).unwrap();
    let get_score_at_5_db = |receiver: usize| rows[3 * receiver + 2].scores[0].mean;
    assert!(get_score_at_5_db(0) > 12.5 && get_score_at_5_db(1) > 0.6 && get_score_at_5_db(2) < 0.1, "{rows:?}");
    workspace.assert_success("report own --out page");
    assert!(std::fs::read_to_string(workspace.path("page/index.html")).unwrap().contains("<td>ink_error</td>"));
    workspace.assert_failure("eval own", 2, "only the program that supplies that part");
}

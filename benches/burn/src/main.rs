//! Runs the cases of a saved `semcast bench --json` that Burn has here, and prints results in the same form.
//!
//! cargo run --release -- semcast.json > burn.json

mod mnist;

use std::error::Error;
use std::process::Command;
use std::time::Instant;

use burn::prelude::*;
use burn::tensor::{DeviceKind, Distribution, module::linear};
use serde_json::{Value, json};

const ROUND_COUNT: usize = 7;
const ROUND_SECONDS: f64 = 0.1;
/// Burn tunes its kernels and learns what to fuse during its first calls.
const WARM_UP_CALLS: usize = 20;

fn main() -> Result<(), Box<dyn Error>> {
    let argument =
        std::env::args().nth(1).ok_or("expected one argument: the file that `semcast bench --json` wrote")?;
    let device = Device::wgpu(DeviceKind::DefaultDevice);
    if argument == "--first-step" {
        mnist::create_receiver_step(&device)();
        return Ok(device.sync()?);
    }

    let semcast_results: Value = serde_json::from_str(&std::fs::read_to_string(argument)?)?;
    let rows = semcast_results["results"].as_array().ok_or("expected an array `results` in the file")?;
    let mut cases: Vec<_> = rows.iter().filter_map(|row| row["case"].as_str()).collect();
    cases.dedup();
    let mut results = Vec::new();
    for case in cases {
        let Some(work) = create_workload(case, &device) else { continue };
        let [min_ms, median, max_ms] =
            measure_time(work, if case.ends_with("start") { 1 } else { WARM_UP_CALLS }, &device)?;
        eprintln!("{case}: {median:.3} ms");
        results.push(json!({
            "case": case, "variant": "fused and tuned", "precision": "f32",
            "median_ms": median, "least_ms": min_ms, "most_ms": max_ms,
        }));
    }
    let adapter = device.identity().map(|identity| identity.name);
    println!("{:#}", json!({ "engine": "Burn 0.22", "device": adapter, "results": results }));
    Ok(())
}

fn create_workload(case: &str, device: &Device) -> Option<Box<dyn FnMut()>> {
    let create_random = |shape: [usize; 2]| Tensor::<2>::random(shape, Distribution::Uniform(-1.0, 1.0), device);
    let (operation, rest) = case.split_once(' ')?;
    let sizes: Vec<usize> = rest.split('x').filter_map(|size| size.parse().ok()).collect();
    // Burn drops work whose result is unreferenced, so each result is kept alive until the work is flushed.
    let flush_device = device.clone();
    let flush_result = move |_result: Tensor<2>| flush_device.flush().expect("the device works");
    Some(match (operation, rest, &sizes[..]) {
        ("matmul", _, &[m, n, k]) => {
            let (a, b) = (create_random([m, k]), create_random([k, n]));
            Box::new(move || flush_result(a.clone().matmul(b.clone())))
        }
        ("linear", _, &[m, n, k]) => {
            let (input, weight) = (create_random([m, k]), create_random([k, n]));
            let bias = create_random([1, n]).reshape([n]);
            Box::new(move || flush_result(linear(input.clone(), weight.clone(), Some(bias.clone()))))
        }
        ("mnist-paper", "receiver-step", _) => Box::new(mnist::create_receiver_step(device)),
        ("mnist-paper", "start", _) => Box::new(|| {
            let status =
                Command::new(std::env::current_exe().expect("the program has a path")).arg("--first-step").status();
            assert!(status.is_ok_and(|status| status.success()), "the first step failed");
        }),
        _ => return None,
    })
}

/// The minimum, median and maximum time of a call, in milliseconds.
fn measure_time(mut work: impl FnMut(), warm_up_calls: usize, device: &Device) -> Result<[f64; 3], Box<dyn Error>> {
    let mut run_round = |calls: usize| {
        let start = Instant::now();
        (0..calls).for_each(|_| work());
        device.sync().map(|()| start.elapsed().as_secs_f64() / calls as f64)
    };
    run_round(warm_up_calls)?;
    let calls = (ROUND_SECONDS / run_round(warm_up_calls)?).ceil() as usize;
    let mut times: Vec<_> = (0..ROUND_COUNT).map(|_| run_round(calls)).collect::<Result<_, _>>()?;
    times.sort_by(f64::total_cmp);
    Ok([0, ROUND_COUNT / 2, ROUND_COUNT - 1].map(|index| times[index] * 1e3))
}

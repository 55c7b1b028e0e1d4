//! A new kernel that is not elementwise: a cumulative sum, with its gradient, its check case and its benchmark.
//!
//! cargo run --release --example custom_kernel [ROWSxLENGTH]

use semcast::check::reference::DIFFERENTIABLE;
use semcast::check::{Case, Passes, Suite, measure_milliseconds};
use semcast::kernels::{Address, Index, Kernel, Port, ShaderFile, context};
use semcast::tensor::{Device, Tensor};

/// One workgroup scans one row. `load_x` and `store` are generated, and `THREADS` and `LENGTH` are declared.
const CUMSUM: ShaderFile = ShaderFile::new(
    "cumsum",
    "
var<workgroup> partial_sums: array<f32, THREADS>;

fn run_workgroup(invocation: Invocation) {
    let row = invocation.workgroup;
    let thread = invocation.thread;
    var previous_total = 0.0;
    for (var start = 0u; start < LENGTH; start += THREADS) {
        // Hillis and Steele's scan: each step doubles the number of terms in every sum.
        var sum = load_x(row, start + thread);
        for (var offset = 1u; offset < THREADS; offset *= 2u) {
            partial_sums[thread] = sum;
            workgroupBarrier();
            if thread >= offset {
                sum += partial_sums[thread - offset];
            }
            workgroupBarrier();
        }
        store(row, start + thread, previous_total + sum);
        partial_sums[thread] = sum;
        workgroupBarrier();
        previous_total += partial_sums[THREADS - 1u];
        workgroupBarrier();
    }
}",
);
const WORKGROUP_SIZE: usize = 64;

/// The cumulative sum of each row of a matrix.
pub fn cumsum(input: &Tensor) -> Tensor {
    let shape @ [row_count, length] = input.dims();
    // The last threads pass the end of a row. There the address is out of bounds: a load returns 0, a store is skipped.
    let coordinates =
        [Index::variable("row", row_count), Index::variable("column", length.next_multiple_of(WORKGROUP_SIZE))];
    let build_port = |name| Port::new(name, &["row", "column"], Address::with_bounds(coordinates.clone(), &shape));
    let loads = vec![build_port("load_x").with_single_use()];
    let kernel = Kernel {
        constants: context! { LENGTH => length },
        workgroup_size: WORKGROUP_SIZE,
        flops: input.elements() as u64,
        ..Kernel::new(format!("cumsum {row_count}x{length}"), &[CUMSUM], row_count, loads, build_port("store"))
    };
    // An input contributes to every later output, so its gradient is a cumulative sum from the other end.
    Tensor::launch(&shape, kernel, std::slice::from_ref(input))
        .with_gradient(0, |op| cumsum(&op.gradient.reverse(1)).reverse(1))
}

/// The reference computes only the values. The expected gradient is its finite difference.
fn build_case(shape @ [row_count, length]: [usize; 2]) -> Case {
    let reference = move |inputs: &[Vec<f64>]| {
        let mut sums = inputs[0].clone();
        sums.chunks_mut(length).for_each(|row| (1..length).for_each(|column| row[column] += row[column - 1]));
        sums
    };
    Case::new(format!("cumsum {row_count}x{length}"), &[(&shape, DIFFERENTIABLE)], |x| cumsum(&x[0]), reference)
}

/// Adds the kernel to a suite, as each layer of semcast adds its kernels.
pub fn register(suite: &mut Suite) {
    suite.shader_files.push(CUMSUM);
    suite.cases.extend([[3, 1], [5, 64], [7, 201]].map(build_case));
    suite.add_benchmark("cumsum", "ROWSxLENGTH", |shape| Ok(build_case(shape)));
}

fn main() -> semcast::Result<()> {
    let (device, mut suite) = (Device::open(None)?, Suite::default());
    register(&mut suite);
    println!("{}", device.gpu().adapter());
    for case in &suite.cases {
        let outcome = case.check(&device, *device.target())?;
        println!("{} {}: {outcome}", case.name, if outcome.passed { "passed" } else { "FAILED" });
    }

    let shape = std::env::args().nth(1).unwrap_or("256x1000".into());
    let case = suite.build_benchmark("cumsum", &shape)?.expect("cumsum is registered");
    for (label, passes) in [("forward", Passes::Forward), ("forward and backward", Passes::Both)] {
        let plan = case.compile_checked(&device, passes)?;
        let [min, median, max] = measure_milliseconds(&mut |run_count| plan.time(run_count))?;
        println!("{}, {label}: {median:.3} ms ({min:.3} to {max:.3})", case.name);
    }
    Ok(())
}

//! The kernel that measures an adapter's peak arithmetic rate.

use crate::kernels::{Index, Kernel, Port, Precision, Target, context, embed_shaders};
use crate::tensor::Tensor;

embed_shaders! {
    "app":
    PEAK = "peak",
}

/// Chains of multiply-adds from each of a multiple of 64 `values` between 0 and 1. Only its time matters.
pub fn run_multiply_adds(values: &Tensor) -> Tensor {
    let element_count = values.elements();
    Tensor::deferred("multiply_adds", &[element_count], &[values], move |target, inputs| {
        Tensor::launch(&[element_count], build_kernel(element_count, target), inputs)
    })
}

/// It uses the matrix units if a matmul for `target` would.
fn build_kernel(element_count: usize, target: &Target) -> Kernel {
    let units = target.matrix_units.filter(|_| target.precision == Precision::F16);
    // With matrix units a workgroup is one subgroup. A narrower subgroup would understate the rate, not overstate it.
    let (threads, chains, rounds) = units.map_or((64, 16, 32), |units| (units.subgroup_width, 8, 4));
    let unroll = 16;
    let multiply_add_count = units.map_or(element_count, |units| element_count / threads * units.fragment_size.pow(3));
    let build_port = |name| Port::new(name, &["element"], Index::variable("element", element_count));
    let (name, loads) = (format!("peak {element_count}"), vec![build_port("load_x")]);
    Kernel {
        constants: context! { chains, rounds, unroll, fragment_size => units.map(|units| units.fragment_size) },
        workgroup_size: threads,
        flops: 2 * multiply_add_count as u64 * (chains * rounds * unroll) as u64,
        ..Kernel::new(name, &[PEAK], element_count / threads, loads, build_port("store"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::{Device, Program};

    /// A chain that a compiler dropped or shortened would overstate a ceiling.
    #[test]
    fn the_kernel_performs_every_operation_that_it_counts() {
        let device = Device::open_unvalidated(std::env::var("SEMCAST_TEST_DEVICE").ok().as_deref()).unwrap();
        let f16_device = device.with_precision(Precision::F16).ok();
        for device in [device].into_iter().chain(f16_device) {
            let ones = device.state(&[64], &[1f32; 64]).unwrap();
            let mut program = Program::default();
            let sums = program.keep(&device, &run_multiply_adds(&ones)).unwrap();
            let plan = device.compile(&program).unwrap();
            plan.run();
            // Each multiply-add adds one, and the constant is the sum of the chains' initial values.
            let count = plan.schedule().flops() as usize / 2;
            let expected = match device.target().matrix_units.filter(|_| device.target().precision == Precision::F16) {
                Some(units) => {
                    count / (64 / units.subgroup_width) / units.fragment_size.pow(2) + 28 * units.fragment_size
                }
                None => count / 64 + 136,
            };
            assert_eq!(sums.read::<f32>().unwrap(), [expected as f32; 64]);
        }
    }
}

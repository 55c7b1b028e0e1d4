//! The two passes of max pooling.

use minijinja::{Value, context};

use super::{Address, Convolution, DEFAULT_WORKGROUP_SIZE, Index, Kernel, Port, Target, wgsl};

impl Convolution {
    /// Reads the input. Its side output is the tap of each window's maximum.
    pub fn build_max_pool(&self) -> Kernel {
        let tap_count = self.kernel_size.pow(2);
        let load = self.build_pooling_port("load_x", self.output, |element| {
            let [pixel, channel] = element.split_into([self.count_output_pixels(), self.output[3]]);
            self.locate_input(pixel, Index::variable("i", tap_count).split_into([self.kernel_size; 2]), channel)
        });
        let is_in_bounds = load.addresses[0].format_condition().unwrap_or("true".into());
        let loads = vec![if self.count_overlaps() == 1 { load.with_single_use() } else { load }];
        let constants = context! { direction => "forward", is_in_bounds };
        let kernel = self.build_pooling_kernel("max-pool", self.output, tap_count, loads, constants);
        Kernel { side_store: Some(self.build_pooling_port("store_argmax", self.output, Address::from)), ..kernel }
    }

    /// Reads the output's gradient and the forward pass's side output.
    pub fn build_max_pool_backward(&self) -> Kernel {
        let window_count = self.count_overlaps().pow(2);
        let find_occurrence = |element: Index| self.find_occurrence(&element, Index::variable("i", window_count));
        let locate = |element| {
            let [image, y, x, _, tap_x, channel] = find_occurrence(element);
            Address::with_bounds([image, y, x, channel], &self.output).with_condition(tap_x, self.kernel_size)
        };
        let loads = ["load_dy", "load_argmax"].map(|name| self.build_pooling_port(name, self.input, locate));
        let [.., tap_y, tap_x, _] = find_occurrence(self.get_first_element(self.input));
        let constants = context! { direction => "backward", tap => (tap_y * self.kernel_size + tap_x).to_string() };
        self.build_pooling_kernel("max-pool-backward", self.input, window_count, loads.into(), constants)
    }

    /// A thread processes four channels at a time if that divides the channel count.
    fn get_vector_width(&self) -> usize {
        if self.input[3].is_multiple_of(4) { 4 } else { 1 }
    }

    /// The row-major index in `shape` of a thread's first element.
    fn get_first_element(&self, shape: [usize; 4]) -> Index {
        Index::variable("index", shape.iter().product::<usize>() / self.get_vector_width()) * self.get_vector_width()
    }

    fn build_pooling_port(&self, name: &'static str, shape: [usize; 4], locate: impl Fn(Index) -> Address) -> Port {
        let first = self.get_first_element(shape);
        Port::with_width(name, &["index", "i"], self.get_vector_width(), |component| locate(first.clone() + component))
    }

    /// A kernel whose threads each loop `iteration_count` times and store one vector of a result of `shape`.
    fn build_pooling_kernel(
        &self,
        name: &str,
        shape: [usize; 4],
        iteration_count: usize,
        loads: Vec<Port>,
        constants: Value,
    ) -> Kernel {
        let (element_count, width) = (shape.iter().product::<usize>(), self.get_vector_width());
        let (count, store) = (element_count / width, self.build_pooling_port("store", shape, Address::from));
        let name = format!("{name} {element_count}x{iteration_count}");
        let unroll_factor = iteration_count.div_ceil(Target::MAX_LOOP_ITERATIONS);
        Kernel {
            constants: context! {
                width, ITERATION_COUNT => iteration_count, UNROLL_FACTOR => unroll_factor, ..constants
            },
            sizes: vec![("COUNT", count)],
            flops: (element_count * iteration_count) as u64,
            ..Kernel::new(name, &[wgsl::POOLING], count.div_ceil(DEFAULT_WORKGROUP_SIZE), loads, store)
        }
    }
}

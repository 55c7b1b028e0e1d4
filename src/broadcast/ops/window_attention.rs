//! Fused window attention.

use crate::broadcast::wgsl;
use crate::kernels::{
    Address, BLOCK_PRODUCT, DEFAULT_WORKGROUP_SIZE, Index, Kernel, KernelVariant, Port, WorkgroupArray, context,
};
use crate::tensor::{Backward, Tensor};

impl Tensor {
    /// Multi-head attention among the tokens of each square window, for a `window_size` of 2, 4 or 8.
    ///
    /// This tensor is `[batch, height, width, 3 * channels]`: each token's query, key and value. `bias` is the
    /// `[(2 * window_size - 1)^2, heads]` table of relative position biases. If `is_shifted`, the windows move by half
    /// their size along each axis that holds more than one, and tokens that wrap around are masked from the others.
    pub fn window_attention(&self, bias: &Tensor, window_size: usize, is_shifted: bool) -> Tensor {
        let ([batch, height, width, qkv_channels], [_, head_count]) = (self.dims(), bias.dims());
        let shift = [height, width].map(|size| if is_shifted && size > window_size { window_size / 2 } else { 0 });
        let attention =
            WindowAttention { grid: [batch, height, width, qkv_channels / 3], head_count, window_size, shift };
        assert!(
            attention.is_supported() && qkv_channels.is_multiple_of(3) && bias.dims() == attention.get_bias_shape(),
            "`window_attention`: expected a window_size of 2, 4 or 8 that divides the height and width, a bias of shape \
             [(2 * window_size - 1)^2, heads], and a multiple of 3 * heads channels, got window_size {window_size}, bias \
             {:?} and input {:?}",
            bias.shape(),
            self.shape()
        );

        Tensor::launch(&attention.grid, attention.build_forward(), &[self.clone(), bias.clone()]).with_gradients(
            move |op: &Backward| {
                let inputs = [op.inputs[0].clone(), op.inputs[1].clone(), op.gradient.clone()];
                let qkv_gradient = Tensor::launch(op.inputs[0].shape(), attention.build_backward(), &inputs)
                    .with_name("window_attention_backward");
                let bias_gradient = qkv_gradient.get_side_output(&attention.get_bias_partial_sums_shape()).sum_axis(0);
                vec![qkv_gradient, bias_gradient]
            },
        )
    }
}

/// The parameters of attention within the square windows of a grid of tokens.
#[derive(Clone, Copy, Debug)]
pub struct WindowAttention {
    /// Batch, height, width, and the channel count of all heads together.
    pub grid: [usize; 4],
    pub head_count: usize,
    /// 2, 4 or 8.
    pub window_size: usize,
    /// The offset of the windows in y and x.
    pub shift: [usize; 2],
}

impl WindowAttention {
    /// The name under which the kernel is validated.
    pub const NAME: &str = "window attention";

    /// Whether the kernel has this window size, the windows tile the grid, and the heads divide the channels.
    pub fn is_supported(&self) -> bool {
        let Self { grid: [_, height, width, channels], head_count, window_size, .. } = *self;
        [2, 4, 8].contains(&window_size) && height % window_size + width % window_size + channels % head_count == 0
    }

    /// The shape of the table of relative position biases.
    pub fn get_bias_shape(&self) -> [usize; 2] {
        [(2 * self.window_size - 1).pow(2), self.head_count]
    }

    /// Reads the queries, keys and values, and the bias table.
    pub fn build_forward(&self) -> Kernel {
        self.build_kernel("forward", 2, 1)
    }

    /// Reads the same, and the output's gradient. Writes the gradient of the queries, keys and values. Its side
    /// output has the shape of [`WindowAttention::get_bias_partial_sums_shape`], and sums to the bias table's gradient.
    pub fn build_backward(&self) -> Kernel {
        let mut kernel = self.build_kernel("backward", 5, 3);
        kernel.loads.push(self.build_token_port("load_dy", 1));
        let (parameters, shape) = (&["split", "offset", "head"], self.get_bias_partial_sums_shape());
        let coordinates = parameters.iter().zip(shape).map(|(name, extent)| Index::variable(name, extent));
        Kernel {
            side_store: Some(Port::new("store_bias_partial_sum", parameters, Index::join(coordinates, &shape))),
            ..kernel
        }
    }

    /// One bias table for each workgroup of a head.
    pub fn get_bias_partial_sums_shape(&self) -> [usize; 3] {
        [self.count_windows().div_ceil(self.count_workgroup_windows()), self.get_bias_shape()[0], self.head_count]
    }

    fn count_tokens(&self) -> usize {
        self.grid[..3].iter().product()
    }

    fn count_windows(&self) -> usize {
        self.count_tokens() / self.window_size.pow(2)
    }

    /// The 4x4 blocks along one axis of a window's attention matrix, and the threads that share each block.
    fn count_blocks_and_slices(&self) -> (usize, usize) {
        (self.window_size.pow(2) / 4, 8 / self.window_size)
    }

    fn count_workgroup_windows(&self) -> usize {
        let (block_count, slice_count) = self.count_blocks_and_slices();
        DEFAULT_WORKGROUP_SIZE / (block_count * block_count * slice_count)
    }

    /// Four channels of one head, in one of a token's `section_count` sections.
    fn build_token_port(&self, name: &'static str, section_count: usize) -> Port {
        let shape @ [token_count, _, head_count, head_width] =
            [self.count_tokens(), section_count, self.head_count, self.grid[3] / self.head_count];
        Port::with_width(name, &["token", "section", "head", "vector"], 4, |component| {
            let [token, section, head] = [("token", token_count), ("section", section_count), ("head", head_count)]
                .map(|(name, extent)| Index::variable(name, extent));
            let channel = Index::variable("vector", head_width.div_ceil(4)) * 4 + component;
            Address::with_bounds([token, section, head, channel], &shape)
        })
    }

    fn build_kernel(&self, direction: &str, product_count: usize, output_section_count: usize) -> Kernel {
        let Self { grid: [_, height, width, channels], head_count, window_size, shift } = *self;
        let (block_count, slice_count) = self.count_blocks_and_slices();
        let bias =
            Index::variable("offset", self.get_bias_shape()[0]) * head_count + Index::variable("head", head_count);
        let kernel = Kernel::new(
            format!("attention-{direction} {}x{channels}, window {window_size}", self.count_tokens()),
            &[BLOCK_PRODUCT, wgsl::ATTENTION],
            self.get_bias_partial_sums_shape()[0] * head_count,
            vec![self.build_token_port("load_qkv", 3), Port::new("load_bias", &["offset", "head"], bias)],
            self.build_token_port("store", output_section_count),
        );
        Kernel {
            constants: context! {
                direction, HEAD_WIDTH => channels / head_count, WINDOW_SIZE => window_size,
                SUM_UNROLL_FACTOR => if block_count <= 4 { block_count } else { 1 },
                BLOCK_COUNT => block_count, SLICE_COUNT => slice_count, WINDOWS_PER_WORKGROUP => self.count_workgroup_windows(),
            },
            sizes: vec![
                ("WINDOW_COUNT", self.count_windows()),
                ("HEIGHT", height),
                ("WIDTH", width),
                ("HEAD_COUNT", head_count),
                ("SHIFT_Y", shift[0]),
                ("SHIFT_X", shift[1]),
            ],
            workgroup_arrays: vec![WorkgroupArray::for_vectors(4 * DEFAULT_WORKGROUP_SIZE)],
            is_tiled: true,
            flops: (2 * product_count * self.count_tokens() * window_size.pow(2) * channels) as u64,
            variant: Some(KernelVariant::Named(Self::NAME)),
            ..kernel
        }
    }
}

//! Max and average pooling of `[batch, height, width, channels]` images over square windows.

use crate::kernels::Convolution;
use crate::tensor::{DType, Tensor};

impl Tensor {
    /// The maximum of each window, which ignores padding and is NaN if the window contains a NaN. The gradient goes to
    /// the first maximum in row-major order. `padding` is at most half of `kernel_size`.
    pub fn max_pool2d(&self, kernel_size: usize, stride: usize, padding: usize) -> Tensor {
        let pooling = self.plan_pooling("max_pool2d", [kernel_size, stride, padding]);
        let output = Tensor::launch(&pooling.output, pooling.build_max_pool(), std::slice::from_ref(self));
        let argmax = output.get_side_output(&pooling.output);
        output.to_single_op("max_pool2d", &[self]).with_gradient(0, move |op| {
            Tensor::launch(&pooling.input, pooling.build_max_pool_backward(), &[op.gradient.clone(), argmax.clone()])
                .with_name("max_pool2d_backward")
        })
    }

    /// The mean of each window, in which padding counts as zeros. `padding` is at most half of `kernel_size`.
    pub fn avg_pool2d(&self, kernel_size: usize, stride: usize, padding: usize) -> Tensor {
        let patches = self.unfold(self.plan_pooling("avg_pool2d", [kernel_size, stride, padding]));
        // Scaling the terms, rather than their sum, saves the backward pass a buffer and a dispatch.
        (patches * (kernel_size.pow(2) as f32).recip()).sum_axis(3)
    }

    fn plan_pooling(&self, operation: &str, window @ [kernel_size, _, padding]: [usize; 3]) -> Convolution {
        assert!(self.dtype() == DType::F32, "{operation}: expected an f32 tensor, got {}", self.dtype());
        assert!(padding <= kernel_size / 2, "{operation}: expected padding <= {}, got {padding}", kernel_size / 2);
        Convolution::new(operation, self.dims(), self.dims::<4>()[3], window)
    }
}

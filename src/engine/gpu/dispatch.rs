//! Dispatches, and the command encoder that records them.

use std::rc::Rc;

use super::Buffer;

/// A workgroup count, split over two dimensions because each is limited to 65,535.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub width: u32,
    pub height: u32,
}

impl Grid {
    pub fn new(workgroup_count: usize) -> Self {
        let height = workgroup_count.div_ceil(65_535);
        Self { width: workgroup_count.div_ceil(height) as u32, height: height as u32 }
    }
}

/// A shader with its buffers bound, which can be recorded any number of times.
pub struct Dispatch {
    pub(super) pipeline: Rc<wgpu::ComputePipeline>,
    pub(super) bind_group: wgpu::BindGroup,
    pub(super) grid: Grid,
    /// The estimated cost of its arithmetic and memory traffic, in FLOPs.
    pub(super) cost: u64,
    /// These references keep the buffers in the total of allocated memory.
    pub(super) buffers: Vec<Buffer>,
}

/// Commands that are not yet submitted.
pub(super) struct Recording {
    /// Setting it to `None` ends the pass. It is declared before the encoder, so that it is dropped first.
    pub pass: Option<wgpu::ComputePass<'static>>,
    pub encoder: wgpu::CommandEncoder,
    pub cost: u64,
    pub dispatch_count: usize,
}

impl Recording {
    pub fn new(device: &wgpu::Device) -> Self {
        Self { pass: None, encoder: device.create_command_encoder(&Default::default()), cost: 0, dispatch_count: 0 }
    }

    pub fn add_dispatch(&mut self, dispatch: &Dispatch) {
        let pass =
            self.pass.get_or_insert_with(|| self.encoder.begin_compute_pass(&Default::default()).forget_lifetime());
        pass.set_pipeline(&dispatch.pipeline);
        pass.set_bind_group(0, &dispatch.bind_group, &[]);
        pass.dispatch_workgroups(dispatch.grid.width, dispatch.grid.height, 1);
        self.cost += dispatch.cost;
        self.dispatch_count += 1;
    }
}

//! Compiling shaders on all CPU cores, and binding their buffers.

use std::borrow::Cow;
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Mutex;

use super::{Buffer, Dispatch, Gpu, Grid};
use crate::{Error, Result};

/// Shader compilers recurse deeply. The caller's stack may have only 1 MiB, as a main thread's has on Windows.
const COMPILER_STACK_BYTES: usize = 16 << 20;
/// Fault injection: compiling a shader with this comment loses the device, as a pipeline failure does on Vulkan.
const DEVICE_LOSS_MARKER: &str = "// semcast: lose the device";

/// How a shader accesses a bound buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BufferAccess {
    Read,
    ReadWrite,
    Uniform,
}

/// A shader to compile.
#[derive(Clone, PartialEq)]
pub struct ShaderCode<'a> {
    pub wgsl: &'a str,
    /// One entry for each binding, in order.
    pub bindings: Vec<BufferAccess>,
    /// Whether naga adds its bounds, loop and division checks. Only built-in shaders may omit them.
    pub has_runtime_checks: bool,
}

impl ShaderCode<'_> {
    fn get_cache_key(&self) -> (String, bool) {
        (self.wgsl.to_owned(), self.has_runtime_checks)
    }
}

impl Gpu {
    /// Compiles those of `sources` that are not in this device's pipeline cache.
    pub(in crate::engine) fn compile<'a>(&self, sources: impl IntoIterator<Item = ShaderCode<'a>>) -> Result<()> {
        self.0.trial_gpu.take();
        let mut pipelines = self.0.pipelines.borrow_mut();
        let mut pending: Vec<_> =
            sources.into_iter().filter(|code| !pipelines.contains_key(&code.get_cache_key())).collect();
        if pending.is_empty() {
            return Ok(());
        }
        self.check_errors()?;
        if pending.iter().any(|code| code.wgsl.contains(DEVICE_LOSS_MARKER)) {
            _ = self.0.errors.device_loss.set("injected fault".into());
            self.destroy();
        }
        // The longest sources are compiled first, so that the threads finish at about the same time.
        pending.sort_by_key(|code| (code.wgsl.len(), code.wgsl));
        pending.dedup();
        let thread_count = std::thread::available_parallelism().map_or(1, NonZero::get).min(pending.len());
        let (device, pending) = (&self.0.device, Mutex::new(pending));
        let run_worker = || {
            let sources = std::iter::from_fn(|| pending.lock().expect("popping cannot panic").pop());
            sources
                .map(|source| Ok((source.get_cache_key(), create_pipeline(device, &source)?)))
                .collect::<Result<Vec<_>, String>>()
        };
        let thread_results = std::thread::scope(|scope| -> std::io::Result<Vec<_>> {
            let spawn = || std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, run_worker);
            let handles: Vec<_> =
                [spawn()?].into_iter().chain((1..thread_count).filter_map(|_| spawn().ok())).collect();
            Ok(handles.into_iter().map(|handle| handle.join()).collect())
        });
        let create_error =
            |cause| Error::Device(format!("a shader does not compile on {}: {cause}", self.adapter().name));
        // wgpu reports a Vulkan pipeline failure only as a device loss.
        if let Some(cause) = self.0.errors.device_loss.get() {
            return Err(create_error(format!("the device was lost: {cause}")));
        }
        for compiled in
            thread_results.map_err(|error| Error::Device(format!("cannot spawn a compiler thread: {error}")))?
        {
            let compiled = compiled.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(create_error)?;
            pipelines.extend(compiled.into_iter().map(|(cache_key, pipeline)| (cache_key, Rc::new(pipeline))));
        }
        Ok(())
    }

    /// Binds `buffers`, in order, to a shader, and compiles it if necessary. `cost` is in FLOPs.
    pub(in crate::engine) fn create_dispatch(
        &self,
        code: ShaderCode,
        buffers: Vec<Buffer>,
        grid: Grid,
        cost: u64,
    ) -> Result<Dispatch> {
        let cache_key = code.get_cache_key();
        self.compile([code])?;
        let pipeline = self.0.pipelines.borrow()[&cache_key].clone();
        let create_entry =
            |(binding, buffer)| wgpu::BindGroupEntry { binding, resource: Buffer::raw(buffer).as_entire_binding() };
        let entries: Vec<_> = (0..).zip(&buffers).map(create_entry).collect();
        let layout = &pipeline.get_bind_group_layout(0);
        let bind_group =
            self.0.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        self.check_errors().map(|()| Dispatch { pipeline, bind_group, grid, cost, buffers })
    }

    /// Whether any dispatch exists apart from the submission counter's. Each holds a reference to its pipeline.
    pub(super) fn has_dispatches(&self) -> bool {
        self.0.pipelines.borrow().values().map(|pipeline| Rc::strong_count(pipeline) - 1).sum::<usize>() > 1
    }
}

/// Adds `@coherent` to the writable buffers of a shader that calls `storageBarrier`. In WGSL that barrier makes writes
/// visible to the workgroup, but SPIR-V and HLSL guarantee this only for coherent buffers.
fn add_coherent_attributes(wgsl: &str, features: wgpu::Features) -> Cow<'_, str> {
    const WRITABLE_BUFFER: &str = "var<storage, read_write>";
    if features.contains(wgpu::Features::MEMORY_DECORATION_COHERENT) && wgsl.contains("storageBarrier(") {
        return wgsl.replace(WRITABLE_BUFFER, &format!("@coherent {WRITABLE_BUFFER}")).into();
    }
    wgsl.into()
}

fn create_pipeline(device: &wgpu::Device, code: &ShaderCode) -> Result<wgpu::ComputePipeline, String> {
    let entries: Vec<_> = (0..)
        .zip(&code.bindings)
        .map(|(binding, access)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: match access {
                    BufferAccess::Uniform => wgpu::BufferBindingType::Uniform,
                    _ => wgpu::BufferBindingType::Storage { read_only: *access == BufferAccess::Read },
                },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        })
        .collect();
    let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        bind_group_layouts: &[Some(&group)],
        ..Default::default()
    });

    // A shader that naga, FXC, DXC or Metal rejects leaves the device usable, so these errors are not stored.
    let scopes = [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation].map(|kind| device.push_error_scope(kind));
    let source = wgpu::ShaderSource::Wgsl(add_coherent_attributes(code.wgsl, device.features()));
    let descriptor = wgpu::ShaderModuleDescriptor { label: None, source };
    // SAFETY: a shader without checks consists of built-in WGSL only. Its loops have fixed bounds, its divisors are
    // nonzero, and code generation clamps every index that it cannot prove to be in bounds.
    #[expect(unsafe_code, reason = "naga's checks double the instruction count of a matmul on matrix units")]
    let module = unsafe {
        device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::all(code.has_runtime_checks))
    };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&layout),
        module: &module,
        entry_point: Some("main"),
        // Every kernel writes its workgroup memory before reading it.
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
    let Some(error) = errors.first() else { return Ok(pipeline) };
    let messages = pollster::block_on(module.get_compilation_info()).messages;
    let details: String = messages.into_iter().map(|message| message.message).collect();
    Err(if details.is_empty() { error.to_string() } else { details })
}

#[cfg(test)]
mod tests {
    use super::super::open::open_test_gpu;
    use super::*;

    fn format_shader(body: &str) -> String {
        format!(
            "@group(0) @binding(0) var<storage, read_write> values: array<u32>;
            @compute @workgroup_size(1) fn main() {{ {body} }}"
        )
    }

    fn compile_shader(gpu: &Gpu, wgsl: &str) -> Result<()> {
        gpu.compile([ShaderCode { wgsl, bindings: vec![BufferAccess::ReadWrite], has_runtime_checks: true }])
    }

    #[test]
    fn compilation_does_not_use_the_stack_of_the_caller() {
        // The compilers recurse once for each level of nesting.
        let wgsl =
            format_shader(&format!("{} values[0] = 1u; {}", "if values[1] == 0u {".repeat(100), "}".repeat(100)));
        let adapter = open_test_gpu().adapter().clone();
        let compile = move || compile_shader(&Gpu::open_adapter(adapter, false)?, &wgsl);
        std::thread::Builder::new().stack_size(256 << 10).spawn(compile).unwrap().join().unwrap().unwrap();
    }

    #[test]
    fn buffers_shared_across_a_storage_barrier_are_coherent_where_supported() {
        let [shared, private] = ["values[0] = 1u; storageBarrier();", "values[0] = 1u;"].map(format_shader);
        assert!(add_coherent_attributes(&shared, wgpu::Features::all()).contains("@coherent var<storage"));
        assert_eq!(add_coherent_attributes(&shared, wgpu::Features::empty()), shared);
        assert_eq!(add_coherent_attributes(&private, wgpu::Features::all()), private);
        compile_shader(&open_test_gpu(), &shared).unwrap();
    }

    #[test]
    fn a_pipeline_failure_loses_only_the_trial_device() {
        let (gpu, wgsl) = (open_test_gpu(), format_shader("values[0] = 1u;"));
        let trial_gpu = gpu.get_trial_gpu().unwrap();
        let error = compile_shader(&trial_gpu, &format!("{wgsl} {DEVICE_LOSS_MARKER}")).unwrap_err().to_string();
        assert!(error.contains("does not compile") && error.contains("was lost"), "{error}");
        assert!(trial_gpu.is_lost() && !gpu.is_lost());
        compile_shader(&gpu.get_trial_gpu().unwrap(), &wgsl).unwrap();
    }
}

//! Compiles the WGSL on standard input as wgpu would without runtime checks. Prints the driver's statistics as
//! `name=value` lines, an empty line, and the machine code. Nothing is run, so RADV's null device is sufficient.

use std::error::Error;
use std::process::ExitCode;

use ash::{ext, khr, vk};
use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn translate_to_spirv(wgsl: &str) -> Result<(naga::Module, Vec<u32>)> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| error.emit_to_string(wgsl))?;
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    let info = validator.validate(&module).map_err(|error| error.emit_to_string(wgsl))?;
    let options = spv::Options {
        lang_version: (1, 6),
        force_loop_bounding: false,
        emit_int_div_checks: false,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        // The default bounds check policy is `Unchecked`.
        ..Default::default()
    };
    let words = spv::write_vec(&module, &info, &options, None)?;
    Ok((module, words))
}

/// The bindings of group 0, which is the only group that semcast uses.
fn list_bindings(module: &naga::Module) -> Result<Vec<vk::DescriptorSetLayoutBinding<'static>>> {
    let resources = module.global_variables.iter().filter_map(|(_, global)| Some((global.binding?, global.space)));
    let describe_binding = |(resource, space): (naga::ResourceBinding, naga::AddressSpace)| {
        let descriptor_type = match (resource.group, space) {
            (0, naga::AddressSpace::Uniform) => vk::DescriptorType::UNIFORM_BUFFER,
            (0, naga::AddressSpace::Storage { .. }) => vk::DescriptorType::STORAGE_BUFFER,
            (group, _) => return Err(format!("expected a buffer in group 0, got {space:?} in group {group}").into()),
        };
        let binding = vk::DescriptorSetLayoutBinding::default().binding(resource.binding).descriptor_count(1);
        Ok(binding.descriptor_type(descriptor_type).stage_flags(vk::ShaderStageFlags::COMPUTE))
    };
    resources.map(describe_binding).collect()
}

/// Opens the first device with robust buffer access, as wgpu does.
fn open_device(entry: &ash::Entry) -> Result<(ash::Instance, ash::Device)> {
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    let extensions = [khr::pipeline_executable_properties::NAME.as_ptr(), ext::robustness2::NAME.as_ptr()];
    let features = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
    let mut robustness = vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
    let request = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&extensions);
    let request = request.enabled_features(&features).push_next(&mut robustness);
    // SAFETY: the create infos outlive the calls, and no handle is ever destroyed.
    unsafe {
        let instance =
            entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
        let physical_device = *instance.enumerate_physical_devices()?.first().ok_or("no Vulkan device found")?;
        let device = instance.create_device(physical_device, &request, None)?;
        Ok((instance, device))
    }
}

fn create_pipeline(device: &ash::Device, wgsl: &str) -> Result<vk::Pipeline> {
    let (module, words) = translate_to_spirv(wgsl)?;
    let bindings = list_bindings(&module)?;
    let flags =
        vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR;
    // SAFETY: naga has validated the shader, and the layout has each of its bindings.
    unsafe {
        let set_info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        let sets = [device.create_descriptor_set_layout(&set_info, None)?];
        let layout =
            device.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)?;
        let shader = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None)?;
        let stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
        let request = vk::ComputePipelineCreateInfo::default().stage(stage.module(shader).name(c"main"));
        let requests = [request.layout(layout).flags(flags)];
        Ok(device.create_compute_pipelines(vk::PipelineCache::null(), &requests, None).map_err(|(_, error)| error)?[0])
    }
}

fn print_executable(wgsl: &str) -> Result<()> {
    // SAFETY: the system's Vulkan loader stays loaded until this function returns.
    let entry = unsafe { ash::Entry::load()? };
    let (instance, device) = open_device(&entry)?;
    let inspector = khr::pipeline_executable_properties::Device::new(&instance, &device);
    let executable = vk::PipelineExecutableInfoKHR::default().pipeline(create_pipeline(&device, wgsl)?);
    // SAFETY: RADV's statistics are all `u64`, and `text` has the size that the driver asked for.
    unsafe {
        for statistic in inspector.get_pipeline_executable_statistics(&executable)? {
            println!("{}={}", statistic.name_as_c_str()?.to_str()?, statistic.value.u64);
        }
        // The first call returns only sizes.
        let mut representations = inspector.get_pipeline_executable_internal_representations(&executable)?;
        let machine_code = representations.last_mut().ok_or("the driver returned no machine code")?;
        let mut text = vec![0_u8; machine_code.data_size];
        machine_code.p_data = text.as_mut_ptr().cast();
        let get_representations = inspector.fp().get_pipeline_executable_internal_representations_khr;
        let mut count = representations.len() as u32;
        get_representations(device.handle(), &executable, &mut count, representations.as_mut_ptr()).result()?;
        println!("\n{}", String::from_utf8_lossy(&text).trim_end_matches('\0'));
    }
    Ok(())
}

fn main() -> ExitCode {
    let result = std::io::read_to_string(std::io::stdin()).map_err(Into::into).and_then(|wgsl| print_executable(&wgsl));
    result.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

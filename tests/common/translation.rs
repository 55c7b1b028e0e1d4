//! Translates a shader for the back ends that this machine cannot run.

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use semcast::kernels::Target;

/// WebGPU's default limit, which every adapter meets.
const MAX_WORKGROUP_SIZE: u32 = 256;

pub fn translate_shader(name: &str, source: &str, target: &Target) {
    let module = naga::front::wgsl::parse_str(source).unwrap_or_else(|error| panic!("{name}: {error:?}"));
    let features = [
        ("subgroupBroadcast(", Capabilities::SUBGROUP),
        ("@builtin(subgroup_size)", Capabilities::SUBGROUP),
        ("enable f16", Capabilities::SHADER_FLOAT16),
        ("enable wgpu_cooperative_matrix", Capabilities::COOPERATIVE_MATRIX | Capabilities::SUBGROUP),
    ];
    let capabilities =
        features.into_iter().filter(|(marker, _)| source.contains(marker)).map(|(_, required)| required).collect();
    let cooperative = Capabilities::contains(&capabilities, Capabilities::COOPERATIVE_MATRIX);
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module).expect(name);

    let globals = || module.global_variables.iter().map(|(_, global)| global);
    let workgroup_globals = globals().filter(|global| global.space == naga::AddressSpace::WorkGroup);
    assert!(
        workgroup_globals.map(|global| module.types[global.ty].inner.size(module.to_ctx())).sum::<u32>()
            <= target.max_workgroup_bytes as u32,
        "{name}"
    );
    let is_storage = |global: &&naga::GlobalVariable| matches!(global.space, naga::AddressSpace::Storage { .. });
    assert!(globals().filter(is_storage).count() <= target.max_buffers, "{name}");
    assert!(module.entry_points[0].workgroup_size.iter().product::<u32>() <= MAX_WORKGROUP_SIZE, "{name}");

    assert!(
        !spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None)
            .expect(name)
            .is_empty()
    );

    // Metal has only 8x8 matrices, and DX12 has none.
    if source.contains("coop_mat16x16") {
        return;
    }
    let options = msl::Options { lang_version: (2, if cooperative { 3 } else { 1 }), ..Default::default() };
    let (_, metal) = msl::write_string(&module, &info, &options, &Default::default()).expect(name);
    assert!(metal.entry_point_names[0].is_ok(), "{name}");

    if cooperative {
        return;
    }
    let shader_model = if capabilities.is_empty() { hlsl::ShaderModel::V5_1 } else { hlsl::ShaderModel::V6_2 };
    let (options, mut text) = (hlsl::Options { shader_model, ..Default::default() }, String::new());
    let direct3d = hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None).expect(name);
    assert!(direct3d.entry_point_names[0].is_ok(), "{name}");
}

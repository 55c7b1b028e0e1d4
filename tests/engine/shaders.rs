//! Shaders for the back ends that this machine cannot run.

use std::collections::HashSet;

use semcast::check::Suite;
use semcast::kernels::{Target, Vendor};
use semcast::tensor::Schedule;

use crate::common::open_device;
use crate::translation::translate_shader;

#[test]
fn every_variant_translates_to_spirv_msl_and_hlsl() {
    let device = open_device();
    let mut seen = HashSet::new();
    let mut translate_new = |schedule: &Schedule, target: &Target| {
        schedule
            .shaders()
            .filter(|(_, source)| seen.insert(source.to_string()))
            .for_each(|(name, source)| translate_shader(name, source, target));
    };
    for case in Suite::built_in().cases {
        let program = case.build_program(&device, true).unwrap();
        let with_broadcast = Target { subgroup_width: Some(8), ..Target::for_vendor(Vendor::Apple) };
        let mut variants = [Target::default(), with_broadcast, Target::for_vendor(Vendor::Nvidia)]
            .map(|target| case.list_variants(&target));
        variants[2].retain(|variant| variant.name.starts_with("cooperative"));
        for variant in variants.concat() {
            translate_new(&Schedule::new(&program, &variant.target), &variant.target);
        }
    }
    assert!(seen.len() > 150);
}

//! The trainer's shaders on other adapters.

use semcast::kernels::{Precision, Target, Vendor};

use crate::common::{TINY, create_trainer, load_digits, open_device, resolve_config};
use crate::translation::translate_shader;

#[test]
fn training_shaders_translate_to_spirv_msl_and_hlsl() {
    let device = open_device();
    for (target, precision) in
        [(Target::default(), Precision::F32), (Target::for_vendor(Vendor::Apple), Precision::F16)]
    {
        let mut config = resolve_config("mnist-paper", &TINY);
        config.train.precision = precision;
        let (_, trainer) =
            create_trainer(&device.with_target(Target { is_plan_only: true, ..target }), &config, &load_digits(10));
        let plans = trainer.stages().into_iter().flat_map(|stage| trainer.get_plans(stage));
        let shaders: std::collections::HashMap<_, _> =
            plans.flat_map(|plan| plan.schedule().shaders()).map(|(name, source)| (source, name)).collect();
        assert!(shaders.len() > 20);
        shaders.iter().for_each(|(source, name)| translate_shader(name, source, &target));
    }
}

#[test]
fn only_an_f16_trainer_enables_the_matrix_units() {
    for precision in [Precision::F32, Precision::F16] {
        let (device, mut config) = (open_device(), resolve_config("mnist", &TINY[..1]));
        config.train.precision = if device.target().has_f16 { precision } else { Precision::F32 };
        let _trainer = create_trainer(&device, &config, &load_digits(100));
        let expected = precision == Precision::F16 && device.target().matrix_units.is_some();
        assert_eq!(device.gpu().has_matrix_units_enabled(), expected);
    }
}

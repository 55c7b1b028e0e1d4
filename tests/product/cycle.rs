//! One complete cycle against PyTorch, from the same partly trained state, with the same batches and noise.
//! `reference/make_cycle_fixtures.py` wrote the fixtures.

use semcast::kernels::Target;
use semcast::nn::NamedState;
use semcast::run::TensorFile;
use semcast::tensor::Device;
use semcast::train::Stage;

use crate::common::{Fixture, assert_close, create_trainer, load_digits, open_device, resolve_config};

fn export_state<'a>(states: impl IntoIterator<Item = &'a NamedState>, name: &str) -> Vec<f32> {
    states.into_iter().find(|state| state.name == name).unwrap_or_else(|| panic!("no state {name}")).export().unwrap()
}

fn assert_cycle_matches(device: &Device, case: &str) {
    let fixture = Fixture::open(&format!("cycle-{case}"));
    let config = resolve_config("mnist-paper", &fixture.get_settings());
    let (system, mut trainer) = create_trainer(device, &config, &load_digits(500));
    let load_states = |states| TensorFile::open(&fixture.path).unwrap().load_into(states).unwrap();
    let state = trainer.state().to_vec();

    // Adam's first moment moves a tenth of the way to each gradient, so each gradient can be recovered from it.
    load_states(&state);
    let inner_name = if config.train.keep_inner { "encoder" } else { "inner" };
    let names: Vec<_> = system.encoder.parameters.iter().map(|parameter| &parameter.name["encoder.".len()..]).collect();
    let mut moments: Vec<_> =
        names.iter().map(|name| export_state(&state, &format!("adam.encoder.{name}.exp_avg"))).collect();
    let mut step = 0;
    for stage in trainer.stages() {
        trainer.get_plans(stage).for_each(|plan| plan.run());
        if matches!(stage, Stage::RollOut | Stage::InnerStep) {
            for (name, before) in names.iter().zip(&mut moments) {
                let after = export_state(
                    state.iter().chain(trainer.inner_state()),
                    &format!("adam.{inner_name}.{name}.exp_avg"),
                );
                let gradient: Vec<_> =
                    after.iter().zip(&*before).map(|(after, before)| before + (after - before) * 10.0).collect();
                let key = format!("expected.gradient.{step}.{name}");
                assert_close(&format!("{case}: {key}"), &gradient, &fixture.get_values(&key), 1e-4);
                *before = after;
            }
            step += 1;
        }
    }
    assert_eq!(step, config.train.inner_steps);

    load_states(&state);
    assert_eq!(trainer.cycle().unwrap(), None);
    let record = trainer.finish().unwrap().remove(0);
    assert_eq!(record.cycle, 31);
    for key in fixture.list_names() {
        let Some(name) = key.strip_prefix("expected.").filter(|name| !name.starts_with("gradient.")) else { continue };
        let get_metric = || vec![record.metrics.iter().find(|(metric_name, _)| *metric_name == name).unwrap().1];
        let (actual, tolerance) = match (name, name.strip_prefix("change.")) {
            (_, Some(state_name)) => (
                export_state(&state, state_name)
                    .iter()
                    .zip(fixture.get_values(state_name))
                    .map(|(after, before)| after - before)
                    .collect(),
                1e-3,
            ),
            ("losses", _) => (record.losses.clone(), 1e-4),
            // A small difference of two losses.
            ("g", _) => (get_metric(), 1e-3),
            _ => (get_metric(), 1e-4),
        };
        assert_close(&format!("{case}: {key}"), &actual, &fixture.get_values(&key), tolerance);
    }
}

#[test]
fn the_papers_cycle_matches_pytorch() {
    assert!(Fixture::open("cycle-paper").get_values("expected.lambda")[0] > 0.0);
    assert_cycle_matches(&open_device(), "paper");
}

#[test]
fn the_papers_cycle_matches_pytorch_with_the_kernels_of_a_hardware_gpu() {
    assert_cycle_matches(&open_device().with_target(Target::default()), "paper");
}

/// A joint ratio with equal weights; balanced weights with a cosine schedule; receivers that step on the rollout;
/// rewards alone; and retained inner steps with the paper's weights.
#[test]
fn the_other_settings_match_pytorch() {
    let device = open_device();
    ["joint", "fast", "together", "rewards-only", "kept"]
        .into_iter()
        .for_each(|case| assert_cycle_matches(&device, case));
}

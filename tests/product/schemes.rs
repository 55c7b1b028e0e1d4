//! The learned baselines. `reference/make_baseline_fixtures.py` wrote the fixtures.

use std::fs;

use semcast::models::Family;
use semcast::radio::Snr;
use semcast::run::TensorFile;
use semcast::train::Trainer;

use crate::cli::Workspace;
use crate::common::{
    Fixture, TINY, assert_close, create_trainer, load_digits, open_device, resolve_config, train_cycles,
};

#[test]
fn losses_and_gradients_match_pytorch() {
    let device = open_device();
    for scheme in ["end-to-end", "jscc", "deep-jscc"] {
        let fixture = Fixture::open(&format!("scheme-{scheme}"));
        let (system, mut trainer) =
            create_trainer(&device, &resolve_config("mnist-paper", &fixture.get_settings()), &load_digits(500));
        TensorFile::open(&fixture.path).unwrap().load_into(&system.parameters()).unwrap();
        assert_close(scheme, &train_cycles(&mut trainer, 1)[0].losses, &fixture.get_values("expected.losses"), 1e-4);

        // After one step, Adam's first moment is a tenth of the gradient.
        for name in system.parameters().iter().map(|parameter| &parameter.name) {
            let moment = trainer.state().iter().find(|state| state.name == format!("adam.{name}.exp_avg")).unwrap();
            let gradient: Vec<_> = moment.export::<f32>().unwrap().iter().map(|moment| moment * 10.0).collect();
            assert_close(
                &format!("{scheme}: {name}"),
                &gradient,
                &fixture.get_values(&format!("expected.{name}")),
                2e-4,
            );
        }
    }
}

#[test]
fn user_overrides_take_precedence_over_a_schemes_defaults() {
    for preset in ["mnist", "mnist-paper", "cifar10", "cifar10-paper"] {
        let jscc = resolve_config(preset, &["train.lr=0.5", "train.scheme=jscc"]);
        assert_eq!((jscc.model.networks, jscc.train.lr), (Family::Jscc, 0.5));
        assert!(!jscc.recipe.contains("SemanticBC"));
        let deep_jscc = resolve_config(preset, &["train.scheme=deep-jscc", "receivers.viewer.snr_db=3"]);
        assert_eq!(
            [deep_jscc.receivers[0].snr_db, deep_jscc.receivers[1].snr_db],
            [Snr::Fixed(3.0), Snr::Range([-5.0, 10.0])]
        );
        assert!(deep_jscc.model.deep_jscc.is_some() && deep_jscc.link == resolve_config(preset, &[""; 0]).link);
    }
}

#[test]
fn a_coupled_batch_is_never_split() {
    let (device, config) =
        (open_device(), resolve_config("mnist-paper", &[&TINY[..], &["train.scheme=deep-jscc"]].concat()));
    let (system, _) = create_trainer(&device, &config, &load_digits(20));
    let error = Trainer::with_min_micro_batches(&device, &system, load_digits(20), &config.train, 2).err().unwrap();
    assert!(error.to_string().contains("cannot be split"));
}

#[test]
fn a_baseline_resumes_evaluates_and_rejects_invalid_settings() {
    let workspace = Workspace::new();
    let command = "train tiny.toml --cycles 4 --set train.scheme=deep-jscc --channel rayleigh";
    workspace.assert_success(&format!("{command} --out uninterrupted"));
    workspace.assert_success(&format!("{command} --out resumed --stop-after 0"));
    workspace.assert_success("train --resume resumed");
    for file in ["model.safetensors", "metrics.jsonl"] {
        assert!(
            fs::read(workspace.path("uninterrupted").join(file)).unwrap()
                == fs::read(workspace.path("resumed").join(file)).unwrap()
        );
    }
    let rows = workspace.run_for_json_rows("eval resumed --snr 0 --json");
    assert!(rows[0]["psnr_db"].as_f64().unwrap() > 3.0 && rows[1]["accuracy"].is_f64() && rows[1]["bits"] == 16);

    workspace.assert_failure(
        "train --set train.scheme=jscc --set model.networks=dense",
        2,
        "needs model.networks = \"jscc\"",
    );
    workspace.assert_failure(
        "train --set train.scheme=end-to-end --set train.weighting=paper",
        2,
        "needs the inner steps",
    );
    workspace.assert_failure("train --set model.deep_jscc.rank=2", 2, "is for \"deep-jscc\"");
    workspace.assert_failure("train --set train.scheme=deepjscc", 2, "did you mean `deep-jscc`");
}

//! Settings that depend on each other, and the messages for mistyped ones.

use std::fs;
use std::path::Path;

use semcast::run::{Config, Overrides, Run, get_preset_text};
use semcast::study::sweep::{Cell, Sweep};

use crate::common::resolve_config;

const PRESETS: [&str; 7] =
    ["mnist", "mnist-best", "mnist-rewards-only", "mnist-paper", "photos", "cifar10", "cifar10-paper"];

fn build_overrides(settings: &str) -> Overrides {
    Overrides { set: settings.split_whitespace().map(Into::into).collect(), ..Overrides::default() }
}

fn resolve_preset(preset: &str, settings: &str) -> Result<Config, String> {
    Config::resolve(preset, &build_overrides(settings)).map_err(|error| error.to_string())
}

fn with_file<T>(text: &str, read: impl FnOnce(&Path) -> T) -> T {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("mine.toml"), text).unwrap();
    read(&directory.path().join("mine.toml"))
}

fn resolve_file(text: &str, settings: &str) -> Result<Config, String> {
    with_file(text, |path| resolve_preset(path.to_str().unwrap(), settings))
}

fn read_cells(text: &str) -> Result<Vec<Cell>, String> {
    with_file(text, |path| Sweep::open(path)?.build_cells(Path::new("out"), None, &|_| ()))
        .map_err(|error| error.to_string())
}

#[test]
fn a_changed_setting_without_effect_is_refused_from_an_override_a_file_and_a_sweep() {
    // The preset, the setting, the cause, and the override that gives the setting an effect.
    let cases = [
        ("mnist", "train.beta=2", "train.weighting is \"balanced\"", "train.weighting=paper"),
        ("mnist", "train.weights_lr=0.5", "train.weighting is \"balanced\"", "train.weighting=forum"),
        ("mnist", "train.critic_width=9", "train.samples is above 1", "train.samples=1"),
        ("mnist", "train.clip=0.3", "train.inner_steps is 1", "train.inner_steps=2"),
        ("mnist", "train.keep_inner=false", "train.inner_steps is 1", "train.weighting=paper"),
        (
            "mnist",
            "receivers.viewer.rician_k=9",
            "receivers.viewer.channel is \"awgn\"",
            "receivers.viewer.channel=rician",
        ),
        ("mnist", "receivers.viewer.coherence=4", "receivers.viewer.channel is", "receivers.viewer.channel=rayleigh"),
        (
            "mnist",
            "receivers.viewer.channel_known=false",
            "receivers.viewer.channel is",
            "receivers.viewer.channel=rician",
        ),
        ("mnist-best", "train.ratio='joint'", "train.actor is 0", "train.actor=1"),
        ("mnist-rewards-only", "train.sign_slope='identity'", "train.aux is 0", "train.aux=1"),
        ("mnist-paper", "train.warm_up=7", "train.cosine is false", "train.cosine=true"),
        ("mnist-paper", "receivers.viewer.priority=2", "train.weighting is \"paper\"", "train.weighting=fixed"),
        ("photos", "model.swin.token_values=5", "model.swin.mapping is \"tokens\"", "model.swin.mapping=dense"),
    ];
    for (preset, setting, cause, enabling_override) in cases {
        let expected = format!("{} has no effect while {cause}", setting.split_once('=').unwrap().0);
        let file = format!("base = '{preset}'\n{setting}");
        let sweep_error = read_cells(&format!("seeds = [0]\n{file}")).err().unwrap();
        for error in [resolve_preset(preset, setting).unwrap_err(), resolve_file(&file, "").unwrap_err(), sweep_error] {
            assert!(error.contains(&expected), "{error}");
        }
        let enabled = resolve_preset(preset, &format!("{setting} {enabling_override}")).unwrap();
        assert_eq!(resolve_file(&file, enabling_override).unwrap().train, enabled.train);
    }
    for (settings, expected) in [
        ("train.scheme=jscc train.sigma=0.3", "train.sigma has no effect while train.scheme is \"jscc\""),
        ("train.scheme=deep-jscc model.dense.classifier=[9]", "model.dense.classifier has no effect"),
        ("train.keep_inner=false train.inner_steps=3", "train.inner_steps has no effect"),
        ("train.lr_bits=64 train.lr=0.01", "train.lr_bits has no effect"),
    ] {
        let error = resolve_preset("mnist", settings).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn an_unchanged_value_or_one_that_an_override_disables_is_accepted() {
    let unchanged = resolve_preset("mnist", "train.beta=0.1 receivers.viewer.rician_k=3").unwrap();
    assert_eq!(unchanged.train, resolve_config("mnist", &[""; 0]).train);
    assert_eq!(resolve_file("base = 'mnist-paper'\ntrain.beta = 2", "train.weighting=equal").unwrap().train.beta, 2.0);
}

#[test]
fn printed_presets_and_stored_configs_load_but_an_ineffective_edit_of_a_preset_does_not() {
    for name in PRESETS {
        assert_eq!(
            resolve_file(get_preset_text(name).unwrap(), "").unwrap().train,
            resolve_preset(name, "").unwrap().train
        );
        let error = resolve_file(
            &get_preset_text(name).unwrap().replace("task = \"classify\"", "task = 'classify'\nrician_k = 1"),
            "",
        );
        assert!(error.unwrap_err().contains("mine.toml: receivers.classifier.rician_k has no effect"));
    }
    let mut stored =
        resolve_config("mnist", &["train.weighting=forum", "train.critic_width=9", "receivers.viewer.rician_k=9"]);
    stored.train.weights_lr = None;
    let reread = resolve_file(&toml::to_string(&stored).unwrap(), "").unwrap();
    assert_eq!((reread.train, reread.receivers), (stored.train, stored.receivers));
}

#[test]
fn the_encoders_settings_need_fine_tuning_after_from() {
    let earlier = Run::open(Path::new("mnist")).unwrap();
    for setting in ["train.aux=0.5", "train.weighting=fixed", "receivers.viewer.loss=ssim"] {
        let overrides = build_overrides(&format!("receivers.late.task=classify {setting}"));
        let error = Config::from_parent_run(&earlier, None, &overrides, false).unwrap_err().to_string();
        assert!(error.contains("has no effect") && error.contains("--fine-tune"), "{error}");
        Config::from_parent_run(&earlier, None, &overrides, true).unwrap();
    }
}

#[test]
fn a_sweep_needs_a_common_setting_in_one_cell_and_a_cell_setting_in_that_cell() {
    let list_runnable =
        |text: &str| Vec::from_iter(read_cells(text).unwrap().iter().map(|cell| cell.experiments.is_ok()));
    let grid = "grid.channel = ['awgn', 'rician']";
    assert_eq!(list_runnable(&format!("receivers.viewer.rician_k = 9\n{grid}")), [true, true]);
    assert_eq!(list_runnable(&format!("grid.receivers.viewer.rician_k = [9]\n{grid}")), [false, true]);
    assert_eq!(list_runnable("eval.channel = 'rician'\ngrid.receivers.viewer.rician_k = [9]"), [true]);
}

#[test]
fn forum_and_rewards_only_training_set_dependent_defaults() {
    for name in PRESETS {
        let forum = resolve_preset(name, "train.weighting=forum").unwrap().train;
        assert!(!forum.keep_inner && forum.weights_lr == Some(0.1) && forum.kappa > 0, "{name}");
        let rewards_only = resolve_preset(name, "train.aux=0").unwrap().train;
        assert_eq!((rewards_only.samples, rewards_only.sigma, rewards_only.actor), (8, 0.6, 1.0), "{name}");
        assert_eq!(resolve_file(get_preset_text(name).unwrap(), "train.aux=0").unwrap().train, rewards_only);
        assert_eq!(resolve_file(&format!("base = '{name}'\ntrain.weighting = 'forum'"), "").unwrap().train, forum);
    }
    let explicit = resolve_file("train.sigma = 0.25", "train.aux=0 train.samples=3").unwrap().train;
    assert_eq!((explicit.samples, explicit.sigma), (3, 0.25));
}

#[test]
fn a_tilde_in_a_path_is_the_home_directory() {
    let expected = Some(dirs::home_dir().unwrap().join("pictures"));
    assert_eq!(resolve_file("data.path = '~/pictures'", "").unwrap().data.path, expected);
    assert_eq!(resolve_file("from = '~/pictures'", "").unwrap().from, expected);
    assert_eq!(resolve_preset("mnist", "data.path=~/pictures").unwrap().data.path, expected);
    let cells = read_cells("seeds = [0]\ndata.path = '~/pictures'").unwrap();
    assert_eq!(cells[0].experiments.as_ref().unwrap()[0].config.data.path, expected);
    assert!(resolve_file("data.path = '~ada/pictures'", "").unwrap_err().contains("`~` in ~ada/pictures"));
}

#[test]
fn only_a_near_spelling_is_suggested() {
    for (preset, settings, cause, suggestion) in [
        (
            "mnist",
            "receivers.veiwer.snr_db=3",
            "there is no receiver `veiwer` among viewer, classifier",
            Some("viewer"),
        ),
        ("mnist", "receivers.far.snr_db=3", "a new one needs receivers.far.task", None),
        ("mnist", "receivers.far.tsak=classify", "unknown field `tsak`", Some("task")),
        ("mnist", "receivers.snr_db=3", "receivers.NAME.snr_db", None),
        ("mnist", "train.warmup=3", "unknown field `warmup`", Some("warm_up")),
        ("mnist", "train.epochs=3", "unknown field `epochs`", None),
        ("mnist", "train.weighting=random", "unknown variant `random`", None),
        ("CIFAR-10", "", "there is no preset", Some("cifar10")),
        ("photo", "", "there is no preset", Some("photos")),
        ("mnist", "receivers.viewer.snr=3", "unknown field `snr`", Some("snr_db")),
        ("imagenet", "", "there is no preset", None),
    ] {
        let error = resolve_preset(preset, settings).unwrap_err();
        let suggested = error.split_once("did you mean `").map(|(_, rest)| rest.trim_end_matches("`?"));
        assert!(error.contains(cause) && suggested == suggestion, "{error}");
    }
}

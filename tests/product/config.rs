//! Presets, files and overrides.

use semcast::radio::{ChannelKind, Snr};
use semcast::run::{Config, Overrides, get_preset_text};

use crate::common::resolve_config;

fn resolve_text(text: &str) -> semcast::Result<Config> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("mine.toml");
    std::fs::write(&path, text).unwrap();
    Config::resolve(path.to_str().unwrap(), &Overrides::default())
}

#[test]
fn mnist_paper_has_the_settings_of_table_iii() {
    let Config { train, link, data, recipe, .. } = resolve_config("mnist-paper", &[""; 0]);
    assert_eq!((train.batch, train.lr, train.kappa, train.inner_steps, link.bits), (64, 1e-3, 100, 5, 128));
    assert_eq!(((train.cycles * train.kappa * train.batch) as f64 / 60_000.0).ceil(), 71.0);
    assert_eq!((data.validation, &*recipe), (false, "mnist-paper (SemanticBC-TriRL)"));
}

#[test]
fn a_printed_preset_or_a_runs_config_is_the_same_recipe_however_it_is_saved() {
    for name in ["mnist", "mnist-paper", "cifar10", "cifar10-paper"] {
        let expected = Config { recipe: "mine.toml".into(), ..resolve_config(name, &[""; 0]) };
        let text = get_preset_text(name).unwrap();
        for saved in
            [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n")), toml::to_string(&expected).unwrap()]
        {
            assert_eq!(resolve_text(&saved).unwrap(), expected);
        }
    }
}

#[test]
fn the_default_learning_rate_decreases_with_the_bit_count_unless_overridden() {
    let overrides =
        [&["link.bits=64"][..], &["link.bits=1024"], &["link.bits=65536"], &["link.bits=1024", "train.lr=0.01"]];
    assert_eq!(overrides.map(|set| resolve_config("mnist", set).train.lr), [0.003, 0.003 / 8.0, 0.003 / 16.0, 0.01]);

    let wide = resolve_config("mnist", overrides[1]);
    assert_eq!(resolve_text(&toml::to_string(&wide).unwrap()).unwrap().train, wide.train);
}

#[test]
fn receivers_add_to_a_base_but_replace_the_default_ones() {
    let list_names = |text: &str| resolve_text(text).unwrap().receivers.into_keys().collect::<Vec<_>>();
    let receivers = "[receivers.z]\ntask = 'classify'\n[receivers.a]\ntask = 'reconstruct'";
    assert_eq!(list_names(receivers), ["z", "a"]);
    assert_eq!(list_names(&format!("base = 'mnist'\n{receivers}")), ["viewer", "classifier", "z", "a"]);
    assert_eq!(list_names("[link]\nbits = 64"), ["viewer", "classifier"]);
}

#[test]
fn flags_apply_to_every_receiver_and_set_overrides_take_precedence() {
    let set = ["receivers.third.task=classify", "receivers.viewer.snr_db=[-2, 3]"].map(String::from).into();
    let overrides = Overrides { channel: Some(ChannelKind::Rician), snr: Some(Snr::Fixed(7.0)), set, data: None };
    let receivers = Config::resolve("mnist", &overrides).unwrap().receivers;
    assert!(receivers.values().all(|receiver| receiver.channel == ChannelKind::Rician));
    let snrs: Vec<_> = receivers.values().map(|receiver| receiver.snr_db).collect();
    assert_eq!(snrs, [Snr::Range([-2.0, 3.0]), Snr::Fixed(7.0), Snr::Fixed(7.0)]);
}

#[test]
fn a_files_data_path_is_relative_to_the_file() {
    let path = resolve_text("[data]\npath = 'digits'").unwrap().data.path.unwrap();
    assert!(path.starts_with(std::env::temp_dir()) && path.ends_with("digits"), "{path:?}");
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let cases = [
        ("[train]\nkapa = 5", "did you mean `kappa`?"),
        ("[trian]\nkappa = 5", "did you mean `train`?"),
        ("[train]\nweighting = 'balance'", "did you mean `balanced`?"),
        ("base = 'mnist_paper'", "did you mean `mnist-paper`?"),
        ("base = 3", "name of a preset"),
        ("base = ''", "mnist-paper"),
        ("base = 'mnist.'", "mnist-paper"),
        ("[train]\nkappa = 'five'", "train.kappa"),
        ("[train]\nkappa = -1", "train.kappa"),
        ("[train]\nbatch = 0", "train.batch must be between 1 and"),
        ("[train]\nlr = nan", "train.lr"),
        ("[train]\nactor = 0\naux = 0", "never learn"),
        ("[train]\naux = 0\nsamples = 1", "train.samples must be 2 or more"),
        ("[train]\nkappa = 0\ninner_steps = 2", "train.inner_steps must be 1"),
        ("[link]\nbits = 127", "must be even"),
        ("[model.conv]\nfeatures = 8", "model.conv has no effect"),
        ("[model.dense]\nviewer = []", "model.dense.viewer"),
        ("[receivers]", "number of receivers"),
        ("[receivers.x]\nsnr_db = 1", "a new one needs receivers.x.task"),
        ("[receivers.'a.b']\ntask = 'classify'", "only letters"),
        ("[receivers.x]\ntask = 'classify'\nsnr_db = [9, 1]", "from low to high"),
        ("[receivers.x]\ntask = 'classify'\nsnr_db = '0:10'", "such as [0, 10]"),
        ("[receivers.x]\ntask = 'classify'\ncoherence = 65", "between 1 and 64"),
        ("format = 2", "upgrade semcast"),
        ("[train", "line 1"),
        ("", "contains no settings"),
    ];
    for (text, cause) in cases {
        let error = resolve_text(text).unwrap_err();
        let message = error.to_string();
        assert!(
            matches!(error, semcast::Error::Setting(_)) && message.contains("mine.toml") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_complete_config_inherits_no_optional_setting_from_the_default_preset() {
    let stored_path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/config.toml");
    let config = Config::resolve(stored_path, &Overrides::default()).unwrap();
    assert_eq!((config.train.sign_slope, config.receivers["viewer"].loss), (semcast::train::SignSlope::Identity, None));
}

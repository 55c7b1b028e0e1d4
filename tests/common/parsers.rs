//! Every parser of user input, as functions that must not panic. The mutation test and the fuzzer share them.

use std::fs;
use std::path::Path;

use semcast::data::{DataSet, DataSettings, Photo};
use semcast::radio::Snr;
use semcast::run::{Config, Overrides, Run};
use semcast::separate::Rate;
use semcast::signal::Recording;
use semcast::study::report::Source;
use semcast::study::sweep::Sweep;

/// One kind of input.
pub struct Parser {
    pub name: &'static str,
    /// Valid inputs, which are mutated.
    pub list_seeds: fn() -> Vec<Vec<u8>>,
    /// Parses an input, using the given scratch directory. Returns whether the input was accepted.
    pub read: fn(&Path, &[u8]) -> bool,
}

pub const PARSERS: [Parser; 6] = [
    Parser { name: "data", list_seeds: list_data_seeds, read: read_data },
    Parser { name: "image", list_seeds: list_image_seeds, read: read_image },
    Parser { name: "signal", list_seeds: list_signal_seeds, read: read_signal },
    Parser { name: "settings", list_seeds: list_settings_seeds, read: read_settings },
    Parser { name: "results", list_seeds: list_results_seeds, read: read_results },
    Parser { name: "model", list_seeds: list_model_seeds, read: read_model },
];

macro_rules! fixtures {
    ($($name:literal),*) => { vec![$(include_bytes!(concat!("../fixtures/files/", $name)).to_vec()),*] };
}

fn write_file(directory: &Path, name: &str, bytes: &[u8]) -> std::path::PathBuf {
    // Some file systems flush to disk when a file is truncated and rewritten.
    _ = fs::remove_file(directory.join(name));
    fs::create_dir_all(directory).and_then(|()| fs::write(directory.join(name), bytes)).unwrap();
    directory.join(name)
}

fn encode_tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, *bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn is_tar(bytes: &[u8]) -> bool {
    bytes.get(257..262) == Some(b"ustar")
}

const IDX_LABELS: &[u8] = &[0, 0, 8, 1, 0, 0, 0, 2, 0, 1];

fn list_data_seeds() -> Vec<Vec<u8>> {
    let names = ["1", "2", "3", "4", "5"].map(|n| format!("data_batch_{n}.bin"));
    let batches = names.iter().map(String::as_str).chain(["test_batch.bin"]).map(|name| (name, &[1; 3073][..]));
    let idx = [&[0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 2][..], &[7; 12]].concat();
    [fixtures!("bare.npy", "keras.npz", "torch.npz"), vec![idx, encode_tar(&Vec::from_iter(batches))]].concat()
}

fn read_data(directory: &Path, bytes: &[u8]) -> bool {
    let path = match bytes {
        [0x93, ..] => write_file(directory, "set.npy", bytes),
        [b'P', ..] => write_file(directory, "set.npz", bytes),
        _ if is_tar(bytes) => write_file(directory, "cifar-10-binary.tar", bytes),
        _ => {
            for split in ["train", "t10k"] {
                write_file(&directory.join("idx"), &format!("{split}-images-idx3-ubyte"), bytes);
                write_file(&directory.join("idx"), &format!("{split}-labels-idx1-ubyte"), IDX_LABELS);
            }
            directory.join("idx")
        }
    };
    DataSet::load(&DataSettings { path: Some(path), validation: false, ..DataSettings::default() }).is_ok()
}

fn list_image_seeds() -> Vec<Vec<u8>> {
    fixtures!("colour-palette.tif", "colour-turned.tif", "colour-lossy-turned.jpg", "colour-turned.png", "grey-16.png")
}

fn read_image(directory: &Path, bytes: &[u8]) -> bool {
    Photo::open(&write_file(directory, "image.png", bytes)).is_ok()
}

fn list_signal_seeds() -> Vec<Vec<u8>> {
    let (mut metadata_files, data) =
        (fixtures!("format-1.sigmf-meta", "radio.sigmf-meta"), fixtures!("format-1.sigmf-data"));
    metadata_files.push(encode_tar(&[("a/a.sigmf-meta", &metadata_files[0]), ("a/a.sigmf-data", &data[0])]));
    metadata_files
}

fn read_signal(directory: &Path, bytes: &[u8]) -> bool {
    write_file(directory, "a.sigmf-data", &fixtures!("format-1.sigmf-data")[0]);
    let path = write_file(directory, if is_tar(bytes) { "a.sigmf" } else { "a.sigmf-meta" }, bytes);
    Recording::open(&path).and_then(|recording| recording.read(0..recording.count_values())).is_ok()
}

fn list_settings_seeds() -> Vec<Vec<u8>> {
    let sweep =
        "seeds = [0, 1]\neval.snr = '-6:18:3'\nreceiver_count = 3\ngrid.link.bits = [64]\ncases = [{ snr = 3 }]";
    let file = "base = 'cifar10'\nmodel.swin.heads = [4, 8]\n[receivers.far]\ntask = 'classify'\ngroups = { a = [0] }";
    let preset = semcast::run::get_preset_text("mnist").unwrap();
    ["-6:18:2", "0,2.5", "2/3", "receivers.viewer.snr_db=[0, 10]", sweep, file, preset].map(Vec::from).into()
}

fn read_settings(directory: &Path, bytes: &[u8]) -> bool {
    let (text, path) = (String::from_utf8_lossy(bytes), write_file(directory, "settings.toml", bytes));
    let accepted = [
        Snr::parse(&text).is_ok(),
        Snr::parse_list(&text).is_ok(),
        text.parse::<Rate>().is_ok(),
        Config::resolve("mnist", &Overrides { set: vec![text.into()], ..Overrides::default() }).is_ok(),
        Config::resolve(path.to_str().unwrap(), &Overrides::default()).is_ok(),
        Sweep::open(&path).and_then(|sweep| sweep.build_cells(directory, None, &|_| ())).is_ok(),
    ];
    accepted.contains(&true)
}

fn list_results_seeds() -> Vec<Vec<u8>> {
    let table = include_str!("../../docs/figures/fig5.csv").lines().take(4).collect::<Vec<_>>().join("\n");
    vec![table.into(), include_bytes!("../fixtures/format-1/eval.json").into()]
}

fn read_results(directory: &Path, bytes: &[u8]) -> bool {
    let path = write_file(directory, if bytes.starts_with(b"[") { "results.json" } else { "results.csv" }, bytes);
    Source::open(&path, "external".into(), &mut || unreachable!("a file needs no device")).is_ok()
}

fn list_model_seeds() -> Vec<Vec<u8>> {
    vec![include_bytes!("../fixtures/format-1/model.safetensors").into()]
}

fn read_model(directory: &Path, bytes: &[u8]) -> bool {
    write_file(directory, "config.toml", include_bytes!("../fixtures/format-1/config.toml"));
    write_file(directory, "model.safetensors", bytes);
    Run::open(directory).and_then(|run| run.read_class_names("classifier")).is_ok()
}

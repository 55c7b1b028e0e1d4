//! Helpers that the integration tests share.

#![allow(dead_code, reason = "each test binary uses a different part")]

mod engine;

pub use engine::*;

use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use semcast::data::{DataSet, DataSettings, DataShape, Images};
use semcast::models::System;
use semcast::run::{Config, Overrides};
use semcast::tensor::Device;
use semcast::train::{Record, Trainer};

pub const MNIST: DataShape = DataShape { image: [28, 28, 1], classes: 10 };

/// Overrides that make `mnist-paper` train quickly.
pub const TINY: [&str; 8] = [
    "link.bits=16",
    "model.conv.channels=[4, 8]",
    "model.conv.features=16",
    "model.conv.dequantised=16",
    "model.conv.classifier=16",
    "train.batch=8",
    "train.kappa=2",
    "train.inner_steps=2",
];

/// Overrides that make either CIFAR-10 preset train quickly.
pub const TINY_SWIN: [&str; 7] = [
    "link.bits=128",
    "model.swin.widths=[8, 16]",
    "model.swin.depths=[0, 2]",
    "model.swin.heads=[1, 2]",
    "model.swin.window=2",
    "model.swin.classifier=[8]",
    "train.batch=4",
];

/// Decompressed once per test process, since most tests need some of it.
static MNIST_DATA: LazyLock<DataSet> = LazyLock::new(|| DataSet::load(&DataSettings::default()).unwrap());

/// The first `count` test images of MNIST.
pub fn load_test_digits(count: usize) -> Images {
    MNIST_DATA.test.select(0..count)
}

/// The first `count` training images of MNIST.
pub fn load_digits(count: usize) -> Images {
    MNIST_DATA.train.select(0..count)
}

/// The first twelve test images of CIFAR-10.
pub fn load_cifar_images() -> Images {
    let records = || include_bytes!("../fixtures/cifar10-records.bin").chunks(3073);
    let pixels = records().flat_map(|record| (0..3072).map(|value| record[1 + value % 3 * 1024 + value / 3])).collect();
    Images { shape: [32, 32, 3], pixels, labels: records().map(|record| record[0].into()).collect() }
}

/// Settings without effect are allowed, so that [`TINY`] and the fixtures' lists combine with any scheme.
pub fn resolve_config(preset: &str, set: &[impl ToString]) -> Config {
    let overrides = Overrides { set: set.iter().map(ToString::to_string).collect(), ..Overrides::default() };
    Config::resolve_with_ineffective(preset, &overrides).unwrap().0
}

pub fn create_trainer(device: &Device, config: &Config, images: &Images) -> (System, Trainer) {
    let system = System::new(
        device,
        &config.to_system_settings(),
        DataShape { image: images.shape, ..MNIST },
        config.train.seed,
    )
    .unwrap();
    let trainer = Trainer::new(device, &system, images, &config.train).unwrap();
    (system, trainer)
}

pub fn train_cycles(trainer: &mut Trainer, cycles: usize) -> Vec<Record> {
    let mut records: Vec<_> = (0..cycles).filter_map(|_| trainer.cycle().unwrap()).collect();
    records.extend(trainer.finish().unwrap());
    records
}

/// Encodes `bytes` as an IDX file of this `shape`.
pub fn encode_idx(shape: &[usize], bytes: &[u8]) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|&size| (size as u32).to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(sizes).chain(bytes.iter().copied()).collect()
}

/// Encodes a data set as four IDX files with MNIST's file names.
pub fn encode_idx_files(train: &Images, test: &Images) -> Vec<(String, Vec<u8>)> {
    let encode_split = |(split, images): (&str, &Images)| {
        let labels: Vec<_> = images.labels.iter().map(|&label| label as u8).collect();
        let shape = [&[images.count()], &images.shape[..if images.shape[2] == 1 { 2 } else { 3 }]].concat();
        [
            (format!("{split}-images-idx3-ubyte"), encode_idx(&shape, &images.pixels)),
            (format!("{split}-labels-idx1-ubyte"), encode_idx(&[images.count()], &labels)),
        ]
    };
    [("train", train), ("t10k", test)].into_iter().flat_map(encode_split).collect()
}

pub fn write_files(directory: &Path, files: impl IntoIterator<Item = (String, Vec<u8>)>) {
    for (name, bytes) in files {
        let path = directory.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
}

pub fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

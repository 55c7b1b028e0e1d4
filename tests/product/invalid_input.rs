//! Bad input is refused at once, by a message that names the cause.

use std::fs;
use std::path::Path;

use crate::cli::Workspace;
use crate::common::{encode_idx, write_files};

/// A command line, its expected exit status, and a fragment of its error message.
const CASES: &[(&str, i32, &str)] = &[
    ("train mnist-papr", 2, "did you mean `mnist-paper`?"),
    ("train missing.toml", 2, "missing.toml"),
    ("train --set train.kapa=5", 2, "did you mean `kappa`?"),
    ("train --set kappa=5", 2, "train.kappa"),
    ("train --set train.kappa", 2, "KEY=VALUE"),
    ("train --bits 7", 2, "even"),
    ("train --cycles 0", 2, "train.cycles"),
    ("train --snr 10:0", 2, "from low to high"),
    ("train --channel fog", 2, "rayleigh"),
    ("train --data nowhere", 1, "nowhere"),
    ("train --data tiny.toml", 1, "pass the directory"),
    ("train --data huge.bmp", 1, "is a single image"),
    ("train --data photos.zip", 1, "is a ZIP archive"),
    ("train tiny.toml --set data.fit=tiles", 2, "data.fit has no effect"),
    ("train tiny.toml --set data.range=4095", 2, "has no effect"),
    ("train --set data.range=[1,0]", 2, "black below white"),
    ("score digits digits --bits 8", 2, "--json"),
    ("train --out tiny.toml", 2, "is a file"),
    ("train --resume nowhere", 1, "no such run"),
    ("train --resume digits --cycles 5", 2, "cannot be used with"),
    ("train tiny.toml --device abacus", 2, "the devices are"),
    ("eval digits", 1, "is not a run"),
    ("eval digits --snr 0:10", 2, "needs a step"),
    ("eval digits --snr 0:10:0", 2, "above 0"),
    ("eval digits --snr nan", 2, "between -50 and 100"),
    ("eval digits --limit 0", 2, "--limit"),
    ("config cifar", 2, "did you mean `cifar10`?"),
    ("train cifar10 --set model.swin.window=3", 2, "2, 4 or 8"),
    ("train cifar10 --set model.swin.heads=[3,8]", 2, "must divide"),
    ("train cifar10 --set model.swin.depths=[2]", 2, "every stage"),
    ("train --memory-limit lots", 2, "--memory-limit"),
    ("train --bits 65538", 2, "link.bits must be between 2 and 65536"),
    ("train --set train.batch=16385", 2, "train.batch must be between 1 and 16384"),
    ("train --set train.lr=nan", 2, "train.lr"),
    ("train --set data.size=1025", 2, "data.size"),
    ("train --set model.dense.encoder=[16385]", 2, "between 1 and 16384"),
    ("train --set a.b.c.d.e.f.g.h.i=1", 2, "parts in a setting's key"),
    ("train many-receivers.toml", 2, "receivers must be between 1 and 64"),
    ("train utf-16.toml", 2, "UTF-8"),
    ("train duplicate.toml", 2, "duplicate key"),
    ("train --data huge-idx", 1, "16 GiB"),
    ("train --data huge.npy", 1, "1 byte and 16 GiB"),
    ("train --data oversized.npy", 1, "1 to 67108864 pixels"),
    ("train --data oversized-idx", 1, "1 to 67108864 pixels"),
    ("train --data nested.npy", 1, "too nested"),
    ("train --data cifar-10-binary.tar", 1, "exceeds the size limit"),
    ("encode mnist huge.bmp --out x", 1, "67108864"),
    ("encode no-channels huge.bmp --out x", 1, "1 or 3 channels"),
    ("channel cut.sigmf --snr 0 --out x", 1, "is truncated or sparse"),
    ("channel tiny.toml --snr 0 --out x", 1, "is not a signal"),
    ("ber --qam 8 --snr 0", 2, "16"),
    ("ber --qam 4 --ldpc 9000,12000 --snr 0", 2, "8448"),
    ("separate --bits 128 --qam 4 --rate 3/2 --snr 0", 2, "0.01 to 0.95"),
    ("sweep huge-grid.toml", 2, "between 1 and 10000"),
    ("reproduce 4", 2, "5 to 13"),
];

/// The header of a tar entry, with nothing after it.
fn encode_tar_header(name: &str, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name).unwrap();
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn write_invalid_files(workspace: &Workspace) {
    let receivers: String = (0..65).map(|index| format!("receivers.r{index}.task = 'classify'\n")).collect();
    let values = format!("{:?}", Vec::from_iter(1..=101));
    let encode_header = |shape: &[usize]| crate::user_data::encode_npy("|i1", shape, []);
    let mut bmp = fs::read(crate::user_data::get_fixture_path("colour-upper.BMP")).unwrap();
    bmp[18..26].copy_from_slice(&[10_000u32.to_le_bytes(); 2].concat());
    let files = [
        ("many-receivers.toml", receivers.into_bytes()),
        ("utf-16.toml", "\u{feff}base = 'mnist'".encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("duplicate.toml", "link.bits = 8\nlink.bits = 16".into()),
        ("huge-grid.toml", format!("grid = {{ train.cycles = {values}, train.batch = {values} }}").into()),
        ("huge-idx/train-images-idx3-ubyte", encode_idx(&[1 << 30, 28, 28], &[])),
        ("huge-idx/train-labels-idx1-ubyte", encode_idx(&[1], &[0])),
        ("oversized-idx/train-images-idx3-ubyte", encode_idx(&[20, 10_000, 10_000], &[])),
        ("oversized-idx/train-labels-idx1-ubyte", encode_idx(&[1], &[0])),
        ("huge.npy", encode_header(&[1048576, 128, 128])),
        ("oversized.npy", encode_header(&[20, 10000, 10000])),
        ("nested.npy", [&b"\x93NUMPY\x01\x00\x76\x00"[..], &[b'['; 118]].concat()),
        ("huge.bmp", bmp),
        ("photos.zip", b"PK\x05\x06".into()),
        ("cifar-10-binary.tar", encode_tar_header("readme", 1 << 40)),
        ("cut.sigmf", encode_tar_header("a.sigmf-data", 1 << 40)),
    ];
    write_files(workspace.root(), files.map(|(name, bytes)| (name.into(), bytes)));

    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let [config, mut model] = ["config.toml", "model.safetensors"].map(|name| fs::read(fixture.join(name)).unwrap());
    let shape = model.windows(8).position(|bytes| bytes == b"[28,28,1").unwrap();
    model[shape + 7] = b'0';
    write_files(&workspace.path("no-channels"), [("config.toml".into(), config), ("model.safetensors".into(), model)]);
}

#[test]
fn bad_input_is_refused_within_two_seconds_and_leaves_nothing_behind() {
    let workspace = Workspace::new();
    write_invalid_files(&workspace);
    let mut failures = Vec::new();
    // The limit is on CPU time, so that it does not depend on the machine's load.
    let launcher: &[_] = if cfg!(unix) { &["sh", "-c", "ulimit -t 2; exec \"$0\" \"$@\""] } else { &[] };
    for &(line, status, cause) in CASES {
        let output = workspace.build_command_with_launcher(launcher, line).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        if output.status.code() != Some(status) || !stderr.contains(cause) || !output.stdout.is_empty() {
            failures.push(format!("`{line}` exited with {} and printed: {stderr}", output.status));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(!workspace.path("runs").exists() && !workspace.path("x.sigmf-meta").exists());
}

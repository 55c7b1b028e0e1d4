//! No command replaces a user's file, and a directory never holds two decodings.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use semcast::data::Photo;

use crate::cli::Workspace;
use crate::common::{load_digits, write_files};

const USER_CONTENT: &[u8] = b"user content";

fn write_user_file(workspace: &Workspace, name: &str) {
    write_files(workspace.root(), [(name.into(), USER_CONTENT.into())]);
}

/// Puts a user's file at `name`, checks that `line` is refused and keeps it, and removes it.
#[track_caller]
fn assert_protected(workspace: &Workspace, line: &str, name: &str) {
    write_user_file(workspace, name);
    workspace.assert_failure(line, 2, "would be replaced");
    assert_eq!(fs::read(workspace.path(name)).unwrap(), USER_CONTENT, "{line}");
    fs::remove_file(workspace.path(name)).unwrap();
}

/// The files under `directory` that are not hidden, by their relative paths.
fn read_tree(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        match entry.file_name().into_string().unwrap() {
            name if name.starts_with('.') => {}
            name if entry.path().is_dir() => {
                files.extend(
                    read_tree(&entry.path()).into_iter().map(|(rest, bytes)| (format!("{name}/{rest}"), bytes)),
                );
            }
            name => _ = files.insert(name, fs::read(entry.path()).unwrap()),
        }
    }
    files
}

fn list_files(workspace: &Workspace, directory: &str) -> Vec<String> {
    read_tree(&workspace.path(directory)).into_keys().collect()
}

/// Writes a digit under each of `names` in the directory `signal`, and encodes them as `signal`.
fn encode_digits(workspace: &Workspace, signal: &str, names: &[&str]) {
    let images = load_digits(names.len());
    let files = names.iter().enumerate().map(|(index, name)| (name.to_string(), images.to_photo(index).encode_png()));
    write_files(&workspace.path(signal), files);
    workspace.assert_success(&format!("encode mnist {signal} --out {signal}.bits"));
}

#[test]
fn a_users_file_is_refused_before_the_work() {
    let workspace = Workspace::new();
    fs::write(workspace.path("grid.toml"), "base = 'tiny.toml'\nseeds = [0]").unwrap();
    for (line, name) in [
        ("demo --out mine.svg", "mine.svg"),
        ("ber --qam 4 --snr 0 --plot mine.png", "mine.png"),
        ("bench gelu --roofline mine.png", "mine.png"),
        ("report mnist --out page", "page/index.html"),
        ("sweep grid.toml --out study", "study/results.csv"),
        ("reproduce 12 --budget smoke --gather --out study", "study/fig12.svg"),
        ("encode mnist image.png --out sent.bits", "sent.bits.json"),
        ("data fetch cifar10 --url http://127.0.0.1:0/unused", "cache/cifar-10-binary.tar.gz"),
    ] {
        assert_protected(&workspace, line, name);
    }
    assert!(!workspace.path("study/runs").exists());
}

#[test]
fn an_output_is_replaced_until_the_user_changes_it() {
    let workspace = Workspace::new();
    for snrs in ["0,2", "1,3"] {
        workspace.assert_success(&format!("ber --qam 4 --blocks 4 --snr {snrs} --plot plots/ber.svg"));
    }
    assert_protected(&workspace, "ber --qam 4 --snr 0 --plot plots/ber.svg", "plots/ber.svg");
    assert_protected(&workspace, "ber --qam 4 --snr 0 --plot plots/other.svg", "plots/other.svg");

    encode_digits(&workspace, "in", &["0.png"]);
    for seed in 0..2 {
        workspace.assert_success(&format!("channel in.bits --snr 3.3 --seed {seed} --out received"));
    }
    let metadata = fs::read_to_string(workspace.path("received.sigmf-meta")).unwrap();
    let annotated = metadata.replace("\"core:label\"", "\"core:comment\": \"mine\", \"core:label\"");
    fs::write(workspace.path("received.sigmf-meta"), annotated).unwrap();
    workspace.assert_failure("channel in.bits --snr 3 --out received", 2, "would be replaced");
}

#[test]
fn a_file_put_into_an_unfinished_run_is_kept() {
    let workspace = Workspace::new();
    workspace.assert_success("train minimal.toml --cycles 2 --stop-after 0 --out run");
    for name in ["samples.png", "eval.json", "timings.json", "trace.json"] {
        assert_protected(&workspace, "train --resume run --profile", &format!("run/{name}"));
    }
    workspace.assert_success("train --resume run");
    for (name, kind) in
        [("model.safetensors", "model"), ("checkpoint.safetensors", "checkpoint"), ("config.toml", "settings")]
    {
        let cause =
            format!("is a {kind} file, but a run is a directory with config.toml and model.safetensors; pass run");
        workspace.assert_failure(&format!("eval run/{name}"), 1, &cause);
    }
}

#[test]
fn a_decoding_replaces_the_earlier_one_and_nothing_else() {
    let workspace = Workspace::new();
    encode_digits(&workspace, "first", &["cat/0.png", "dog/0.png", "dog/old/1.png"]);
    encode_digits(&workspace, "second", &["dog/2.png"]);
    workspace.assert_success("decode mnist first.bits --out out");
    let expected = ["answers.csv", "viewer/cat/0.png", "viewer/dog/0.png", "viewer/dog/old/1.png"];
    assert_eq!(list_files(&workspace, "out"), expected);

    let first_decoding = read_tree(&workspace.path("out"));
    assert_protected(&workspace, "decode mnist second.bits --out out", "out/viewer/dog/2.png");
    assert_eq!(read_tree(&workspace.path("out")), first_decoding);
    assert_protected(&workspace, "decode mnist second.bits --out out", "out/viewer/cat/0.png");

    write_user_file(&workspace, "out/viewer/dog/mine.png");
    workspace.assert_success("decode mnist second.bits --out out");
    assert_eq!(list_files(&workspace, "out"), ["answers.csv", "viewer/dog/2.png", "viewer/dog/mine.png"]);
    assert!(!workspace.path("out/viewer/dog/old").exists());

    workspace.assert_success("encode mnist first/cat first/dog/0.png --out duplicates.bits");
    workspace.assert_success("decode mnist duplicates.bits --out duplicates");
    assert_eq!(list_files(&workspace, "duplicates"), expected[..3]);

    fs::write(
        workspace.path("other.toml"),
        "link.bits = 16\nmodel.dense = { encoder = [16], viewer = [16] }\n[receivers.screen]\ntask = 'reconstruct'",
    )
    .unwrap();
    workspace.assert_success("train other.toml --data digits --cycles 1 --set train.batch=8 --out other");
    workspace.assert_success("encode other second --out other.bits");
    workspace.assert_success("decode other other.bits --out duplicates");
    assert_eq!(list_files(&workspace, "duplicates"), ["answers.csv", "screen/dog/2.png"]);
}

#[test]
fn a_killed_decoding_leaves_no_mixture() {
    let workspace = Workspace::new();
    encode_digits(&workspace, "small", &["0.png"]);
    let photo = Photo { shape: [700, 700, 1], pixels: vec![0; 700 * 700] };
    write_files(&workspace.path("large"), ["a.png", "b.png", "c.png"].map(|name| (name.into(), photo.encode_png())));
    workspace.assert_success("encode mnist large --out large.bits");
    workspace.assert_success("decode mnist small.bits --out out");

    let has_staging_directory = || {
        let mut entries = fs::read_dir(workspace.path("out")).unwrap().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().contains("partial"))
    };
    let mut command = workspace.build_command("decode mnist large.bits --out out");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !has_staging_directory() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    let files = list_files(&workspace, "out");
    assert!(files == ["answers.csv", "viewer/0.png"] || !files.contains(&"viewer/0.png".into()), "{files:?}");

    workspace.assert_success("decode mnist small.bits --out out");
    assert!(list_files(&workspace, "out") == ["answers.csv", "viewer/0.png"] && !has_staging_directory());
}

#[test]
fn a_decoding_without_a_ledger_is_recognised_by_its_table() {
    let workspace = Workspace::new();
    encode_digits(&workspace, "in", &["new.png"]);
    let table = "image,receiver,file,label,class,confidence\nold.png,viewer,moved/viewer/old.png,,,\n";
    let files = [("viewer/old.png", "pixels"), ("viewer/unlisted.png", "pixels"), ("answers.csv", table)];
    write_files(&workspace.path("out"), files.map(|(name, content)| (name.into(), content.into())));
    workspace.assert_failure("decode mnist in.bits --out out", 2, "unlisted.png is not listed in answers.csv");
    fs::remove_file(workspace.path("out/viewer/unlisted.png")).unwrap();
    workspace.assert_success("decode mnist in.bits --out out");
    assert_eq!(list_files(&workspace, "out"), ["answers.csv", "viewer/new.png"]);
}

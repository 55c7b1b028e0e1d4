//! Reading and fetching CIFAR-10, and training a tiny Swin on it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use sha2::{Digest, Sha256};

use crate::cli::Workspace;
use crate::common::{TINY_SWIN, compress_gzip, write_files};
use crate::data::{Files, load_files};

/// The first twelve records of the test batch.
const RECORDS: &[u8] = include_bytes!("../fixtures/cifar10-records.bin");

fn create_batch_files() -> Files {
    let names = (1..=5).map(|index| format!("data_batch_{index}.bin")).chain(["test_batch.bin".into()]);
    names.map(|name| format!("cifar-10-batches-bin/{name}")).zip(RECORDS.chunks(2 * 3073).map(Vec::from)).collect()
}

fn encode_tar(files: Files) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files.into_iter().rev() {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn a_directory_and_an_archive_give_the_same_images_with_channels_last() {
    let data = load_files(create_batch_files(), false).unwrap();
    assert_eq!((data.train.labels.clone(), data.test.labels.clone()), (vec![3, 8, 8, 0, 6, 6, 1, 6, 3, 1], vec![0, 9]));
    assert_eq!((data.train.shape, &data.train.pixels[..6]), ([32, 32, 3], &[158, 112, 49, 159, 111, 47][..]));
    for (name, bytes) in [
        ("cifar-10-binary.tar.gz", compress_gzip(&encode_tar(create_batch_files()))),
        ("cifar-10-binary (1).tar", encode_tar(create_batch_files())),
    ] {
        let from_archive = load_files(vec![(name.into(), bytes)], false).unwrap();
        assert!(from_archive.train == data.train && from_archive.test == data.test);
    }
}

#[test]
fn unsupported_formats_and_corrupt_files_are_refused_with_the_cause() {
    let create_pickled_files = || vec![("cifar-10-batches-py/data_batch_1".to_owned(), b"\x80\x02}".to_vec())];
    let replace_first_batch =
        |bytes: &[u8]| [&create_batch_files()[1..], &[(create_batch_files()[0].0.clone(), bytes.to_vec())]].concat();
    let archive = |bytes: &[u8]| vec![("cifar-10-binary.tar.gz".to_owned(), bytes.to_vec())];
    let complete = compress_gzip(&encode_tar(create_batch_files()));
    for (files, cause) in [
        (create_pickled_files(), "semcast data fetch cifar10"),
        (archive(&compress_gzip(&encode_tar(create_pickled_files()))), "Python version"),
        (archive(&complete[..complete.len() / 2]), "cifar-10-binary.tar.gz"),
        (archive(&complete[..complete.len() - 4]), "pass a complete"),
        (create_batch_files()[1..].to_vec(), "data_batch_1.bin is missing"),
        (replace_first_batch(&RECORDS[..5000]), "may be truncated"),
        (replace_first_batch(&[77; 3073]), "label 77"),
    ] {
        let error = load_files(files, false).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// Answers one request on loopback with each of `responses`: a status, a Content-Length, and a body.
fn serve_responses(responses: Vec<(u32, usize, Vec<u8>)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/cifar.tar.gz", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for ((status, length, body), stream) in responses.into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n").unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

#[test]
fn fetch_keeps_only_a_verified_file_which_train_then_finds() {
    let (workspace, archive) = (Workspace::new(), compress_gzip(&encode_tar(create_batch_files())));
    let sha256: String = Sha256::digest(&archive).iter().map(|byte| format!("{byte:02x}")).collect();
    let (complete, truncated) = ((200, archive.len(), archive.clone()), (200, archive.len(), archive[..999].to_vec()));
    let url = serve_responses(vec![(404, 0, Vec::new()), truncated, complete.clone(), complete]);
    write_files(
        workspace.root(),
        [("swin.toml".into(), format!("base = 'cifar10'\n{}", TINY_SWIN.join("\n")).into_bytes())],
    );

    let fetch = format!("data fetch cifar10 --url {url} --sha256 {sha256}");
    workspace.assert_failure(&fetch, 1, "404");
    workspace.assert_failure(&fetch, 1, "the download to");
    workspace.assert_failure(&format!("data fetch cifar10 --url {url}"), 1, "expected c4a38c50");
    assert_eq!(workspace.path("cache").read_dir().unwrap().count(), 0);
    workspace.assert_failure("train swin.toml", 2, "semcast data fetch cifar10");

    // The server has no response left for a second download.
    for _ in 0..2 {
        assert_eq!(std::fs::read(workspace.assert_success(&fetch).trim()).unwrap(), archive);
    }
    assert!(workspace.assert_success("train swin.toml --cycles 2").contains("2 test images"));
    assert!(workspace.path("runs/swin/samples.png").exists());
}

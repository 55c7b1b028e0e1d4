//! `semcast separate` and `semcast ber`.

use std::fs;

use assert_cmd::assert::OutputAssertExt;
use semcast::data::Images;
use semcast::radio::{Channel, ChannelKind, Qam};
use semcast::separate::{Coding, Rate};

use crate::cli::{Workspace, get_number};
use crate::common::{encode_idx_files, load_cifar_images, write_files};

fn compute_mean_image_psnr(training: &Images, test: &Images) -> f64 {
    let mean = training.compute_mean_image();
    let psnr = |image: usize| {
        let squares = test.image(image).iter().zip(&mean).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2));
        10.0 * (255f64.powi(2) * mean.len() as f64 / squares.sum::<f64>()).log10()
    };
    (0..test.count()).map(psnr).sum::<f64>() / test.count() as f64
}

#[test]
fn cifar_at_5_db_is_decoded_with_4_qam_and_not_with_16_qam() {
    let (workspace, images) = (Workspace::new(), load_cifar_images());
    let training = Images { pixels: images.pixels.iter().map(|level| 255 - level).collect(), ..images.clone() };
    write_files(&workspace.path("photographs"), encode_idx_files(&training, &images));
    let send = |flags: &str| {
        workspace
            .run_for_json_rows(&format!(
                "separate --data photographs --bits 5000 --snr 5 --no-classifier --json {flags}"
            ))
            .remove(0)
    };
    let (qam4, qam16) = (send("--qam 4 --rate 2/3"), send("--qam 16 --rate 2/3"));
    assert!(get_number(&qam4, "psnr_db") > 36.0 && qam4["failed"] == 0.0 && qam4["payload_bits"] == 3333, "{qam4}");
    assert!(qam16["failed"] == 1.0 && qam16["channel_uses"] == 2500 && qam4["channel_uses"] == 2500);
    assert!((get_number(&qam16, "psnr_db") - compute_mean_image_psnr(&training, &images)).abs() < 1e-3);

    let (best, ideal) = (send("--qam 4 --rate best"), send("--rate capacity"));
    assert_eq!(ideal["payload_bits"], (2500.0 * (1.0 + 10f64.sqrt()).log2()) as u64);
    assert!(
        get_number(&qam4, "psnr_db") < get_number(&best, "psnr_db")
            && get_number(&best, "psnr_db") < get_number(&ideal, "psnr_db")
    );

    // A second call encodes nothing, and the pictures of a corrupt pack are encoded again.
    let cache_directory = workspace.find_cache_entry("hevc");
    let list_packs = || fs::read_dir(&cache_directory).unwrap().map(|pack| pack.unwrap().path()).collect::<Vec<_>>();
    let before = list_packs();
    assert!(send("--qam 4 --rate 2/3") == qam4 && list_packs().len() == before.len());
    before.iter().for_each(|pack| fs::write(pack, &fs::read(pack).unwrap()[..100]).unwrap());
    assert_eq!(send("--qam 4 --rate 2/3"), qam4);
}

#[test]
fn digits_overflow_128_bits_and_are_classified_when_they_fit() {
    let workspace = Workspace::new();
    let send = |bits| {
        workspace.run_for_json_rows(&format!(
            "separate --data digits --bits {bits} --qam 4 --rate 2/3 --snr 10 --limit 40 --budget smoke --json"
        ))
    };
    let short_rows = send(128);
    assert!(short_rows.iter().all(|row| row["overflowed"] == 1.0 && row["failed"] == 0.0));
    assert!(get_number(&short_rows[0], "psnr_db") < 13.0 && get_number(&short_rows[1], "accuracy") < 0.3);

    let long_rows = send(1024);
    assert_eq!(long_rows[1]["clean_accuracy"], short_rows[1]["clean_accuracy"]);
    assert!(long_rows[0]["overflowed"] == 0.0 && get_number(&long_rows[0], "psnr_db") > 28.0);
    assert!((get_number(&long_rows[1], "accuracy") - get_number(&long_rows[1], "clean_accuracy")).abs() < 0.15);
    assert!(get_number(&long_rows[1], "clean_accuracy") > 0.25);
}

#[test]
fn a_long_message_is_split_into_equal_blocks() {
    let coding = Coding::new(Qam::ALL[2], Rate::TWO_THIRDS, Channel::from_kind(ChannelKind::Awgn), 2500).unwrap();
    assert_eq!(
        (coding.block_count, coding.modem.get_block_lengths(), coding.payload_bits()),
        (2, [5000, 7500], 10_000)
    );
}

#[test]
fn ber_prints_and_plots() {
    let workspace = Workspace::new();
    let rows = workspace.run_for_json_rows("ber --qam 4 --snr 0,30 --json");
    assert!((get_number(&rows[0], "ber") - 0.1587).abs() < 0.002 && get_number(&rows[0], "bits") >= 1e6);
    assert!(
        rows[1]["ber"] == 0.0
            && rows[1]["ber_interval"][1].as_f64().unwrap() > 3e-6
            && !workspace.path("runs").exists()
    );
    assert!(workspace.assert_success("ber --qam 16 --ldpc 600,800 --snr 0,20 --blocks 20").contains("BLER"));
    assert!(image::open(workspace.path("runs/ber.png")).is_ok());
}

#[test]
fn invalid_arguments_and_a_missing_ffmpeg_are_reported() {
    let workspace = Workspace::new();
    for (line, cause) in [
        ("ber --qam 8 --snr 0", "4, 16 or 64"),
        ("ber --qam 4 --ldpc 4608,3072 --snr 0", "at most 0.95"),
        ("ber --qam 4 --ldpc 9000,18000 --snr 0", "between 12 and 8448"),
        ("ber --qam 64 --ldpc 200,400 --snr 0", "not whole symbols"),
        ("ber --qam 4 --snr 0 --channel command", "simulated channel"),
        ("separate --bits 127 --snr 0", "must be even"),
        ("separate --bits 8 --qam 4 --rate 1/2 --snr 0", "8 bits cannot be sent"),
        ("separate --bits 128 --rate 3/0 --snr 0", "from 0.01 to 0.95"),
        ("separate --bits 128 --rate capacity --snr 0 --seed 1", "leave out --seed"),
        ("separate --bits 128 --snr 0 --no-classifier --budget full", "--budget"),
        ("separate --bits 128 --qam 4 --rate capacity --snr 0", "leave out --qam"),
    ] {
        workspace.assert_failure(line, 2, cause);
    }
    let assertion =
        workspace.build_command("separate --data digits --bits 128 --snr 0").env("PATH", "").assert().code(1);
    assert!(String::from_utf8_lossy(&assertion.get_output().stderr).contains("Get one that has libx265 with"));
}

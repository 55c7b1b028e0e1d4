//! `encode`, `channel`, `decode` and `demo`, with the built-in model.

use std::fs;

use assert_cmd::assert::OutputAssertExt;
use semcast::data::{Images, Photo};
use serde_json::{Value, json};

use crate::cli::Workspace;
use crate::common::{load_test_digits, write_files};
use crate::user_data::{encode_png_files, get_fixture_path};

/// A workspace with the first test digits in `sent`, and their signal in `s`.
fn create_workspace_with_signal(count: usize) -> (Workspace, Images) {
    let (workspace, digits) = (Workspace::new(), load_test_digits(count));
    write_files(workspace.root(), encode_png_files("sent", &digits));
    workspace.assert_success("encode mnist sent --out s.sigmf-meta");
    (workspace, digits)
}

fn collect_labels(rows: &[Value]) -> Vec<u32> {
    rows.iter().filter_map(|row| row["label"].as_u64()).map(|label| label as u32).collect()
}

fn compute_psnr(a: &[u8], b: &[u8]) -> f64 {
    let squares: f64 = a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum();
    10.0 * (255f64.powi(2) * a.len() as f64 / squares).log10()
}

/// The pixels in `decoded` for one of the digits that [`create_workspace_with_signal`] sent.
fn read_decoded_image(workspace: &Workspace, digits: &Images, index: usize) -> Vec<u8> {
    Photo::open(&workspace.path(format!("decoded/viewer/{}/{index}.png", digits.labels[index]))).unwrap().pixels
}

fn rewrite_signal(
    workspace: &Workspace,
    from: &str,
    to: &str,
    meta: impl FnOnce(&mut Value),
    sample: impl Fn(f32) -> Vec<u8>,
) {
    let read = |suffix: &str| fs::read(workspace.path(format!("{from}.sigmf-{suffix}"))).unwrap();
    let mut json = serde_json::from_slice(&read("meta")).unwrap();
    meta(&mut json);
    let data = read("data").as_chunks().0.iter().flat_map(|&bytes| sample(f32::from_le_bytes(bytes))).collect();
    write_files(
        workspace.root(),
        [(format!("{to}.sigmf-meta"), json.to_string().into()), (format!("{to}.sigmf-data"), data)],
    );
}

fn encode_f32(value: f32) -> Vec<u8> {
    value.to_le_bytes().into()
}

#[test]
fn encode_channel_and_decode_agree_with_eval() {
    let (workspace, digits) = create_workspace_with_signal(300);
    workspace.assert_success("channel s.sigmf-meta --snr 0 --channel rayleigh --out r.sigmf-meta");
    let rows = workspace.run_for_json_rows("decode mnist r.sigmf-meta --out decoded --json");
    let evaluated = workspace.run_for_json_rows("eval mnist --snr 0 --channel rayleigh --limit 300 --json");

    let get_image_psnr = |i: usize| compute_psnr(&read_decoded_image(&workspace, &digits, i), digits.image(i));
    let (actual, expected) =
        ((0..300).map(get_image_psnr).sum::<f64>() / 300.0, evaluated[0]["psnr_db"].as_f64().unwrap());
    assert!((actual - expected).abs() < 0.005 && actual > 15.0, "expected {expected}, got {actual}");
    // The classifier has other noise in an evaluation.
    let accuracy = collect_labels(&rows).iter().zip(&digits.labels).filter(|(a, b)| a == b).count() as f64 / 300.0;
    assert!((accuracy - evaluated[1]["accuracy"].as_f64().unwrap()).abs() < 0.05 && accuracy > 0.88);
    assert_eq!(fs::read_to_string(workspace.path("decoded/answers.csv")).unwrap().lines().count(), 601);
}

#[test]
fn images_of_any_size_are_decoded_at_their_original_size() {
    let (workspace, digits) = create_workspace_with_signal(1);
    let large = digits.to_photo(0).resize([150, 150]).with_channels(3);
    let create_constant_image =
        |shape @ [height, width, _]: [usize; 3]| Photo { shape, pixels: vec![9; height * width] };
    let files = [
        ("a/dot.png", create_constant_image([1, 1, 1])),
        ("b/DOT.png", create_constant_image([3, 70, 1])),
        ("=7.png", large),
    ];
    write_files(&workspace.path("odd"), files.iter().map(|(name, photo)| (name.to_string(), photo.encode_png())));
    workspace.assert_success("encode mnist odd/a/dot.png odd/b odd/=7.png --out odd.bits");
    let rows = workspace.run_for_json_rows("decode mnist odd.bits --out decoded --json");
    for (row, (_, sent)) in rows.iter().step_by(2).zip(files) {
        assert_eq!(Photo::open(&workspace.path(row["file"].as_str().unwrap())).unwrap().shape[..2], sent.shape[..2]);
    }
    assert!(rows[5]["label"] == 7 && rows[5]["confidence"].as_f64().unwrap() > 0.9);
    assert!(fs::read_to_string(workspace.path("decoded/answers.csv")).unwrap().contains("\n'=7.png,"));
}

#[test]
fn hard_decisions_and_recordings_from_other_tools_are_decoded() {
    let (workspace, digits) = create_workspace_with_signal(8);
    let decode = |signal: &str| {
        let output = workspace.build_command(&format!("decode mnist {signal} --out decoded --json")).assert().success();
        let rows: Vec<Value> = serde_json::from_slice(&output.get_output().stdout).unwrap();
        let first = Photo::open(&workspace.path(rows[0]["file"].as_str().unwrap())).unwrap().pixels;
        (collect_labels(&rows), first, String::from_utf8_lossy(&output.get_output().stderr).into_owned())
    };
    let (clean_labels, clean, _) = decode("s.sigmf-data");
    workspace.assert_success("encode mnist sent --out s.bits");
    assert_eq!((fs::read(workspace.path("s.bits")).unwrap().len(), &clean_labels), (8 * 16, &digits.labels));
    fs::remove_file(workspace.path("s.bits.json")).unwrap();
    rewrite_signal(
        &workspace,
        "s",
        "signs",
        |meta| meta["global"]["core:datatype"] = "ci8".into(),
        |value| vec![(value.signum() * 127.0) as i8 as u8],
    );
    assert!(decode("s.bits").1 == clean && decode("signs").1 == clean);

    workspace.assert_success("channel s --snr 3 --out r");
    rewrite_signal(
        &workspace,
        "r",
        "wide",
        |meta| meta["global"]["core:datatype"] = "cf64_be".into(),
        |value| f64::from(value * 500.0).to_be_bytes().into(),
    );
    assert!(compute_psnr(&decode("wide").1, &decode("r").1) > 50.0);

    fs::copy(get_fixture_path("radio.sigmf-meta"), workspace.path("radio.sigmf-meta")).unwrap();
    fs::copy(get_fixture_path("radio.sigmf-data"), workspace.path("radio.sigmf-data")).unwrap();
    let (actual, image, notices) = decode("radio.sigmf-meta");
    assert!(
        actual == [7, 2] && compute_psnr(&image, &clean) > 22.0 && notices.contains("Its channel is unknown"),
        "{notices}"
    );
}

/// Copies the signal `r` as `capture` under the metadata of `s`, as a radio would deliver it.
fn write_capture(workspace: &Workspace, edit: impl FnOnce(&mut Value), transform: impl FnOnce(&mut Vec<[f32; 2]>)) {
    let mut samples = bytemuck::pod_collect_to_vec(&fs::read(workspace.path("r.sigmf-data")).unwrap());
    transform(&mut samples);
    rewrite_signal(workspace, "s", "capture", edit, encode_f32);
    fs::write(workspace.path("capture.sigmf-data"), bytemuck::cast_slice::<_, u8>(&samples)).unwrap();
}

/// The pixels of all images, and the notices.
fn decode_pixels(workspace: &Workspace, signal: &str, digits: &Images) -> (Vec<u8>, String) {
    let assertion = workspace.build_command(&format!("decode mnist {signal} --out decoded")).assert().success();
    let open = |index| read_decoded_image(workspace, digits, index);
    ((0..digits.count()).flat_map(open).collect(), String::from_utf8_lossy(&assertion.get_output().stderr).into_owned())
}

#[test]
fn a_capture_is_aligned_or_refused() {
    let (workspace, digits) = create_workspace_with_signal(12);
    workspace.assert_success("channel s --snr 5 --out r");
    let (expected, _) = decode_pixels(&workspace, "r", &digits);
    write_capture(&workspace, |_| (), |_| ());
    let (pixels, notices) = decode_pixels(&workspace, "capture", &digits);
    assert!(pixels == expected && !notices.contains("corrected") && !notices.contains("is assumed"), "{notices}");

    let distort = |samples: &mut Vec<[f32; 2]>| {
        samples.splice(0..0, [[0.0; 2]; 37]);
        for (index, sample) in samples.iter_mut().enumerate() {
            let ([real, imaginary], (sine, cosine)) = (*sample, (0.05 * index as f32).sin_cos());
            *sample = [real * sine + imaginary * cosine + 0.4, real * cosine - imaginary * sine];
        }
    };
    write_capture(&workspace, |_| (), distort);
    let (pixels, notices) = decode_pixels(&workspace, "capture", &digits);
    assert!(
        compute_psnr(&pixels, &expected) > 33.0 && notices.contains("a delay of 37 samples, a mirrored"),
        "{notices}"
    );
    workspace.assert_success("channel capture --snr 40 --out again");
    assert!(compute_psnr(&decode_pixels(&workspace, "again", &digits).0, &expected) > 33.0);

    write_capture(&workspace, |_| (), |samples| samples.rotate_right(3));
    workspace.assert_failure(
        "decode mnist capture --out decoded",
        1,
        "cannot be aligned: the signal has a delay of 3 samples",
    );

    let start_later = |meta: &mut Value| {
        meta["global"].as_object_mut().unwrap().remove("semcast:reference");
        meta["global"]["core:offset"] = 1_000.into();
        meta["captures"][0]["core:sample_start"] = 1_005.into();
    };
    write_capture(&workspace, start_later, |samples| _ = samples.splice(0..0, [[1.0; 2]; 5]));
    let (pixels, notices) = decode_pixels(&workspace, "capture", &digits);
    assert!(pixels == expected && notices.contains("is assumed to start at the first symbol"), "{notices}");
}

#[test]
fn a_signal_in_format_1_still_decodes() {
    let workspace = Workspace::new();
    let mut decode = workspace.build_command("decode mnist --out decoded --json");
    let output = decode.arg(get_fixture_path("format-1.sigmf-meta")).assert().success();
    assert_eq!(collect_labels(&serde_json::from_slice::<Vec<_>>(&output.get_output().stdout).unwrap()), [7, 2]);
}

#[test]
fn invalid_signals_are_refused_and_no_file_is_lost() {
    let (workspace, _) = create_workspace_with_signal(2);
    workspace.assert_success("train minimal.toml --cycles 1 --bits 128 --out other");
    workspace.assert_failure("decode other s --out decoded", 1, "made by another model");
    let set_global = |key: &'static str, value: Value| move |meta: &mut Value| meta["global"][key] = value;
    for (key, value, cause) in [
        ("core:datatype", json!("rf32_le"), "symbols are complex"),
        ("core:trailing_bytes", json!(8), "holds 127 symbols, but its images take 128"),
        ("core:trailing_bytes", json!(3), "whole samples"),
        ("semcast:format", json!(2), "upgrade semcast"),
        (
            "semcast:images",
            json!([{ "name": "a", "size": [1 << 30, 1 << 30], "overview": false }]),
            "an image has 1 to",
        ),
    ] {
        rewrite_signal(&workspace, "s", "bad", set_global(key, value), encode_f32);
        workspace.assert_failure("decode mnist bad --out decoded", 1, cause);
    }
    rewrite_signal(&workspace, "s", "bad", |_| (), |_| encode_f32(f32::NAN));
    workspace.assert_failure("channel bad --snr 0 --out r", 1, "sample 0 is NaN");
    workspace.assert_failure("channel s.sigmf-meta --snr 0 --out s", 2, "would replace the signal");
    workspace.assert_failure("encode mnist tiny.toml --out t", 1, "tiny.toml: cannot be read as PNG");
    workspace.assert_failure("decode mnist tiny.toml --out decoded", 1, "is not a signal");
    assert!(!workspace.path("decoded").exists() && !workspace.path("t.sigmf-data").exists());

    write_files(workspace.root(), ["capture.sigmf-data", "mine/viewer/7/0.png"].map(|name| (name.into(), vec![1])));
    workspace.assert_failure("encode mnist sent --out capture", 2, "was not written by semcast");
    rewrite_signal(&workspace, "s", "capture", |_| (), |value| encode_f32(value + 0.1));
    workspace.assert_failure("encode mnist sent --out capture", 2, "was not written by semcast");
    workspace.assert_success("encode mnist sent --out s");
    workspace.assert_failure("decode mnist s --out mine", 2, "0.png exists and was not written by semcast");
    rewrite_signal(
        &workspace,
        "s",
        "traversal",
        |meta| meta["global"]["semcast:images"][0]["name"] = "../../escaped.png".into(),
        encode_f32,
    );
    workspace.assert_success("decode mnist traversal --out decoded");
    assert!(workspace.path("decoded/viewer/escaped.png").exists());
}

#[test]
fn the_built_in_model_is_a_run_like_any_other() {
    let workspace = Workspace::new();
    workspace.assert_success("demo");
    assert!(Photo::open(&workspace.path("runs/demo.png")).unwrap().shape[0] > 900);
    workspace
        .assert_success("train --from mnist --set receivers.far.task=classify --cycles 1 --data digits --out late");
    workspace.assert_success("encode mnist runs/demo.png --out s");
    assert_eq!(workspace.run_for_json_rows("decode late s --out decoded --json").len(), 3);
    workspace.assert_failure("train --resume mnist", 2, "built-in model is finished");
    assert!(workspace.assert_success("completions bash").contains("--no-classifier"));
}

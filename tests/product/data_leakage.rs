//! No image that a model was trained on is scored, and a split depends only on the pixels.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use semcast::data::{DataSet, Images};

use crate::cli::Workspace;
use crate::common::{encode_idx_files, load_digits, write_files};
use crate::data::{Files, load_files};
use crate::user_data::{encode_npy, encode_png_files, get_fixture_path};

fn collect_images(images: &Images) -> HashSet<Vec<u8>> {
    (0..images.count()).map(|index| images.image(index).to_vec()).collect()
}

fn collect_splits(data: &DataSet) -> [HashSet<Vec<u8>>; 3] {
    [&*data.train, data.validation.as_ref().unwrap(), &data.test].map(collect_images)
}

/// The number of images that `eval` scores, and its notices.
fn count_scored(workspace: &Workspace, arguments: &str) -> (usize, String) {
    let output = workspace.build_command(&format!("eval {arguments} --snr 0 --json")).output().unwrap();
    let notices = String::from_utf8(output.stderr).unwrap();
    let rows: serde_json::Value = serde_json::from_slice(&output.stdout).expect(&notices);
    (rows[0]["images"].as_u64().unwrap() as usize, notices)
}

#[test]
fn adding_or_renaming_images_changes_no_other_images_split() {
    let images = load_digits(330);
    let before = collect_splits(&load_files(encode_png_files("set", &images.take_first(300)), true).unwrap());
    assert!(before[1..].iter().all(|split| (15..=45).contains(&split.len())));

    let reversed = load_files(encode_png_files("renamed", &images.select((0..300).rev())), true).unwrap();
    assert!(collect_splits(&reversed) == before);
    let extended = collect_splits(&load_files(encode_png_files("set", &images.select((0..330).rev())), true).unwrap());
    assert!(before.iter().zip(&extended).all(|(before, after)| before.is_subset(after)));
}

#[test]
fn duplicates_stay_in_one_split_and_every_class_keeps_a_training_image() {
    let mut images = load_digits(100).select((0..100).chain(0..100));
    let data = load_files(encode_png_files("set", &images), true).unwrap();
    let [train, validation, test] = collect_splits(&data);
    assert!(train.is_disjoint(&validation) && train.is_disjoint(&test) && data.test.count() == 2 * test.len());

    // Sixty classes have one image each.
    images = load_digits(120);
    images.labels = (0..120).map(|index| index.min(60)).collect();
    let data = load_files(encode_png_files("set", &images), true).unwrap();
    assert_eq!(HashSet::<&u32>::from_iter(&data.train.labels).len(), 61);
    assert!(data.test.count() > 0);
}

#[test]
fn a_stored_test_split_loses_its_copies_of_training_images() {
    let images = load_digits(130);
    let data = load_files(encode_idx_files(&images.take_first(100), &images.select(80..130)), true).unwrap();
    assert!(data.test == images.select(100..130) && data.notices[0].contains("Excluded 20 test images"));
}

#[test]
fn training_images_are_recognised_in_any_format_and_by_later_runs() {
    let (workspace, images) = (Workspace::new(), load_digits(140));
    write_files(workspace.root(), encode_png_files("set", &images.take_first(100)));
    workspace.assert_success("train minimal.toml --cycles 1 --data set --set data.validation=false --out first");
    let held_out_count = count_scored(&workspace, "first").0;
    fs::rename(workspace.path("set"), workspace.path("moved")).unwrap();
    workspace.assert_failure("eval first", 1, "--data");
    assert_eq!(count_scored(&workspace, "first --data moved").0, held_out_count);
    fs::remove_dir_all(workspace.path("moved")).unwrap();

    // Only the model and its settings are kept.
    let file_names = ["config.toml", "model.safetensors"];
    write_files(
        &workspace.path("shared"),
        file_names.map(|name| (name.into(), fs::read(workspace.path("first").join(name)).unwrap())),
    );
    let iterate_pixels = || images.pixels.iter().copied();
    let arrays = [
        encode_npy("<f4", &[140, 28, 28], iterate_pixels().flat_map(|value| (f32::from(value) / 255.0).to_le_bytes())),
        encode_npy("<u2", &[140, 1, 28, 28], iterate_pixels().flat_map(|value| (u16::from(value) << 4).to_le_bytes())),
    ];
    for array in arrays {
        fs::write(workspace.path("grown.npy"), array).unwrap();
        let (count, notices) = count_scored(&workspace, "shared --data grown.npy");
        assert_eq!(count, 40 + held_out_count);
        assert!(notices.contains(&format!("Excluded {} test images", 100 - held_out_count)), "{notices}");
    }

    // The later run trains on other images, and its stored test split holds the earlier run's.
    write_files(&workspace.path("later"), encode_idx_files(&load_digits(300).select(200..300), &images));
    workspace
        .assert_success("train --from first --data later --set receivers.late.task=classify --cycles 1 --out second");
    fs::remove_dir_all(workspace.path("first")).unwrap();
    assert_eq!(count_scored(&workspace, "second").0, 40 + held_out_count);
}

#[test]
fn a_lossless_copy_of_a_jpeg_that_another_decoder_made_is_recognised() {
    let read = |name: &str| fs::read(get_fixture_path(name)).unwrap();
    let [jpeg, copy, other] = ["transcoded.jpg", "transcoded.png", "transcoded-other.png"].map(read);
    let [decoded, transcoded] =
        ["transcoded.jpg", "transcoded.png"].map(|name| semcast::data::Photo::open(&get_fixture_path(name)).unwrap());
    assert!(decoded != transcoded, "the decoders must differ for this test to mean anything");
    for (trained, tested) in [(&jpeg, &copy), (&copy, &jpeg)] {
        let files = [("train/a.png", trained), ("test/b.png", tested), ("test/c.png", &other)];
        let data = load_files(Files::from(files.map(|(name, bytes)| (name.into(), bytes.clone()))), false).unwrap();
        assert!(data.test.count() == 1 && data.notices[0].contains("Excluded 1 test"));
    }
}

#[test]
fn a_copy_that_lost_its_exif_orientation_is_recognised() {
    let mut copy = std::io::Cursor::new(Vec::new());
    image::open(get_fixture_path("colour-turned.png")).unwrap().write_to(&mut copy, image::ImageFormat::Bmp).unwrap();
    let [original, copy] = [fs::read(get_fixture_path("colour-turned.png")).unwrap(), copy.into_inner()];
    for [trained, tested] in [[&original, &copy], [&copy, &original]] {
        let data =
            load_files(vec![("train/a.png".into(), trained.clone()), ("test/b.png".into(), tested.clone())], false)
                .unwrap();
        assert_eq!(data.test.count(), 0);
    }
}

#[test]
fn the_built_in_model_does_not_score_mnist_training_images() {
    let workspace = Workspace::new();
    workspace.assert_failure("eval mnist --data digits", 2, "all 300 are also training images");
    write_files(workspace.root(), encode_png_files("mixed", &load_digits(55_002).select(54_995..55_002)));
    assert_eq!(count_scored(&workspace, "mnist --data mixed").0, 2);
}

#[test]
fn a_run_of_an_earlier_release_keeps_its_split() {
    let (workspace, images) = (Workspace::new(), load_digits(70));
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1-shuffled");
    let names = ["config.toml", "model.safetensors", "checkpoint.safetensors", "metrics.jsonl"];
    write_files(&workspace.path("run"), names.map(|name| (name.into(), fs::read(stored.join(name)).unwrap())));
    write_files(workspace.root(), encode_png_files("set", &images.take_first(60)));
    let expected: serde_json::Value = serde_json::from_slice(&fs::read(stored.join("eval.json")).unwrap()).unwrap();
    let assert_same_metrics = |arguments: &str| {
        let actual = workspace.run_for_json_rows(&format!("eval {arguments} --snr 0 --json")).remove(0);
        assert!(
            (actual["psnr_db"].as_f64().unwrap() - expected[0]["psnr_db"].as_f64().unwrap()).abs() < 1e-3,
            "{actual}"
        );
        assert_eq!(actual["images"], 6);
    };
    assert_same_metrics("run");
    fs::rename(workspace.path("set"), workspace.path("moved")).unwrap();
    assert_same_metrics("run --data moved");
    fs::rename(workspace.path("moved"), workspace.path("set")).unwrap();

    // That release ignored splits inside each class, and trained on both.
    let move_into_split = |(index, (name, bytes)): (usize, (String, _))| {
        (name.replace(&format!("/{index}.png"), &format!("/{}/{index}.png", ["train", "test"][index % 2])), bytes)
    };
    write_files(
        workspace.root(),
        encode_png_files("nested", &images.take_first(60)).into_iter().enumerate().map(move_into_split),
    );
    assert_same_metrics("run --data nested");

    // It trained on 48 images, which can be recovered from its data while that is unchanged.
    write_files(workspace.root(), encode_png_files("grown", &images));
    assert_eq!(count_scored(&workspace, "run --data grown").0, 70 - 48);
    workspace.assert_success("train --from run --set receivers.late.task=classify --cycles 1 --out later");
    assert_eq!(count_scored(&workspace, "later").0, 6);
    write_files(workspace.root(), encode_png_files("set", &images.take_first(61)));
    workspace.assert_failure("eval run", 1, "its test images are unknown");
    assert_eq!(count_scored(&workspace, "run --data grown").0, 70 - 61);

    // Resuming it stores the identities of its training images.
    fs::remove_file(workspace.path(&encode_png_files("set", &images)[60].0)).unwrap();
    workspace.assert_success("train --resume run");
    fs::remove_dir_all(workspace.path("set")).unwrap();
    assert_eq!(count_scored(&workspace, "run --data grown").0, 70 - 48);
}

#[test]
fn score_leaves_out_the_training_images_of_a_set() {
    let (workspace, images) = (Workspace::new(), load_digits(30));
    let test = images.select(15..30);
    write_files(&workspace.path("set"), encode_idx_files(&images.take_first(20), &test));
    fs::write(
        workspace.path("received.npy"),
        encode_npy("|u1", &[15, 28, 28], test.pixels.iter().map(|value| value | 1)),
    )
    .unwrap();
    assert_eq!(workspace.run_for_json_rows("score set received.npy --json")[0]["images"], 10);

    write_files(
        &workspace.path("files"),
        [encode_png_files("train", &images.take_first(20)), encode_png_files("test", &test)].concat(),
    );
    assert_eq!(workspace.run_for_json_rows("score files files --json")[0]["images"], 10);
}

#[test]
fn score_leaves_out_the_training_images_of_the_model_that_decoded() {
    let (workspace, images) = (Workspace::new(), load_digits(55_002));
    write_files(workspace.root(), encode_png_files("mixed", &images.select([0, 1, 2, 500, 55_000, 55_001])));
    workspace.assert_success("train minimal.toml --cycles 1 --set data.validation=false --out run");
    for (run, expected_count) in [("mnist", 2), ("run", 3)] {
        workspace.assert_success(&format!("encode {run} mixed --out sent"));
        workspace.assert_success(&format!("decode {run} sent --out received"));
        assert_eq!(workspace.run_for_json_rows("score mixed received/viewer --json")[0]["images"], expected_count);
    }
    workspace.assert_failure("score mixed/5/0.png received/viewer/5/0.png", 1, "are training images");
}

#[test]
fn a_sweep_measures_again_when_its_test_images_change() {
    let (workspace, images) = (Workspace::new(), load_digits(90));
    fs::write(
        workspace.path("sweep.toml"),
        "base = 'minimal.toml'\ndata.path = 'set'\nseeds = [0]\ntrain.cycles = 1\neval.snr = 0",
    )
    .unwrap();
    let tables = [50..70, 70..90].map(|test_indices| {
        write_files(
            &workspace.path("set"),
            encode_idx_files(&images.take_first(50), &images.select(test_indices.chain(0..3))),
        );
        let output = workspace.build_command("sweep sweep.toml --out out").output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("Excluded 3 test images"));
        fs::read_to_string(workspace.path("out/results.csv")).unwrap()
    });
    assert_ne!(tables[0], tables[1]);
}

//! Directory layouts, pixel ranges and labels, in their common forms.

use std::fs;

use semcast::data::{DataSet, DataSettings, Images, LoadOptions, Photo, PhotoReader, PixelRange};

use crate::cli::Workspace;
use crate::common::{load_digits, load_test_digits, write_files};
use crate::data::{Files, load_files};
use crate::user_data::{encode_npy, encode_png_files, get_fixture_path};

/// Six training and two test images for each of two classes. `layout` has the placeholders `SPLIT` and `CLASS`.
fn create_files(layout: &str, splits: [&str; 2], classes: [&str; 2]) -> Files {
    let images = load_digits(16);
    let get_name = |index: usize| layout.replace("SPLIT", splits[index / 12]).replace("CLASS", classes[index % 2]);
    (0..16).map(|index| (format!("{}/{index}.png", get_name(index)), images.to_photo(index).encode_png())).collect()
}

fn get_error(files: Files) -> String {
    load_files(files, false).err().expect("the data must be refused").to_string()
}

#[test]
fn split_directories_are_found_under_any_usual_name_and_depth() {
    for (layout, splits) in [
        ("SPLIT/CLASS", ["seg_train", "seg_test"]),
        ("SPLIT/CLASS", ["train2017", "val2017"]),
        ("SPLIT/CLASS", ["TrainingData", "Validation Data"]),
        ("SPLIT/CLASS", ["petstrain", "petstest"]),
        ("SPLIT/CLASS", ["trainset", "testset"]),
        ("SPLIT/CLASS", ["train", "eval"]),
        ("SPLIT/CLASS", ["train", "dev"]),
        ("archive/SPLIT/SPLIT/CLASS", ["trainingSet", "testSet"]),
        ("SPLIT/images/CLASS/deeper", ["DIV2K_train_HR", "DIV2K_valid_HR"]),
        ("CLASS/SPLIT", ["train", "test"]),
        ("pets/CLASS/SPLIT", ["Training", "val_v2"]),
    ] {
        let data = load_files(create_files(layout, splits, ["cat", "dog"]), false).unwrap();
        assert!(data.class_names == ["cat", "dog"] && data.test.labels == [0, 1, 0, 1], "{layout} {splits:?}");
        assert_eq!((data.train.count(), data.test_is_held_out), (12, false));
    }
}

#[test]
fn class_names_that_contain_split_words_stay_classes() {
    for classes in [["bus", "steam_train"], ["beaker", "test_tube"], ["contest", "oval"], ["train", "valley"]] {
        assert_eq!(load_files(create_files("CLASS", ["", ""], classes), false).unwrap().class_names, classes);
        assert_eq!(
            load_files(create_files("SPLIT/CLASS", ["train", "test"], classes), false).unwrap().class_names,
            classes
        );
    }
}

#[test]
fn ambiguous_layouts_are_refused() {
    let nested = create_files("train/SPLIT/CLASS", ["train", "val"], ["cat", "dog"]);
    assert!(
        get_error([nested, create_files("test/CLASS", ["", ""], ["cat", "dog"])].concat())
            .contains("within another split")
    );
    assert!(
        get_error(create_files("SPLIT/CLASS", ["train", "unseen"], ["cat", "dog"]))
            .contains("may be splits or classes")
    );
    let eval = create_files("eval/CLASS", ["", ""], ["cat", "dog"]);
    assert!(
        get_error([create_files("SPLIT/CLASS", ["train", "test"], ["cat", "dog"]), eval].concat())
            .contains("the same split")
    );
    let splits = create_files("SPLIT/CLASS", ["train2017", "val2017"], ["cat", "dog"]);
    assert!(
        get_error([splits, encode_png_files("extra", &load_digits(1))].concat())
            .contains("outside the training and test")
    );
}

#[test]
fn masks_beside_images_are_skipped() {
    let data = load_files(create_files("SPLIT/CLASS", ["train", "test"], ["images", "masks"]), false).unwrap();
    assert_eq!((data.shape.classes, data.train.count(), data.test.count()), (0, 6, 2));
    let data = load_files(create_files("images/CLASS", ["", ""], ["mask", "no_mask"]), false).unwrap();
    assert_eq!(data.class_names, ["mask", "no_mask"]);
}

#[test]
fn unicode_forms_are_one_class_and_thumbnails_are_skipped() {
    let mut files = create_files("SPLIT/CLASS", ["train", "test"], ["zéro", "un"]);
    files[..12].iter_mut().for_each(|(name, _)| *name = name.replace('é', "e\u{301}"));
    let thumbnails = ["train/@eaDir/0.png/SYNOPHOTO_THUMB_M.jpg", "train/un/@__thumb/1.png", "#recycle/2.png"];
    files.extend(thumbnails.map(|name| (name.into(), load_digits(1).to_photo(0).encode_png())));
    let data = load_files(files, false).unwrap();
    assert!(data.class_names == ["un", "zéro"] && data.train.count() == 12 && data.test.labels == [1, 0, 1, 0]);
}

#[cfg(target_os = "linux")]
#[test]
fn class_names_that_are_not_utf8_stay_distinct() {
    use std::os::unix::ffi::OsStrExt;
    let (directory, images) = (tempfile::tempdir().unwrap(), load_digits(2));
    for (index, name) in [b"\xc3\xc3", b"\xb9\xb7"].into_iter().enumerate() {
        write_files(
            &directory.path().join(std::ffi::OsStr::from_bytes(name)),
            [("0.png".into(), images.to_photo(index).encode_png())],
        );
    }
    let data = DataSet::load(&DataSettings::from_path(Some(directory.path().into()))).unwrap();
    assert_eq!(data.class_names, [r"\xb9\xb7", r"\xc3\xc3"]);
}

fn load_array(array: Vec<u8>) -> semcast::Result<Images> {
    load_files(vec![("images.npy".into(), array)], false).map(|data| (*data.train).clone())
}

#[test]
fn array_ranges_are_inferred_or_refused() {
    let encode_u16 = |values: [u16; 4]| encode_npy("<u2", &[1, 2, 2], values.into_iter().flat_map(u16::to_le_bytes));
    let encode_i64 = |values: [i64; 4]| encode_npy("<i8", &[1, 2, 2], values.into_iter().flat_map(i64::to_le_bytes));
    for array in [
        encode_u16([0, 341, 682, 1023]),
        encode_u16([0, 1365, 2730, 4095]),
        encode_u16([0, 85, 170, 255].map(|value| value << 4)),
        encode_u16([0, 85, 170, 255].map(|value| value << 8)),
        encode_u16([0, 85, 170, 255]),
        encode_i64([0, 21_845, 43_690, 65_535]),
    ] {
        assert_eq!(load_array(array).unwrap().pixels, [0, 85, 170, 255]);
    }
    assert_eq!(load_array(encode_npy("|u1", &[1, 2, 2], [0, 1, 2, 85])).unwrap().pixels, [0, 1, 2, 85]);
    assert_eq!(load_array(encode_i64([0, 4, 12, 16])).unwrap().pixels, [0, 64, 191, 255]);
    for array in [
        encode_u16([0, 9, 99, 200]),
        encode_u16([0, 9, 99, 3000]),
        encode_i64([0, 9, 50, 100]),
        encode_i64([-1, 0, 0, 1]),
    ] {
        assert!(load_array(array).unwrap_err().to_string().contains("data.range"));
    }
}

#[test]
fn an_explicit_range_applies_and_must_match() {
    let directory = tempfile::tempdir().unwrap();
    let load_with_range = |values: [f32; 4], range| {
        let path = directory.path().join("images.npy");
        fs::write(&path, encode_npy("<f4", &[1, 2, 2], values.into_iter().flat_map(f32::to_le_bytes))).unwrap();
        DataSet::load(&DataSettings { path: Some(path), range: Some(range), ..DataSettings::default() })
    };
    assert_eq!(
        load_with_range([-1.0, -0.5, 0.5, 1.0], PixelRange::Bounds([-1.0, 1.0])).unwrap().train.pixels,
        [0, 64, 191, 255]
    );
    assert_eq!(
        load_with_range([0.0, 257.0, 514.0, 771.0], PixelRange::White(65_535.0)).unwrap().train.pixels,
        [0, 1, 2, 3]
    );
    for white in [0.5, 4095.0] {
        let error = load_with_range([0.0, 0.1, 0.2, 1.0], PixelRange::White(white)).err().unwrap();
        assert!(error.to_string().contains("does not match"), "{error}");
    }
}

#[test]
fn a_models_explicit_range_does_not_override_other_data() {
    let (workspace, images) = (Workspace::new(), load_digits(40));
    let write_array = |name: &str, indices: std::ops::Range<usize>, black: f32| {
        let to_bytes = |&value: &u8| (black + f32::from(value) / 255.0 * (1.0 - black)).to_le_bytes();
        let pixels = images.select(indices).pixels;
        fs::write(workspace.path(name), encode_npy("<f4", &[20, 28, 28], pixels.iter().flat_map(to_bytes))).unwrap();
    };
    write_array("training.npy", 0..20, -1.0);
    write_array("signed.npy", 20..40, -1.0);
    write_array("unit.npy", 20..40, 0.0);
    workspace.assert_success("train minimal.toml --data training.npy --set data.range=[-1,1] --cycles 1 --out run");
    workspace.assert_failure("eval run --data unit.npy", 1, "--range");
    assert_eq!(
        workspace.run_for_json_rows("eval run --data unit.npy --range 1 --snr 0 --json"),
        workspace.run_for_json_rows("eval run --data signed.npy --snr 0 --json")
    );
}

#[test]
fn a_dark_file_takes_the_range_of_its_set() {
    let paths = ["twelve-bit-bright.png", "twelve-bit-dark.png"].map(get_fixture_path);
    assert!(Photo::open(&paths[1]).unwrap_err().to_string().contains("cannot infer the pixel range"));
    let dark = PhotoReader::new(&paths, None).unwrap().open(&paths[1]).unwrap();
    assert_eq!(dark.pixels.iter().max(), Some(&((600.0 / 4095.0 * 255.0f32).round() as u8)));
    assert!(PhotoReader::new(&paths[1..], Some(PixelRange::White(4095.0))).unwrap().open(&paths[1]).unwrap() == dark);
}

#[test]
fn an_rgba_array_is_composited_over_white() {
    let pixels = [[10, 20, 30, 255], [0, 0, 0, 0], [0, 100, 200, 128], [255, 0, 0, 255]];
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("images.npy");
    let planes = (0..4).flat_map(|channel| pixels.map(|pixel| pixel[channel]));
    for array in [encode_npy("|u1", &[1, 2, 2, 4], pixels.concat()), encode_npy("|u1", &[1, 4, 2, 2], planes)] {
        fs::write(&path, array).unwrap();
        let images = DataSet::load(&DataSettings::from_path(Some(path.clone()))).unwrap().train;
        assert_eq!(images.pixels, [10, 20, 30, 255, 255, 255, 127, 177, 227, 255, 0, 0]);
    }
}

#[test]
fn a_file_with_several_frames_is_refused_with_their_count() {
    for name in ["frames.tif", "frames.png", "frames.webp"] {
        assert!(
            Photo::open(&get_fixture_path(name)).unwrap_err().to_string().contains("contains 3 pages or frames"),
            "{name}"
        );
    }
}

#[test]
fn unused_labels_may_have_any_format() {
    let images = ("x.npy".to_owned(), encode_npy("|u1", &[20, 28, 28], load_digits(20).pixels));
    let with_labels = |labels: Vec<u8>| vec![images.clone(), ("y.npy".into(), labels)];
    for files in [
        with_labels(encode_npy("|u1", &[20, 3], [1; 60])),
        with_labels(encode_npy("|i1", &[20], [255; 20])),
        with_labels(encode_npy("|S2", &[20], [b'a'; 40])),
        with_labels(encode_npy("|O", &[20], [0x80; 9])),
        with_labels(encode_npy("|u1", &[20, 2, 2], [0; 80])),
        with_labels(encode_npy("|u1", &[19], [0; 19])),
        [
            encode_png_files(".", &load_digits(19)),
            vec![("loose.png".into(), load_digits(20).to_photo(19).encode_png())],
        ]
        .concat(),
    ] {
        let directory = tempfile::tempdir().unwrap();
        write_files(directory.path(), files);
        let settings = DataSettings::from_path(Some(directory.path().into()));
        assert!(DataSet::load(&settings).is_err());
        let data =
            DataSet::load_with(&settings, &LoadOptions { uses_labels: false, ..LoadOptions::default() }).unwrap();
        assert_eq!((data.shape.classes, data.train.count() + data.test.count()), (0, 20));
    }
}

#[test]
fn arrays_with_other_names_are_skipped_beside_named_images() {
    let masks = ("test_masks.npy".into(), encode_npy("|u1", &[20, 28, 28], [1; 20 * 784]));
    let boxes = ("boxes.npy".into(), encode_npy("|u1", &[20, 2, 4], [1; 160]));
    let data = load_files(
        vec![masks, boxes, ("images.npy".into(), encode_npy("|u1", &[20, 28, 28], load_digits(20).pixels))],
        false,
    )
    .unwrap();
    assert_eq!((data.train.count() + data.test.count(), data.notices.len()), (20, 2));
}

#[test]
fn one_known_class_and_one_image_are_evaluated() {
    let (workspace, test) = (Workspace::new(), load_test_digits(1));
    write_files(workspace.root(), encode_png_files("sevens", &test));
    let rows = workspace.run_for_json_rows("eval mnist --data sevens --snr 20 --json");
    assert!(rows[1]["images"] == 1 && rows[1]["accuracy"] == 1.0);
    // SciPy's `binomtest(1, 1).proportion_ci(method="wilson")`.
    assert!(
        (rows[1]["accuracy_interval"][0].as_f64().unwrap() - 0.20654).abs() < 1e-4
            && rows[1]["accuracy_interval"][1] == 1.0
    );
}

#[test]
fn a_run_in_its_data_directory_does_not_change_the_data() {
    let workspace = Workspace::new();
    write_files(workspace.root(), encode_png_files("set", &load_digits(60)));
    let expected = workspace.assert_success("data show set");
    workspace.assert_success("train minimal.toml --data set --cycles 1 --out set");
    assert!(workspace.path("set/samples.png").exists());
    assert_eq!(workspace.assert_success("data show set"), expected);
}

#[cfg(target_os = "linux")]
#[test]
fn an_array_that_exceeds_the_memory_is_an_error() {
    let workspace = Workspace::new();
    fs::write(workspace.path("large.npy"), encode_npy("|u1", &[4000, 1000, 1000], [])).unwrap();
    let mut command = workspace
        .build_command_with_launcher(&["sh", "-c", "ulimit -v 2000000; exec \"$0\" \"$@\""], "data show large.npy");
    let output = command.output().unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("memory"),
        "{output:?}"
    );
}

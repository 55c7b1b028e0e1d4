//! Directories of images and NumPy arrays. `reference/make_file_fixtures.py` wrote the fixtures.

use std::fs;
use std::path::{Path, PathBuf};

use semcast::data::{DataSet, DataSettings, Images, Mosaic, Photo, Tiling};
use semcast::models::System;
use semcast::train::Trainer;

use crate::cli::Workspace;
use crate::common::{MNIST, load_cifar_images, load_digits, open_device, resolve_config, train_cycles, write_files};
use crate::data::{Files, load_files};

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/files").join(name)
}

/// Encodes `images` as files named `DIRECTORY/LABEL/INDEX.png`.
pub fn encode_png_files(directory: &str, images: &Images) -> Files {
    (0..images.count())
        .map(|i| (format!("{directory}/{}/{i}.png", images.labels[i]), images.to_photo(i).encode_png()))
        .collect()
}

/// A .npy file of the NumPy type `dtype`.
pub fn encode_npy(dtype: &str, shape: &[usize], bytes: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}\n");
    [&b"\x93NUMPY\x01\x00"[..], &[header.len() as u8, 0], header.as_bytes(), &Vec::from_iter(bytes)].concat()
}

fn create_pattern(shape: [usize; 3]) -> Photo {
    Photo { shape, pixels: (0..shape.iter().product()).map(|index: usize| (index * index % 251) as u8).collect() }
}

#[test]
fn an_image_is_the_same_however_it_was_saved() {
    for (kind, channels, count) in [("colour", 3, 16), ("grey", 1, 10)] {
        let expected = Photo::open(&get_fixture_path(&format!("{kind}.png"))).unwrap();
        let names =
            fs::read_dir(get_fixture_path("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let names: Vec<_> = names.filter(|name| name.starts_with(kind)).collect();
        assert_eq!((names.len(), expected.shape), (count, [12, 16, channels]));
        for name in names {
            let photo = Photo::open(&get_fixture_path(&name)).unwrap();
            let max_difference = photo.pixels.iter().zip(&expected.pixels).map(|(a, b)| a.abs_diff(*b)).max().unwrap();
            assert!(
                photo.shape == expected.shape && max_difference <= if name.contains("lossy") { 5 } else { 0 },
                "{name}: {max_difference}"
            );
        }
    }
}

#[test]
fn command_outputs_in_the_data_directory_are_not_read_as_data() {
    let workspace = Workspace::new();
    fs::remove_dir_all(workspace.path("digits")).unwrap();
    write_files(workspace.root(), encode_png_files(".", &load_digits(100)));
    let summary = workspace.assert_success("data show .");
    workspace.assert_success("train minimal.toml --data . --cycles 1");
    workspace.assert_success("encode runs/minimal 1 --out sent");
    workspace.assert_success("decode runs/minimal sent --out .");
    assert!(workspace.path("runs/minimal/samples.png").exists() && workspace.path("viewer").exists());
    assert_eq!(workspace.assert_success("data show ."), summary);
    workspace.assert_success("train --resume runs/minimal");
}

#[test]
fn an_image_directory_gives_the_same_metrics_as_its_idx_files() {
    let (workspace, digits) = (Workspace::new(), load_digits(700));
    let unrelated_files =
        [".DS_Store", "Train/3/._1.png", "__MACOSX/a.png", "README.txt"].map(|name| (name.to_owned(), vec![0]));
    let files = [
        encode_png_files("Train", &digits.select(0..400)),
        encode_png_files("test", &digits.select(400..700)),
        unrelated_files.into(),
    ];
    write_files(&workspace.path("pngs"), files.concat());
    for data in ["digits", "pngs"] {
        workspace.assert_success(&format!("train minimal.toml --cycles 2 --data {data} --out from-{data}"));
    }
    let expected = workspace.run_for_json_rows("eval from-digits --json");
    assert!(
        workspace.run_for_json_rows("eval from-pngs --json") == expected
            && workspace.run_for_json_rows("eval from-digits --data pngs --json") == expected
    );

    // A directory with only some of the classes keeps their labels.
    let subset = digits.select((400..700).filter(|&image| digits.labels[image] > 6));
    write_files(
        &workspace.path("subset"),
        [encode_png_files("train", &subset), encode_png_files("test", &subset)].concat(),
    );
    write_files(&workspace.path("subset-idx"), crate::common::encode_idx_files(&subset, &subset));
    assert_eq!(
        workspace.run_for_json_rows("eval from-pngs --data subset --json"),
        workspace.run_for_json_rows("eval from-pngs --data subset-idx --json")
    );
}

#[test]
fn mixed_sizes_and_names_become_one_set() {
    let sizes = [[1, 1, 1], [70, 50, 3], [33, 90, 1], [40, 40, 3]];
    let create_file = |index: usize| {
        let class = ["猫", "class 10", "class 9", "train"][index % 4];
        let mut photo = create_pattern(sizes[index / 4 % 4]);
        photo.pixels.iter_mut().step_by(2).for_each(|value| *value = index as u8 * 10);
        (format!("set/{class}/deeper/ü {index}.PNG"), photo.encode_png())
    };
    let data = load_files((0..20).map(create_file).chain([("notes.txt".into(), vec![])]).collect(), true).unwrap();
    assert_eq!(data.class_names, ["class 9", "class 10", "train", "猫"]);
    let count = data.train.count() + data.validation.unwrap().count() + data.test.count();
    assert_eq!((data.shape.image, count), ([32, 32, 3], 20));
    assert!(data.notices[0].contains("notes.txt"));
}

#[test]
fn photographs_without_labels_train_viewers_on_tiles() {
    let workspace = Workspace::new();
    write_files(
        &workspace.path("album"),
        (0..3).map(|index| {
            (
                format!("{index}.png"),
                create_pattern([30, 44 - index / 2, 3]).with_channels(3 - index % 2 * 2).encode_png(),
            )
        }),
    );
    workspace.assert_success(
        "train minimal.toml --data album --cycles 1 --set data.size=[16,16] --set data.validation=false --out viewers",
    );
    let rows = workspace.run_for_json_rows("eval viewers --snr 0 --json");
    assert!(
        rows.len() == 1 && rows[0]["task"] == "reconstruct" && rows[0]["images"] == 1 && rows[0]["bits"] == 2 * 3 * 16
    );
    assert!(workspace.assert_success("data show album").contains("Colour images of 44x30"));
}

#[test]
fn arrays_are_read_in_every_layout() {
    let corners = load_cifar_images()
        .pixels
        .into_iter()
        .enumerate()
        .filter(|(index, _)| index % 3072 / 96 < 4 && index % 96 < 15);
    let expected =
        Images { shape: [4, 5, 3], pixels: corners.map(|(_, value)| value).collect(), labels: [0, 1, 2].repeat(4) };
    let open = |name: &str| DataSet::load(&DataSettings::from_path(Some(get_fixture_path(name)))).unwrap();
    for name in ["keras.npz", "torch.npz"] {
        assert!(*open(name).train == expected.take_first(10) && open(name).test == expected.select(10..12), "{name}");
    }
    let unlabelled = open("bare.npy");
    assert!(
        unlabelled.shape.classes == 0
            && unlabelled.train.count() + unlabelled.test.count() == 12
            && expected.pixels.chunks(60).any(|image| image == unlabelled.test.image(0))
    );
}

#[test]
fn an_unreadable_file_is_named_in_the_error() {
    let (png, jpeg, npz) = (
        create_pattern([20, 20, 1]).encode_png(),
        fs::read(get_fixture_path("colour-lossy-turned.jpg")).unwrap(),
        fs::read(get_fixture_path("keras.npz")).unwrap(),
    );
    let add_file = |name: &str, bytes: &[u8]| {
        ["a/1.png", "b/2.png"]
            .map(|name| (name.to_owned(), png.clone()))
            .into_iter()
            .chain([(name.into(), bytes.into())])
            .collect::<Files>()
    };
    let mut corrupt = npz.clone();
    corrupt[300] ^= 1;
    for (files, cause) in [
        (add_file("a/cut.png", &png[..60]), "cut.png"),
        (add_file("a/cut.jpg", &jpeg[..jpeg.len() - 100]), "cut.jpg"),
        (add_file("b/empty.jpg", b""), "empty.jpg"),
        (add_file("b/phone.HEIC", b"\0\0\0\x18ftypheic"), "phone.HEIC"),
        (add_file("loose.png", &png), "loose.png: is not in a class directory"),
        (add_file("test/a/1.png", &png), "outside the training and test directories"),
        (vec![("notes.txt".into(), vec![])], "found no images"),
        (vec![("set.npz".into(), npz[..500].into())], "set.npz"),
        (vec![("set.npz".into(), corrupt)], "checksum"),
        (vec![("a.npz".into(), npz.clone()), ("b.npz".into(), npz.clone())], "second array"),
    ] {
        let message = load_files(files, false)
            .err()
            .unwrap_or_else(|| panic!("expected the error `{cause}`, got none"))
            .to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn tiles_reassemble_to_the_original_image() {
    for size @ [height, width] in [[1, 1], [16, 12], [17, 13], [5, 100], [99, 7], [61, 47]] {
        let (photo, tiling) = (create_pattern([height, width, 3]), Tiling { size, tile: [16, 12, 3] });
        let mut mosaic = Mosaic::new(tiling);
        for index in 0..tiling.tile_count() {
            mosaic.add(
                index,
                &Vec::from_iter(tiling.extract_tile(&photo, index).into_iter().map(|value| f32::from(value) / 255.0)),
            );
        }
        assert!(mosaic.finish() == photo, "{size:?}");
    }
}

#[test]
fn a_set_that_does_not_fit_is_streamed_to_the_same_bits() {
    let (images, overrides) = (load_digits(4000), ["train.weighting=forum", "train.augment=crop", "train.kappa=6"]);
    let small = ["link.bits=16", "train.batch=8", "model.dense={encoder=[16], viewer=[16], classifier=[16]}"];
    let config = resolve_config("mnist", &[small, overrides].concat());
    let results = [None, Some(2 << 20)].map(|limit| {
        let device = open_device();
        device.gpu().set_memory_limit(limit);
        let system = System::new(&device, &config.to_system_settings(), MNIST, 0).unwrap();
        let mut trainer = Trainer::new(&device, &system, &images, &config.train).unwrap();
        assert_eq!((trainer.is_streaming(), trainer.micro_batch_count()), (limit.is_some(), 1));
        let mut records = train_cycles(&mut trainer, 9);

        // A second trainer resumes in the middle of a streamed window.
        let saved: Vec<Vec<u32>> = trainer.state().iter().map(|state| state.export().unwrap()).collect();
        drop(trainer);
        device.gpu().synchronize().unwrap();
        let mut trainer = Trainer::new(&device, &system, &images, &config.train).unwrap();
        trainer.state().iter().zip(&saved).for_each(|(state, values)| state.import(values));
        records.extend(train_cycles(&mut trainer, 7));
        records
    });
    assert_eq!(results[0], results[1]);
}

//! Reading IDX data sets in their common layouts.

use semcast::data::{DataSet, DataSettings};

use crate::common::{compress_gzip, encode_idx, encode_idx_files, load_digits, write_files};

pub type Files = Vec<(String, Vec<u8>)>;

pub fn load_files(files: Files, validation: bool) -> semcast::Result<DataSet> {
    let directory = tempfile::tempdir().unwrap();
    write_files(directory.path(), files);
    DataSet::load(&DataSettings { path: Some(directory.path().into()), validation, ..DataSettings::default() })
}

#[test]
fn the_built_in_mnist_is_complete_and_its_last_5000_images_are_the_validation_split() {
    let (all, data) =
        (load_digits(60_000), DataSet::load(&DataSettings { validation: true, ..DataSettings::default() }).unwrap());
    assert!(*data.train == all.select(0..55_000) && data.validation == Some(all.select(55_000..60_000)));
    assert_eq!((data.test.count(), data.shape.image, data.shape.classes), (10_000, [28, 28, 1], 10));
    assert_eq!((&all.labels[..5], &data.test.labels[..5]), (&[5, 0, 4, 1, 9][..], &[7, 2, 1, 0, 4][..]));
}

#[test]
fn every_common_file_layout_gives_the_same_images() {
    let digits = load_digits(30);
    let (train, test) = (digits.select(0..20), digits.select(20..30));
    let layouts: [fn(String, Vec<u8>) -> Files; 9] = [
        |name, bytes| vec![(name, bytes)],
        |name, bytes| vec![(name + ".gz", compress_gzip(&bytes))],
        |name, bytes| vec![(name + ".gz", bytes)],
        |name, bytes| vec![(name.replace("-idx", ".idx"), bytes)],
        |name, bytes| vec![(name.to_uppercase(), bytes)],
        |name, bytes| vec![(format!("emnist-digits-{}", name.replace("t10k", "test")), bytes)],
        |name, bytes| {
            vec![(format!("MNIST/raw/{name}.gz"), compress_gzip(&bytes)), (format!("MNIST/raw/{name}"), bytes)]
        },
        |name, bytes| vec![(format!("{name}/{name}"), bytes)],
        |name, bytes| vec![(format!("._{name}"), b"resource fork".into()), (name, bytes)],
    ];
    for (index, layout) in layouts.into_iter().enumerate() {
        let data = load_files(
            encode_idx_files(&train, &test).into_iter().flat_map(|(name, bytes)| layout(name, bytes)).collect(),
            false,
        )
        .unwrap();
        assert!(*data.train == train && data.test == test, "layout {index}");
    }
}

#[test]
fn a_validation_split_is_about_a_tenth_and_covers_every_class() {
    let (mut sorted, test) = (load_digits(200), load_digits(201).select([200]));
    sorted.labels = (0..200).map(|index| index / 50).collect();
    let data = load_files(encode_idx_files(&sorted, &test), true).unwrap();
    let held_out = data.validation.unwrap().labels;
    assert!((10..=30).contains(&held_out.len()) && (0..4).all(|label| held_out.contains(&label)));
    let mut all_labels = [held_out, data.train.labels.clone()].concat();
    all_labels.sort_unstable();
    assert_eq!(all_labels, sorted.labels);
}

#[test]
fn a_corrupt_set_is_refused_with_the_file_and_the_cause() {
    let digits = load_digits(20);
    let valid = encode_idx_files(&digits, &digits);
    let (images, labels) = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte");
    let cases = [
        (images, valid[0].1[..1000].to_vec(), "is truncated"),
        (images, [&valid[0].1[..], &[0]].concat(), "is longer"),
        (images, compress_gzip(&valid[0].1)[..500].to_vec(), images),
        (images, b"<html>Forbidden</html>".to_vec(), "not an IDX file"),
        (images, Vec::new(), "no IDX header"),
        (images, encode_idx(&[4_000_000_000; 3], &[]), "16 GiB"),
        (images, encode_idx(&[0, 28, 28], &[]), "1 byte"),
        (images, encode_idx(&[20, 784], &digits.pixels), "height, width"),
        (images, vec![0, 0, 0x0D, 1, 0, 0, 0, 0], "unsigned bytes"),
        (labels, encode_idx(&[19], &[0; 19]), "20 images"),
    ];
    for (name, bytes, cause) in cases {
        let error = load_files([valid.clone(), vec![(name.into(), bytes)]].concat(), false).err().unwrap().to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }

    let get_error = |files: Files| load_files(files, false).err().unwrap().to_string();
    assert!(get_error(valid[..3].to_vec()).contains("no t10k-labels-idx1-ubyte"));
    assert!(
        get_error([valid.clone(), vec![(format!("other-{images}"), Vec::new())]].concat())
            .contains("more than one data set")
    );
    assert!(
        get_error([valid.clone(), vec![(images.into(), encode_idx(&[20, 14, 56], &digits.pixels))]].concat())
            .contains("[14, 56, 1]")
    );
}

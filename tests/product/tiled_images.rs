//! Images that are larger than a tile are scored at full size.

use semcast::data::Photo;

use crate::cli::{Workspace, get_number};
use crate::common::{load_digits, open_device, write_files};

/// Digits side by side, cropped to `size`.
fn create_photo([height, width]: [usize; 2], first_digit: usize) -> Photo {
    let digits = load_digits(first_digit + 100);
    let get_pixel = |index: usize| {
        let (y, x) = (index / width, index % width);
        digits.image(first_digit + y / 28 * 10 + x / 28)[y % 28 * 28 + x % 28]
    };
    Photo { shape: [height, width, 1], pixels: (0..height * width).map(get_pixel).collect() }
}

#[test]
fn eval_agrees_with_sending_the_files_and_counts_every_tile() {
    let (workspace, sizes) = (Workspace::new(), [[60, 45], [140, 150], [28, 28]]);
    let create_file = |(index, size): (usize, [usize; 2])| {
        (format!("{index}.png"), create_photo(size, 100 * index + 1000).encode_png())
    };
    write_files(&workspace.path("album"), sizes.into_iter().enumerate().map(create_file));
    write_files(&workspace.path("training"), (0..4).map(|index| create_file((index + 5, [70, 70]))));
    workspace.assert_success("train tiny.toml --data training --set data.size=28 --cycles 3 --out run");
    assert_eq!(workspace.run_for_json_rows("eval run --snr 0 --json")[0]["images"], 1);

    let actual = workspace.run_for_json_rows("eval run --data album --snr 100 --json").remove(0);
    let encoded = workspace.assert_success("encode run album --out sent");
    workspace.assert_success("decode run sent --out received");
    let expected = workspace.run_for_json_rows("score album received/viewer --json").remove(0);
    for key in ["images", "psnr_db", "psnr_db_ci95", "ssim"] {
        assert!((get_number(&actual, key) - get_number(&expected, key)).abs() < 2e-3, "{key}: {actual} {expected}");
    }
    // The images have 3x2, 6x6 and 1 tiles, of 8 channel uses each.
    let (channel_uses, value_count) = (43.0 * 8.0, 60.0 * 45.0 + 140.0 * 150.0 + 28.0 * 28.0);
    assert!(encoded.contains("in 344 channel uses") && actual["channel_uses"] == 115);
    assert_eq!(get_number(&actual, "bandwidth_ratio"), channel_uses / value_count);
}

#[test]
fn a_classifier_of_tiled_images_reads_their_overviews() {
    let workspace = Workspace::new();
    let create_file = |index: usize| {
        (
            format!("{}/{}/{index}.png", ["train", "test"][index / 4], index % 2),
            create_photo([40, 50], 100 * index).encode_png(),
        )
    };
    write_files(&workspace.path("set"), (0..8).map(create_file));
    workspace
        .assert_success("train minimal.toml --data set --set data.size=28 --set data.fit=tiles --cycles 1 --out run");
    let rows = workspace.run_for_json_rows("eval run --snr 0,5 --json");
    assert!(rows.len() == 4 && rows.iter().all(|row| row["images"] == 4 && row["bits"] == (1 + 2 * 2) * 16));
    assert_eq!((get_number(&rows[2], "accuracy") * 4.0).fract(), 0.0);
}

#[test]
fn ssim_in_patches_equals_ssim_of_the_full_image() {
    let (workspace, device) = (Workspace::new(), open_device());
    let sent = Photo { shape: [139, 75 * 2, 3], pixels: create_photo([139, 150], 0).pixels.repeat(3) };
    let received = Photo {
        pixels: sent.pixels.iter().enumerate().map(|(index, value)| value / 2 + (index % 29) as u8).collect(),
        ..sent
    };
    write_files(
        workspace.root(),
        [("sent.png".into(), sent.encode_png()), ("received.png".into(), received.encode_png())],
    );
    let [sent, received] = [sent, received].map(|photo| {
        device
            .state(&[1, 139, 150, 3], &Vec::from_iter(photo.pixels.iter().map(|&value| f32::from(value) / 255.0)))
            .unwrap()
    });
    let mut program = semcast::tensor::Program::default();
    let scores =
        [received.ssim(&sent), received.mean_squared_error(&sent)].map(|score| program.keep(&device, &score).unwrap());
    device.compile(&program).unwrap().run();
    let [ssim, squared_error] = scores.map(|score| f64::from(score.read::<f32>().unwrap()[0]));

    let actual = workspace.run_for_json_rows("score sent.png received.png --json").remove(0);
    assert!((get_number(&actual, "ssim") - ssim).abs() < 1e-4, "{actual} {ssim}");
    assert!((get_number(&actual, "psnr_db") + 10.0 * squared_error.log10()).abs() < 1e-3);
}

#[test]
fn separate_encodes_full_images_in_the_channel_uses_of_their_tiles() {
    let workspace = Workspace::new();
    let files = [("train/0.png", [90, 90]), ("test/1.png", [88, 60]), ("test/2.png", [60, 60])].into_iter().enumerate();
    write_files(
        &workspace.path("album"),
        files.map(|(index, (name, size))| (name.into(), create_photo(size, 100 * index).encode_png())),
    );
    let row = workspace
        .run_for_json_rows("separate --data album --bits 1024 --qam 4 --rate 2/3 --snr 10 --no-classifier --json")
        .remove(0);
    // The images have 3x2 and 2x2 tiles of 32x32.
    assert!(row["images"] == 2 && row["channel_uses"] == 5 * 512 && row["qam"] == 4, "{row}");
    assert!(row["failed"] == 0.0 && row["overflowed"] == 0.0 && get_number(&row, "psnr_db") > 25.0, "{row}");
}

//! SSIM and PSNR against scikit-image.

use semcast::models::viewer_scores;

use crate::common::{Fixture, assert_close, open_device};

#[test]
fn ssim_and_psnr_match_scikit_image() {
    let (device, fixture) = (open_device(), Fixture::open("metrics"));
    for set in ["digits", "colour"] {
        let [sent, received] =
            ["sent", "received"].map(|role| fixture.upload_tensor(&device, &format!("{set}.{role}")));
        let (names, scores): (Vec<_>, Vec<_>) = viewer_scores(&received, &sent).into_iter().unzip();
        assert_eq!(names, ["psnr_db", "ssim"]);
        for (name, actual) in names.iter().zip(device.evaluate(&scores).unwrap()) {
            assert_close(name, &actual, &fixture.get_values(&format!("{set}.{name}")), 2e-5);
        }
    }
}

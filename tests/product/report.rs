//! `semcast report` and `semcast score`.

use std::fs;

use crate::cli::Workspace;
use crate::common::{load_test_digits, write_files};
use crate::user_data::encode_png_files;

#[test]
fn a_report_includes_external_results_and_escapes_html() {
    let workspace = Workspace::new();
    workspace.assert_success("train tiny.toml --cycles 3 --out run");
    let external_rows = r#"[{"receiver": "<script>alert(1)</script>", "snr_db": 0, "psnr_db": 21.125}, {"snr_db": 5, "accuracy": 0.5}]"#;
    fs::write(workspace.path("a&b.json"), format!("\u{feff}{external_rows}")).unwrap();
    fs::write(workspace.path("table.csv"), include_bytes!("../../docs/figures/fig5.csv")).unwrap();
    workspace.assert_success("report run a&b.json table.csv --out page");

    let page = fs::read_to_string(workspace.path("page/index.html")).unwrap();
    for fragment in [
        "&lt;script&gt;",
        "<h2>a&amp;b</h2>",
        "<td>21.12</td>",
        "PSNR (dB) over rayleigh",
        "Training: lambda",
        "kappa = 2",
        "<th>seconds</th>",
        "use the quick budget",
    ] {
        assert!(page.contains(fragment), "{fragment}");
    }
    assert!(!page.contains("<script") && page.split("src=\"").skip(1).all(|url| url.starts_with("data:image")));

    for (rows, cause) in [
        ("{}", "not an array"),
        ("[{\"psnr_db\": 3}]", "no number `snr_db`"),
        ("[{\"snr_db\": 0, \"accuracy\": 97}]", "from 0 to 1"),
    ] {
        fs::write(workspace.path("bad.json"), rows).unwrap();
        workspace.assert_failure("report bad.json --out page", 1, cause);
    }
    fs::write(workspace.path("index.html"), "mine").unwrap();
    workspace.assert_failure("report run --out .", 2, "was not written by semcast");
}

#[test]
fn score_agrees_with_eval_whether_images_are_matched_by_name_or_by_order() {
    let (workspace, digits) = (Workspace::new(), load_test_digits(30));
    write_files(workspace.root(), encode_png_files("sent", &digits));
    ["encode mnist sent --out s", "channel s --snr 2 --out r", "decode mnist r --out decoded"]
        .into_iter()
        .for_each(|line| _ = workspace.assert_success(line));
    let expected = workspace.run_for_json_rows("eval mnist --snr 2 --limit 30 --json").remove(0);
    for originals in ["sent", "mnist"] {
        let actual = workspace.run_for_json_rows(&format!("score {originals} decoded/viewer --snr 2 --json")).remove(0);
        for key in ["snr_db", "images", "psnr_db", "psnr_db_ci95", "ssim"] {
            assert!((actual[key].as_f64().unwrap() - expected[key].as_f64().unwrap()).abs() < 0.005, "{key}: {actual}");
        }
    }
    write_files(
        workspace.root(),
        [
            ("decoded/viewer/stray.png".into(), digits.to_photo(0).encode_png()),
            ("wide.png".into(), digits.to_photo(0).resize([28, 30]).encode_png()),
        ],
    );
    workspace.assert_failure("score sent decoded/viewer", 1, "stray.png: has no unique original");
    ["0/3", "stray"]
        .into_iter()
        .for_each(|name| fs::remove_file(workspace.path(format!("decoded/viewer/{name}.png"))).unwrap());
    workspace.assert_failure("score mnist decoded/viewer", 2, "have a gap");
    workspace.assert_failure("score sent/7/0.png wide.png", 1, "is 30x28, but its original is 28x28");
}

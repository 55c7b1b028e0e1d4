//! Figures of the first test images, as each scheme delivers them.

use serde_json::json;

use super::classical::ClassicalBaseline;
use super::figure::{Figure, RenderedFigure};
use crate::Result;
use crate::data::Images;
use crate::run::{Evaluation, Run, compute_image_scores};
use crate::study::{ImageGrid, ImageRow};
use crate::tensor::Device;

const IMAGE_COUNT: usize = 8;

/// Uses each cell's first seed, at `snr_db`.
pub fn render_examples(
    device: &Device,
    figure: &Figure,
    test_images: &Images,
    baseline: Option<&ClassicalBaseline>,
    snr_db: f64,
) -> Result<RenderedFigure> {
    let (sent, mut received) = (test_images.take_first(IMAGE_COUNT), Vec::new());
    for cell in &figure.cells {
        let (system, _) = Run::open(&Figure::get_first_experiment(cell).directory)?.load_system(device)?;
        let mut answers =
            Evaluation { device, system: &system, images: &sent, snrs: &[snr_db], seed: 0 }.compute_predictions()?;
        received.push((
            figure.list_label_parts(cell).join(", "),
            Images { pixels: answers.viewers.remove(0).1.remove(0), ..sent.clone() },
        ));
    }
    if let Some(baseline) = baseline {
        for link in baseline.list_links(Figure::get_first_experiment(&figure.cells[0]).config.link.bits)? {
            received.push((link.name.clone(), baseline.transmit_images(&sent, &link, snr_db)?));
        }
    }

    let (mut rows, mut table_rows) =
        (vec![ImageRow { label: "sent".into(), images: sent.clone(), captions: Vec::new() }], Vec::new());
    for (name, images) in received {
        let scores = compute_image_scores(device, &sent, &images)?;
        let get_score_pairs = || scores["psnr_db"].iter().zip(&scores["ssim"]);
        let to_table_row = |(image, (psnr, ssim))| json!({ "name": name, "image": image, "snr_db": snr_db, "psnr_db": psnr, "ssim": ssim });
        table_rows.extend(get_score_pairs().enumerate().map(to_table_row));
        let captions = get_score_pairs().map(|(psnr, ssim)| format!("{psnr:.1} / {ssim:.2}")).collect();
        rows.push(ImageRow { label: name.replace(", ", "\n"), images, captions });
    }
    let title =
        format!("{}\nTested at {snr_db} dB. Below each image: its PSNR in dB / its SSIM.", figure.format_heading());
    Ok(RenderedFigure { drawing: Box::new(ImageGrid { title, rows }), table_rows })
}

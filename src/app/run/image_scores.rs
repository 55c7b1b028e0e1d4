//! The PSNR and SSIM of 8-bit images of any size.

use indexmap::IndexMap;

use crate::Result;
use crate::data::{Images, Photo, measure_images};
use crate::models::SSIM_WINDOW_SIZE;
use crate::models::viewer_scores;
use crate::tensor::{DType, Device, Plan, Program, State};

/// Larger images are scored in patches.
const MAX_BATCHED_PIXELS: usize = 128 * 128;
/// A patch covers this many SSIM windows along each axis.
const PATCH_STRIDE: usize = 64;
const PATCH_SIZE: usize = PATCH_STRIDE + SSIM_WINDOW_SIZE - 1;
const PATCH_COUNT: usize = 16;

/// Each score's value for each image, by the score's name.
pub type ImageScores = IndexMap<&'static str, Vec<f32>>;

/// A viewer's scores for each of the `received` images.
pub fn compute_image_scores(device: &Device, sent: &Images, received: &Images) -> Result<ImageScores> {
    let mut scores = ImageScores::new();
    if sent.shape[0] * sent.shape[1] > MAX_BATCHED_PIXELS {
        let scorer = PhotoScorer::new(device)?;
        for index in 0..received.count() {
            scorer.append_scores(&sent.to_photo(index), &received.to_photo(index), &mut scores)?;
        }
        return Ok(scores);
    }
    let mut names = Vec::new();
    let values = measure_images(device, [sent, received], |[sent, received]| {
        let tensors;
        (names, tensors) = viewer_scores(&received.images, &sent.images).into_iter().unzip();
        tensors
    })?;
    scores.extend(names.into_iter().zip(values));
    Ok(scores)
}

/// Scores an image in patches of one size, so that one plan and a fixed amount of device memory serve every image.
pub struct PhotoScorer {
    patches: [State; 2],
    ssim_maps: State,
    plan: Plan,
}

impl PhotoScorer {
    pub fn new(device: &Device) -> Result<Self> {
        let allocate = || device.zeros(&[PATCH_COUNT, PATCH_SIZE, PATCH_SIZE, 1], DType::F32);
        let (patches, mut program) = ([allocate()?, allocate()?], Program::default());
        let ssim_maps = program.keep(device, &patches[0].ssim_map(&patches[1]))?;
        Ok(Self { patches, ssim_maps, plan: device.compile(&program)? })
    }

    /// An image that is narrower than SSIM's window has only a PSNR.
    pub fn append_scores(&self, sent: &Photo, received: &Photo, scores: &mut ImageScores) -> Result<()> {
        let square = |(a, b): (&u8, &u8)| u64::from(a.abs_diff(*b)).pow(2);
        let squared_error: u64 = sent.pixels.iter().zip(&received.pixels).map(square).sum();
        // 1e-10 is the MSE floor that `viewer_scores` uses.
        let psnr_db = -10.0 * (squared_error as f64 / (255.0 * 255.0 * sent.pixels.len() as f64) + 1e-10).log10();
        scores.entry("psnr_db").or_default().push(psnr_db as f32);
        if sent.shape[0].min(sent.shape[1]) >= SSIM_WINDOW_SIZE {
            scores.entry("ssim").or_default().push(self.compute_ssim([received, sent])? as f32);
        }
        Ok(())
    }

    fn compute_ssim(&self, photos: [&Photo; 2]) -> Result<f64> {
        let [height, width, channels] = photos[0].shape;
        let [row_count, column_count] = [height, width].map(|length| length + 1 - SSIM_WINDOW_SIZE);
        let corners = (0..row_count)
            .step_by(PATCH_STRIDE)
            .flat_map(|top| (0..column_count).step_by(PATCH_STRIDE).map(move |left| (top, left)));
        let origins =
            Vec::from_iter(corners.flat_map(|(top, left)| (0..channels).map(move |channel| (top, left, channel))));
        let mut sum = 0.0;
        for origins in origins.chunks(PATCH_COUNT) {
            for (state, photo) in self.patches.iter().zip(photos) {
                let mut values = vec![0.0; state.elements()];
                for (patch, &(top, left, channel)) in values.chunks_mut(PATCH_SIZE * PATCH_SIZE).zip(origins) {
                    for (row, y) in patch.chunks_mut(PATCH_SIZE).zip(top..height) {
                        let levels = photo.pixels[(y * width + left) * channels + channel..].iter().step_by(channels);
                        row.iter_mut().zip(levels).for_each(|(value, &level)| *value = f32::from(level) / 255.0);
                    }
                }
                state.write(&values);
            }
            self.plan.run();
            let maps: Vec<f32> = self.ssim_maps.read()?;
            // Windows that extend past the image are excluded.
            for (map, &(top, left, _)) in maps.chunks(PATCH_STRIDE * PATCH_STRIDE).zip(origins) {
                let rows = map.chunks(PATCH_STRIDE).take(row_count - top);
                sum += rows.flat_map(|row| row.iter().take(column_count - left)).copied().map(f64::from).sum::<f64>();
            }
        }
        Ok(sum / (row_count * column_count * channels) as f64)
    }
}

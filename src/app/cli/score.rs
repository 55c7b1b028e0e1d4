//! `semcast score`

use std::path::PathBuf;

use serde_json::json;

use super::device_setup::open_device;
use super::output::{print_json, print_line, print_notice};
use super::results;
use super::snr::{SnrList, parse_snr_list};
use super::table::{format_table, row};
use crate::data::{PixelRange, require_range_used};
use crate::run::{Metric, Score, load_decoders_training_images};
use crate::study::{ImageSource, score_images};
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  semcast score cat.jpg received/viewer/cat.png
  semcast score mnist at-0dB.npy at-5dB.npy --snr 0,5 --bits 128 --json > mine.json")]
pub struct Arguments {
    /// An image, a directory of images, or a data set such as `mnist`, whose test images are used in order
    originals: PathBuf,
    /// The received images. Files are matched to the originals by name, and anything else by order
    #[arg(required = true)]
    received: Vec<PathBuf>,
    /// The pixel value of white in the images, or of black and white, if it cannot be inferred
    #[arg(long, value_name = "WHITE | BLACK:WHITE", allow_hyphen_values = true)]
    range: Option<PixelRange>,
    /// The SNR of each of RECEIVED in dB, which `semcast report` needs
    #[arg(long, value_name = "LIST | LO:HI:STEP", requires = "json", allow_hyphen_values = true, value_parser = parse_snr_list)]
    snr: Option<SnrList>,
    /// The channel name to record in the JSON rows
    #[arg(long, value_name = "NAME", default_value = "awgn", requires = "json")]
    channel: String,
    /// The bits per image to record in the JSON rows
    #[arg(long, value_name = "B", requires = "json")]
    bits: Option<u64>,
    /// Print JSON rows in the format of `eval --json`
    #[arg(long)]
    json: bool,
}

pub fn run(
    Arguments { originals, received, range, snr, channel, bits, json }: Arguments,
    device: Option<&str>,
) -> Result<()> {
    let snrs = snr.map(|list| list.0);
    if let Some(snrs) = snrs.as_ref().filter(|snrs| snrs.len() != received.len()) {
        return Err(Error::Setting(format!(
            "--snr has {} SNRs for {} sets of received images; expected one SNR per set",
            snrs.len(),
            received.len()
        )));
    }
    let originals = ImageSource::open(&originals, range)?;
    let sources: Vec<_> = received.iter().map(|path| ImageSource::open(path, range)).collect::<Result<_>>()?;
    require_range_used(
        range,
        &Vec::from_iter(sources.iter().chain([&originals]).flat_map(|source| source.ranges.clone())),
    )?;

    let device = open_device(device)?;
    let [psnr, ssim] = ["psnr_db", "ssim"].map(|name| Metric::from_name(name).format_heading());
    let (mut rows, mut table_rows) = (Vec::new(), vec![row!["received", "images", psnr, ssim]]);
    for (index, (path, source)) in received.iter().zip(&sources).enumerate() {
        let mut training_images = load_decoders_training_images(source.list_files().into_iter(), print_notice)?;
        training_images.merge(&originals.training_images);
        let ((scores, scored_count), received_count) =
            (score_images(&device, &originals, source, &training_images)?, source.count());
        if scored_count == 0 {
            return Err(Error::file(
                path,
                format!("has nothing to score: all {received_count} of its originals are training images"),
            ));
        }
        if received_count < originals.count() {
            print_notice(format_args!(
                "{} has {received_count} of the {} originals, and only those are scored.",
                path.display(),
                originals.count()
            ));
        }
        if let excluded_count @ 1.. = received_count - scored_count {
            print_notice(format_args!(
                "Excluded {excluded_count} images of {}, because they are training images.",
                path.display()
            ));
        }
        let (snr_db, channel_uses) = (snrs.as_ref().map(|snrs| snrs[index]), bits.map(|bits| bits / 2));
        let mut row = json!({
            "receiver": "viewer", "task": "reconstruct", "channel": channel, "snr_db": snr_db,
            "bits": bits, "channel_uses": channel_uses, "images": scored_count,
        });
        scores.iter().flat_map(Score::to_fields).for_each(|(key, value)| row[key] = value);
        rows.push(row);
        table_rows.push(
            [row![path.display(), scored_count], scores.iter().map(|score| results::format_score(score).1).collect()]
                .concat(),
        );
    }
    if json { print_json(&rows) } else { print_line(format_table(&table_rows, 1)) }
}

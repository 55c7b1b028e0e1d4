//! `semcast demo`

use std::path::PathBuf;

use super::device_setup::open_device;
use super::output::{find_unused_path, print_line};
use crate::data::Images;
use crate::radio::ChannelKind;
use crate::run::{BUILT_IN_RUN, Evaluation, Run, Split};
use crate::study::{ImageGrid, ImageRow, require_image_output};
use crate::{Error, Result};

const IMAGE_COUNT: usize = 10;
const CHANNELS: [ChannelKind; 3] = [ChannelKind::Awgn, ChannelKind::Rician, ChannelKind::Rayleigh];
const SNRS: [f64; 3] = [10.0, 0.0, -5.0];

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  semcast demo\n  semcast demo runs/photos --out photos.png")]
pub struct Arguments {
    /// The run directory, or `mnist` for the built-in model
    #[arg(default_value = BUILT_IN_RUN)]
    run: PathBuf,
    /// Another data set, in any format that `train` accepts [default: the run's data set]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The .png or .svg file to write [default: a new file under runs/]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(arguments: Arguments, device: Option<&str>) -> Result<()> {
    let (run, output_path) =
        (Run::open(&arguments.run)?, arguments.out.unwrap_or_else(|| find_unused_path("demo", ".png")));
    require_image_output(&output_path)?;
    let (images, device) =
        (run.load_split(Split::Test, arguments.data.as_deref())?.take_first(IMAGE_COUNT), open_device(device)?);
    let (mut system, _) = run.load_system(&device)?;

    let classifier = system.receivers.iter().find(|receiver| receiver.kind == crate::models::TaskKind::Classify);
    let class_names = classifier.map(|receiver| run.read_class_names(&receiver.name)).transpose()?.unwrap_or_default();
    let format_label =
        |label: usize| class_names.get(label).map_or(label.to_string(), |name| name.chars().take(11).collect());
    let mut rows = vec![ImageRow { label: "sent".into(), images: images.clone(), captions: Vec::new() }];
    for kind in CHANNELS {
        system.receivers.iter_mut().for_each(|receiver| receiver.channel.kind = kind);
        let received = Evaluation { device: &device, system: &system, images: &images, snrs: &SNRS, seed: 0 }
            .compute_predictions()?;
        for (snr_index, snr_db) in SNRS.into_iter().enumerate() {
            let describe_missing_viewer = || Error::Setting("this run has no viewer, and so no images to show".into());
            let (pixels, labels) = (
                received.viewers.first().ok_or_else(describe_missing_viewer)?.1[snr_index].clone(),
                received.labels.first(),
            );
            let captions =
                labels.iter().flat_map(|by_snr| &by_snr[snr_index]).map(|&label| format_label(label)).collect();
            rows.push(ImageRow {
                label: format!("{kind}\n{snr_db} dB"),
                images: Images { pixels, ..images.clone() },
                captions,
            });
        }
    }
    let title_suffix = if rows[1].captions.is_empty() { "" } else { ", and the classifier's answers" };
    ImageGrid { title: format!("{} bits per image: the viewer's output{title_suffix}", run.config.link.bits), rows }
        .save(&output_path)?;
    print_line(format_args!("Picture: {}", output_path.display()))
}

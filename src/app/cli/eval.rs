//! `semcast eval`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::black_box;
use super::device_setup::open_device;
use super::output::{print_json, print_line, print_notice};
use super::progress::load_with_progress;
use super::results::{format_summary, remove_classifiers, warn_if_unfinished};
use super::snr::{SnrList, parse_snr_list};
use crate::Result;
use crate::data::PixelRange;
use crate::radio::ChannelKind;
use crate::run::{EvalSettings, Run, Split};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  semcast eval mnist\n  semcast eval runs/mnist --snr -6:18:2 --channel rayleigh")]
pub struct Arguments {
    /// The run directory, or `mnist` for the built-in model
    run: PathBuf,
    /// SNRs in dB [default: -5 to 20 in steps of 5, and the training SNRs]
    #[arg(long, value_name = "LIST | LO:HI:STEP", allow_hyphen_values = true, value_parser = parse_snr_list)]
    snr: Option<SnrList>,
    /// Evaluate every receiver over this channel [default: each receiver's training channel]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    channel: Option<ChannelKind>,
    #[command(flatten)]
    black_box: black_box::Arguments,
    /// Another data set, in any format that `train` accepts [default: the run's data set]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The pixel value of white in that data set, or of black and white, if it cannot be inferred
    #[arg(long, value_name = "WHITE | BLACK:WHITE", requires = "data", allow_hyphen_values = true)]
    range: Option<PixelRange>,
    /// The split to evaluate
    #[arg(long, default_value = "test")]
    split: Split,
    /// Evaluate only the first N images
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// The random seed of the noise and the fading
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    /// Print a JSON array with one row per receiver and SNR
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments, device: Option<&str>) -> Result<()> {
    let Arguments { run, snr, channel, black_box, data, range, split, limit, seed, json } = arguments;
    let (mut run, snr) = (Run::open(&run)?, snr.map(|list| list.0).unwrap_or_default());
    let program =
        black_box.start_program(run.config.receivers.values().map(|receiver| channel.unwrap_or(receiver.channel)))?;
    let data = load_with_progress(|progress| run.load_data_with(data.as_deref(), range, progress))?;
    let measure = EvalSettings { snr, channel, split, limit };
    let images = measure.select_images(&data)?;
    if let Some(tiled_images) = &images.tiled_images {
        let tile_count: usize = tiled_images.iter().map(|(image, _)| images.count_tiles(image)).sum();
        print_notice(format_args!(
            "Sending {} whole images in {tile_count} tiles. --limit sends fewer.",
            images.count()
        ));
    }
    if data.shape.classes == 0 {
        remove_classifiers(&mut run.config)?;
    }
    let device = open_device(device)?;
    let (mut system, cycles) = run.load_system(&device)?;
    warn_if_unfinished(&run, cycles);
    system.black_box.connect(program);

    let rows = measure.compute_rows(&device, &mut system, &images, seed)?;
    if json { print_json(&rows) } else { print_line(format_summary(&run, &system, split, &rows)) }
}

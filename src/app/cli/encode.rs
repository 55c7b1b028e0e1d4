//! `semcast encode`

use std::path::PathBuf;

use super::device_setup::open_device;
use super::output::{print_line, print_notice};
use super::progress::{create_progress_bar, set_progress};
use super::results;
use crate::Result;
use crate::data::PixelRange;
use crate::run::Run;
use crate::signal::{Destination, encode_with_reader, list_input_files};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  semcast encode runs/photos cat.jpg --out sent.sigmf-meta
  semcast encode mnist digits/ --out sent.bits")]
pub struct Arguments {
    /// The run directory, or `mnist` for the built-in model
    run: PathBuf,
    /// PNG, JPEG, WebP, BMP or TIFF files of any size, or directories of them
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// The pixel value of white in the images, or of black and white, if it cannot be inferred
    #[arg(long, value_name = "WHITE | BLACK:WHITE", allow_hyphen_values = true)]
    range: Option<PixelRange>,
    /// NAME.sigmf-meta for a SigMF recording of the symbols, or NAME.bits for packed bits
    #[arg(long, value_name = "SIGNAL")]
    out: PathBuf,
}

pub fn run(arguments: Arguments, device: Option<&str>) -> Result<()> {
    let (run, destination) = (Run::open(&arguments.run)?, Destination::new(&arguments.out)?);
    let files = list_input_files(&arguments.images, print_notice)?;
    let reader = run.create_photo_reader(&Vec::from_iter(files.iter().map(|(path, _)| path)), arguments.range)?;
    let device = open_device(device)?;
    let (system, cycles) = run.load_system(&device)?;
    results::warn_if_unfinished(&run, cycles);

    let bar = create_progress_bar(0).with_message("tiles");
    let on_progress = |completed, total| set_progress(&bar, completed, total);
    let manifest = encode_with_reader(&device, &system, &files, &reader, &destination, on_progress)?;
    drop(bar);
    let (tile @ [height, width, channels], link) = (system.data.image, &system.settings.link);
    let tile_count: usize = manifest.images.iter().map(|image| image.count_blocks(tile)).sum();
    let kind = if channels == 1 { "grey" } else { "colour" };
    print_line(format_args!(
        "Images: {}, in {tile_count} {kind} tiles of {width}x{height}\nBits: {}, in {} channel uses\nSignal: {}",
        files.len(),
        tile_count * link.bits,
        tile_count * link.count_channel_uses(),
        destination.get_primary_path().display()
    ))
}

//! `semcast data`

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressStyle};

use super::output::{print_line, print_notice};
use super::progress::load_with_progress;
use super::table::{format_table, row};
use crate::Result;
use crate::data::{DataName, DataSettings, DataShape, LoadOptions, PixelRange};
use crate::run::{Download, load_data};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Download a data set into the cache directory, which SEMCAST_CACHE overrides, and print its path
    #[command(after_help = "Example:\n  semcast data fetch cifar10")]
    Fetch {
        /// The data set
        name: DataName,
        /// Download from this mirror [default: the data set's home page]
        #[arg(long)]
        url: Option<String>,
        /// The checksum of the mirror's file, if it was repackaged [default: that of the official file]
        #[arg(long, requires = "url")]
        sha256: Option<String>,
    },
    /// Read a data set as `train` does, and print a summary
    #[command(after_help = "Example:\n  semcast data show my-photos")]
    Show {
        /// The data set, as for `train --data`
        path: PathBuf,
        /// The pixel value of white, or of black and white, if it cannot be inferred
        #[arg(long, value_name = "WHITE | BLACK:WHITE", allow_hyphen_values = true)]
        range: Option<PixelRange>,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Fetch { name, url, sha256 } => fetch_data_set(name, url, sha256),
        Command::Show { path, range } => show_data_set(&DataSettings { range, ..DataSettings::from_path(Some(path)) }),
    }
}

fn show_data_set(settings: &DataSettings) -> Result<()> {
    let data = load_with_progress(|progress| load_data(settings, &LoadOptions { progress, ..LoadOptions::default() }))?;
    let DataShape { image: [height, width, channels], classes } = data.shape;
    let splits =
        [("training", Some(&*data.train)), ("validation", data.validation.as_ref()), ("test", Some(&data.test))];
    let mut rows = vec![row!["class"], row!["all"]];
    rows.extend((0..classes).map(|label| row![data.class_names.get(label).unwrap_or(&label.to_string())]));
    for (name, images) in splits.into_iter().filter_map(|(name, images)| Some((name, images?))) {
        let mut counts = vec![0; classes.max(1)];
        images.labels.iter().for_each(|&label| counts[label as usize] += 1);
        rows.iter_mut()
            .zip([row![name, images.count()], Vec::from_iter(counts.iter().map(usize::to_string))].concat())
            .for_each(|(row, cell)| row.push(cell));
    }
    let labelling = if classes == 0 { "without labels".into() } else { format!("in {classes} classes") };
    print_line(format_args!(
        "{} images of {width}x{height}, {labelling}\n\n{}",
        if channels == 1 { "Grey" } else { "Colour" },
        format_table(&rows, 1)
    ))
}

fn fetch_data_set(name: DataName, url: Option<String>, sha256: Option<String>) -> Result<()> {
    let official = match name {
        DataName::Mnist if url.is_some() => {
            return Err(crate::Error::Setting("--url has no effect for MNIST, which is built in".into()));
        }
        DataName::Mnist => {
            print_notice("MNIST is built in, so there is nothing to fetch.");
            return Ok(());
        }
        DataName::Cifar10 => Download::cifar10()?,
    };
    let download = Download { url: url.unwrap_or(official.url), sha256: sha256.unwrap_or(official.sha256), ..official };
    if !download.is_cached() {
        print_notice(format_args!("Downloading {}", download.url));
        let style = ProgressStyle::with_template("{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        download.fetch(|received_bytes, total_bytes| {
            bar.set_length(total_bytes.unwrap_or(received_bytes));
            bar.set_position(received_bytes);
        })?;
    }
    print_line(download.path.display())
}

//! `semcast report`

use std::path::{Path, PathBuf};

use super::device_setup::open_device;
use super::output::{find_unused_path, print_line, print_notice};
use crate::run::Run;
use crate::study::report::{Source, compare_sources, resolve_page_path, save_page};
use crate::tensor::Device;
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  semcast report runs/mnist runs/fading
  semcast report docs/figures/fig5.csv mine.json --out comparison")]
pub struct Arguments {
    /// Runs; sweep directories or tables; or results in the format of `eval --json`, which are labelled by file name
    #[arg(required = true, value_name = "RUN_OR_RESULTS")]
    sources: Vec<PathBuf>,
    /// The directory for index.html, or a file name that ends in .html [default: a new directory under runs/]
    #[arg(long, value_name = "DIRECTORY")]
    out: Option<PathBuf>,
}

pub fn run(Arguments { sources: paths, out }: Arguments, device_selector: Option<&str>) -> Result<()> {
    if device_selector.is_some() && !paths.iter().any(|path| Run::has_config(path) || Run::is_built_in(path)) {
        return Err(Error::Setting(
            "--device has no effect here: `report` uses a device only to evaluate a run".into(),
        ));
    }
    let (page_path, mut device) =
        (resolve_page_path(&out.unwrap_or_else(|| find_unused_path("report", "")))?, None::<Device>);
    let mut get_device = || {
        device
            .clone()
            .map_or_else(|| open_device(device_selector), Ok)
            .inspect(|new_device| device = Some(new_device.clone()))
    };
    let get_short_name = |path: &Path| {
        if path.is_file() { path.file_stem() } else { path.file_name() }.map(|name| name.to_string_lossy().into_owned())
    };
    let mut sources = Vec::new();
    for path in indexmap::IndexSet::<_>::from_iter(&paths) {
        let is_unique =
            |name: &String| paths.iter().all(|other| other == path || get_short_name(other).as_ref() != Some(name));
        let source = Source::open(
            path,
            get_short_name(path).filter(is_unique).unwrap_or_else(|| path.display().to_string()),
            &mut get_device,
        )?;
        source.notes.iter().for_each(|note| print_notice(format_args!("{}: {note}", path.display())));
        sources.push(source);
    }
    save_page(&page_path, "semcast report", &compare_sources(&sources)?)?;
    print_line(format_args!("Report: {}", page_path.display()))
}

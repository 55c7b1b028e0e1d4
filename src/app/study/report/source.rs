//! The inputs of a report: a run, a sweep, or results in a file.

use std::path::Path;

use indexmap::IndexMap;

use crate::error::InFile;
use crate::run::{EvalSettings, Run};
use crate::study::curve_table::read_curves;
use crate::study::points::{Curves, Point, parse_points, read_points};
use crate::study::sweep::TABLE_NAME;
use crate::tensor::Device;
use crate::{Error, Result};

/// One input of a report.
pub struct Source {
    pub(super) name: String,
    pub(super) curves: Curves,
    pub(super) run: Option<Run>,
    /// The notes that the page shows for this source.
    pub notes: Vec<String>,
}

impl Source {
    /// Opens a run directory, a sweep's directory or table, or JSON in the format of `eval --json`. A run without saved
    /// results is evaluated on the device from `open_device`; if that fails, a note gives the reason.
    pub fn open(path: &Path, name: String, open_device: &mut dyn FnMut() -> Result<Device>) -> Result<Self> {
        let mut source = Self { name: name.clone(), curves: IndexMap::new(), run: None, notes: Vec::new() };
        let table =
            if path.is_dir() && path.join(TABLE_NAME).exists() { path.join(TABLE_NAME) } else { path.to_owned() };
        if table.is_file()
            && table
                .extension()
                .is_some_and(|extension| ["csv", "tsv"].iter().any(|expected| extension.eq_ignore_ascii_case(expected)))
        {
            let with_default_name = |(curve_name, points): (String, _)| {
                (if curve_name.is_empty() { name.clone() } else { curve_name }, points)
            };
            let (curves, budget) = read_curves(&table)?;
            source.curves = curves.into_iter().map(with_default_name).collect();
            source.notes.extend(budget.map(|budget| format!("Its curves use the {budget} budget.")));
        } else if path.is_file() {
            source.curves.insert(name, read_points(path)?);
        } else if path.join("index.html").exists() && Run::open(path).is_err() {
            return Err(Error::file(path, "already holds a report; give one of its tables, such as fig5.csv"));
        } else {
            let run = Run::open(path)?;
            let (completed, total) = (run.read_saved_cycle_count().unwrap_or(0), run.config.train.cycles);
            source.notes.extend(
                (completed < total)
                    .then(|| format!("It is not finished: its model has completed {completed} of {total} cycles.")),
            );
            match if run.results_path().exists() {
                read_points(&run.results_path())
            } else {
                open_device().and_then(|device| evaluate_run(&device, &run))
            } {
                Ok(points) => _ = source.curves.insert(name, points),
                Err(error) => source.notes.push(format!("It has no results against SNR: {error}.")),
            }
            source.run = Some(run);
        }
        Ok(source)
    }
}

fn evaluate_run(device: &Device, run: &Run) -> Result<Vec<Point>> {
    let (measure, (mut system, _)) = (EvalSettings::default(), run.load_system(device)?);
    let rows = measure.compute_rows(device, &mut system, &measure.select_images(&run.load_data(None)?)?, 0)?;
    parse_points(&serde_json::json!(rows)).in_file(&run.directory)
}

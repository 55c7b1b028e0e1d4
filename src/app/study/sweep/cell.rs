//! The cells of a sweep, and the state of their experiments on disk.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::Experiment;
use crate::run::{Run, read_text, rename_file};
use crate::study::points::{Point, average_over_seeds, read_points};
use crate::{Error, Result};

/// One case at one point of the grid.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Cell {
    /// The case's name. Empty if the sweep has no cases.
    pub name: String,
    /// The grid point, by grid key.
    pub values: IndexMap<String, toml::Value>,
    /// One experiment per seed, or the error message if the cell's settings are invalid.
    pub experiments: Result<Vec<Experiment>, String>,
}

impl Cell {
    /// Formats the cell's name and grid point for messages.
    pub fn format_label(&self) -> String {
        let values = self.values.iter().map(|(key, value)| format!("{key}={}", format_unquoted(value)));
        Vec::from_iter([self.name.clone()].into_iter().filter(|name| !name.is_empty()).chain(values)).join(", ")
    }

    /// Iterates over the finished experiments.
    pub fn iterate_finished(&self) -> impl Iterator<Item = &Experiment> {
        self.experiments.iter().flatten().filter(|experiment| experiment.get_results_path().exists())
    }

    /// Loads the results, averaged over the finished seeds.
    pub(in crate::app::study) fn load_points(&self) -> Result<Vec<Point>> {
        let by_seed: Vec<_> = self
            .iterate_finished()
            .map(|experiment| read_points(&experiment.get_results_path()))
            .collect::<Result<_>>()?;
        match self.iterate_finished().zip(&by_seed).find(|(_, points)| points.len() != by_seed[0].len()) {
            Some((experiment, _)) => Err(Error::file(
                &experiment.get_results_path(),
                "has a different number of rows than another seed's results; delete it",
            )),
            None => Ok(average_over_seeds(&by_seed)),
        }
    }

    /// Builds a table row from the cell's name and grid point, `fields`, and the names of its finished runs.
    pub(in crate::app::study) fn to_table_row(&self, fields: &impl serde::Serialize) -> Value {
        let mut row = Map::from_iter((!self.name.is_empty()).then(|| ("name".into(), json!(self.name))));
        let get_column_name =
            |key: &String| if key == "channel" || key == "snr" { format!("trained_{key}") } else { key.clone() };
        row.extend(self.values.iter().map(|(key, value)| (get_column_name(key), json!(value))));
        row.extend(json!(fields).as_object().cloned().unwrap_or_default());
        let runs = self
            .iterate_finished()
            .map(|experiment| experiment.directory.file_name().unwrap_or_default().to_string_lossy());
        row.insert("runs".into(), Vec::from_iter(runs).join(" ").into());
        row.into()
    }
}

/// Formats a value for display, without the quotes of a string.
pub fn format_unquoted(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Builds the rows of the tidy table of `cells`: one for each cell, receiver, SNR and metric.
pub(crate) fn build_table_rows(cells: &[Cell]) -> Result<Vec<Value>> {
    let build_cell_rows =
        |cell: &Cell| Ok(cell.load_points()?.iter().map(|point| cell.to_table_row(point)).collect::<Vec<_>>());
    cells.iter().map(build_cell_rows).collect::<Result<Vec<_>>>().map(|rows| rows.concat())
}

/// Lists the unfinished experiments of `cells`, grouped by run, so that two evaluations of one run do not both train
/// it.
pub fn list_unfinished_runs<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Vec<Vec<&'a Experiment>> {
    let mut by_run = IndexMap::<_, IndexMap<_, _>>::new();
    for experiment in cells
        .into_iter()
        .flat_map(|cell| cell.experiments.iter().flatten())
        .filter(|experiment| !experiment.get_results_path().exists())
    {
        by_run.entry(&experiment.directory).or_default().insert(experiment.get_results_path(), experiment);
    }
    by_run.into_values().map(|experiments| experiments.into_values().collect()).collect()
}

/// Fails if the training images at a data path have changed since a run was trained. If only the evaluated images
/// have changed, renames the outdated results, so that they are evaluated again.
pub(crate) fn require_same_data<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Result<()> {
    let mut states = IndexMap::new();
    let experiments = cells.into_iter().flat_map(|cell| cell.experiments.iter().flatten());
    // Data that no longer exists cannot be compared.
    for experiment in experiments.filter(|experiment| experiment.config.data.path.as_deref().is_some_and(Path::exists))
    {
        let Ok(run) = Run::open(&experiment.directory) else { continue };
        let Ok(expected_fingerprint) = run.read_fingerprint() else { continue };
        let key = format!("{:?}", (&run.config.data, &run.config.from, expected_fingerprint, &experiment.eval));
        if !states.contains_key(&key) {
            let data = run.load_data(None)?;
            let digest = experiment.eval.select_images(&data).map(|images| images.compute_digest()).unwrap_or_default();
            states.insert(key.clone(), (data.train.compute_fingerprint(), digest));
        }
        let ((fingerprint, digest), results_path) = (&states[&key], experiment.get_results_path());
        if *fingerprint != expected_fingerprint {
            return Err(Error::file(
                &run.directory,
                "was trained on other data than its path now holds; choose another --out",
            ));
        }
        if results_path.exists() && read_text(&experiment.get_digest_path()).ok().as_ref() != Some(digest) {
            rename_file(&results_path, &results_path.with_extension("outdated"))?;
        }
    }
    Ok(())
}

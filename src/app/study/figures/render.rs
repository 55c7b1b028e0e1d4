//! Renders a figure from its finished runs.

use std::path::Path;

use super::classical::ClassicalBaseline;
use super::figure::{Figure, FigureKind, RenderedFigure};
use super::{curves, examples, training};
use crate::error::InFile;
use crate::run::Run;
use crate::study::report::Section;
use crate::study::save_csv;
use crate::tensor::Device;
use crate::{Error, Result};

impl Figure {
    /// Writes the figure's files to `directory`, and returns its section of the report. Its runs must be finished.
    pub(crate) fn render(&self, device: &Device, directory: &Path) -> Result<Section> {
        if let Some(cell) =
            self.cells.iter().find(|cell| cell.iterate_finished().count() < self.budget.get_seed_count())
        {
            return Err(Error::Program(format!("a run of {} is not finished", cell.format_label())));
        }
        let data = self.load_data()?;
        let baseline = ClassicalBaseline::new(device, self, &data);
        let RenderedFigure { drawing, mut table_rows } = match self.layout.kind {
            FigureKind::Snr => curves::plot_against_snr(self, &baseline, directory)?,
            FigureKind::Cbr => curves::plot_against_cbr(self)?,
            FigureKind::Training { ref quantities, columns } => {
                training::plot_training(self, quantities, columns, data.train.count())?
            }
            FigureKind::Examples { snr_db, hevc } => {
                examples::render_examples(device, self, &data.test, hevc.then_some(&baseline), snr_db)?
            }
        };
        table_rows.iter_mut().for_each(|row| row["budget"] = self.budget.to_string().into());
        let [png, svg, csv] = self.list_file_names().map(|name| directory.join(name));
        drawing.save(&png).and(drawing.save(&svg)).and(save_csv(&csv, &table_rows))?;

        let mut section = Section::new(self.format_title());
        section.add_drawing(&*drawing).in_file(&svg)?;
        section.add_table("Results", &table_rows);
        let runs = self.cells.iter().flat_map(|cell| {
            cell.iterate_finished().map(|experiment| Ok((cell.format_label(), Run::open(&experiment.directory)?)))
        });
        section.add_runs(&runs.collect::<Result<Vec<_>>>()?);
        Ok(section)
    }
}

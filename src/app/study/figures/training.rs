//! Figures of the quantities that runs log during training.

use serde_json::{Value, json};

use super::figure::{Figure, Quantity, RenderedFigure};
use crate::Result;
use crate::run::Run;
use crate::study::history::History;
use crate::study::panels::Panels;
use crate::study::{Axis, Plot, Series, Style};

/// The x axis counts epochs over the `image_count` training images, so that recipes with different cycles are
/// comparable.
pub fn plot_training(
    figure: &Figure,
    quantities: &[Quantity],
    column_count: usize,
    image_count: usize,
) -> Result<RenderedFigure> {
    let (mut plots, mut table_rows) = (Vec::new(), Vec::new());
    for (heading, cells) in figure.group_cells_by_row() {
        let create_plot = |quantity: &Quantity| {
            let y_axis = Axis { logarithmic: quantity.logarithmic, ..Axis::linear(&quantity.axis) };
            Plot { title: heading.clone(), axes: [Axis::linear("epochs"), y_axis], series: Vec::new() }
        };
        let mut row: Vec<_> = quantities.iter().map(create_plot).collect();
        for cell in cells {
            let runs: Vec<_> =
                cell.iterate_finished().map(|experiment| Run::open(&experiment.directory)).collect::<Result<_>>()?;
            let (history, config) = (History::load(&runs)?, &runs[0].config);
            let epochs_per_cycle = ((config.train.kappa + 1) * config.train.batch) as f64 / image_count as f64;
            for (quantity, plot) in quantities.iter().zip(&mut row) {
                let names: Vec<_> = config
                    .receivers
                    .iter()
                    .filter(|(_, receiver)| Some(receiver.task) == quantity.task)
                    .map(|(name, _)| name)
                    .collect();
                let get_value = |record: &Value| match &record[&quantity.logged] {
                    Value::Object(by_receiver) => Some(
                        names.iter().map(|&name| by_receiver.get(name)?.as_f64()).sum::<Option<f64>>()?
                            / names.len() as f64,
                    ),
                    value => value.as_f64(),
                };
                let values: Vec<_> = history
                    .compute_series(get_value)
                    .into_iter()
                    .map(|[cycle, mean, ci95]| [cycle * epochs_per_cycle, mean, ci95])
                    .collect();
                let to_table_row = |&[epoch, mean, ci95]: &[f64; 3]| {
                    let (epoch, mean, ci95) = (epoch as f32, mean as f32, (runs.len() > 1).then_some(ci95 as f32));
                    cell.to_table_row(&json!({ "quantity": quantity.axis, "epoch": epoch, "mean": mean, "ci95": ci95 }))
                };
                table_rows.extend(values.iter().map(to_table_row));
                plot.series.extend(
                    (!values.is_empty()).then(|| {
                        Series::with_intervals(&figure.list_label_parts(cell).join(", "), Style::Line, values)
                    }),
                );
            }
        }
        plots.extend(row);
    }
    Ok(RenderedFigure { drawing: Box::new(Panels::new(figure.format_heading(), plots, column_count)), table_rows })
}

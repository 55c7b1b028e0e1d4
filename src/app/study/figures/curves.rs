//! Figures of PSNR, SSIM and accuracy: against SNR, and against the bandwidth ratio.

use std::path::Path;

use serde_json::Value;

use super::classical::ClassicalBaseline;
use super::figure::{Figure, RenderedFigure};
use crate::Result;
use crate::run::Metric;
use crate::study::panels::Panels;
use crate::study::points::{Point, SNR_AXIS_LABEL, build_curve, create_metric_axis};
use crate::study::sweep::{self, Cell};
use crate::study::{Axis, Plot, Style};

type Curve = (String, Style, Vec<Point>);

/// Draws one row of plots for each point of the grid.
pub fn plot_against_snr(figure: &Figure, baseline: &ClassicalBaseline, directory: &Path) -> Result<RenderedFigure> {
    let (mut plots, mut table_rows) = (Vec::new(), sweep::build_table_rows(&figure.cells)?);
    for (heading, cells) in figure.group_cells_by_row() {
        let to_curve = |cell: &&Cell| Ok((cell.name.clone(), Style::Marked, cell.load_points()?));
        let mut curves: Vec<Curve> = cells.iter().map(to_curve).collect::<Result<_>>()?;
        let experiment = Figure::get_first_experiment(cells[0]);
        for link in baseline.list_links(experiment.config.link.bits)? {
            let points = baseline.measure_points(
                &link,
                experiment.config.receivers[0].channel,
                &experiment.eval.snr,
                directory,
            )?;
            let cell = Cell { name: link.name.clone(), values: cells[0].values.clone(), experiments: Ok(Vec::new()) };
            table_rows.extend(points.iter().map(|point| cell.to_table_row(point)));
            curves.push((link.name, Style::Dashed, points));
        }
        plots.extend(build_plot_row(&heading, &curves, &Axis::linear(SNR_AXIS_LABEL), |point| point.snr_db));
    }
    Ok(assemble_figure(figure, plots, table_rows))
}

/// Draws one curve for each case and SNR.
pub fn plot_against_cbr(figure: &Figure) -> Result<RenderedFigure> {
    let (mut curves, first_name) = (Vec::<Curve>::new(), &figure.cells[0].name);
    for cell in &figure.cells {
        for point in cell.load_points()? {
            let name = format!("{}, {} dB", cell.name, point.snr_db);
            match curves.iter_mut().find(|(other, ..)| *other == name) {
                Some((.., points)) => points.push(point),
                None => curves.push((
                    name,
                    if cell.name == *first_name { Style::Marked } else { Style::Dashed },
                    vec![point],
                )),
            }
        }
    }
    let get_factor = |point: &Point| Some(point.bandwidth_ratio? / point.cbr?);
    let secondary_factor = curves.iter().flat_map(|(.., points)| points).find_map(get_factor);
    let axis = Axis { secondary_factor, ..Axis::linear("the paper's CBR (bandwidth ratio)") };
    let plots = build_plot_row("AWGN", &curves, &axis, |point| point.cbr.unwrap_or(0.0));
    Ok(assemble_figure(figure, plots, sweep::build_table_rows(&figure.cells)?))
}

fn build_plot_row(heading: &str, curves: &[Curve], axis: &Axis, get_x: fn(&Point) -> f64) -> Vec<Plot> {
    let build_plot = |Metric { name: metric, .. }| {
        let to_series = |(name, style, points): &Curve| {
            build_curve(name, *style, points.iter().filter(|point| point.metric == metric), get_x)
        };
        Plot {
            title: heading.into(),
            axes: [axis.clone(), create_metric_axis(metric)],
            series: curves.iter().map(to_series).collect(),
        }
    };
    Metric::BUILT_IN.map(build_plot).into()
}

fn assemble_figure(figure: &Figure, plots: Vec<Plot>, table_rows: Vec<Value>) -> RenderedFigure {
    RenderedFigure {
        drawing: Box::new(Panels::new(figure.format_heading(), plots, Metric::BUILT_IN.len())),
        table_rows,
    }
}

//! Builds the sections of a report that compares runs and external results.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::{Section, Source};
use crate::run::Run;
use crate::study::history::History;
use crate::study::panels::Panels;
use crate::study::points::{Point, SNR_AXIS_LABEL, build_curve, create_metric_axis};
use crate::study::{Axis, Plot, Series, Style};
use crate::{Error, Result};

/// The number of colours. With more curves, each bit count gets a separate plot.
const MAX_CURVES: usize = 8;

/// Returns a section with the curves of all `sources` against SNR, followed by one section per source.
pub fn compare_sources(sources: &[Source]) -> Result<Vec<Section>> {
    let mut overview = Section::new("Against SNR".into());
    overview.notes.push(
        "Bands are 95% confidence intervals: over the seeds where there are several, and otherwise over the images."
            .into(),
    );
    let list_notes =
        |source: &Source| Vec::from_iter(source.notes.iter().map(|note| format!("{}: {note}", source.name)));
    overview.notes.extend(sources.iter().flat_map(list_notes));
    let mut sections = Vec::new();
    for panels in build_overlay_plots(sources) {
        overview.add_drawing(&panels).map_err(Error::Program)?;
    }
    for source in sources {
        let mut section = Section::new(source.name.clone());
        let points = source.curves.iter().flat_map(|(name, points)| points.iter().map(move |point| (name, point)));
        let to_table_row = |(name, point): (&String, &Point)| {
            let mut row = json!({ "name": (source.curves.len() > 1).then_some(name) });
            json!(point).as_object().into_iter().flatten().for_each(|(key, value)| row[key] = value.clone());
            row
        };
        if !source.curves.is_empty() {
            section.add_table("Results", &Vec::from_iter(points.map(to_table_row)));
        }
        source.run.iter().try_for_each(|run| add_training_plots(&mut section, &source.name, run))?;
        sections.push(section);
    }
    Ok([overview].into_iter().chain(sections).collect())
}

/// Builds one plot for each channel and metric.
fn build_overlay_plots(sources: &[Source]) -> Vec<Panels> {
    type Key<'a> = (&'a String, &'a String, Option<u64>);
    let is_shared = |name: &String| sources.iter().filter(|source| source.curves.contains_key(name)).count() > 1;
    let all_curves = sources.iter().flat_map(|source| source.curves.iter().map(move |curve| (source, curve)));
    let named_curves: IndexMap<_, _> = all_curves
        .map(|(source, (name, points))| {
            (if is_shared(name) { format!("{}: {name}", source.name) } else { name.clone() }, points)
        })
        .collect();
    let mut plots = IndexMap::<_, IndexMap<Key, Vec<&Point>>>::new();
    for (name, points) in &named_curves {
        for point in *points {
            // Results without a channel are assumed to be over AWGN.
            let channel = if point.channel.is_empty() { "awgn".into() } else { point.channel.to_lowercase() };
            plots
                .entry((channel, &point.metric))
                .or_default()
                .entry((name, &point.receiver, point.bits))
                .or_default()
                .push(point);
        }
    }
    let names: IndexSet<_> = named_curves.keys().collect();
    let mut panels = Vec::new();
    for ((channel, metric), curves) in plots {
        let count_curves = |bits: Option<u64>| curves.keys().filter(|key| key.2 == bits).count();
        let groups: IndexSet<_> = curves
            .keys()
            .map(|key| key.2)
            .filter(|&bits| curves.len() > MAX_CURVES && count_curves(bits) > 1)
            .collect();
        for group in if groups.is_empty() { vec![None] } else { groups.iter().map(Some).collect() } {
            let group_curves: Vec<_> = curves
                .iter()
                .filter(|(key, _)| group.is_none_or(|bits| key.2 == *bits || !groups.contains(&key.2)))
                .collect();
            let to_series = |(key, points): &(&Key, &Vec<&Point>)| {
                let has_curve_where = |predicate: fn(&Key, &Key) -> bool| {
                    group_curves.iter().any(|(other_key, _)| predicate(other_key, key))
                };
                let receiver = has_curve_where(|a, b| a.0 == b.0 && a.1 != b.1).then(|| format!(", {}", key.1));
                let bits = key
                    .2
                    .filter(|_| has_curve_where(|a, b| a.2 != b.2) && group.is_none_or(|bits| key.2 != *bits))
                    .map(|bits| format!(", {bits} bits"));
                let name = [Some(key.0.clone()), receiver, bits].into_iter().flatten().collect::<String>();
                build_curve(&name, Style::Marked, points.iter().copied(), |point| point.snr_db)
            };
            let y_axis = create_metric_axis(metric);
            let title = format!(
                "{} over {channel}{}",
                y_axis.label,
                group.and_then(|bits| *bits).map_or(String::new(), |bits| format!(", {bits} bits"))
            );
            let plot = Plot {
                title: String::new(),
                axes: [Axis::linear(SNR_AXIS_LABEL), y_axis],
                series: group_curves.iter().map(to_series).collect(),
            };
            // A source has the same colour in every plot, if each source has one curve.
            let series_order = Vec::from_iter(
                names
                    .iter()
                    .filter(|_| plot.series.iter().all(|series| names.contains(&series.name)))
                    .map(|&name| name.clone()),
            );
            panels.push(Panels { series_order, ..Panels::new(title, vec![plot], 1) });
        }
    }
    panels
}

fn add_training_plots(section: &mut Section, name: &str, run: &Run) -> Result<()> {
    section.notes.insert(0, format!("Recipe: {}.", run.config.recipe));
    let history = History::load(run.metrics_path().exists().then_some(run))?;
    let build_series = |name: &str, get_value: &dyn Fn(&Value) -> Option<f64>| {
        Series::with_intervals(name, Style::Line, history.compute_series(get_value))
    };
    let build_receiver_series = |key: &str| {
        run.config.receivers.keys().map(|name| build_series(name, &|record| record[key][name].as_f64())).collect()
    };
    let mut plots: Vec<(&str, Vec<Series>)> =
        vec![("loss", build_receiver_series("losses")), ("task weight", build_receiver_series("weights"))];
    plots.extend(
        ["reward", "lambda", "g", "psi"].map(|key| (key, vec![build_series(key, &|record| record[key].as_f64())])),
    );
    for (label, series) in plots.into_iter().filter(|(_, series)| !series[0].points.is_empty()) {
        let plot = Plot { title: String::new(), axes: ["cycle", label].map(Axis::linear), series };
        section.add_drawing(&Panels::new(format!("Training: {label}"), vec![plot], 1)).map_err(Error::Program)?;
    }
    if let Ok(png) = std::fs::read(run.samples_path()) {
        section.add_png(&png, "Images as sent, and as received at each SNR");
        section.notes.push(
            "The top row shows the sent images. Each viewer then has a row for each SNR, from low to high.".into(),
        );
    }
    section.add_runs(&[(name.into(), run.clone())]);
    Ok(())
}

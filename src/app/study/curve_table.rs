//! Reads the curves from a sweep's or a figure's table.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use clap::ValueEnum;

use super::points::{Curves, Point};
use super::table_reader::{Record, Table};
use crate::Result;
use crate::error::InFile;
use crate::radio::ChannelKind;
use crate::run::{Metric, read_text};

const REQUIRED_COLUMNS: [&str; 4] = ["receiver", "snr_db", "metric", "mean"];
const REAL_COLUMNS: [&str; 7] = ["snr_db", "mean", "ci95", "ci95_low", "ci95_high", "cbr", "bandwidth_ratio"];
/// Like `REQUIRED_COLUMNS` and `REAL_COLUMNS`, these never label a curve.
const OTHER_COLUMNS: [&str; 8] = ["task", "channel", "bits", "channel_uses", "images", "seeds", "runs", "budget"];
/// The columns of a sweep's cells, apart from the dotted keys of settings.
const CELL_COLUMNS: [&str; 5] = ["name", "base", "trained_channel", "trained_snr", "receiver_count"];
const SETTING_PREFIXES: [&str; 5] = ["data.", "link.", "model.", "train.", "receivers."];
/// The names that pandas and R give the row index. pandas also writes `Unnamed: N`.
const INDEX_COLUMNS: [&str; 5] = ["", "index", "level_0", "x", "...1"];

/// Reads the curves of a table, whose columns may be in any order, and the budget if the table is a figure's.
pub fn read_curves(path: &Path) -> Result<(Curves, Option<String>)> {
    parse_curves(&read_text(path)?).in_file(path)
}

fn parse_curves(text: &str) -> Result<(Curves, Option<String>), String> {
    let table = Table::parse(text, &REQUIRED_COLUMNS, &REAL_COLUMNS)?;
    let last_record = table.records.last().ok_or("holds no rows")?;
    let budget = Some(table.get_text(last_record, "budget").to_owned()).filter(|budget| !budget.is_empty());
    let points: Vec<_> = table.records.iter().map(|record| parse_point(&table, record)).collect::<Result<_, _>>()?;

    let (mut label_columns, mut extra_columns) = (Vec::new(), Vec::new());
    for (index, name) in table.columns.iter().enumerate() {
        let is_one_of = |names: &[&str]| names.contains(&name.as_str());
        let is_index = is_one_of(&INDEX_COLUMNS) || name.starts_with("unnamed:");
        if is_index || is_one_of(&REQUIRED_COLUMNS) || is_one_of(&REAL_COLUMNS) || is_one_of(&OTHER_COLUMNS) {
            continue;
        }
        if is_one_of(&CELL_COLUMNS) || SETTING_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            label_columns.push(name.as_str());
        } else if !has_unique_numbers(&table, name) {
            let is_before_receiver = Some(index) < table.find_column("receiver");
            if is_before_receiver { &mut label_columns } else { &mut extra_columns }.push(name.as_str());
        }
    }
    // An extra column labels the curves only if points collide without it.
    let curves = group_points(&table, &points, label_columns.clone()).or_else(|error| {
        let group_with_column =
            |column: &&str| group_points(&table, &points, [&label_columns[..], &[column]].concat()).ok();
        let single_column_grouping = extra_columns.iter().filter_map(group_with_column).min_by_key(Curves::len);
        single_column_grouping
            .or_else(|| group_points(&table, &points, [label_columns, extra_columns].concat()).ok())
            .ok_or(error)
    })?;
    Ok((curves, budget))
}

/// A column with a different number in each row is a row index or a computed value.
fn has_unique_numbers(table: &Table, column: &str) -> bool {
    let get_bits = |record| table.get_real(record, column).ok().flatten().map(f64::to_bits);
    let values: Option<HashSet<_>> = table.records.iter().map(get_bits).collect();
    values.is_some_and(|values| values.len() == table.records.len())
}

fn parse_point(table: &Table, record: &Record) -> Result<Point, String> {
    let get_real = |name| table.get_real(record, name);
    let get_count = |name| table.get_count(record, name);
    let describe_missing = |name: &str| format!("line {} has no {name}", record.line);
    let metric = Some(table.get_text(record, "metric")).filter(|metric| !metric.is_empty());
    let metric = metric.ok_or_else(|| describe_missing("metric"))?;
    // A mistyped channel would split its curve in two.
    let trained_channel = table.get_label(record, "trained_channel");
    if !trained_channel.is_empty() && ChannelKind::from_str(&trained_channel, true).is_err() {
        return Err(format!(
            "line {}: trained_channel `{trained_channel}` is not a kind of channel; expected awgn, rayleigh, rician or command",
            record.line
        ));
    }
    let standard_metric = Metric::BUILT_IN.iter().find(|standard| standard.name.eq_ignore_ascii_case(metric));
    let point = Point {
        receiver: table.get_label(record, "receiver"),
        task: table.get_text(record, "task").into(),
        channel: table.get_text(record, "channel").to_lowercase(),
        snr_db: get_real("snr_db")?.ok_or_else(|| describe_missing("snr_db"))?,
        bits: get_count("bits")?.map_or_else(|| get_count("link.bits"), |bits| Ok(Some(bits)))?,
        channel_uses: get_count("channel_uses")?,
        cbr: get_real("cbr")?,
        bandwidth_ratio: get_real("bandwidth_ratio")?,
        images: get_count("images")?,
        metric: standard_metric.map_or(metric, |standard| standard.name).into(),
        mean: get_real("mean")?.ok_or_else(|| describe_missing("mean"))?,
        ci95: get_real("ci95")?,
        ci95_low: get_real("ci95_low")?,
        ci95_high: get_real("ci95_high")?,
        seeds: get_count("seeds")?.map(|count| count as usize),
    };
    point.validate_and_complete().map_err(|message| format!("line {} {message}", record.line))
}

/// Fails if two records give different values for one point of one curve.
fn group_points(table: &Table, points: &[Point], mut label_columns: Vec<&str>) -> Result<Curves, String> {
    label_columns.sort_by_key(|&column| (column != "name", column));
    let (mut curves, mut first_occurrences) = (Curves::new(), HashMap::new());
    for (record, point) in table.records.iter().zip(points) {
        let describe_cell = |column: &&str| match (*column, table.get_label(record, column)) {
            (_, label) if label.is_empty() => None,
            ("link.bits", _) => None,
            ("trained_channel", label) if label.eq_ignore_ascii_case(&point.channel) => None,
            ("name", label) => Some(label),
            (key, label) => Some(format!("{key}={label}")),
        };
        let name = Vec::from_iter(label_columns.iter().filter_map(describe_cell)).join(", ");
        let key = (name.clone(), &point.receiver, &point.channel, point.bits, &point.metric, point.snr_db.to_bits());
        match *first_occurrences.entry(key).or_insert((record.line, point.mean)) {
            (line, _) if line == record.line => curves.entry(name).or_default().push(point.clone()),
            (_, mean) if mean == point.mean => {}
            (line, _) => {
                return Err(format!(
                    "lines {line} and {} give different means for the {} of `{}` at {} dB; add a `name` column that \
                      distinguishes their curves",
                    record.line, point.metric, point.receiver, point.snr_db
                ));
            }
        }
    }
    Ok(curves)
}

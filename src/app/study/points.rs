//! Results in tidy form: a point for each receiver, SNR and metric.

use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Axis, Series, Style};
use crate::Result;
use crate::error::InFile;
use crate::run::{Metric, get_student_quantile, read_text};

pub const SNR_AXIS_LABEL: &str = "SNR, Es/N0 (dB)";

/// Points, keyed by the name of their scheme or sweep cell.
pub type Curves = IndexMap<String, Vec<Point>>;

/// One measured value, with those of its conditions that are known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Point {
    pub receiver: String,
    pub task: String,
    pub channel: String,
    pub snr_db: f64,
    pub bits: Option<u64>,
    pub channel_uses: Option<u64>,
    /// The paper's ratio: bits sent over source bits.
    pub cbr: Option<f64>,
    /// The conventional ratio: complex channel uses over source values.
    pub bandwidth_ratio: Option<f64>,
    pub images: Option<u64>,
    pub metric: String,
    pub mean: f64,
    /// The half-width of the 95% confidence interval: over the seeds if there are several, and otherwise over the
    /// images.
    pub ci95: Option<f64>,
    /// The bounds of that interval, if it is not symmetric about the mean.
    pub ci95_low: Option<f64>,
    pub ci95_high: Option<f64>,
    pub seeds: Option<usize>,
}

impl Point {
    /// Rejects an impossible value, and derives the bandwidth ratio if a file has only the CBR.
    pub(super) fn validate_and_complete(self) -> Result<Self, String> {
        let (mean, [min, max]) = (self.mean, self.get_bounds());
        if self.metric == "accuracy" && !(min..=max).contains(&mean) {
            return Err(format!("has an accuracy of {mean}; expected a value from 0 to 1"));
        }
        if let Some(ci95) = self.ci95.filter(|&ci95| ci95 < 0.0) {
            return Err(format!("has a negative ci95 of {ci95}"));
        }
        // The CBR is bits over eight times the source values.
        let derive_ratio =
            || Some(self.cbr? * 8.0 * self.channel_uses? as f64 / self.bits.filter(|&bits| bits > 0)? as f64);
        Ok(Self { bandwidth_ratio: self.bandwidth_ratio.or_else(derive_ratio), ..self })
    }

    /// Returns the minimum and the maximum possible value of the metric.
    fn get_bounds(&self) -> [f64; 2] {
        match &*self.metric {
            "accuracy" => [0.0, 1.0],
            "ssim" if self.mean.abs() <= 1.0 => [-1.0, 1.0],
            _ => [f64::MIN, f64::MAX],
        }
    }

    /// Returns the 95% confidence interval, clamped to the bounds of the metric.
    fn get_interval(&self) -> [f64; 2] {
        let (half_width, [min, max]) = (self.ci95.unwrap_or(0.0), self.get_bounds());
        [self.ci95_low.unwrap_or(self.mean - half_width), self.ci95_high.unwrap_or(self.mean + half_width)]
            .map(|end| end.clamp(min, max))
    }
}

/// Parses rows in the format of `eval --json`. A key is a metric if it is a standard one, or has a `_ci95` key.
pub fn parse_points(rows: &Value) -> Result<Vec<Point>, String> {
    let mut points = Vec::new();
    for (row, row_number) in
        rows.as_array().ok_or("is not an array of rows, as `semcast eval --json` prints")?.iter().zip(1..)
    {
        let describe_error = |message: &str| format!("row {row_number} {message}");
        let fields = row
            .as_object()
            .filter(|_| row["snr_db"].is_number())
            .ok_or_else(|| describe_error("has no number `snr_db`"))?;
        let conditions = Point::deserialize(row)
            .map_err(|error| describe_error(&format!("is not in the format of `eval --json`: {error}")))?;
        let is_metric = |key: &&String| {
            Metric::BUILT_IN.iter().any(|standard| standard.name == *key) || fields.contains_key(&format!("{key}_ci95"))
        };
        let previous_count = points.len();
        for metric in fields.keys().filter(is_metric).filter(|metric| !row[metric].is_null()) {
            let mean = row[metric]
                .as_f64()
                .ok_or_else(|| describe_error(&format!("has `{metric}` = {}; expected a number", row[metric])))?;
            let interval = &row[format!("{metric}_interval")];
            let point = Point {
                metric: metric.clone(),
                mean,
                ci95: row[format!("{metric}_ci95")].as_f64(),
                ci95_low: interval[0].as_f64(),
                ci95_high: interval[1].as_f64(),
                ..conditions.clone()
            };
            points.push(point.validate_and_complete().map_err(|message| describe_error(&message))?);
        }
        if points.len() == previous_count {
            return Err(describe_error("has no `psnr_db`, `ssim` or `accuracy`"));
        }
    }
    if points.is_empty() { Err("holds no rows".into()) } else { Ok(points) }
}

/// Applies [`parse_points`] to a JSON file.
pub fn read_points(path: &Path) -> Result<Vec<Point>> {
    parse_points(&serde_json::from_str(&read_text(path)?).in_file(path)?).in_file(path)
}

/// Averages corresponding points over one or more seeds.
pub fn average_over_seeds(by_seed: &[Vec<Point>]) -> Vec<Point> {
    let average_point = |(index, first): (usize, &Point)| {
        let (mean, ci95) = compute_mean_and_ci95(&Vec::from_iter(by_seed.iter().map(|points| points[index].mean)));
        let point = Point { mean, seeds: Some(by_seed.len()), ..first.clone() };
        if ci95.is_some() { Point { ci95, ci95_low: None, ci95_high: None, ..point } } else { point }
    };
    by_seed.iter().take(1).flatten().enumerate().map(average_point).collect()
}

/// Returns the mean and, for two or more values, the half-width of Student's 95% confidence interval.
pub fn compute_mean_and_ci95(values: &[f64]) -> (f64, Option<f64>) {
    let (count, mean) = (values.len() as f64, values.iter().sum::<f64>() / values.len() as f64);
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, get_student_quantile(values.len()).map(|quantile| quantile * (variance / count).sqrt()))
}

/// Creates the y axis for a metric's [`build_curve`].
pub fn create_metric_axis(metric: &str) -> Axis {
    Axis::linear(&Metric::from_name(metric).format_axis_label())
}

/// Builds a curve through `points` of one metric, with their intervals as its error band.
pub fn build_curve<'a>(
    name: &str,
    style: Style,
    points: impl IntoIterator<Item = &'a Point>,
    get_x: fn(&Point) -> f64,
) -> Series {
    let mut points = Vec::from_iter(points);
    points.sort_by(|a, b| get_x(a).total_cmp(&get_x(b)));
    let to_coordinates = |point: &Point| {
        let scale = Metric::from_name(&point.metric).scale;
        ([get_x(point), point.mean * scale], point.get_interval().map(|end| end * scale))
    };
    let (points, band) = points.into_iter().map(to_coordinates).unzip();
    Series { name: name.into(), points, band, style }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn get_band(points: &[Point]) -> Vec<[f64; 2]> {
        build_curve("", Style::Marked, points, |point| point.snr_db).band
    }

    #[test]
    fn an_accuracy_band_is_the_given_interval_and_stays_within_0_and_100_percent() {
        let rows = json!([
            { "snr_db": 9, "accuracy": 1.0, "accuracy_ci95": 0.25, "accuracy_interval": [0.5, 1.0] },
            { "snr_db": 0, "accuracy": 0.125, "accuracy_ci95": 0.25 },
        ]);
        let points = parse_points(&rows).unwrap();
        assert_eq!(get_band(&points), [[0.0, 37.5], [50.0, 100.0]]);
        assert_eq!(get_band(&average_over_seeds(std::slice::from_ref(&points))), get_band(&points));

        let other_seed = Vec::from_iter(points.iter().map(|point| Point { mean: 0.5, ..point.clone() }));
        assert_eq!(get_band(&average_over_seeds(&[points, other_seed])), [[0.0, 100.0]; 2]);
    }

    #[test]
    fn the_bandwidth_ratio_is_read_or_derived_from_the_cbr() {
        let rows = json!([
            { "snr_db": 0, "ssim": 0.5, "bits": 2048, "channel_uses": 1024, "cbr": 1.0 / 12.0 },
            { "snr_db": 0, "ssim": 0.5, "cbr": 0.1, "bandwidth_ratio": 0.25 },
            { "snr_db": 0, "ssim": 0.5 },
        ]);
        let ratios = Vec::from_iter(parse_points(&rows).unwrap().into_iter().map(|point| point.bandwidth_ratio));
        assert_eq!(ratios, [Some(1.0 / 3.0), Some(0.25), None]);
    }

    /// SciPy's `t.interval(0.95, n - 1, scale=sem(range(n)))`.
    #[test]
    fn intervals_match_the_student_t_distribution() {
        for (count, expected) in [(2, 6.3531), (3, 2.4841), (9, 2.1051), (30, 3.2872)] {
            let (_, actual) = super::compute_mean_and_ci95(&Vec::from_iter((0..count).map(f64::from)));
            assert!((actual.unwrap() - expected).abs() < 2e-3, "{count}: {actual:?}");
        }
    }
}

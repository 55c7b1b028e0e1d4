//! Metrics over a set of images, as `eval --json` prints them.

use serde::Serialize;
use serde_json::Value;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::data::Images;
use crate::models::TaskKind;
use crate::radio::{ChannelKind, LinkSettings};

/// The probability below the upper bound of a two-sided 95% confidence interval.
const UPPER_BOUND_PROBABILITY: f64 = 0.975;
/// The mean of fewer images uses Student's t distribution instead of the normal distribution.
const MIN_NORMAL_COUNT: usize = 30;

/// The display format of one kind of [`Score`].
#[derive(Clone, Copy)]
pub struct Metric<'a> {
    /// Its key in files.
    pub name: &'a str,
    label: &'a str,
    unit: Option<&'static str>,
    /// The factor that converts a value to `unit`.
    pub scale: f64,
    pub digits: usize,
}

impl<'a> Metric<'a> {
    /// The metrics of the built-in tasks.
    pub const BUILT_IN: [Self; 3] = [
        Self { name: "psnr_db", label: "PSNR", unit: Some("dB"), scale: 1.0, digits: 2 },
        Self { name: "ssim", label: "SSIM", unit: None, scale: 1.0, digits: 3 },
        Self { name: "accuracy", label: "accuracy", unit: Some("%"), scale: 100.0, digits: 2 },
    ];

    /// The metric called `name`. A custom task's metric has no unit and is not scaled.
    pub fn from_name(name: &'a str) -> Self {
        let built_in = Self::BUILT_IN.into_iter().find(|metric| metric.name == name);
        built_in.unwrap_or(Self { name, label: name, unit: None, scale: 1.0, digits: 4 })
    }

    pub fn format_heading(&self) -> String {
        self.unit.map_or(self.label.into(), |unit| format!("{} {unit}", self.label))
    }

    pub fn format_axis_label(&self) -> String {
        self.unit.map_or(self.label.into(), |unit| format!("{} ({unit})", self.label))
    }
}

/// The mean of a metric over the images.
#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    /// `psnr_db`, `ssim` or `accuracy`.
    pub name: &'static str,
    /// The mean of the images' values.
    pub mean: f64,
    /// Half the width of the mean's 95% confidence interval. NaN for a single image.
    pub ci95: f64,
    /// For an accuracy, the bounds of Wilson's interval, which is not centred on the mean.
    pub interval: Option<[f64; 2]>,
}

/// One receiver at one SNR.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    /// The receiver's name.
    pub receiver: String,
    /// Its task.
    pub task: TaskKind,
    /// The channel that it was tested through.
    pub channel: ChannelKind,
    /// Es/N0.
    pub snr_db: f64,
    /// The mean number of bits sent for each image.
    pub bits: usize,
    /// Complex symbols for each image, on average.
    pub channel_uses: usize,
    /// The paper's channel bandwidth ratio: bits sent over the bits of the 8-bit images.
    pub cbr: f64,
    /// The conventional bandwidth ratio: complex channel uses over source values.
    pub bandwidth_ratio: f64,
    /// The number of images evaluated.
    pub images: usize,
    /// The task's metrics.
    #[serde(flatten, serialize_with = "serialize_scores")]
    pub scores: Vec<Score>,
}

fn serialize_scores<S: serde::Serializer>(scores: &[Score], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(scores.iter().flat_map(Score::to_fields))
}

/// The total link usage of a set of images.
#[derive(Clone, Copy)]
pub struct LinkUsage {
    pub image_count: usize,
    /// Includes every tile and overview.
    pub bit_count: usize,
    /// Pixels times channels.
    pub value_count: usize,
}

impl LinkUsage {
    /// For `images` that are each sent over `link` once.
    pub fn new(link: &LinkSettings, images: &Images) -> Self {
        Self { image_count: images.count(), bit_count: images.count() * link.bits, value_count: images.pixels.len() }
    }
}

impl Row {
    pub(crate) fn new(
        receiver: &str,
        task: TaskKind,
        channel: ChannelKind,
        snr_db: f64,
        LinkUsage { image_count, bit_count, value_count }: LinkUsage,
        scores: Vec<Score>,
    ) -> Self {
        let channel_uses = LinkSettings { bits: bit_count }.count_channel_uses();
        let get_mean = |total: usize| (total + image_count / 2) / image_count;
        Self {
            receiver: receiver.into(),
            task,
            channel,
            snr_db,
            bits: get_mean(bit_count),
            channel_uses: get_mean(channel_uses),
            cbr: LinkSettings { bits: bit_count }.compute_cbr([value_count, 1, 1]),
            bandwidth_ratio: channel_uses as f64 / value_count as f64,
            images: image_count,
            scores,
        }
    }

    /// The paper's CBR and the conventional bandwidth ratio.
    pub(crate) fn describe_ratios(&self) -> String {
        let (ratio, inverse) = (self.bandwidth_ratio, 1.0 / self.bandwidth_ratio);
        let fraction =
            if inverse > 1.0 { format!(" = 1/{}", (inverse * 100.0).round() / 100.0) } else { String::new() };
        format!("bandwidth ratio {ratio:.4}{fraction}, the paper's CBR {:.4}", self.cbr)
    }
}

impl Score {
    /// The mean of the images' `values`.
    pub fn from_values(name: &'static str, values: &[f32]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().copied().map(f64::from).sum::<f64>() / count;
        if name == "accuracy" && values.iter().all(|value| [0.0, 1.0].contains(value)) {
            let interval @ [low, high] = compute_wilson_interval(mean, count);
            return Self { name, mean, ci95: (high - low) / 2.0, interval: Some(interval) };
        }
        let variance = values.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let quantile = get_student_quantile(values.len())
            .filter(|_| values.len() < MIN_NORMAL_COUNT)
            .unwrap_or_else(get_normal_quantile);
        Self { name, mean, ci95: quantile * (variance / count).sqrt(), interval: None }
    }

    /// Its keys and values in a row.
    pub(crate) fn to_fields(&self) -> Vec<(String, Value)> {
        let mut fields = vec![(self.name.into(), self.mean.into()), (format!("{}_ci95", self.name), self.ci95.into())];
        fields.extend(self.interval.map(|interval| (format!("{}_interval", self.name), interval.into())));
        fields
    }
}

/// The quantile for Student's 95% interval on the mean of `count` values, if there are two or more.
pub fn get_student_quantile(count: usize) -> Option<f64> {
    let distribution = StudentsT::new(0.0, 1.0, count as f64 - 1.0).ok()?;
    Some(distribution.inverse_cdf(UPPER_BOUND_PROBABILITY))
}

fn get_normal_quantile() -> f64 {
    Normal::standard().inverse_cdf(UPPER_BOUND_PROBABILITY)
}

/// Wilson's 95% interval for a proportion of independent trials. It has a width even if the proportion is 0 or 1.
pub fn compute_wilson_interval(proportion: f64, trial_count: f64) -> [f64; 2] {
    let weight = get_normal_quantile().powi(2) / trial_count;
    let radius = (weight * proportion * (1.0 - proportion) + weight * weight / 4.0).sqrt();
    [-radius, radius].map(|offset| ((proportion + weight / 2.0 + offset) / (1.0 + weight)).clamp(0.0, 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn student_quantiles_match_the_published_table() {
        assert_eq!([0, 1].map(get_student_quantile), [None; 2]);
        for (count, expected) in [(2, 12.706_205), (3, 4.302_653), (11, 2.228_139), (30, 2.045_230), (1001, 1.962_339)]
        {
            let actual = get_student_quantile(count).unwrap();
            assert!((actual - expected).abs() < 1e-6, "{count} values: expected {expected}, got {actual}");
        }
    }
}

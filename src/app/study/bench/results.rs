//! Benchmark results, in the format that they are saved in. The peers write the same format.

use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Ceilings;
use crate::Result;
use crate::error::InFile;
use crate::run::read_text;
use crate::study::{Axis, Plot, Series, Style};

/// The name of the variant that the engine chooses by itself.
pub(super) const AUTO_VARIANT: &str = "auto";

/// One case in one variant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    /// An operation and its shape, or a preset and a part of its training.
    pub case: String,
    /// The kernel variant; `auto` is the engine's choice.
    pub variant: String,
    /// The precision of matmuls.
    pub precision: String,
    /// The time of one run: the median of the rounds.
    pub median_ms: f64,
    /// The fastest round.
    #[serde(rename = "least_ms")]
    pub min_ms: f64,
    /// The slowest round.
    #[serde(rename = "most_ms")]
    pub max_ms: f64,
    /// For work that is mostly matmuls.
    pub gflops: Option<f64>,
    /// For a kernel: its inputs and outputs, each moved once.
    pub gb_per_s: Option<f64>,
    /// The larger of its two rates as a fraction of the device's ceiling.
    pub share: Option<f64>,
    /// With `--profile`, the milliseconds in each kernel, slowest first.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub kernels: IndexMap<String, f64>,
}

/// A case whose variant gave a wrong result or an error, and so has no time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// As in [`Measurement`].
    pub case: String,
    /// As in [`Measurement`].
    pub variant: String,
    /// As in [`Measurement`].
    pub precision: String,
    /// The error's message.
    pub error: String,
}

/// One run of the benchmark, or of a peer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Results {
    /// Its name and version.
    pub engine: String,
    /// What it ran on.
    pub device: String,
    /// Only semcast measures these.
    pub ceilings: Option<Ceilings>,
    /// In the order in which they ran.
    pub results: Vec<Measurement>,
    /// The cases that failed.
    #[serde(default)]
    pub failures: Vec<Failure>,
}

impl Results {
    /// Reads what `semcast bench --json` or a peer printed.
    pub fn open(path: &Path) -> Result<Self> {
        let parsed = serde_json::from_str(&read_text(path)?);
        parsed.map_err(|error| format!("is not what `semcast bench --json` prints: {error}")).in_file(path)
    }

    /// The measurements to compare. One engine's are paired variant for variant. Across engines, whose
    /// variants mean different things, each of a peer's is paired with semcast's choice in each precision.
    pub fn list_pairs<'a>(&'a self, other: &'a Self) -> Vec<[&'a Measurement; 2]> {
        let is_semcast = [self, other].map(Self::is_semcast);
        let is_pair = |pair @ [a, b]: &[&Measurement; 2]| match is_semcast {
            _ if a.case != b.case => false,
            [true, false] | [false, true] => pair[usize::from(is_semcast[1])].variant == AUTO_VARIANT,
            _ => (&a.variant, &a.precision) == (&b.variant, &b.precision),
        };
        self.results.iter().flat_map(|a| other.results.iter().map(move |b| [a, b])).filter(is_pair).collect()
    }

    /// The measurements that `other` could have had a counterpart of, but neither timed nor recorded as failed.
    pub fn find_unmatched<'a>(&'a self, other: &'a Self) -> Vec<&'a Measurement> {
        let is_same_engine = self.is_semcast() == other.is_semcast();
        let timed = other.results.iter().map(|result| [&result.case, &result.variant, &result.precision]);
        let attempted = Vec::from_iter(
            timed.chain(other.failures.iter().map(|failure| [&failure.case, &failure.variant, &failure.precision])),
        );
        let compared_length = if is_same_engine { 3 } else { 1 };
        let is_unmatched = |result: &&Measurement| {
            let key = [&result.case, &result.variant, &result.precision];
            attempted.iter().all(|attempt| attempt[..compared_length] != key[..compared_length])
        };
        let is_comparable =
            |result: &&Measurement| is_same_engine || !self.is_semcast() || result.variant == AUTO_VARIANT;
        self.results.iter().filter(is_comparable).filter(is_unmatched).collect()
    }

    fn is_semcast(&self) -> bool {
        self.engine.starts_with(env!("CARGO_PKG_NAME"))
    }

    /// Each matmul's rate against its arithmetic intensity, under the device's ceilings.
    pub fn plot_roofline(&self, ceilings: &Ceilings) -> Plot {
        let mut by_operation = IndexMap::<String, Vec<_>>::new();
        for measured in self.results.iter().filter(|measured| measured.variant == AUTO_VARIANT) {
            if let Some((gflops, traffic)) = measured.gflops.zip(measured.gb_per_s) {
                let operation = measured.case.split([' ', '+']).next().unwrap_or_default();
                let name = format!("{operation}, {}", measured.precision);
                by_operation.entry(name).or_default().push([gflops / traffic, gflops]);
            }
        }
        let build_ceiling = |(name, peak): (&str, f64)| {
            let ridge = peak / ceilings.gb_per_s;
            let intensities = || by_operation.values().flatten().map(|[intensity, _]| *intensity);
            let [left, right] = [intensities().fold(ridge / 4.0, f64::min), intensities().fold(ridge * 4.0, f64::max)];
            let points = vec![[left, left * ceilings.gb_per_s], [ridge, peak], [right, peak]];
            Series::new(format!("{name}: {peak:.0} GFLOP/s, {:.1} GB/s", ceilings.gb_per_s), Style::Line, points)
        };
        let peaks = [("f32 ceiling", ceilings.f32_gflops)].into_iter();
        let mut series: Vec<_> =
            peaks.chain(ceilings.f16_gflops.map(|peak| ("f16 ceiling", peak))).map(build_ceiling).collect();
        series.extend(by_operation.into_iter().map(|(name, points)| Series::new(name, Style::Markers, points)));
        let axes = ["FLOP for each byte of input and output", "GFLOP/s"];
        let axes = axes.map(Axis::logarithmic);
        Plot { title: self.device.split(" [").next().unwrap_or_default().into(), axes, series }
    }
}

//! A figure's definition: its sweep and its layout.

use std::ops::RangeInclusive;
use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::data::{DataName, DataSet, LoadOptions};
use crate::error::InFile;
use crate::models::TaskKind;
use crate::run::load_data;
use crate::separate::{Budget, SourceCoder};
use crate::study::canvas::Drawing;
use crate::study::sweep::{Cell, Experiment, Sweep};
use crate::{Error, Result};

/// The numbers of the paper's figures that can be reproduced.
pub const FIGURE_NUMBERS: RangeInclusive<u32> = 5..=13;
const SWEEP_FILES: [&str; 9] = [
    include_str!("../../../../data/figures/fig5.toml"),
    include_str!("../../../../data/figures/fig6.toml"),
    include_str!("../../../../data/figures/fig7.toml"),
    include_str!("../../../../data/figures/fig8.toml"),
    include_str!("../../../../data/figures/fig9.toml"),
    include_str!("../../../../data/figures/fig10.toml"),
    include_str!("../../../../data/figures/fig11.toml"),
    include_str!("../../../../data/figures/fig12.toml"),
    include_str!("../../../../data/figures/fig13.toml"),
];

/// The `[figure]` table.
#[derive(Deserialize)]
pub(super) struct Layout {
    title: String,
    /// The grid keys whose values each get a row of plots, rather than a curve.
    #[serde(default)]
    rows: Vec<String>,
    #[serde(flatten)]
    pub kind: FigureKind,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum FigureKind {
    Snr,
    Cbr,
    Training { quantities: Vec<Quantity>, columns: usize },
    Examples { snr_db: f64, hevc: bool },
}

/// A logged quantity to plot.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Quantity {
    /// The label of the y axis.
    pub axis: String,
    /// The key in the log's records.
    pub logged: String,
    /// If the log has a value per receiver, the mean over the receivers with this task is plotted.
    pub task: Option<TaskKind>,
    #[serde(default)]
    pub logarithmic: bool,
}

/// A figure's drawing and its table.
pub(super) struct RenderedFigure {
    pub drawing: Box<dyn Drawing>,
    pub table_rows: Vec<Value>,
}

/// One of the paper's figures at one budget.
pub struct Figure {
    /// The figure's number in the paper.
    pub number: u32,
    /// The cells of its sweep.
    pub cells: Vec<Cell>,
    pub(super) layout: Layout,
    pub(super) budget: Budget,
}

impl Figure {
    /// The runs are stored in `directory`. `cifar10` is the path of that data set, if it is not in the cache.
    pub fn new(number: u32, budget: Budget, directory: &Path, cifar10: Option<&Path>) -> Result<Self> {
        crate::error::require_within("a figure's number", number, *FIGURE_NUMBERS.start(), *FIGURE_NUMBERS.end())?;
        let mut sweep = Sweep::parse(SWEEP_FILES[(number - FIGURE_NUMBERS.start()) as usize])?;
        let layout = sweep.figure.take().and_then(|table| table.try_into().ok()).expect("a figure has its table");
        sweep.seeds.truncate(budget.get_seed_count());
        sweep.eval.limit = budget.get_test_image_limit();
        let cifar10 = cifar10.map(|path| std::path::absolute(path).in_file(path)).transpose()?;
        let cells = sweep.build_cells(directory, None, &|config| {
            budget.apply_limits(config);
            config.data.path = cifar10.clone().filter(|_| config.data.name == DataName::Cifar10);
        })?;
        Ok(Self { number, cells, layout, budget })
    }

    /// Lists the names of the figure's PNG, SVG and CSV files.
    pub(crate) fn list_file_names(&self) -> [String; 3] {
        ["png", "svg", "csv"].map(|extension| format!("fig{}.{extension}", self.number))
    }

    /// Fails, and names the remedy, if the figure's data set or ffmpeg is missing.
    pub(crate) fn require_dependencies(&self) -> Result<()> {
        let (data, settings) = (self.load_data()?, &Self::get_first_experiment(&self.cells[0]).config.data);
        if let Some(path) = settings.path.as_ref().filter(|_| data.shape.image != [32, 32, 3]) {
            return Err(Error::file(
                path,
                format!("is not CIFAR-10: --data expects images of shape [32, 32, 3], got {:?}", data.shape.image),
            ));
        }
        match self.layout.kind {
            FigureKind::Snr | FigureKind::Examples { hevc: true, .. } => SourceCoder::require_ffmpeg(data.shape.image),
            _ => Ok(()),
        }
    }

    /// Formats the figure's number and title.
    pub(crate) fn format_title(&self) -> String {
        format!("Fig. {}. {}", self.number, self.layout.title)
    }

    /// Formats the title, the budget and the training SNRs.
    pub(super) fn format_heading(&self) -> String {
        let get_snr = |cell: &Cell| Self::get_first_experiment(cell).config.receivers[0].snr_db;
        let default_snr = get_snr(&self.cells[0]);
        let other_snrs: IndexMap<_, _> = self
            .cells
            .iter()
            .filter(|cell| get_snr(cell) != default_snr)
            .map(|cell| (&cell.name, get_snr(cell)))
            .collect();
        let other_snrs: String = other_snrs.iter().map(|(name, snr)| format!(", and {name} at {snr}")).collect();
        format!(
            "{}\n{}\nEach model is trained over the channel that it is shown for, at {default_snr}{other_snrs}.",
            self.format_title(),
            self.budget.describe()
        )
    }

    /// Groups the cells by the heading of their row of plots.
    pub(super) fn group_cells_by_row(&self) -> IndexMap<String, Vec<&Cell>> {
        let mut rows = IndexMap::<_, Vec<_>>::new();
        for cell in &self.cells {
            let labels = self.layout.rows.iter().map(|key| format_grid_value(key, &cell.values[key]));
            rows.entry(Vec::from_iter(labels).join(", ")).or_default().push(cell);
        }
        rows
    }

    /// Lists the labels that distinguish `cell` from the other_snrs in its row.
    pub(super) fn list_label_parts(&self, cell: &Cell) -> Vec<String> {
        let grid_labels = cell
            .values
            .iter()
            .filter(|(key, _)| !self.layout.rows.contains(key))
            .map(|(key, value)| format_grid_value(key, value));
        [cell.name.clone()].into_iter().filter(|name| !name.is_empty()).chain(grid_labels).collect()
    }

    pub(super) fn load_data(&self) -> Result<DataSet> {
        load_data(&Self::get_first_experiment(&self.cells[0]).config.data, &LoadOptions::default())
    }

    pub(super) fn get_first_experiment(cell: &Cell) -> &Experiment {
        &cell.experiments.as_ref().expect("a figure's settings are valid")[0]
    }
}

fn format_grid_value(key: &str, value: &toml::Value) -> String {
    match (key, value.as_str()) {
        (_, Some("awgn")) => "AWGN".into(),
        (_, Some(name)) => name[..1].to_uppercase() + &name[1..],
        ("link.bits", _) => format!("{value} bits"),
        _ => format!("{value} receivers"),
    }
}

//! A sweep file: common settings, named cases, and a grid. Each case is combined with each point of the grid.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::{Table, Value};

use super::cell::format_unquoted;
use super::{Cell, Experiment};
use crate::error::require_within;
use crate::models::MAX_RECEIVERS;
use crate::run::{
    Config, DEFAULT_PRESET, DottedValues, EvalSettings, IneffectiveSetting, Overrides, expand_home, flatten_table,
    get_example_key, is_file_recipe, read_text, suggest_spelling,
};
use crate::{Error, Result};

const MAX_RUNS: usize = 10_000;
/// Keys that are not run settings themselves, but expand to settings.
const SHORTHANDS: [&str; 4] = ["base", "channel", "snr", "receiver_count"];

/// The content of a sweep file.
#[derive(Deserialize)]
pub struct Sweep {
    /// Each cell is trained once per seed.
    #[serde(default)]
    pub seeds: Vec<u32>,
    /// The evaluation settings of every run.
    #[serde(default)]
    pub eval: EvalSettings,
    #[serde(default)]
    cases: Vec<Table>,
    #[serde(default)]
    grid: Table,
    /// The `[figure]` table, which only `reproduce` uses.
    pub(crate) figure: Option<Table>,
    #[serde(flatten)]
    common: Table,
    /// The directory that relative paths are resolved against.
    #[serde(skip)]
    base_directory: PathBuf,
}

impl Sweep {
    /// Reads a sweep file.
    pub fn open(path: &Path) -> Result<Self> {
        let text = read_text(path).map_err(|error| Error::Setting(error.to_string()))?;
        let sweep = Self::parse(&text).map_err(|error| Error::Setting(format!("{}: {error}", path.display())))?;
        Ok(Self { base_directory: path.with_file_name(""), ..sweep })
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut sweep: Self = toml::from_str(text).map_err(|error| Error::Setting(error.to_string()))?;
        if sweep.seeds.is_empty() && sweep.cases.is_empty() && sweep.grid.is_empty() {
            return Err(Error::Setting("a sweep needs `seeds`, a [grid] or [[cases]]".into()));
        }
        sweep.seeds = indexmap::IndexSet::<u32>::from_iter(sweep.seeds).into_iter().collect();
        Ok(sweep)
    }

    /// Builds one cell for each case and grid point, with its runs in `directory`. `data` overrides the file's data
    /// path, and `adjust_config` is applied last. A cell with invalid settings holds its error message. Fails if all
    /// cells are invalid, or if a common setting has no effect in any cell.
    pub fn build_cells(
        &self,
        directory: &Path,
        data: Option<&Path>,
        adjust_config: &dyn Fn(&mut Config),
    ) -> Result<Vec<Cell>> {
        let mut points = vec![DottedValues::new()];
        let mut run_count = self.cases.len().max(1) * self.seeds.len().max(1);
        for (key, values) in flatten_table(&self.grid) {
            let values = values.as_array().filter(|values| !values.is_empty());
            let values = values.ok_or_else(|| Error::Setting(format!("grid.{key} must be a list of values")))?;
            run_count *= values.len();
            require_within("the number of a sweep's runs", run_count, 1, MAX_RUNS)?;
            let extend_point = |point: &DottedValues, value: &Value| {
                point.clone().into_iter().chain([(key.clone(), value.clone())]).collect()
            };
            points = points.iter().flat_map(|point| values.iter().map(|value| extend_point(point, value))).collect();
        }
        require_within("the number of a sweep's runs", run_count, 1, MAX_RUNS)?;

        let (mut cells, default_case) = (Vec::new(), [Table::new()]);
        // The common settings that have had no effect in any cell so far.
        let mut ineffective_everywhere: Option<Vec<IneffectiveSetting>> = None;
        for case in if self.cases.is_empty() { &default_case[..] } else { &self.cases } {
            let mut case_settings = flatten_table(case);
            let describe_case = || {
                Vec::from_iter(
                    flatten_table(case).iter().map(|(key, value)| format!("{key}={}", format_unquoted(value))),
                )
                .join(", ")
            };
            let name = case_settings.shift_remove("name").map_or_else(describe_case, |name| format_unquoted(&name));
            if let Some(key) = case_settings.keys().find(|&key| points[0].contains_key(key)) {
                return Err(Error::Setting(format!("{key} is both in a case and in the grid")));
            }
            for values in &points {
                let settings: DottedValues = flatten_table(&self.common)
                    .into_iter()
                    .chain(case_settings.clone())
                    .chain(values.clone())
                    .collect();
                let experiments = self.resolve_config(&settings, data).and_then(|(mut config, mut ineffective)| {
                    let is_cell_specific = |setting: &mut IneffectiveSetting| {
                        setting.file.is_some()
                            || case_settings.contains_key(&setting.key)
                            || values.contains_key(&setting.key)
                    };
                    if let Some(setting) = ineffective.extract_if(.., is_cell_specific).next() {
                        return Err(setting.into_error());
                    }
                    let remaining = ineffective_everywhere.get_or_insert_with(|| ineffective.clone());
                    remaining.retain(|setting| ineffective.iter().any(|other| other.key == setting.key));
                    adjust_config(&mut config);
                    let seeds = if self.seeds.is_empty() { vec![config.train.seed] } else { self.seeds.clone() };
                    seeds.into_iter().map(|seed| Experiment::new(directory, &config, seed, &self.eval)).collect()
                });
                cells.push(Cell {
                    name: name.clone(),
                    values: values.clone(),
                    experiments: experiments.map_err(|error| error.to_string()),
                });
            }
        }
        if let Some(setting) = ineffective_everywhere.into_iter().flatten().next() {
            return Err(setting.into_error());
        }
        match &cells[0].experiments {
            Err(message) if cells.iter().all(|cell| cell.experiments.is_err()) => Err(Error::Setting(message.clone())),
            _ => Ok(cells),
        }
    }

    fn resolve_config(
        &self,
        settings: &DottedValues,
        data: Option<&Path>,
    ) -> Result<(Config, Vec<IneffectiveSetting>)> {
        fn parse_shorthand<T: for<'a> Deserialize<'a>>(settings: &DottedValues, key: &str) -> Result<Option<T>> {
            let parse_value = |value: &Value| {
                value.clone().try_into().map_err(|error| Error::Setting(format!("{key}: {}", error.to_string().trim())))
            };
            settings.get(key).map(parse_value).transpose()
        }
        let mut set = Vec::new();
        for (key, value) in
            settings.iter().filter(|(key, _)| !SHORTHANDS.contains(&key.as_str()) && *key != "data.path")
        {
            if !key.contains('.') {
                let shorthands = SHORTHANDS.join(", ");
                let hint = suggest_spelling(key, SHORTHANDS.into_iter().chain(["seeds", "cases", "grid", "eval"]));
                return Err(Error::Setting(format!(
                    "`{key}` is not {shorthands}, seeds, or a setting with its table, such as {}{hint}",
                    get_example_key(key)
                )));
            }
            if key == "train.seed" && !self.seeds.is_empty() {
                return Err(Error::Setting("give `seeds` or train.seed, but not both".into()));
            }
            // An unquoted word is parsed as a string, and is shorter in the recipe name.
            let is_word = value.as_str().is_some_and(|text| text.parse::<Value>().is_err());
            set.push(format!("{key}={}", if is_word { format_unquoted(value) } else { value.to_string() }));
        }
        let configured_path =
            parse_shorthand::<PathBuf>(settings, "data.path")?.map(|path| expand_home(&path, &self.base_directory));
        let data = data.map(|path| Ok(path.to_owned())).or(configured_path).transpose()?;
        let overrides = Overrides {
            data,
            channel: parse_shorthand(settings, "channel")?,
            snr: parse_shorthand(settings, "snr")?,
            set,
        };
        let base: String = parse_shorthand(settings, "base")?.unwrap_or(DEFAULT_PRESET.into());
        let is_file = is_file_recipe(&base, &self.base_directory);
        let base =
            if is_file { expand_home(base.as_ref(), &self.base_directory)?.to_string_lossy().into() } else { base };
        let (mut config, mut ineffective) = Config::resolve_with_ineffective(&base, &overrides)?;
        // A fading setting also has an effect through the channel of [eval].
        if let Some(channel) = self.eval.channel {
            let mut evaluated = config.clone();
            evaluated.receivers.values_mut().for_each(|receiver| receiver.channel = channel);
            ineffective.retain(|setting| {
                config.find_disabling_setting(&setting.key).is_none()
                    || evaluated.find_disabling_setting(&setting.key).is_some()
            });
        }

        if let Some(count) = parse_shorthand::<usize>(settings, "receiver_count")? {
            require_within("receiver_count", count, 1, MAX_RECEIVERS)?;
            let repetitions =
                (1..).flat_map(|repetition| config.receivers.iter().map(move |receiver| (repetition, receiver)));
            let named_receivers = repetitions.map(|(repetition, (name, receiver))| {
                (if repetition == 1 { name.clone() } else { format!("{name}{repetition}") }, receiver.clone())
            });
            // A generated name may already exist, such as `viewer2` next to `viewer`.
            let mut used_names = HashSet::new();
            config.receivers =
                named_receivers.filter(|(name, _)| used_names.insert(name.clone())).take(count).collect();
            config.recipe += &format!(", for {count} receivers");
        }
        Ok((config, ineffective))
    }
}

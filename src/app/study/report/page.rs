//! A self-contained HTML page with embedded images.

use std::path::{Path, PathBuf};

use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Result;
use crate::error::InFile;
use crate::run::{GuardedOutput, Run, read_text};
use crate::study::canvas::{Drawing, encode_data_url};
use crate::study::csv::collect_columns;
use crate::study::format_significant_digits;

/// Identifies the pages of releases without a ledger. Later pages add a version, so that an edited copy is preserved.
const UNVERSIONED_MARK: &str = r#"<meta name="generator" content="semcast">"#;
/// A wider image scrolls on a narrow screen.
const MAX_UNSCROLLED_WIDTH: i32 = 800;

/// A section of a page.
#[derive(Default, Serialize)]
pub struct Section {
    heading: String,
    pub(super) notes: Vec<String>,
    images: Vec<Value>,
    tables: Vec<Value>,
    settings: Vec<[String; 2]>,
}

impl Section {
    /// Creates an empty section.
    pub fn new(heading: String) -> Self {
        Self { heading, ..Self::default() }
    }

    /// Creates a section with only a note, which explains why it has no results.
    pub fn with_note(heading: String, note: String) -> Self {
        Self { notes: vec![note], ..Self::new(heading) }
    }

    pub(in crate::app::study) fn add_drawing(&mut self, drawing: &dyn Drawing) -> Result<(), String> {
        let url = encode_data_url("svg+xml", drawing.render_svg()?.as_bytes());
        self.images
            .push(json!({ "url": url, "alt_text": drawing.get_heading().join(" "), "is_wide": drawing.compute_size()[0] > MAX_UNSCROLLED_WIDTH }));
        Ok(())
    }

    pub(super) fn add_png(&mut self, png: &[u8], alt_text: &str) {
        self.images.push(json!({ "url": encode_data_url("png", png), "alt_text": alt_text, "is_wide": true }));
    }

    /// Adds a table with a column for each key that has a value in any of `records`.
    pub(in crate::app::study) fn add_table(&mut self, caption: &str, records: &[Value]) {
        let mut columns = collect_columns(records);
        columns.retain(|column| {
            *column != "runs" && records.iter().any(|record| !record[column].is_null() && record[column] != "")
        });
        let format_cell = |value: &Value| match (value, value.as_f64()) {
            (Value::Null, _) => String::new(),
            (Value::String(text), _) => text.clone(),
            (_, Some(number)) if number.fract() != 0.0 => format_significant_digits(number, 4, 9),
            (_, Some(integer)) => integer.to_string(),
            _ => value.to_string(),
        };
        let rows: Vec<Vec<_>> =
            records.iter().map(|record| columns.iter().map(|&column| format_cell(&record[column])).collect()).collect();
        self.tables.push(json!({ "caption": caption, "columns": columns, "rows": rows }));
    }

    /// Adds the devices, training times and settings of the named runs.
    pub(in crate::app::study) fn add_runs(&mut self, runs: &[(String, Run)]) {
        let mut records = Vec::new();
        for (name, run) in runs {
            let (timings, seed) = (run.read_timings(), run.config.train.seed);
            records.extend(timings.is_empty().then(|| json!({ "run": name, "seed": seed, "device": "not recorded" })));
            records.extend(timings.into_iter().map(|timing| {
                let (cycles, seconds, device) = (timing.cycles, timing.seconds, timing.device);
                json!({ "run": name, "seed": seed, "cycles": cycles, "seconds": seconds, "device": device })
            }));
            if !self.settings.iter().any(|[other, _]| other == name) {
                self.settings.push([name.clone(), toml::to_string(&run.config).unwrap_or_default()]);
            }
        }
        self.add_table("Devices and timings", &records);
    }
}

/// Returns `output_path` if it ends in .html, and otherwise its index.html. Fails on a file that semcast did not write.
pub fn resolve_page_path(output_path: &Path) -> Result<PathBuf> {
    let path = if output_path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("html")) {
        output_path.into()
    } else {
        output_path.join("index.html")
    };
    GuardedOutput::with_recognizer(&path, &is_unversioned_page)?;
    Ok(path)
}

fn is_unversioned_page(path: &Path) -> bool {
    read_text(path).is_ok_and(|text| text.contains(UNVERSIONED_MARK))
}

/// Writes a page. All text in it is escaped.
pub fn save_page(path: &Path, title: &str, sections: &[Section]) -> Result<()> {
    let values = context! { title, sections => Serde(sections), version => env!("CARGO_PKG_VERSION") };
    let page = Environment::new().render_named_str("report.html", include_str!("../../../../data/report.html"), values);
    GuardedOutput::with_recognizer(path, &is_unversioned_page)?.write(page.in_file(path)?.as_bytes())
}

//! Tables for spreadsheets and data frames.

use std::path::Path;

use indexmap::IndexSet;
use serde::Serialize;
use serde_json::Value;

use crate::Result;
use crate::error::InFile;
use crate::run::GuardedOutput;

pub(super) const FORMULA_PREFIXES: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Writes one line for each of `rows`, which serialise as objects, and one column for each key that occurs in any row.
pub fn save_csv(path: &Path, rows: &[impl Serialize]) -> Result<()> {
    GuardedOutput::new(path)?.write(&format_csv(path, rows)?)
}

/// Returns the content that [`save_csv`] writes. `path` is used only in error messages.
pub fn format_csv(path: &Path, rows: &[impl Serialize]) -> Result<Vec<u8>> {
    let rows: Vec<_> = rows.iter().map(|row| serde_json::json!(row)).collect();
    let columns = collect_columns(&rows);
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(columns.iter().map(|column| escape_formula(column))).in_file(path)?;
    for row in &rows {
        let format_cell = |column: &&String| match &row[column] {
            Value::Null => String::new(),
            Value::String(text) => escape_formula(text),
            other => other.to_string(),
        };
        csv.write_record(columns.iter().map(format_cell)).in_file(path)?;
    }
    csv.into_inner().in_file(path)
}

pub(super) fn collect_columns(rows: &[Value]) -> IndexSet<&String> {
    rows.iter().filter_map(Value::as_object).flat_map(|row| row.keys()).collect()
}

/// Prevents a spreadsheet from evaluating `text` as a formula.
fn escape_formula(text: &str) -> String {
    if text.starts_with(FORMULA_PREFIXES) { format!("'{text}") } else { text.into() }
}

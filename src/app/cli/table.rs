//! Tables for the terminal, which are also valid Markdown.

use crate::study::format_significant_digits;

/// Formats `rows`, the first of which is the header. The first `text_column_count` columns are left-aligned, and the
/// others are right-aligned.
pub fn format_table(rows: &[Vec<String>], text_column_count: usize) -> String {
    let measure_column = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(measure_column).collect();
    let format_row = |row: &Vec<String>| {
        let pad_cell = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < text_column_count { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        };
        format!("| {} |", row.iter().zip(&widths).enumerate().map(pad_cell).collect::<Vec<_>>().join(" | "))
    };
    let separator = widths.iter().map(|&width| "-".repeat(width)).collect();
    [&rows[0], &separator].into_iter().chain(&rows[1..]).map(format_row).collect::<Vec<_>>().join("\n")
}

/// Formats a measured time or rate with three significant digits.
pub fn format_measurement(value: f64) -> String {
    format_significant_digits(value, 3, 6)
}

/// Builds a row of cells from values that implement `Display`.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(super) use row;

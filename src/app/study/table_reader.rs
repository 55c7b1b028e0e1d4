//! Reads a table by column name, as semcast, pandas or a spreadsheet saves it.

use std::collections::HashSet;

use unicode_normalization::UnicodeNormalization;

use super::csv::FORMULA_PREFIXES;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Title rows may precede the header.
const MAX_HEADER_OFFSET: usize = 20;
/// What pandas, R and spreadsheets write for a missing value, in lower case.
const MISSING_VALUES: [&str; 9] = ["", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-"];

/// One line of data.
pub struct Record {
    /// The line number in the file, starting at 1.
    pub line: u64,
    cells: Vec<String>,
}

/// The non-empty records below a header.
pub struct Table {
    /// The column names, after [`normalize_name`].
    pub columns: Vec<String>,
    pub records: Vec<Record>,
    /// `None` if no cell determines it.
    decimal_mark: Option<char>,
}

impl Table {
    /// Finds the header by its `required` columns. The decimal mark is inferred from the `real_columns`.
    pub fn parse(text: &str, required: &[&str], real_columns: &[&str]) -> Result<Self, String> {
        let count_required = |record: &Record| {
            required.iter().filter(|name| record.cells.iter().any(|cell| normalize_name(cell) == **name)).count()
        };
        let find_header = |delimiter| {
            let records = read_records(text, delimiter).take(MAX_HEADER_OFFSET).flatten().enumerate();
            records.map(move |(offset, record)| (delimiter, offset, record))
        };
        let best_match = DELIMITERS
            .into_iter()
            .flat_map(find_header)
            .min_by_key(|(.., record)| required.len() - count_required(record));
        let (delimiter, offset, Record { cells: header, .. }) = best_match.ok_or("holds no rows")?;
        let columns = Vec::from_iter(header.iter().map(|cell| normalize_name(cell)));
        if let Some(missing) = required.iter().find(|name| find_name(&columns, name).is_none()) {
            return Err(format!("has no column `{missing}`; a sweep's table has {}", required.join(", ")));
        }
        let mut names = HashSet::new();
        if let Some(name) = columns.iter().find(|name| !name.is_empty() && !names.insert(*name)) {
            return Err(format!("has two columns named `{name}`"));
        }

        let width = columns.iter().rposition(|name| !name.is_empty()).map_or(0, |index| index + 1);
        let mut records = Vec::new();
        for record in read_records(text, delimiter).skip(offset + 1) {
            let record = record?;
            // Concatenated tables repeat their header.
            if record.cells.iter().all(String::is_empty) || record.cells == header {
                continue;
            }
            if record.cells.len() < width || record.cells.iter().skip(columns.len()).any(|cell| !cell.is_empty()) {
                return Err(format!(
                    "line {} has {} cells, but the header has {width}",
                    record.line,
                    record.cells.len()
                ));
            }
            records.push(record);
        }
        let mut table = Self { columns, records, decimal_mark: None };
        table.decimal_mark = table.infer_decimal_mark(real_columns)?.or((delimiter == b',').then_some('.'));
        Ok(table)
    }

    pub fn find_column(&self, name: &str) -> Option<usize> {
        find_name(&self.columns, name)
    }

    /// Returns the cell in the column `name`, or an empty string if there is no such column.
    pub fn get_text<'a>(&self, record: &'a Record, name: &str) -> &'a str {
        self.find_column(name).map_or("", |index| &record.cells[index])
    }

    /// Returns the cell in canonical form, so that 128.0 equals 128 and TRUE equals true.
    pub fn get_label(&self, record: &Record, name: &str) -> String {
        let text = self.get_text(record, name);
        match self.parse_real(text) {
            Ok(number) if !text.ends_with('%') => number.to_string(),
            _ if ["true", "false"].contains(&&*text.to_lowercase()) => text.to_lowercase(),
            _ if ["NA", "NaN", "nan", "#N/A", "<NA>"].contains(&text) => String::new(),
            _ => text.to_owned(),
        }
    }

    /// Parses the number in the column `name`, unless it is missing.
    pub fn get_real(&self, record: &Record, name: &str) -> Result<Option<f64>, String> {
        self.parse_cell(record, name, |text| self.parse_real(text))
    }

    /// Like [`Table::get_real`], for a count, which may have thousands separators.
    pub fn get_count(&self, record: &Record, name: &str) -> Result<Option<u64>, String> {
        self.parse_cell(record, name, |text| {
            let is_group_mark = |mark: char| ",.' \u{a0}\u{202f}’".contains(mark) && Some(mark) != self.decimal_mark;
            let (integer, fraction) =
                text.split_at(self.decimal_mark.and_then(|mark| text.find(mark)).unwrap_or(text.len()));
            let is_grouped =
                self.decimal_mark.is_some() && integer.split(is_group_mark).skip(1).all(|group| group.len() == 3);
            let number =
                self.parse_real(&if is_grouped { integer.replace(is_group_mark, "") + fraction } else { text.into() })?;
            if number >= 0.0 && number.fract() == 0.0 {
                Ok(number as u64)
            } else {
                Err("is not a non-negative integer")
            }
        })
    }

    fn parse_cell<T>(
        &self,
        record: &Record,
        name: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, String> {
        let text = self.get_text(record, name);
        let parsed = (!MISSING_VALUES.contains(&&*text.to_lowercase())).then(|| parse(text)).transpose();
        parsed.map_err(|message| format!("line {}: {name} `{text}` {message}", record.line))
    }

    fn parse_real(&self, text: &str) -> Result<f64, &'static str> {
        let (digits, divisor) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits.trim_end(), 100.0));
        let digits = match self.decimal_mark {
            Some(',') if digits.contains('.') => return Err("has a point, but the table has decimal commas"),
            Some(',') => digits.replace(',', "."),
            None if digits.contains(['.', ',']) => {
                return Err(
                    "is ambiguous: no number in the table distinguishes the decimal mark from a thousands separator. \
                            Save it with commas between cells and decimal points",
                );
            }
            _ => digits.to_owned(),
        };
        let number = digits.replace('\u{2212}', "-").parse::<f64>().ok().filter(|number| number.is_finite());
        number.map(|number| number / divisor).ok_or("is not a finite number")
    }

    /// Infers the decimal mark from the cells that cannot be integers with thousands separators.
    fn infer_decimal_mark(&self, real_columns: &[&str]) -> Result<Option<char>, String> {
        let find_example = |mark: char| {
            let mut cells = self
                .records
                .iter()
                .flat_map(|record| real_columns.iter().map(move |name| (record.line, self.get_text(record, name))));
            cells.find(|(_, text)| {
                text.trim_start_matches(['-', '+', '\u{2212}']).split_once(mark).is_some_and(|(integer, fraction)| {
                    let is_group = fraction.len() == 3 && fraction.bytes().all(|byte| byte.is_ascii_digit());
                    let may_be_grouped = is_group && (1..=3).contains(&integer.len()) && !integer.starts_with('0');
                    !may_be_grouped && !fraction.contains(['.', ','])
                })
            })
        };
        match (find_example('.'), find_example(',')) {
            (Some((point_line, point)), Some((comma_line, comma))) => Err(format!(
                "has both decimal points and decimal commas: `{point}` on line {point_line} and `{comma}` on line {comma_line}"
            )),
            (point, comma) => Ok(point.map(|_| '.').or(comma.map(|_| ','))),
        }
    }
}

/// `Snr Db` becomes `snr_db`. A `receivers.` key keeps its case, since it contains a receiver's name.
fn normalize_name(cell: &str) -> String {
    if cell.starts_with("receivers.") { cell.into() } else { cell.to_lowercase().replace(' ', "_") }
}

fn find_name(columns: &[String], name: &str) -> Option<usize> {
    columns.iter().position(|column| column == name)
}

fn read_records(text: &str, delimiter: u8) -> impl Iterator<Item = Result<Record, String>> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    reader.into_records().map(|record| {
        let record = record.map_err(|error| error.to_string())?;
        // `save_csv` puts an apostrophe before text that a spreadsheet would evaluate as a formula.
        let unescape = |cell: &str| {
            cell.strip_prefix('\'')
                .filter(|rest| rest.starts_with(FORMULA_PREFIXES))
                .unwrap_or(cell)
                .trim()
                .nfc()
                .collect()
        };
        let cells = record.iter().map(|cell| unescape(cell.trim())).collect();
        Ok(Record { line: record.position().map_or(0, csv::Position::line), cells })
    })
}

//! The result files in a study's directory. They are never overwritten without a backup if data would be lost.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Result;
use crate::error::InFile;
use crate::run::{GuardedOutput, back_up_file, remove_file};
use crate::study::format_csv;

/// The file name of a sweep's table.
pub const TABLE_NAME: &str = "results.csv";
/// Releases without a ledger marked a study's directory with this file.
const LEGACY_MARKER_NAME: &str = ".semcast-study";

/// Fails if one of the `file_names` in `directory` is a file that semcast did not write.
pub fn require_replaceable_results(directory: &Path, file_names: &[String]) -> Result<()> {
    let marker_path = directory.join(LEGACY_MARKER_NAME);
    if marker_path.is_file() {
        adopt_legacy_results(directory)?;
        remove_file(&marker_path)?;
    }
    file_names.iter().try_for_each(|name| GuardedOutput::new(&directory.join(name)).map(drop))
}

/// Without a ledger, edits to these files cannot be detected, so each is backed up.
fn adopt_legacy_results(directory: &Path) -> Result<()> {
    let figure_names = crate::study::figures::FIGURE_NUMBERS
        .flat_map(|number| ["png", "svg", "csv"].map(|extension| format!("fig{number}.{extension}")));
    for path in figure_names.chain([TABLE_NAME.into()]).map(|name| directory.join(name)) {
        if path.is_file() {
            back_up_file(&path)?;
            GuardedOutput::with_recognizer(&path, &|_| true)?.record_existing_file()?;
        }
    }
    Ok(())
}

/// Writes `rows` as CSV. An earlier table with a row that the new one lacks is backed up first, and the backup's path
/// is returned.
pub fn save_table(path: &Path, rows: &[Value]) -> Result<Option<PathBuf>> {
    let (output, content) = (GuardedOutput::new(path)?, format_csv(path, rows)?);
    let is_newline = |byte: &u8| *byte == b'\n';
    let new_lines: HashSet<_> = content.split(is_newline).collect();
    let loses_rows =
        path.exists() && !std::fs::read(path).in_file(path)?.split(is_newline).all(|line| new_lines.contains(line));
    let backup = loses_rows.then(|| back_up_file(path)).transpose()?;
    output.write(&content).map(|()| backup)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_table_is_backed_up_only_if_a_row_would_be_lost() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("results.csv");
        let save = |values: &[u32]| {
            let rows: Vec<_> = values.iter().map(|value| json!({ "bits": value })).collect();
            save_table(&path, &rows).unwrap().map(|backup| fs::read_to_string(backup).unwrap())
        };
        assert_eq!([save(&[8]), save(&[8]), save(&[8, 16])], [None, None, None]);
        assert_eq!([save(&[32]).unwrap(), save(&[64]).unwrap()], ["bits\n8\n16\n", "bits\n32\n"]);
        assert_eq!(fs::read_to_string(directory.path().join("results-1.csv")).unwrap(), "bits\n8\n16\n");
    }

    #[test]
    fn a_study_without_a_ledger_is_adopted_once() {
        let directory = tempfile::tempdir().unwrap();
        let (path, file_names) = (directory.path().join("fig5.csv"), ["fig5.csv".into()]);
        fs::write(&path, "earlier").and(fs::write(directory.path().join(LEGACY_MARKER_NAME), "")).unwrap();
        require_replaceable_results(directory.path(), &file_names).unwrap();
        assert_eq!(fs::read_to_string(directory.path().join("fig5-1.csv")).unwrap(), "earlier");
        fs::write(&path, "mine").unwrap();
        assert!(require_replaceable_results(directory.path(), &file_names).is_err());
    }
}

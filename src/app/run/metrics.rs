//! A run's log: a line of JSON for each cycle.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::PathBuf;

use serde_json::{Map, Value};

use super::Run;
use crate::Result;
use crate::error::InFile;
use crate::train::Record;

pub struct MetricsLog {
    path: PathBuf,
    file: BufWriter<File>,
    receivers: Vec<String>,
}

impl MetricsLog {
    /// Opens the log for appending after its first `cycle_count` lines. Later lines are from cycles that no checkpoint
    /// includes, and that will be run again.
    pub fn open(run: &Run, cycle_count: usize) -> Result<Self> {
        let path = run.metrics_path();
        let open = || {
            let mut file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&path)?;
            let (mut reader, mut line, mut retained_bytes) = (BufReader::new(&file), Vec::new(), 0);
            for _ in 0..cycle_count {
                line.clear();
                reader.read_until(b'\n', &mut line)?;
                // A copy of a run that was training may end within a line.
                if !line.ends_with(b"\n") {
                    break;
                }
                retained_bytes += line.len() as u64;
            }
            if retained_bytes < file.metadata()?.len() {
                file.set_len(retained_bytes)?;
            }
            file.seek(SeekFrom::Start(retained_bytes)).map(|_| BufWriter::new(file))
        };
        Ok(Self { file: open().in_file(&path)?, path, receivers: run.config.receivers.keys().cloned().collect() })
    }

    pub fn append(&mut self, record: &Record) -> Result<()> {
        let by_receiver =
            |values: &[f32]| self.receivers.iter().cloned().zip(values.iter().copied().map(to_json_number)).collect();
        let mut line = Map::from_iter([
            ("cycle".into(), record.cycle.into()),
            ("losses".into(), Value::Object(by_receiver(&record.losses))),
            ("weights".into(), Value::Object(by_receiver(&record.weights))),
        ]);
        line.extend(record.metrics.iter().map(|&(name, value)| (name.into(), to_json_number(value))));
        writeln!(self.file, "{}", Value::Object(line)).in_file(&self.path)
    }

    /// Returns once every line is on the disk.
    pub fn sync(&mut self) -> Result<()> {
        self.file.flush().and_then(|()| self.file.get_ref().sync_data()).in_file(&self.path)
    }
}

/// Converts `value` by its shortest decimal form, since widening it to `f64` would add spurious digits.
fn to_json_number(value: f32) -> Value {
    value.to_string().parse::<f64>().map_or(Value::Null, Value::from)
}

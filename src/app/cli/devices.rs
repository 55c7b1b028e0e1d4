//! `semcast devices`

use super::output::print_line;
use super::table::{format_table, row};
use crate::Result;
use crate::gpu::Adapter;

pub fn run(device_selector: Option<&str>) -> Result<()> {
    let selected = Adapter::choose(device_selector)?;
    let mut rows = vec![row!["#", "name", "kind", "back end", "driver", "max buffer size"]];
    for (index, adapter) in Adapter::list_all().iter().enumerate() {
        let max_buffer_size = format!("{} MiB", adapter.max_buffer_bytes >> 20);
        rows.push(row![index, adapter.name, adapter.kind, adapter.backend, adapter.driver, max_buffer_size]);
    }
    print_line(format_args!("{}\n\nIn use: {selected}", format_table(&rows, 5)))
}

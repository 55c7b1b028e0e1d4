//! The tables that `semcast train --profile` prints.

use super::table::{format_measurement, format_table, row};
use crate::study::{KernelTime, Profile, StageTime};

const MAX_KERNEL_ROWS: usize = 25;
const MAX_NAME_LENGTH: usize = 100;

pub fn format_profile(profile: &Profile) -> String {
    let total_seconds: f64 = profile.stages.values().map(|stage| stage.seconds).sum();
    let format_percentage = |seconds: f64| format!("{:.1}%", 100.0 * seconds / total_seconds);

    let mut stage_rows = vec![row!["stage", "runs", "dispatches/run", "dependency levels/run", "ms/run", "% of cycle"]];
    for (name, &StageTime { run_count, dispatch_count, dependency_level_count, seconds }) in &profile.stages {
        stage_rows.push(row![
            name,
            run_count,
            dispatch_count,
            dependency_level_count,
            format_measurement(seconds * 1e3 / run_count as f64),
            format_percentage(seconds)
        ]);
    }
    let mut kernel_rows = vec![row!["kernel and fused operations", "calls", "ms/call", "GFLOP/s", "% of cycle"]];
    for (name, &KernelTime { call_count, flops, seconds }) in profile.kernels.iter().take(MAX_KERNEL_ROWS) {
        let name: String = name.chars().take(MAX_NAME_LENGTH).collect();
        let (call_milliseconds, gflops) = (seconds * 1e3 / call_count as f64, flops as f64 / seconds / 1e9);
        kernel_rows.push(row![
            name,
            call_count,
            format_measurement(call_milliseconds),
            format_measurement(gflops),
            format_percentage(seconds)
        ]);
    }
    if let remaining_count @ 1.. = profile.kernels.len().saturating_sub(MAX_KERNEL_ROWS) {
        let get_remaining = || profile.kernels.values().skip(MAX_KERNEL_ROWS);
        let (call_count, seconds) = (
            get_remaining().map(|kernel| kernel.call_count).sum::<usize>(),
            get_remaining().map(|kernel| kernel.seconds).sum(),
        );
        kernel_rows.push(row![format!("{remaining_count} others"), call_count, "", "", format_percentage(seconds)]);
    }
    let heading = format!(
        "One cycle, with each dispatch timed individually: {} ms in total",
        format_measurement(total_seconds * 1e3)
    );
    format!("{heading}\n\n{}\n\n{}\n", format_table(&stage_rows, 1), format_table(&kernel_rows, 1))
}

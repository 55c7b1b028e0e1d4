//! The notices and result tables that several commands print.

use super::output::print_notice;
use super::table::{format_table, row};
use crate::Result;
use crate::models::{ReceiverSettings, System};
use crate::run::{Config, Metric, Row, Run, Score, Split};

pub const INTERVAL_NOTE: &str = "± and the ranges in brackets are 95% confidence intervals over the images.";

pub fn remove_classifiers(config: &mut Config) -> Result<()> {
    config
        .remove_classifiers()?
        .iter()
        .for_each(|name| print_notice(format_args!("The data has no labels, so `{name}` is left out.")));
    Ok(())
}

pub fn warn_if_unfinished(run: &Run, cycles: usize) {
    let (directory, total_cycles) = (run.directory.display(), run.config.train.cycles);
    if cycles < total_cycles {
        print_notice(format_args!(
            "{directory} is not finished: its model has completed {cycles} of {total_cycles} cycles."
        ));
    }
}

/// Formats the test conditions, and a table with one row per SNR.
pub fn format_summary(run: &Run, system: &System, split: Split, rows: &[Row]) -> String {
    let (Row { bits, channel_uses, images, .. }, ratios) = (&rows[0], rows[0].describe_ratios());
    let mut text = format!("Recipe: {}\n", run.config.recipe);
    text += &format!("{bits} bits per image, {channel_uses} channel uses, {ratios}; {images} {split} images\n");
    for receiver in &system.receivers {
        text += &format!("{}: trained at {}, tested over {}\n", receiver.name, receiver.snr, receiver.channel.kind);
    }

    let by_receiver: Vec<_> = rows.chunks(rows.len() / system.receivers.len()).collect();
    let target_results: String = run
        .config
        .receivers
        .values()
        .zip(&by_receiver)
        .map(|(receiver, rows)| format_target_results(receiver, rows))
        .collect();
    let mut table_rows = vec![row!["SNR dB"]];
    table_rows.extend(by_receiver[0].iter().map(|row| row![row.snr_db]));
    for rows in by_receiver {
        table_rows[0]
            .extend(rows[0].scores.iter().map(|score| format!("{} {}", rows[0].receiver, format_score(score).0)));
        table_rows[1..]
            .iter_mut()
            .zip(rows)
            .for_each(|(table_row, row)| table_row.extend(row.scores.iter().map(|score| format_score(score).1)));
    }
    format!("{text}\n{}\n\n{INTERVAL_NOTE}{target_results}", format_table(&table_rows, 0))
}

/// Formats one line per target of `receiver`, which is compared with the mean of the rows in its training SNR range.
fn format_target_results(receiver: &ReceiverSettings, rows: &[Row]) -> String {
    let [low, high] = receiver.snr_db.get_bounds();
    let training_rows: Vec<_> = rows.iter().filter(|row| (low..=high).contains(&row.snr_db)).collect();
    let snrs: Vec<_> = training_rows.iter().map(|row| row.snr_db.to_string()).collect();
    let format_target_result = |(name, &target): (&String, &f64)| {
        let scores: Vec<_> =
            training_rows.iter().flat_map(|row| &row.scores).filter(|score| score.name == name).collect();
        let mean = scores.iter().map(|score| score.mean).sum::<f64>() / scores.len() as f64;
        let name = scores.first()?.name;
        let [(heading, expected), (_, actual)] =
            [target, mean].map(|mean| format_score(&Score { name, mean, ci95: f64::NAN, interval: None }));
        let status = if mean >= target { "met" } else { "NOT MET" };
        Some(format!(
            "\nTarget {status}: {} {heading} is {actual}, for {expected}, at {} dB",
            rows[0].receiver,
            snrs.join(", ")
        ))
    };
    receiver.target.iter().filter_map(format_target_result).collect()
}

/// Returns a score's column heading and its cell.
pub fn format_score(score: &Score) -> (String, String) {
    let metric @ Metric { scale, digits, .. } = Metric::from_name(score.name);
    let interval = match score.interval {
        Some([low, high]) => format!(" ({:.digits$} to {:.digits$})", low * scale, high * scale),
        None if score.ci95.is_nan() => String::new(),
        None => format!(" ± {:.digits$}", score.ci95 * scale),
    };
    (metric.format_heading(), format!("{:.digits$}{interval}", score.mean * scale))
}

//! `semcast ber`

use std::path::PathBuf;

use super::device_setup::open_device;
use super::output::{find_unused_path, print_json, print_line, print_notice};
use super::progress::create_progress_bar;
use super::snr::{SnrList, parse_snr_list};
use super::table::{format_table, row};
use crate::Result;
use crate::radio::{Channel, ChannelKind, Ldpc, Modem, Qam};
use crate::study::{Coding, ErrorCounter, ErrorRates, require_image_output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  semcast ber --qam 16 --snr 0:16:2
  semcast ber --qam 4 --ldpc 3072,4608 --channel rayleigh --snr 5:7:0.25 --plot waterfall.svg")]
pub struct Arguments {
    /// The QAM order: 4, 16 or 64
    #[arg(long, value_name = "M", value_parser = parse_qam)]
    qam: Qam,
    /// Encode K message bits as N bits with the 5G NR LDPC code [default: no code]
    #[arg(long, value_name = "K,N", value_parser = parse_code)]
    ldpc: Option<Ldpc>,
    /// awgn, rayleigh or rician
    #[arg(long, value_name = "KIND", ignore_case = true, default_value = "awgn", hide_possible_values = true)]
    channel: ChannelKind,
    /// Es/N0 in dB
    #[arg(long, value_name = "LIST | LO:HI:STEP", allow_hyphen_values = true, value_parser = parse_snr_list)]
    snr: SnrList,
    /// The number of blocks per SNR; an uncoded block has 1,200 bits [default: a million bits, and at least 500 blocks]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=100_000_000))]
    blocks: Option<u32>,
    /// The maximum number of layered decoder iterations. One is worth about two flooding iterations
    #[arg(long, value_name = "N", default_value_t = Ldpc::DEFAULT_ITERATIONS as u32, requires = "ldpc", value_parser = clap::value_parser!(u32).range(1..=200))]
    iterations: u32,
    /// The random seed of the messages, the noise and the fading
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    /// Plot the error rates in this .png or .svg file [default: a new file under runs/, or none with --json]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print a JSON array with one row per SNR
    #[arg(long)]
    json: bool,
}

pub fn parse_qam(text: &str) -> Result<Qam, String> {
    Qam::new(text.trim().parse().map_err(|_| "expected 4, 16 or 64")?).map_err(|error| error.to_string())
}

fn parse_code(text: &str) -> Result<Ldpc, String> {
    let sizes = text.split_once(',').and_then(|(k, n)| k.trim().parse().ok().zip(n.trim().parse().ok()));
    let (k, n) = sizes.ok_or("expected two integers, as in 3072,4608")?;
    Ldpc::new(k, n).map_err(|error| error.to_string())
}

pub fn run(arguments: Arguments, device: Option<&str>) -> Result<()> {
    let Arguments { qam, ldpc: code, channel, snr: SnrList(snrs), blocks, iterations, seed, plot, json } = arguments;
    let coding = code.as_ref().map_or("no code".into(), |code| format!("LDPC ({}, {})", code.k(), code.n()));
    let modem = Modem { code, iterations: iterations as usize, qam, channel: Channel::from_kind(channel) };
    modem.validate()?;
    plot.as_deref().map(require_image_output).transpose()?;

    let error_counter = ErrorCounter::new(&open_device(device)?, &modem, blocks.map(|blocks| blocks as usize), seed)?;
    let rows: Vec<_> = create_progress_bar(snrs.len())
        .wrap_iter(snrs.into_iter())
        .map(|snr_db| error_counter.measure_rates(snr_db))
        .collect::<Result<_>>()?;
    let title = format!("{qam}, {coding}, {channel}");
    if json { print_json(&rows) } else { print_line(format_results(&title, &modem, &rows)) }?;

    let Some(path) = plot.or_else(|| (!json).then(|| find_unused_path("ber", ".png"))) else { return Ok(()) };
    let plot = ErrorRates::plot(title, &rows);
    if plot.series.is_empty() {
        print_notice("There were no bit errors, so there is nothing to plot.");
        return Ok(());
    }
    plot.save(&path).map(|()| print_notice(format_args!("Plot: {}", path.display())))
}

fn format_results(title: &str, modem: &Modem, rows: &[ErrorRates]) -> String {
    let format_rate = |rate: f64| if rate < 1e-300 { "0".into() } else { format!("{rate:.2e}") };
    let format_interval = |[low, high]: [f64; 2]| format!("{} to {}", format_rate(low), format_rate(high));
    let (mut conditions, mut table_rows) =
        (format!("{} bits", rows[0].bits), vec![row!["SNR dB", "BER", "95% interval"]]);
    match (&modem.code, &rows[0].coding) {
        (Some(code), Coding::Coded { blocks, .. }) => {
            let (graph, lifting) = (code.base_graph() as u8 + 1, code.lifting_size());
            conditions += &format!(" in {blocks} blocks per SNR; base graph {graph}, Z = {lifting}");
            table_rows[0].extend(row!["BLER", "95% interval"]);
        }
        _ => {
            conditions += " per SNR";
            table_rows[0].extend(row!["theory"]);
        }
    }
    for rates in rows {
        let coding_cells = match rates.coding {
            Coding::Uncoded { ber_theory } => row![format_rate(ber_theory)],
            Coding::Coded { bler, bler_interval, .. } => row![format_rate(bler), format_interval(bler_interval)],
        };
        table_rows.push(
            [row![rates.snr_db, format_rate(rates.ber), format_interval(rates.ber_interval)], coding_cells].concat(),
        );
    }
    format!("{title}: {conditions}\n\n{}", format_table(&table_rows, 0))
}

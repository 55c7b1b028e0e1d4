//! `semcast separate`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::device_setup::open_device;
use super::output::{print_json, print_line, print_notice};
use super::progress::{create_progress_bar, load_with_progress};
use super::snr::{SnrList, parse_snr_list};
use super::table::{format_table, row};
use super::{ber, results};
use crate::data::{DataSet, DataSettings, LoadOptions, PixelRange};
use crate::radio::{Channel, ChannelKind, LinkSettings, Qam};
use crate::run::{Row, Split, TestSet, load_data};
use crate::separate::{
    Budget, Classifier, Delivery, ImageGroup, Rate, Separate, SeparateRow, SourceCoder, Transmission, iterate_groups,
};
use crate::tensor::Device;
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  semcast separate --data cifar10 --bits 5000 --qam 4 --rate 2/3 --snr 0:10:1
  semcast separate --bits 1024 --qam best --rate best --snr -5:20:5 --limit 1000
  semcast separate --bits 128 --rate capacity --snr 10,20 --no-classifier")]
pub struct Arguments {
    /// The data set, as for `train`, or `cifar10` for the one from `data fetch` [default: MNIST]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The pixel value of white in that data set, or of black and white, if it cannot be inferred
    #[arg(long, value_name = "WHITE | BLACK:WHITE", requires = "data", allow_hyphen_values = true)]
    range: Option<PixelRange>,
    /// Use B/2 channel uses per image or tile at every QAM order, like a learned system of B bits
    #[arg(long, value_name = "B")]
    bits: usize,
    /// The QAM order: 4, 16 or 64; or `best` for the best at each SNR
    #[arg(long, value_name = "M", default_value = "best", value_parser = parse_qam_selection)]
    qam: QamSelection,
    /// The code rate, such as 2/3; `best` for the best at each SNR; or `capacity` for an ideal code
    #[arg(long, value_name = "R", default_value = "best", value_parser = parse_rate_selection)]
    rate: RateSelection,
    /// Es/N0 in dB
    #[arg(long, value_name = "LIST | LO:HI:STEP", allow_hyphen_values = true, value_parser = parse_snr_list)]
    snr: SnrList,
    /// awgn, rayleigh or rician
    #[arg(long, value_name = "KIND", ignore_case = true, default_value = "awgn", hide_possible_values = true)]
    channel: ChannelKind,
    /// Send only the first N test images
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// The time limit for training the classifier, which is then cached: 10 s, 2 minutes or an hour
    #[arg(long, default_value = "quick", hide_possible_values = true, value_name = "smoke|quick|full")]
    budget: Budget,
    /// Measure only the image quality
    #[arg(long, conflicts_with = "budget")]
    no_classifier: bool,
    /// The random seed of the noise and the fading [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Print a JSON array with one row per receiver and SNR
    #[arg(long)]
    json: bool,
}

/// `None` selects the best order at each SNR.
#[derive(Clone)]
struct QamSelection(Option<Qam>);

#[derive(Clone)]
enum RateSelection {
    /// `None` selects the best rate at each SNR.
    Coded(Option<Rate>),
    Capacity,
}

fn parse_qam_selection(text: &str) -> Result<QamSelection, String> {
    (text != "best").then(|| ber::parse_qam(text)).transpose().map(QamSelection)
}

fn parse_rate_selection(text: &str) -> Result<RateSelection> {
    match text {
        "capacity" => Ok(RateSelection::Capacity),
        _ => (text != "best").then(|| text.parse()).transpose().map(RateSelection::Coded),
    }
}

pub fn run(arguments: Arguments, device: Option<&str>) -> Result<()> {
    let (link, channel) = (LinkSettings { bits: arguments.bits }, Channel::from_kind(arguments.channel));
    link.validate()?;
    channel.require_simulated()?;
    let get_delivery = |link: &LinkSettings| match (&arguments.qam, &arguments.rate) {
        (QamSelection(qam), RateSelection::Coded(rate)) => Delivery::list_codings(*qam, *rate, channel, link),
        (QamSelection(Some(_)), RateSelection::Capacity) => {
            Err(Error::Setting("an ideal code has no QAM order: leave out --qam".into()))
        }
        _ if arguments.seed.is_some() => {
            Err(Error::Setting("an ideal code uses no random numbers: leave out --seed".into()))
        }
        _ => Ok(Delivery::Ideal(channel)),
    };
    let is_ideal = matches!(get_delivery(&link)?, Delivery::Ideal(_));
    let settings = DataSettings { range: arguments.range, ..DataSettings::from_path(arguments.data) };
    let reading = LoadOptions { uses_labels: !arguments.no_classifier, ..LoadOptions::default() };
    let data = load_with_progress(|progress| load_data(&settings, &LoadOptions { progress, ..reading }))?;
    let test_set = TestSet::new(&data, Split::Test, arguments.limit)?;
    SourceCoder::require_ffmpeg(data.shape.image)?;

    let device = open_device(device)?;
    let classifier =
        (!arguments.no_classifier).then(|| load_or_train_classifier(&device, &data, arguments.budget)).transpose()?;
    let snrs = &arguments.snr.0;
    let bar = create_progress_bar(snrs.len() * test_set.count())
        .with_message("images sent; uncached images are slow to compress");
    let (mut totals, mut coarsest_sizes) = (Vec::<Transmission>::new(), Vec::new());
    for (group, group_index) in iterate_groups(&test_set, &data.train).zip(0..) {
        let ImageGroup { images, tile_count, substitute } = group?;
        let link = LinkSettings { bits: tile_count * link.bits };
        let (delivery, seed) = (get_delivery(&link)?, arguments.seed.unwrap_or(0).wrapping_add(group_index));
        let mut separate =
            Separate::new(&device, SourceCoder::new(&images)?, &substitute, classifier.as_ref(), link, seed)?;
        // A group may be a single image, whose coding must not be selected on the same noise that it is evaluated on.
        if test_set.tiled_images.is_some() {
            separate.selection_seed = !seed;
        }
        let mut has_overflow = false;
        for (snr_index, &snr_db) in snrs.iter().enumerate() {
            let (transmission, _) = separate.transmit(&delivery, snr_db)?;
            has_overflow |= transmission.overflowed_count > 0;
            match totals.get_mut(snr_index) {
                Some(total) => total.merge(&transmission),
                None => totals.push(transmission),
            }
            bar.inc(images.count() as u64);
        }
        if has_overflow {
            coarsest_sizes.extend(separate.compute_min_bits()?);
        }
    }
    drop(bar);
    if let Some(max_bits) = coarsest_sizes.iter().max() {
        let mean_bits = coarsest_sizes.iter().sum::<usize>() / coarsest_sizes.len();
        print_notice(format_args!(
            "Some images overflow: at its lowest quality, HEVC takes {mean_bits} bits on average, and up to {max_bits}."
        ));
    }

    let by_snr = Vec::from_iter(totals.iter().map(Transmission::to_rows));
    if arguments.json {
        let get_receiver_rows = |receiver: usize| by_snr.iter().map(move |rows| &rows[receiver]);
        return print_json(&(0..by_snr[0].len()).flat_map(get_receiver_rows).collect::<Vec<_>>());
    }
    print_line(format_results(&by_snr, classifier.as_ref(), is_ideal))
}

fn load_or_train_classifier(device: &Device, data: &DataSet, budget: Budget) -> Result<Classifier> {
    let mut bar = None;
    Classifier::load_or_train(device, data, budget, |fraction_done| {
        let create_bar = || {
            let seconds = budget.get_classifier_limits().1;
            print_notice(format_args!("Training a classifier for at most {seconds} s. It is cached for later calls."));
            create_progress_bar(100)
        };
        bar.get_or_insert_with(create_bar).set_position((fraction_done * 100.0) as u64);
    })
}

fn format_results(by_snr: &[Vec<SeparateRow>], classifier: Option<&Classifier>, is_ideal: bool) -> String {
    let first_row @ Row { bits, channel_uses, images, channel, .. } = &by_snr[0][0].row;
    let code = if is_ideal { "an ideal code at capacity" } else { "5G LDPC" };
    let mut text = format!("HEVC-intra + {code} over {channel}\n");
    text += &format!(
        "{channel_uses} channel uses per image, as for {bits} bits, {}; {images} test images\n",
        first_row.describe_ratios()
    );
    if let Some((classifier, clean_accuracy)) = classifier.zip(by_snr[0].last().and_then(|row| row.clean_accuracy)) {
        text += &format!(
            "classifier: {:.2}% on the clean images, after {:.1} epochs\n",
            clean_accuracy * 100.0,
            classifier.epochs
        );
    }
    let format_scores = |rows: &[SeparateRow]| {
        rows.iter().flat_map(|entry| &entry.row.scores).map(results::format_score).collect::<Vec<_>>()
    };
    let mut table_rows = vec![row!["SNR dB", "QAM", "rate", "payload bits", "failed %", "overflowed %"]];
    table_rows[0].extend(format_scores(&by_snr[0]).into_iter().map(|(heading, _)| heading));
    for rows in by_snr {
        let SeparateRow { ref row, failed, overflowed, qam, rate, payload_bits, .. } = rows[0];
        let (qam, rate) = (
            qam.map_or("-".into(), |qam| (1 << qam.bits_per_symbol()).to_string()),
            rate.map_or("-".into(), |rate| format!("{rate:.3}")),
        );
        let [failed, overflowed] = [failed, overflowed].map(|fraction| format!("{:.2}", fraction * 100.0));
        let scores = format_scores(rows).into_iter().map(|(_, cell)| cell).collect();
        table_rows.push([row![row.snr_db, qam, rate, payload_bits, failed, overflowed], scores].concat());
    }
    let note = "An image that fails or overflows is replaced by the mean image.";
    format!("{text}\n{}\n\n{note} {}", format_table(&table_rows, 0), results::INTERVAL_NOTE)
}

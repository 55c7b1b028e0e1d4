//! The result of sending a set of images at one SNR, and its table rows.

use serde::Serialize;

use crate::models::TaskKind;
use crate::radio::{ChannelKind, Qam};
use crate::run::{ImageScores, LinkUsage, Row, Score};

/// A row as `eval` prints it, with the baseline's failure statistics.
#[derive(Clone, Debug, Serialize)]
pub struct SeparateRow {
    /// The receiver is `viewer` or `classifier`.
    #[serde(flatten)]
    pub row: Row,
    /// The fraction of the images that were sent and decoded with a bit error.
    pub failed: f64,
    /// The fraction that exceeded the payload even at the largest QP.
    pub overflowed: f64,
    /// The constellation, unless the code is an ideal one or images of different sizes use different ones.
    pub qam: Option<Qam>,
    /// The code's rate, likewise.
    pub rate: Option<f64>,
    /// The mean number of information bits per image.
    pub payload_bits: usize,
    /// A classifier's accuracy on the same images, uncompressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clean_accuracy: Option<f64>,
}

/// Totals over the images.
pub(crate) struct Transmission {
    pub channel: ChannelKind,
    pub snr_db: f64,
    pub usage: LinkUsage,
    pub scores: ImageScores,
    pub failed_count: usize,
    pub overflowed_count: usize,
    pub payload_bits: usize,
    pub qam: Option<Qam>,
    pub rate: Option<f64>,
    pub clean_accuracy: Option<f64>,
}

impl Transmission {
    /// Adds images of another size, which have no classifier scores.
    pub fn merge(&mut self, other: &Self) {
        other.scores.iter().for_each(|(name, values)| self.scores.entry(name).or_default().extend(values));
        self.usage.image_count += other.usage.image_count;
        self.usage.bit_count += other.usage.bit_count;
        self.usage.value_count += other.usage.value_count;
        self.failed_count += other.failed_count;
        self.overflowed_count += other.overflowed_count;
        self.payload_bits += other.payload_bits;
        self.qam = self.qam.filter(|&qam| Some(qam) == other.qam);
        self.rate = self.rate.filter(|&rate| Some(rate) == other.rate);
    }

    /// The viewer's row, and the classifier's if there is one.
    pub fn to_rows(&self) -> Vec<SeparateRow> {
        let image_count = self.usage.image_count;
        let build_row = |receiver: &str, task, scores, clean_accuracy| SeparateRow {
            row: Row::new(receiver, task, self.channel, self.snr_db, self.usage, scores),
            failed: self.failed_count as f64 / image_count as f64,
            overflowed: self.overflowed_count as f64 / image_count as f64,
            qam: self.qam,
            rate: self.rate,
            payload_bits: self.payload_bits / image_count,
            clean_accuracy,
        };
        let scores = self.scores.iter().map(|(name, values)| Score::from_values(name, values));
        let (classifier_scores, viewer_scores) = scores.partition(|score| score.name == "accuracy");
        let mut rows = vec![build_row("viewer", TaskKind::Reconstruct, viewer_scores, None)];
        rows.extend(
            self.clean_accuracy
                .map(|clean| build_row("classifier", TaskKind::Classify, classifier_scores, Some(clean))),
        );
        rows
    }
}

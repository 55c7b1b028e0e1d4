//! A list of SNRs as one argument.

use crate::radio::Snr;

#[derive(Clone)]
pub struct SnrList(pub Vec<f64>);

pub fn parse_snr_list(text: &str) -> Result<SnrList, String> {
    Snr::parse_list(text).map(SnrList)
}

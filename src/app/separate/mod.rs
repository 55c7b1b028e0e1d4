//! The classical baseline: HEVC intra coding, a 5G LDPC code and QAM, then a classifier on the decoded image.

mod budget;
mod cache;
mod classifier;
mod coding;
mod evaluate;
mod groups;
mod hevc;
mod networks;
mod source;
mod transmission;

pub use budget::Budget;
pub use classifier::Classifier;
pub use coding::{Coding, Rate};
pub use evaluate::{Delivery, Separate};
pub(crate) use groups::{ImageGroup, iterate_groups};
pub use networks::build_classifier_network;
pub use source::SourceCoder;
pub use transmission::SeparateRow;
pub(crate) use transmission::Transmission;

//! Runs: their settings, their folders, the training loop, and evaluation.

mod cache;
mod channel_command;
mod config;
mod data;
mod decoding_record;
mod devices;
mod effect;
mod evaluate;
mod fetch;
mod files;
mod folder;
mod guard;
mod image_scores;
mod inherit;
mod interrupt;
mod layers;
mod measure;
mod metrics;
mod partial;
mod picture;
mod provenance;
mod recipe;
mod saved;
mod score;
mod tensor_file;
mod test_set;
mod tiled_evaluation;
mod timings;
mod training;

pub(crate) use cache::{cache_folder, digest};
pub use channel_command::ChannelCommand;
pub use config::{Config, DEFAULT_PRESET, preset};
pub(crate) use data::{load_data, located};
pub(crate) use decoding_record::{DECODING_RECORD_NAME, load_decoders_training_images};
pub use devices::{load_tuning, open_device, save_tuning, surviving_loss};
pub use effect::IneffectiveSetting;
pub(crate) use evaluate::forward_flops;
pub use evaluate::{Answers, Evaluation, default_snrs};
pub use fetch::Download;
pub(crate) use files::{make_folder, read_text, text_of, write_atomically, write_json};
pub use folder::Run;
pub(crate) use folder::SHIPPED;
pub(crate) use guard::{Checksum, Ledger, Output, back_up_file};
pub(crate) use image_scores::{ImageScores, image_scores};
pub use interrupt::save_on_signals;
pub(crate) use interrupt::{is_interrupted, obey_signal};
pub(crate) use layers::{DottedValues, flatten_table};
pub use measure::Measure;
pub(crate) use partial::{DirectoryLock, PartialFile, remove_file, remove_partial_files_of, rename_file};
pub use picture::save_picture;
pub use recipe::Overrides;
pub(crate) use recipe::{expand_home, get_example_key, names_a_file};
pub(crate) use score::{LinkUsage, Metric, compute_wilson_interval, get_student_quantile};
pub use score::{Row, Score};
pub use tensor_file::TensorFile;
pub use test_set::{Split, TestSet};
pub(crate) use timings::TimeSpent;
pub use training::Training;

/// "; did you mean `x`?" for the nearest of `known`, if that is a near spelling of `mistyped`. Otherwise it is empty.
pub(crate) fn suggest_spelling<'a>(mistyped: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let (mistyped, length) = (mistyped.to_lowercase(), mistyped.chars().count());
    let distances = known.into_iter().map(|name| (strsim::damerau_levenshtein(&mistyped, &name.to_lowercase()), name));
    // One edit for every four characters, or an abbreviation to half of the name or more.
    let is_near = |&(distance, name): &(usize, &str)| {
        distance <= (length / 4).max(1) && distance < length || name.starts_with(&mistyped) && distance <= length
    };
    let nearest = distances.filter(is_near).min_by_key(|&(distance, _)| distance);
    nearest.map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}

//! The record that `decode` writes next to a viewer's images, by which `score` recognises the model's training images.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::provenance::EncodedImages;
use super::{Run, read_text};
use crate::Result;
use crate::data::TrainingImages;
use crate::error::InFile;

pub const DECODING_RECORD_NAME: &str = ".semcast-training-images";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DecodingRecord {
    TrainingImages(EncodedImages),
    /// The path of a run that stores no training images. `score` recovers them from its data.
    Run(PathBuf),
}

impl Run {
    pub(crate) fn format_decoding_record(&self) -> Result<Vec<u8>> {
        let record = match self.read_provenance()?.training_images {
            Some(images) => DecodingRecord::TrainingImages(images),
            None if Self::is_built_in(&self.directory) => DecodingRecord::Run(self.directory.clone()),
            None => DecodingRecord::Run(
                std::path::absolute(&self.directory).in_file(&self.directory)?.to_string_lossy().as_ref().into(),
            ),
        };
        serde_json::to_vec(&record).in_file(&self.directory)
    }
}

/// The training images of the models that decoded `files`. `notify` receives notices about unknown ones.
pub fn load_decoders_training_images<'a>(
    files: impl Iterator<Item = &'a Path>,
    notify: impl Fn(String),
) -> Result<TrainingImages> {
    let parents: BTreeSet<_> =
        files.filter_map(|file| Some(std::path::absolute(file).ok()?.parent()?.to_owned())).collect();
    let directories: BTreeSet<_> = parents.iter().flat_map(|parent| parent.ancestors()).collect();
    let mut images = TrainingImages::default();
    for path in
        directories.into_iter().map(|directory| directory.join(DECODING_RECORD_NAME)).filter(|path| path.is_file())
    {
        match serde_json::from_str(&read_text(&path)?).in_file(&path)? {
            DecodingRecord::TrainingImages(encoded) => images.merge(&encoded.decode().in_file(&path)?),
            DecodingRecord::Run(directory) => match Run::open(&directory).and_then(|run| run.load_training_images()) {
                Ok((recovered, notices)) => {
                    images.merge(&recovered);
                    notices.into_iter().for_each(&notify);
                }
                Err(error) => notify(format!(
                    "The run that decoded these images cannot be opened ({error}), so its training images are not \
                 detected."
                )),
            },
        }
    }
    Ok(images)
}

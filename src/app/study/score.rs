//! Computes semcast's PSNR and SSIM for images that another system transmitted.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::data::{
    AppliedRange, DataSettings, Decoder, ImageId, Images, Photo, PhotoReader, PixelRange, TrainingImages,
    list_image_files, list_training_files, read_stored_images,
};
use crate::models::SSIM_WINDOW_SIZE;
use crate::run::{ImageScores, Score, compute_image_scores, resolve_cached_path};
use crate::tensor::Device;
use crate::{Error, Result};

/// The number of files that are decoded in parallel.
const FILES_PER_CHUNK: usize = 8;
/// Decoded images are scored once they occupy this many bytes.
const MAX_BUFFERED_BYTES: usize = 1 << 27;

/// Images in files, or in one array.
pub struct ImageSource {
    storage: Storage,
    /// The images of the training split that is stored with them.
    pub training_images: TrainingImages,
    /// The pixel ranges that were applied when reading them.
    pub ranges: Vec<AppliedRange>,
}

enum Storage {
    /// The files, keyed by their path relative to the directory, without the extension.
    Files(IndexMap<PathBuf, PathBuf>, PhotoReader),
    /// The images, in order.
    Array(Images),
}

impl ImageSource {
    /// Opens an image file, a directory of image files, or the test split of a data set in any other format.
    pub fn open(path: &Path, range: Option<PixelRange>) -> Result<Self> {
        let files = match path.is_dir() {
            true => list_image_files(path)?.0,
            false => Vec::from_iter(Photo::has_image_extension(path).then(|| path.to_owned())),
        };
        if files.is_empty() {
            let settings = DataSettings { range, ..DataSettings::from_path(Some(path.into())) };
            let (images, training_images, ranges) = read_stored_images(&resolve_cached_path(&settings)?)?;
            return Ok(Self { storage: Storage::Array(images), training_images, ranges });
        }
        let (reader, mut files_by_stem) = (PhotoReader::new(&files, range)?, IndexMap::new());
        for file in &files {
            if let Some(other) =
                files_by_stem.insert(file.strip_prefix(path).unwrap_or(file).with_extension(""), file.clone())
            {
                return Err(Error::file(file, format!("differs from {} only by its extension", other.display())));
            }
        }
        let training_files = list_training_files(path, files);
        let ids: Vec<_> =
            training_files.par_iter().map(|file| Ok(reader.open_with_id(file)?.1)).collect::<Result<_>>()?;
        Ok(Self {
            training_images: ids.into_iter().collect(),
            ranges: reader.ranges.clone(),
            storage: Storage::Files(files_by_stem, reader),
        })
    }

    /// The number of images.
    pub fn count(&self) -> usize {
        match &self.storage {
            Storage::Files(files, _) => files.len(),
            Storage::Array(images) => images.count(),
        }
    }

    /// Lists the image files. An array has none.
    pub fn list_files(&self) -> Vec<&Path> {
        match &self.storage {
            Storage::Files(files, _) => files.values().map(PathBuf::as_path).collect(),
            Storage::Array(_) => Vec::new(),
        }
    }

    /// Loads an image, and returns its name for error messages.
    fn load_with_name(&self, index: usize) -> Result<(Photo, PathBuf)> {
        match &self.storage {
            Storage::Files(files, reader) => Ok((reader.open(&files[index])?, files[index].clone())),
            Storage::Array(images) => Ok((images.to_photo(index), format!("image {index}").into())),
        }
    }

    fn load_with_id(&self, index: usize) -> Result<(Photo, ImageId)> {
        match &self.storage {
            Storage::Files(files, reader) => reader.open_with_id(&files[index]),
            Storage::Array(images) => {
                Ok((images.to_photo(index), ImageId::with_sketch(images.shape, images.image(index), Decoder::Exact)))
            }
        }
    }

    /// Returns the index of each received image's original: by name if both sources are files, and otherwise by order.
    fn match_originals(&self, received: &Self) -> Result<Vec<usize>> {
        match (&self.storage, &received.storage) {
            (Storage::Files(originals, _), Storage::Files(received, _))
                if originals.len() > 1 || received.len() > 1 =>
            {
                // Another program may have flattened the directory tree.
                let mut by_name = IndexMap::<_, Vec<_>>::new();
                originals
                    .keys()
                    .enumerate()
                    .for_each(|(index, stem)| by_name.entry(stem.file_name()).or_default().push(index));
                let find_by_file_name = |name: &Path| {
                    by_name.get(&name.file_name()).filter(|indices| indices.len() == 1).map(|indices| indices[0])
                };
                let find_original = |(name, file): (&PathBuf, &PathBuf)| {
                    originals
                        .get_index_of(name)
                        .or(find_by_file_name(name))
                        .ok_or_else(|| Error::file(file, "has no unique original with the same name"))
                };
                received.iter().map(find_original).collect()
            }
            (_, Storage::Files(files, _)) if !are_consecutive(files) => Err(Error::Setting(
                "the received files are matched by order, but their numbers have a gap, or start above 1".into(),
            )),
            _ if received.count() <= self.count() => Ok((0..received.count()).collect()),
            _ => Err(Error::Setting(format!(
                "there are {} received images, but {} originals",
                received.count(),
                self.count()
            ))),
        }
    }
}

/// Whether the numbers at the end of the file names are consecutive from 0 or 1. True if any name has no number.
fn are_consecutive(files: &IndexMap<PathBuf, PathBuf>) -> bool {
    let parse_number =
        |name: &PathBuf| name.to_string_lossy().rsplit(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok();
    let numbers: Option<Vec<_>> = files.keys().map(parse_number).collect();
    numbers.is_none_or(|numbers| numbers.iter().copied().eq(numbers[0].min(1)..numbers[0].min(1) + numbers.len()))
}

/// Returns the mean PSNR and SSIM of `received` against `originals`, and the number of images that were scored.
/// Originals that are among `training_images` are excluded.
pub fn score_images(
    device: &Device,
    originals: &ImageSource,
    received: &ImageSource,
    training_images: &TrainingImages,
) -> Result<(Vec<Score>, usize)> {
    let load_pair = |&(index, original_index): &(usize, usize)| {
        let ((original, id), (actual, name)) =
            (originals.load_with_id(original_index)?, received.load_with_name(index)?);
        let ([height, width, _], channels) = (actual.shape, actual.shape[2].max(original.shape[2]));
        if actual.shape[..2] != original.shape[..2] {
            let [expected_height, expected_width, _] = original.shape;
            return Err(Error::file(
                &name,
                format!("is {width}x{height}, but its original is {expected_width}x{expected_height}"),
            ));
        }
        if height.min(width) < SSIM_WINDOW_SIZE {
            return Err(Error::file(
                &name,
                format!("is {width}x{height}, but SSIM requires at least {SSIM_WINDOW_SIZE}x{SSIM_WINDOW_SIZE}"),
            ));
        }
        Ok((!training_images.contains(&id)).then(|| [original, actual].map(|photo| photo.with_channels(channels))))
    };
    let pairs = Vec::from_iter(originals.match_originals(received)?.into_iter().enumerate());
    let (mut by_shape, mut scores) = (IndexMap::<_, [Images; 2]>::new(), ImageScores::new());
    for (chunk_index, chunk) in pairs.chunks(FILES_PER_CHUNK).enumerate() {
        for photos in chunk.par_iter().map(load_pair).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            let create_empty = || Images { shape: photos[0].shape, pixels: Vec::new(), labels: Vec::new() };
            for (images, photo) in by_shape
                .entry(photos[0].shape)
                .or_insert_with(|| [create_empty(), create_empty()])
                .iter_mut()
                .zip(photos)
            {
                images.pixels.extend(photo.pixels);
                images.labels.push(0);
            }
        }
        let is_last = (chunk_index + 1) * FILES_PER_CHUNK >= pairs.len();
        if is_last || by_shape.values().map(|[sent, _]| sent.pixels.len()).sum::<usize>() >= MAX_BUFFERED_BYTES {
            for (_, [sent, actual]) in by_shape.drain(..) {
                compute_image_scores(device, &sent, &actual)?
                    .iter()
                    .for_each(|(name, values)| scores.entry(name).or_default().extend(values));
            }
        }
    }
    let image_count = scores.first().map_or(0, |(_, values)| values.len());
    Ok((scores.iter().map(|(name, values)| Score::from_values(name, values)).collect(), image_count))
}

//! Reading a directory of image files as a data set.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::files::{ListOptions, describe_skipped_files};
use super::layout::{Entry, assign_splits, extract_masks, list_classes, normalize_name};
use super::memory::{allocate, require_within_limit};
use super::natural_order::sort_naturally;
use super::stored::{Origin, StoredData, StoredSplit};
use super::{DataSettings, Fit, Images, LoadOptions, LoadPurpose, Photo, PhotoReader, TiledImage, Tiling};
use crate::error::InFile;
use crate::{Error, Result};

/// The training size, unless most images share a size whose height and width are in `NATIVE_SIZE_RANGE`.
const DEFAULT_SIZE: [usize; 2] = [32, 32];
const NATIVE_SIZE_RANGE: std::ops::RangeInclusive<usize> = 11..=64;
/// The approximate number of tiles extracted from a data set, and the minimum from an image that has that many.
const TARGET_TILE_COUNT: usize = 60_000;
const MIN_TILES_PER_IMAGE: usize = 4;
const MAX_DEPTH: usize = 8;

/// The image files under `directory` in natural order, and the other files.
pub fn list_image_files(directory: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    list_files(directory, true)
}

fn list_files(directory: &Path, includes_output: bool) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let files = ListOptions { max_depth: MAX_DEPTH, is_strict: true, includes_output }
        .list_files(directory)
        .in_file(directory)?;
    let (images, others): (Vec<_>, _) = files.into_iter().partition(|path| Photo::has_image_extension(path));
    // Sorting by stem before directory interleaves the classes, and preserves the order of a set saved by index.
    Ok((sort_naturally(images, |path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned()), others))
}

/// The files of the training split, if `directory` has a held-out split too.
pub fn list_training_files(directory: &Path, files: Vec<PathBuf>) -> Vec<PathBuf> {
    let splits = assign_splits(directory, files, false, &|_| false).ok().filter(|splits| splits.test.is_some());
    splits.into_iter().flat_map(|splits| splits.train).map(|entry| entry.path).collect()
}

pub(super) fn read_image_directory(
    directory: &Path,
    settings: &DataSettings,
    options: &LoadOptions,
) -> Result<StoredData> {
    let (mut files, others) = list_files(directory, false)?;
    // Runs of an earlier release were trained on the masks too.
    let masks = if options.ignores_split_directories() { Vec::new() } else { extract_masks(directory, &mut files) };
    if files.is_empty() {
        let archive = others.iter().find(|path| path.extension().is_some_and(|extension| extension == "zip"));
        let hint = archive.map_or(String::new(), |path| format!("; unpack the ZIP archive {} first", path.display()));
        return Err(Error::file(directory, format!("found no images, NumPy arrays, IDX files or CIFAR-10{hint}")));
    }
    let (file_count, model_shape) = (files.len(), options.model.map(|model| model.shape.image));
    let size = settings.size.map(Into::into).or(model_shape.map(|[height, width, _]| [height, width]));
    let size = size.unwrap_or_else(|| choose_size(&files));
    let channels = settings.channels.or(model_shape.map(|shape| shape[2]));
    // Before decoding, assume one tile per file, and one channel unless `channels` is set.
    let require_capacity =
        |count, channels| require_within_limit(count, [size[0], size[1], channels]).in_file(directory);
    require_capacity(file_count, channels.unwrap_or(1))?;
    let reader = PhotoReader::with_policy(&files, options.get_range_policy(settings))?;

    let is_model_class = |name: &str| options.model.is_some_and(|model| model.find_label(name).is_some());
    let mut entries = assign_splits(directory, files, options.ignores_split_directories(), &is_model_class)?;
    // The root may itself be a class, as in `--data pets/cat`. A numeric name is too ambiguous for that.
    let root_name = normalize_name(std::path::absolute(directory).in_file(directory)?.file_name().unwrap_or_default());
    if is_model_class(&root_name)
        && root_name.parse::<u32>().is_err()
        && entries.train.iter().all(|entry| entry.directories.is_empty())
    {
        entries.iter_mut().flatten().for_each(|entry| entry.directories.insert(0, root_name.clone()));
    }
    let mut notices = Vec::from_iter(describe_skipped_files("image", &others));
    notices.extend(masks.first().map(|first| format!("Skipped {} masks, such as {}.", masks.len(), first.display())));
    let class_names = options
        .ignore_unused_label_error(list_classes(&mut entries, &is_model_class), &mut notices)?
        .unwrap_or_default();
    let labels: HashMap<_, _> = class_names.iter().zip(0u32..).collect();
    // Images are not resized for labels that the model cannot use.
    let are_labels_usable =
        options.purpose != LoadPurpose::OtherData || class_names.iter().all(|name| is_model_class(name));
    let is_tiled = settings.fit.map_or(class_names.is_empty() || !are_labels_usable, |fit| fit == Fit::Tiles);
    let max_tile_count = if is_tiled { (TARGET_TILE_COUNT / file_count).max(MIN_TILES_PER_IMAGE) } else { 0 };

    let [done_count, tile_count] = [0, 0].map(AtomicUsize::new);
    let decode = |Entry { path, directories }: &Entry| {
        let label = directories.first().and_then(|name| labels.get(name)).copied().unwrap_or(0);
        let (photo, id) = reader.open_with_id(path)?;
        let [height, width, _] = photo.shape;
        // A smaller image is enlarged, as it is for training.
        let sent_size = if height <= size[0] && width <= size[1] { size } else { [height, width] };
        let create_tiled_image =
            || Arc::new(TiledImage { path: path.clone(), reader: reader.clone(), hash: id.hash, size: sent_size });
        Ok((
            extract_training_tiles(&photo, size, max_tile_count),
            label,
            Origin { id, tiled_image: is_tiled.then(create_tiled_image) },
        ))
    };
    let decode_within_limit = |entry: &Entry| {
        let decoded: Result<_> = decode(entry);
        (options.progress)(done_count.fetch_add(1, Ordering::Relaxed) + 1, file_count);
        if let Ok((Photo { shape: [height, _, file_channels], .. }, ..)) = decoded {
            let count = tile_count.fetch_add(height / size[0], Ordering::Relaxed) + height / size[0];
            require_capacity(count, channels.unwrap_or(1).max(file_channels))?;
        }
        Ok(decoded)
    };
    let mut decoded = entries.map(|entries| entries.par_iter().map(decode_within_limit).collect::<Result<Vec<_>>>())?;
    let errors: Vec<_> =
        decoded.iter_mut().flatten().filter_map(|file| file.as_ref().err().map(ToString::to_string)).collect();
    if !errors.is_empty() {
        let message = format!("{} of its {file_count} images cannot be read; repair or move them:", errors.len());
        return Err(Error::file(directory, format!("{message}\n{}", errors[..errors.len().min(20)].join("\n"))));
    }

    let max_channels = decoded.iter_mut().flatten().flatten().map(|(tiles, ..)| tiles.shape[2]).max();
    let shape @ [height, width, channels] = [size[0], size[1], channels.or(max_channels).unwrap_or(1)];
    require_capacity(tile_count.into_inner(), channels)?;
    let splits = decoded.map(|files| {
        let row_count: usize = files.iter().flatten().map(|(tiles, ..)| tiles.shape[0]).sum();
        let pixels = allocate(row_count * width * channels).in_file(directory)?;
        let mut split = StoredSplit { images: Images { shape, pixels, labels: Vec::new() }, origins: Vec::new() };
        for (tiles, label, origin) in files.into_iter().flatten() {
            split.images.labels.extend(std::iter::repeat_n(label, tiles.shape[0] / height));
            split.origins.extend(std::iter::repeat_n(origin, tiles.shape[0] / height));
            split.images.pixels.extend(tiles.with_channels(channels).pixels);
        }
        Ok(split)
    })?;
    let (is_labelled, ranges) = (!class_names.is_empty(), reader.ranges);
    Ok(StoredData { splits, is_labelled, is_official: false, is_directory: true, class_names, ranges, notices })
}

/// The training images from `photo`, stacked vertically: up to `max_tile_count` tiles, or else `photo` resized to
/// `size`.
fn extract_training_tiles(photo: &Photo, size: [usize; 2], max_tile_count: usize) -> Photo {
    let [height, width, channels] = photo.shape;
    if max_tile_count == 0 || height < size[0] || width < size[1] {
        return photo.resize(size);
    }
    let tiling = Tiling { size: [height, width], tile: [size[0], size[1], channels] };
    let count = tiling.tile_count().min(max_tile_count);
    // The tiles are shuffled, so that the first few are a representative sample.
    let pixels = super::iterate_shuffled_epochs(tiling.tile_count())
        .take(count)
        .flat_map(|index| tiling.extract_tile(photo, index))
        .collect();
    Photo { shape: [count * size[0], size[1], channels], pixels }
}

fn choose_size(files: &[PathBuf]) -> [usize; 2] {
    let (sample, mut counts) = (&files[..files.len().min(200)], BTreeMap::<_, usize>::new());
    sample.iter().flat_map(|path| Photo::read_size(path)).for_each(|size| *counts.entry(size).or_default() += 1);
    let is_suitable = |(size, count): &([usize; 2], usize)| {
        2 * count > sample.len() && size.iter().all(|length| NATIVE_SIZE_RANGE.contains(length))
    };
    counts.into_iter().find(is_suitable).map_or(DEFAULT_SIZE, |(size, _)| size)
}

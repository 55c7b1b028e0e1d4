//! NumPy arrays: a .npy file, a .npz archive, or a directory of either.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use npyz::{DType, NpyFile, TypeChar};

use super::files::get_lowercase_name;
use super::memory::{MAX_BYTES, allocate};
use super::range::{AppliedRange, SampleType};
use super::samples::{RangePolicy, Samples, Statistics, count_colour_channels};
use super::shape::MAX_CLASSES;
use super::splits::{Splits, find_split_index};
use super::stored::{StoredData, StoredSplit};
use super::{DataSettings, DataShape, Decoder, ImageId, Images, LoadOptions};
use crate::error::InFile;
use crate::{Error, Result};

const LABEL_WORDS: [&str; 6] = ["y", "label", "labels", "target", "targets", "arr1"];
const IMAGE_WORDS: [&str; 6] = ["x", "image", "images", "data", "imgs", "arr0"];
const MAX_LABEL_VALUES: u64 = 1 << 30;

/// Whether `path` ends in `.npy` or `.npz`.
pub fn has_array_extension(path: &Path) -> bool {
    [".npy", ".npz"].iter().any(|extension| get_lowercase_name(path).ends_with(extension))
}

/// An array of images, with channels last.
struct ImageArray {
    /// The name that error messages use.
    name: PathBuf,
    /// Count, height, width and channels.
    shape: [usize; 4],
    samples: Samples,
}

/// The arrays that were read so far, by split.
#[derive(Default)]
struct Arrays {
    images: [Option<ImageArray>; 3],
    /// Arrays that may be images, with their split and their name.
    candidates: Vec<(usize, PathBuf, Result<ImageArray>)>,
    labels: [Option<Vec<u32>>; 3],
    /// Reported only if the labels are used.
    label_error: Option<Error>,
    notices: Vec<String>,
}

/// Reads the images and labels in `files` under `root`. An array's name gives its role and split, as in `x_train`.
pub fn read_arrays(
    root: &Path,
    files: &[PathBuf],
    settings: &DataSettings,
    options: &LoadOptions,
) -> Result<StoredData> {
    let mut arrays = Arrays::default();
    for path in files {
        let mut file = File::open(path).in_file(path)?;
        // A directory's name gives the split too, as in `train/images.npy`.
        let parent_name =
            path.parent().filter(|parent| parent.starts_with(root) && *parent != root).map(get_lowercase_name);
        let context = format!("{} {}", path.file_stem().unwrap_or_default().display(), parent_name.unwrap_or_default());
        if get_lowercase_name(path).ends_with(".npy") {
            arrays.add(path, &path.file_stem().unwrap_or_default().to_string_lossy(), &context, &mut file)?;
            continue;
        }
        let mut archive = zip::ZipArchive::new(file).in_file(path)?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index).in_file(path)?;
            let name = entry.name().in_file(path)?.trim_end_matches(".npy").to_owned();
            arrays.add(Path::new(&format!("{} {name}", path.display())), &name, &context, &mut entry)?;
            // The checksum is verified at the end of the entry.
            io::copy(&mut entry.take(1 << 20), &mut io::sink()).in_file(path)?;
        }
    }

    arrays.resolve_candidates()?;
    let validated = arrays.label_error.take().map_or_else(|| arrays.require_matching_counts().in_file(root), Err);
    let Arrays { images, mut labels, mut notices, .. } = arrays;
    if options.ignore_unused_label_error(validated, &mut notices)?.is_none() {
        labels = Default::default();
    }
    let is_labelled = labels.iter().any(Option::is_some);
    let ranges = resolve_ranges(&images, options.get_range_policy(settings))?;
    let mut splits_by_index: [Option<StoredSplit>; 3] = Default::default();
    for (((split, array), labels), range) in splits_by_index.iter_mut().zip(images).zip(labels).zip(ranges) {
        let Some((ImageArray { name, shape: [count, height, width, channels], samples }, range)) = array.zip(range)
        else {
            continue;
        };
        let (shape, pixels) = (
            [height, width, count_colour_channels(channels)],
            samples.quantize(channels, range.bounds).in_file(&name)?,
        );
        let images = Images { shape, pixels, labels: labels.unwrap_or_else(|| vec![0; count]) };
        *split = Some(StoredSplit::new(images, |shape, pixels| ImageId::with_sketch(shape, pixels, Decoder::Exact)));
    }
    let splits = Splits::from_array(splits_by_index)
        .ok_or_else(|| Error::file(root, "contains no image array of shape [count, height, width]"))?;
    let mut ranges = Vec::from_iter(ranges.into_iter().flatten());
    ranges.dedup();
    Ok(StoredData {
        splits,
        is_labelled,
        is_official: false,
        is_directory: false,
        class_names: Vec::new(),
        ranges,
        notices,
    })
}

impl Arrays {
    /// Reads the array called `name`. `context` gives its split if the name does not, and errors name `source`.
    fn add(&mut self, source: &Path, name: &str, context: &str, file: &mut dyn Read) -> Result<()> {
        let words = split_words(name);
        let has_word = |candidates: &[&str]| words.iter().any(|word| candidates.contains(&word.as_str()));
        let (is_names, is_labels) = (has_word(&["name", "names"]), has_word(&LABEL_WORDS));
        let split_index =
            words.iter().chain(&split_words(context)).find_map(|word| find_split_index(word)).unwrap_or(0);
        if is_labels && !is_names {
            let labels = open_array(file).and_then(read_labels).in_file(source);
            let stored = labels.and_then(|labels| {
                self.labels[split_index].replace(labels).map_or(Ok(()), |_| Err(describe_duplicate(source)))
            });
            self.label_error = self.label_error.take().or(stored.err());
            return Ok(());
        }
        // `np.savez` numbers the arrays that it is given without names, and a split's name alone means its images.
        let is_bare_split = words.iter().all(|word| word.is_empty() || find_split_index(word).is_some());
        let is_unnamed = is_bare_split || name.starts_with("arr_");
        let is_named_as_images = has_word(&IMAGE_WORDS) && !is_names;
        let images = match open_array(file) {
            Ok(array) if array.shape().len() < if is_named_as_images { 2 } else { 3 } => {
                self.notices.push(describe_skipped(source));
                return Ok(());
            }
            array => array.and_then(read_images).in_file(source),
        };
        let images = images.map(|(shape, samples)| ImageArray { name: source.into(), shape, samples });
        if !is_named_as_images && !is_unnamed {
            self.candidates.push((split_index, source.into(), images));
            return Ok(());
        }
        self.images[split_index].replace(images?).map_or(Ok(()), |_| Err(describe_duplicate(source)))
    }

    /// Uses the arrays with unrecognised names as images if no array is named as images. Otherwise they are skipped,
    /// since they may be masks or bounding boxes.
    fn resolve_candidates(&mut self) -> Result<()> {
        let has_named_images = self.images.iter().any(Option::is_some);
        for (split_index, source, images) in std::mem::take(&mut self.candidates) {
            if has_named_images {
                self.notices.push(describe_skipped(&source));
            } else if self.images[split_index].replace(images?).is_some() {
                return Err(describe_duplicate(&source));
            }
        }
        Ok(())
    }

    fn require_matching_counts(&self) -> Result<(), String> {
        let is_labelled = self.labels.iter().any(Option::is_some);
        for (split, (images, labels)) in
            ["training", "validation", "test"].iter().zip(self.images.iter().zip(&self.labels))
        {
            let (image_count, label_count) =
                (images.as_ref().map_or(0, |images| images.shape[0]), labels.as_ref().map_or(0, Vec::len));
            if is_labelled && image_count != label_count {
                return Err(format!("has {image_count} {split} images, but {label_count} labels for them"));
            }
        }
        Ok(())
    }
}

fn describe_skipped(source: &Path) -> String {
    format!("Skipped {}: its name is not that of an image or label array.", source.display())
}

fn describe_duplicate(source: &Path) -> Error {
    Error::file(
        source,
        "is a second array with the same role and split; name the arrays x_train, y_train, x_test and y_test",
    )
}

/// The splits of one sample type share a range, unless only some of them were scaled to at most 1.
fn resolve_ranges(arrays: &[Option<ImageArray>; 3], policy: RangePolicy) -> Result<[Option<AppliedRange>; 3]> {
    let measurements =
        arrays.each_ref().map(|array| array.as_ref().map(|array| (array.samples.measure(array.shape[3]), &array.name)));
    let get_group = |statistics: &Statistics| (statistics.sample_type, statistics.bounds[1] <= 1.002);
    let mut ranges = [None; 3];
    for (range, measurement) in ranges.iter_mut().zip(&measurements) {
        let Some((statistics, name)) = measurement else { continue };
        let group = measurements
            .iter()
            .flatten()
            .map(|(other, _)| *other)
            .filter(|other| get_group(other) == get_group(statistics));
        *range = Some(policy.resolve(&group.fold(*statistics, Statistics::merge), false).in_file(name)?);
    }
    Ok(ranges)
}

/// Validates the header first, since npyz takes exponential time on nested brackets. A numeric array has two.
fn open_array(file: &mut dyn Read) -> io::Result<NpyFile<impl Read>> {
    const MAX_HEADER_BYTES: usize = 4096;
    const MAX_BRACKETS: usize = 8;
    let mut prefix = Vec::new();
    file.take(MAX_HEADER_BYTES as u64).read_to_end(&mut prefix)?;
    let header = match *prefix.strip_prefix(b"\x93NUMPY").unwrap_or_default() {
        [1, _, low, high, ..] => 10..10 + usize::from(u16::from_le_bytes([low, high])),
        [_, _, a, b, c, d, ..] => 12..12 + u32::from_le_bytes([a, b, c, d]) as usize,
        _ => 0..0,
    };
    let bracket_count = prefix.iter().take(header.end).skip(header.start).filter(|byte| b"[({".contains(byte)).count();
    if header.end > MAX_HEADER_BYTES || bracket_count > MAX_BRACKETS {
        return Err(io::Error::other(format!(
            "the header is too long or too nested: expected at most {MAX_HEADER_BYTES} bytes and {MAX_BRACKETS} \
                 brackets, got {} and {bracket_count}",
            header.end
        )));
    }
    NpyFile::new(BufReader::new(io::Cursor::new(prefix).chain(file)))
}

/// The words of a name such as `x_train` or `trainX`.
fn split_words(name: &str) -> Vec<String> {
    let separated = ["train", "test", "val"]
        .iter()
        .fold(name.to_lowercase().replace("arr_", "arr"), |name, word| name.replace(word, &format!(" {word} ")));
    separated.split(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect()
}

/// Returns `[count, height, width, channels]` and the samples in that order. In the file, the channel axis may be last,
/// first or absent, and a square grey image may be flattened.
fn read_images(array: NpyFile<impl Read>) -> io::Result<([usize; 4], Samples)> {
    let [sizes, strides] =
        [array.shape(), array.strides()].map(|values| Vec::from_iter(values.iter().map(|&n| n as usize)));
    let ([height, width, channels], image_strides) = match (&sizes[1..], &strides[1..]) {
        (&[pixel_count], &[stride]) if pixel_count.isqrt().pow(2) == pixel_count => {
            ([pixel_count.isqrt(), pixel_count.isqrt(), 1], [pixel_count.isqrt() * stride, stride, 0])
        }
        (&[_, 3 | 4], _) => {
            return Err(io::Error::other(format!(
                "expected the shape [count, height, width, channels], got {sizes:?}, which is one image"
            )));
        }
        (&[height, width], &[row, column]) => ([height, width, 1], [row, column, 0]),
        (&[height, width, channels @ (1 | 3)], &[row, column, channel])
        | (&[channels @ (1 | 3), height, width], &[channel, row, column])
        | (&[height, width, channels @ 4], &[row, column, channel])
        | (&[channels @ 4, height, width], &[channel, row, column]) => {
            ([height, width, channels], [row, column, channel])
        }
        _ => return Err(io::Error::other(format!("expected images with 1, 3 or 4 channels, got the shape {sizes:?}"))),
    };
    DataShape { image: [height, width, count_colour_channels(channels)], classes: 0 }
        .validate()
        .map_err(io::Error::other)?;
    let element_type = get_element_type(&array)?;

    // Each axis as its size, its stride in the file, and its stride in the result; in the file's order.
    let shape = [sizes[0], height, width, channels];
    let file_strides = [strides[0], image_strides[0], image_strides[1], image_strides[2]];
    let mut axes: [_; 4] =
        std::array::from_fn(|axis| (shape[axis], file_strides[axis], shape[axis + 1..].iter().product::<usize>()));
    axes.sort_by_key(|&(size, file_stride, _)| (size > 1, std::cmp::Reverse(file_stride)));
    let is_contiguous = axes.iter().all(|&(size, file_stride, stride)| size == 1 || file_stride == stride);
    let permutation = (!is_contiguous).then(|| axes.map(|(size, _, stride)| (size, stride)));
    let count = shape.iter().product();
    let samples = match element_type {
        (TypeChar::Uint, 1) => {
            Samples::U8(collect_values(array.data().map_err(io::Error::other)?, permutation, count)?)
        }
        (TypeChar::Uint, 2) => {
            Samples::Wide(SampleType::U16, collect_values(read_numbers(array)?, permutation, count)?)
        }
        (TypeChar::Float, _) => {
            Samples::Wide(SampleType::Float, collect_values(read_numbers(array)?, permutation, count)?)
        }
        _ => Samples::Wide(SampleType::Integer, collect_values(read_numbers(array)?, permutation, count)?),
    };
    Ok((shape, samples))
}

/// Reads `count` values. `permutation` has the size of each axis in the file's order, and its stride in the result.
fn collect_values<T: Copy + Default>(
    mut values: impl Iterator<Item = io::Result<T>>,
    permutation: Option<[(usize, usize); 4]>,
    count: usize,
) -> io::Result<Vec<T>> {
    let mut elements = allocate(count).map_err(io::Error::other)?;
    let Some(axes) = permutation else {
        return values.try_for_each(|value| value.map(|value| elements.push(value))).map(|()| elements);
    };
    let offsets = |axis: usize, base: usize| (0..axes[axis].0).map(move |index| base + index * axes[axis].1);
    for base in offsets(0, 0).flat_map(|base| offsets(1, base)).flat_map(|base| offsets(2, base)) {
        // The vector grows as data is read, so a header that overstates the size commits no memory.
        elements.resize(elements.len().max(base + (axes[3].0 - 1) * axes[3].1 + 1), T::default());
        for (index, value) in offsets(3, base).zip(&mut values) {
            elements[index] = value?;
        }
    }
    Ok(elements)
}

/// Reads a class index or a one-hot row for each image.
fn read_labels(array: NpyFile<impl Read>) -> io::Result<Vec<u32>> {
    let (shape, strides) = (array.shape().to_vec(), array.strides().to_vec());
    if shape.iter().fold(1u64, |size, &axis| size.saturating_mul(axis)) > MAX_LABEL_VALUES {
        return Err(io::Error::other(format!(
            "expected at most {MAX_LABEL_VALUES} label values, got the shape {shape:?}"
        )));
    }
    if shape.len() > 2 && shape[2..].iter().any(|&size| size != 1) {
        return Err(io::Error::other(format!(
            "expected labels of shape [count] or one-hot [count, classes], got {shape:?}"
        )));
    }
    let mut values = collect_values(read_numbers(array)?, None, shape.iter().product::<u64>() as usize)?;
    if let [count, classes] = shape[..]
        && classes > 1
    {
        let get_value = |row: u64, class: u64| values[(row * strides[0] + class * strides[1]) as usize];
        let find_hot_index = |row| match Vec::from_iter((0..classes).filter(|&class| get_value(row, class) != 0.0))[..]
        {
            [class] => Ok(class as f32),
            _ => Err(io::Error::other(format!("row {row} is not one-hot: expected exactly one non-zero value"))),
        };
        values = (0..count).map(find_hot_index).collect::<io::Result<_>>()?;
    }
    let to_label = |value: f32| match value as u32 {
        label if label as f32 == value && (label as usize) < MAX_CLASSES => Ok(label),
        _ => Err(io::Error::other(format!("expected integer labels from 0 to {}, got {value}", MAX_CLASSES - 1))),
    };
    values.into_iter().map(to_label).collect()
}

/// The type and byte size of the array's elements. Fails if the array is empty or too large.
fn get_element_type(array: &NpyFile<impl Read>) -> io::Result<(TypeChar, u64)> {
    let size = array.shape().iter().fold(1u64, |size, &axis| size.saturating_mul(axis));
    let DType::Plain(scalar_type) = array.dtype() else {
        return Err(io::Error::other("expected a numeric dtype, got a structured dtype"));
    };
    let element_type = (scalar_type.type_char(), scalar_type.size_field());
    // Anything but bytes is read as f32.
    if !(1..=MAX_BYTES as u64).contains(&size.saturating_mul(if element_type == (TypeChar::Uint, 1) { 1 } else { 4 })) {
        return Err(io::Error::other(format!(
            "has the shape {:?}, expected between 1 byte and {} GiB of values",
            array.shape(),
            MAX_BYTES >> 30
        )));
    }
    Ok(element_type)
}

type NumberIterator<'a> = Box<dyn Iterator<Item = io::Result<f32>> + 'a>;

fn read_numbers<'a>(array: NpyFile<impl Read + 'a>) -> io::Result<NumberIterator<'a>> {
    fn read_as<'a, T: npyz::Deserialize + 'a>(
        array: NpyFile<impl Read + 'a>,
        convert: fn(T) -> f32,
    ) -> io::Result<NumberIterator<'a>> {
        Ok(Box::new(array.data().map_err(io::Error::other)?.map(move |value| value.map(convert))))
    }
    match get_element_type(&array)? {
        (TypeChar::Bool, _) => read_as::<bool>(array, f32::from),
        (TypeChar::Uint, 1) => read_as::<u8>(array, f32::from),
        (TypeChar::Uint, 2) => read_as::<u16>(array, f32::from),
        (TypeChar::Uint, 4) => read_as(array, |value: u32| value as f32),
        (TypeChar::Uint, _) => read_as(array, |value: u64| value as f32),
        (TypeChar::Int, 1) => read_as::<i8>(array, f32::from),
        (TypeChar::Int, 2) => read_as::<i16>(array, f32::from),
        (TypeChar::Int, 4) => read_as(array, |value: i32| value as f32),
        (TypeChar::Int, _) => read_as(array, |value: i64| value as f32),
        (TypeChar::Float, 2) => read_as::<npyz::half::f16>(array, f32::from),
        (TypeChar::Float, 4) => read_as(array, |value: f32| value),
        (TypeChar::Float, _) => read_as(array, |value: f64| value as f32),
        _ => Err(io::Error::other(format!("expected a numeric dtype, got {}", array.dtype().descr()))),
    }
}

//! Deriving each image file's split and class from the directories that contain it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use super::files::get_lowercase_name;
use super::natural_order::sort_naturally;
use super::splits::{Splits, find_split_index};
use crate::error::InFile;
use crate::{Error, Result};

/// The words in a split directory's name, longest first, with the index of their split.
const SPLIT_WORDS: [(&str, usize); 11] = [
    ("validation", 1),
    ("evaluation", 2),
    ("training", 0),
    ("testing", 2),
    ("holdout", 2),
    ("train", 0),
    ("valid", 1),
    ("test", 2),
    ("eval", 2),
    ("val", 1),
    ("dev", 1),
];

const IMAGE_DIRECTORIES: [&str; 4] = ["images", "image", "imgs", "img"];
const MASK_DIRECTORIES: [&str; 8] =
    ["masks", "mask", "labels", "label", "annotations", "segmentations", "gt", "ground_truth"];

/// An image file.
pub struct Entry {
    pub path: PathBuf,
    /// The directories below the root that are not yet interpreted. After `assign_splits`, the first one is the class.
    pub directories: Vec<String>,
}

/// Converts `name` to Unicode NFC, since file systems differ in normalisation. Bytes that are not UTF-8 become `\xNN`.
pub fn normalize_name(name: impl AsRef<OsStr>) -> String {
    let chunks = name.as_ref().as_encoded_bytes().utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid().nfc(), chunk.invalid().escape_ascii())).collect()
}

/// Removes and returns the files of directories such as `masks` that are siblings of one such as `images`.
pub fn extract_masks(root: &Path, files: &mut Vec<PathBuf>) -> Vec<PathBuf> {
    let find_parent_of = |path: &Path, names: &[&str]| {
        let mut directories = path.ancestors().skip(1).take_while(|directory| *directory != root);
        let directory = directories.find(|directory| names.contains(&&*get_lowercase_name(directory)))?;
        directory.parent().map(Path::to_owned)
    };
    let image_parents: BTreeSet<_> = files.iter().filter_map(|path| find_parent_of(path, &IMAGE_DIRECTORIES)).collect();
    let is_mask = |path: &mut PathBuf| {
        find_parent_of(path, &MASK_DIRECTORIES).is_some_and(|parent| image_parents.contains(&parent))
    };
    files.extract_if(.., is_mask).collect()
}

/// Assigns the non-empty `files` to splits, or with `ignores_splits`, all to the training split. `is_model_class` tests
/// whether a name is one of the model's classes.
pub fn assign_splits(
    root: &Path,
    files: Vec<PathBuf>,
    ignores_splits: bool,
    is_model_class: &dyn Fn(&str) -> bool,
) -> Result<Splits<Vec<Entry>>> {
    let to_entry = |path: PathBuf| {
        let relative = path.parent().and_then(|parent| parent.strip_prefix(root).ok());
        Entry { directories: relative.into_iter().flatten().map(normalize_name).collect(), path }
    };
    let mut entries: Vec<_> = files.into_iter().map(to_entry).collect();
    remove_wrapper_directories(&mut entries, is_model_class);

    if ignores_splits {
        return Ok(Splits { train: entries, validation: None, test: None });
    }
    let max_depth = entries.iter().map(|entry| entry.directories.len()).max().unwrap_or(0);
    let split_depth = (0..max_depth).find(|&depth| are_splits(&list_names(&entries, depth), depth, is_model_class));
    match split_depth {
        Some(depth) => require_distinct_splits(&list_names(&entries, depth)),
        None => require_no_unknown_split(&entries, is_model_class),
    }
    .in_file(root)?;
    let mut splits_by_index: [Option<Vec<Entry>>; 3] = Default::default();
    for mut entry in entries {
        let mut split_index = 0;
        if let Some(depth) = split_depth {
            let name = entry.directories.get(depth).and_then(|name| parse_split_name(name));
            let outside_error = || {
                Error::file(
                    &entry.path,
                    "is outside the training and test directories; move it into one of them, or out of the data set",
                )
            };
            split_index = name.ok_or_else(outside_error)?.index;
            entry.directories.remove(depth);
        }
        splits_by_index[split_index].get_or_insert_default().push(entry);
    }

    let mut splits = Splits::from_array(splits_by_index).expect("`files` is not empty");
    remove_wrapper_directories(&mut splits.train, is_model_class);
    let training_names = list_names(&splits.train, 0);
    for split in splits.iter_mut() {
        remove_wrapper_directories(split, &|name| {
            is_model_class(name) || (training_names.len() > 1 && training_names.contains(name))
        });
        let names = list_names(split, 0);
        if split_depth.is_some() && count_distinct_splits(&names).is_some_and(|count| count > 1) {
            let names = Vec::from_iter(names).join(", ");
            return Err(Error::file(
                root,
                format!("has the splits {names} within another split; pass their parent as --data"),
            ));
        }
    }
    Ok(splits)
}

/// `trainA` and `trainB` are parts of one split, but `eval` and `test` cannot both be the test split.
fn require_distinct_splits(names: &BTreeSet<String>) -> Result<(), String> {
    let mut names_by_split = BTreeMap::new();
    for (name, SplitName { index, remainder, .. }) in
        names.iter().filter_map(|name| Some((name, parse_split_name(name)?)))
    {
        if let Some(other) = names_by_split.insert((index, remainder), name) {
            return Err(format!("`{other}` and `{name}` name the same split; name the splits train, val and test"));
        }
    }
    Ok(())
}

/// `train/{cat,dog}` next to `unseen/{cat,dog}` must not become the classes `train` and `unseen`.
fn require_no_unknown_split(entries: &[Entry], is_model_class: &dyn Fn(&str) -> bool) -> Result<(), String> {
    let mut children = BTreeMap::<&str, BTreeSet<&str>>::new();
    for entry in entries {
        if let [parent, child, ..] = &entry.directories[..] {
            children.entry(parent).or_default().insert(child);
        }
    }
    let is_training = |name: &str| {
        !is_model_class(name) && parse_split_name(name).is_some_and(|name| name.index == 0 && name.is_delimited)
    };
    let Some((training, names)) = children.iter().find(|(name, names)| is_training(name) && names.len() > 1) else {
        return Ok(());
    };
    match children.iter().find(|(other, other_names)| *other != training && !other_names.is_disjoint(names)) {
        Some((other, _)) => Err(format!(
            "`{training}` and `{other}` contain directories of the same names, so they may be splits or classes; \
             name the splits train, val and test"
        )),
        None => Ok(()),
    }
}

fn list_names(entries: &[Entry], depth: usize) -> BTreeSet<String> {
    let names: BTreeSet<_> = entries.iter().filter_map(|entry| entry.directories.get(depth)).collect();
    names.into_iter().cloned().collect()
}

/// Removes each leading directory that all entries share, such as the one that unpacking an archive creates.
fn remove_wrapper_directories(entries: &mut [Entry], is_model_class: &dyn Fn(&str) -> bool) {
    let is_wrapper = |entries: &[Entry], name: &str| {
        // A directory may be named like a class, as `1` is, and still contain all the classes.
        let contains_classes = |depth| {
            let names = list_names(entries, depth);
            names.len() > 1 && names.iter().all(|name| is_model_class(name))
        };
        entries.iter().all(|entry| entry.directories.len() > 1 && entry.directories[0] == name)
            && (!is_model_class(name) || contains_classes(1) || contains_classes(2))
    };
    while entries[0].directories.first().is_some_and(|name| is_wrapper(entries, name)) {
        entries.iter_mut().for_each(|entry| _ = entry.directories.remove(0));
    }
}

struct SplitName {
    index: usize,
    /// The name without its split word, such as `2017` for `train2017`.
    remainder: String,
    /// Whether no lower-case letter continues the split word, other than in a usual suffix.
    is_delimited: bool,
}

fn parse_split_name(name: &str) -> Option<SplitName> {
    if let Some(index) = find_split_index(name) {
        return Some(SplitName { index, remainder: String::new(), is_delimited: true });
    }
    let lowercase = name.to_ascii_lowercase();
    let occurrences = SPLIT_WORDS.iter().flat_map(|&(word, index)| {
        lowercase.match_indices(word).map(move |(start, _)| (index, start, start + word.len()))
    });
    let to_name = |(index, start, end): (usize, usize, usize)| {
        let is_boundary = |offset: usize| {
            let (before, after) = (name[..offset].chars().next_back(), name[offset..].chars().next());
            before.zip(after).is_none_or(|(before, after)| {
                !before.is_alphabetic() || !after.is_alphabetic() || (before.is_lowercase() && after.is_uppercase())
            })
        };
        let has_suffix = ["set", "data", "image", "img"].iter().any(|suffix| lowercase[end..].starts_with(suffix));
        let is_delimited = is_boundary(start) && (is_boundary(end) || has_suffix);
        SplitName { index, remainder: [&lowercase[..start], &lowercase[end..]].concat(), is_delimited }
    };
    occurrences.map(to_name).min_by_key(|name| !name.is_delimited)
}

/// The number of different splits, if every one of `names` names a split.
fn count_distinct_splits(names: &BTreeSet<String>) -> Option<usize> {
    let parsed: Vec<_> = names.iter().map(|name| parse_split_name(name)).collect::<Option<_>>()?;
    // `mnisttrain` next to `mnisttest` is a split. `oval` next to `contest` is a class.
    let is_valid = parsed.iter().all(|name| name.is_delimited)
        || (parsed.len() > 1 && parsed.iter().all(|name| name.remainder == parsed[0].remainder));
    is_valid.then(|| BTreeSet::from_iter(parsed.iter().map(|name| name.index)).len())
}

/// Whether the directories at one `depth` are splits. Among vehicles `train` is a class, and so is `test_tube`.
fn are_splits(names: &BTreeSet<String>, depth: usize, is_model_class: &dyn Fn(&str) -> bool) -> bool {
    if names.iter().all(|name| is_model_class(name)) {
        return false;
    }
    let parsed: Vec<_> =
        names.iter().filter_map(|name| parse_split_name(name)).filter(|name| name.is_delimited).collect();
    let has_counterpart =
        |name: &SplitName| parsed.iter().any(|other| other.index == 0 && other.remainder == name.remainder);
    count_distinct_splits(names).is_some_and(|count| count > 1 || (depth == 0 && names.len() == 1))
        || names.iter().any(|name| find_split_index(name).is_some_and(|index| index > 0))
        || parsed.iter().any(|name| name.index > 0 && has_counterpart(name))
}

/// The class names in natural order, or none for unlabelled data. A single name counts only if it is a model class.
pub fn list_classes(splits: &mut Splits<Vec<Entry>>, is_model_class: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
    let training_names = list_names(&splits.train, 0);
    if training_names.len() < 2 && !training_names.first().is_some_and(|name| is_model_class(name)) {
        return Ok(Vec::new());
    }
    let mut names = BTreeSet::new();
    for Entry { path, directories } in splits.iter_mut().flatten() {
        let no_class_error = || {
            Error::file(
                path,
                "is not in a class directory, but other images are; move it into one, or out of the data set",
            )
        };
        let name = directories.first().ok_or_else(no_class_error)?;
        if !training_names.contains(name) && !is_model_class(name) {
            return Err(Error::file(path, format!("belongs to the class `{name}`, which has no training image")));
        }
        names.insert(name.as_str());
    }
    Ok(sort_naturally(names.into_iter().map(str::to_owned), String::clone))
}

//! Holding out training images for the validation or test split that a data set lacks.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::images::{compute_crc32, iterate_shuffled_epochs};
use super::splits::{SplitMethod, Splits};
use super::stored::StoredSplit;

/// The checksums of MNIST's and CIFAR-10's training labels, which identify them wherever they were read from.
const OFFICIAL_LABELS: [u32; 2] = [0xFE3C_2BD5, 0x8561_4F3E];
const OFFICIAL_VALIDATION_COUNT: usize = 5000;

/// Divides the training split of `splits`. The result has indices into it, for itself and for each split that was not
/// stored. With `retains_all_classes`, every class keeps a training image.
pub fn hold_out_splits(
    splits: &Splits<StoredSplit>,
    method: SplitMethod,
    uses_validation: bool,
    retains_all_classes: bool,
) -> Splits<Vec<usize>> {
    let (split, needs_test) = (&splits.train, splits.test.is_none());
    let (mut train, needs_validation) =
        (Vec::from_iter(0..split.images.count()), uses_validation && splits.validation.is_none());
    if method == SplitMethod::Shuffle {
        let test = needs_test.then(|| hold_out_shuffled(split, &mut train, true));
        let validation = needs_validation.then(|| hold_out_shuffled(split, &mut train, false));
        return Splits { train, validation, test };
    }

    let get_hash = |index: usize| split.origins[index].id.hash;
    if needs_test {
        // The result is then independent of the files' names and order.
        train.sort_by_key(|&index| get_hash(index));
    }
    let get_label = |index: usize| if retains_all_classes { split.images.labels[index] } else { 0 };
    let test = needs_test.then(|| hold_out_lowest(&mut train, |index| Some(get_hash(index)), get_label));
    let validation = needs_validation.then(|| {
        hold_out_official(split, &mut train).unwrap_or_else(|| {
            // A copy of a test image stays among the training images, where it is detected.
            let test_hashes: HashSet<_> =
                splits.test.iter().flat_map(|test| &test.origins).map(|origin| origin.id.hash).collect();
            let get_key = |index| Some(get_hash(index)).filter(|hash| !test_hashes.contains(hash)).map(|hash| !hash);
            hold_out_lowest(&mut train, get_key, get_label)
        })
    });
    Splits { train, validation, test }
}

/// Removes the images whose key is in the lowest tenth of the `u64` range, or if there are none, the one with the
/// lowest key. Equal keys stay together, and each class retains its highest key. The result is sorted by key.
fn hold_out_lowest(
    train: &mut Vec<usize>,
    get_key: impl Fn(usize) -> Option<u64>,
    get_label: impl Fn(usize) -> u32,
) -> Vec<usize> {
    let mut max_keys = BTreeMap::new();
    for &index in train.iter() {
        let max_key = max_keys.entry(get_label(index)).or_insert(0);
        *max_key = get_key(index).unwrap_or(u64::MAX).max(*max_key);
    }
    let retained_keys = BTreeSet::from_iter(max_keys.into_values());
    let get_eligible_key = |index: usize| get_key(index).filter(|key| !retained_keys.contains(key));
    let threshold = train.iter().filter_map(|&index| get_eligible_key(index)).min().unwrap_or(0).max(u64::MAX / 10);
    let mut held_out: Vec<_> =
        train.extract_if(.., |&mut index| get_eligible_key(index).is_some_and(|key| key <= threshold)).collect();
    held_out.sort_by_key(|&index| get_key(index));
    held_out
}

/// Removes the last 5,000 images if `train` is the training set of MNIST or CIFAR-10, in its order.
fn hold_out_official(split: &StoredSplit, train: &mut Vec<usize>) -> Option<Vec<usize>> {
    let labels = Vec::from_iter(train.iter().map(|&index| split.images.labels[index]));
    let is_official = OFFICIAL_LABELS.contains(&compute_crc32(&[bytemuck::cast_slice(&labels)]));
    (is_official && train.len() > OFFICIAL_VALIDATION_COUNT)
        .then(|| train.split_off(train.len() - OFFICIAL_VALIDATION_COUNT))
}

/// Removes a fixed random tenth of the images, or with `by_file`, of the files that they were extracted from.
fn hold_out_shuffled(split: &StoredSplit, train: &mut Vec<usize>, by_file: bool) -> Vec<usize> {
    hold_out_official(split, train).unwrap_or_else(|| {
        let files = Some(Vec::from_iter(split.group_by_file(train))).filter(|files| by_file && files.len() > 1);
        let groups = files.unwrap_or_else(|| train.chunks(1).collect());
        let shuffled =
            Vec::from_iter(iterate_shuffled_epochs(groups.len()).take(groups.len()).map(|index| groups[index]));
        let (retained, held_out) = shuffled.split_at((groups.len() - groups.len().div_ceil(10)).max(1));
        let held_out = held_out.concat();
        *train = retained.concat();
        held_out
    })
}

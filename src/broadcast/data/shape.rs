//! The image shape and class count of a data set, and their limits.

use serde::{Deserialize, Serialize};

/// The maximum number of pixels in one image.
pub const MAX_PIXELS: usize = 1 << 26;
/// The maximum class count. A classifier has an output for every class, so a larger label is treated as an error.
pub const MAX_CLASSES: usize = 1 << 16;

/// The properties of a data set that determine the networks' shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataShape {
    /// Height, width and channels.
    pub image: [usize; 3],
    /// The number of classes, which every label is below. It is 0 for an unlabelled set.
    pub classes: usize,
}

impl DataShape {
    /// The first of `labels` that is not one of its classes, if it has classes.
    pub(crate) fn find_unknown_label(&self, labels: &[u32]) -> Option<u32> {
        labels.iter().copied().find(|&label| self.classes > 0 && label as usize >= self.classes)
    }

    /// Fails if the image size, the channel count or the class count is out of range.
    pub fn validate(&self) -> Result<(), String> {
        let [height, width, channels] = self.image;
        let is_image_valid = (1..=MAX_PIXELS).contains(&height.saturating_mul(width)) && [1, 3].contains(&channels);
        if is_image_valid && self.classes <= MAX_CLASSES {
            return Ok(());
        }
        Err(format!(
            "expected images of 1 to {MAX_PIXELS} pixels with 1 or 3 channels in at most {MAX_CLASSES} classes, \
                 got the shape {:?} and {} classes",
            self.image, self.classes
        ))
    }
}

//! Data sets: reading them, splitting them, and gathering batches on the device.

#[cfg(feature = "cli")]
mod arrays;
mod batch;
mod cifar;
mod data_set;
#[cfg(feature = "cli")]
mod directory;
mod files;
mod formats;
mod hold_out;
mod identity;
mod idx;
#[cfg(feature = "cli")]
mod image_file;
mod images;
#[cfg(feature = "cli")]
mod layout;
mod measure;
mod memory;
#[cfg(feature = "cli")]
mod natural_order;
mod options;
#[cfg(feature = "cli")]
mod photo;
#[cfg(feature = "cli")]
mod quirks;
mod range;
pub(crate) mod run_files;
#[cfg(feature = "cli")]
mod samples;
mod settings;
mod shape;
mod splits;
mod stored;
#[cfg(feature = "cli")]
mod tiff_image;
#[cfg(feature = "cli")]
mod tiles;

pub use batch::{Augment, Batch, DatasetSubset, DeviceImages};
pub use data_set::DataSet;
pub(crate) use identity::TrainingImages;
pub use images::Images;
pub use measure::measure_images;
pub use options::{LoadOptions, LoadPurpose, ModelData};
pub use range::PixelRange;
pub use settings::{DataName, DataSettings, Fit, Size};
pub use shape::DataShape;
pub(crate) use splits::SplitMethod;
#[cfg(feature = "cli")]
pub(crate) use {
    cifar::ARCHIVE as CIFAR10_ARCHIVE,
    data_set::read_stored_images,
    directory::{list_image_files, list_training_files},
    files::{OUTPUT_MARKER, describe_skipped_files},
    identity::{Decoder, ImageId},
    images::iterate_shuffled_epochs,
    layout::normalize_name,
    measure::{VALUES_PER_BATCH, compute_batch_size},
    range::{AppliedRange, require_range_used},
    shape::MAX_PIXELS,
};
#[cfg(feature = "cli")]
pub use {
    image_file::{PhotoReader, TiledImage},
    photo::Photo,
    tiles::{Mosaic, Tiling},
};

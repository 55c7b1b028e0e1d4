//! Dividing a test set into groups of one size, each with the channel uses that a learned system spends on it.

use indexmap::IndexMap;

use crate::Result;
use crate::data::Images;
use crate::run::TestSet;

/// The maximum size of the full-size images that are in memory at once.
const MAX_GROUP_BYTES: usize = 1 << 27;

/// Images of one size, which HEVC encodes without tiling.
pub(crate) struct ImageGroup {
    pub images: Images,
    /// The number of tiles per image in a learned system.
    pub tile_count: usize,
    /// One image, which replaces those that are lost: the mean training image, or for a tiled set its mean colour.
    pub substitute: Images,
}

pub(crate) fn iterate_groups<'a>(
    test_set: &'a TestSet,
    training: &Images,
) -> impl Iterator<Item = Result<ImageGroup>> + 'a {
    let (shape @ [.., channels], mean_image) = (training.shape, training.compute_mean_image());
    let pixel_count = shape[0] * shape[1];
    let mean_colour = Images { shape: [1, 1, channels], pixels: mean_image.clone(), labels: vec![0; pixel_count] }
        .compute_mean_image();
    let untiled = test_set.tiled_images.is_none().then(|| ImageGroup {
        images: test_set.images.clone(),
        tile_count: 1,
        substitute: Images { shape, pixels: mean_image, labels: vec![0] },
    });

    let mut by_size = IndexMap::<_, Vec<_>>::new();
    test_set.tiled_images.iter().flatten().for_each(|(image, _)| by_size.entry(image.size).or_default().push(image));
    let chunks = by_size.into_iter().flat_map(move |([height, width], images)| {
        Vec::from_iter(images.chunks(MAX_GROUP_BYTES.div_ceil(height * width * channels)).map(Vec::from))
    });
    let tiled = chunks.map(move |files| {
        let shape @ [height, width, _] = [files[0].size[0], files[0].size[1], channels];
        let mut images = Images { shape, pixels: Vec::new(), labels: vec![0; files.len()] };
        files.iter().try_for_each(|file| file.load(channels).map(|photo| images.pixels.extend(photo.pixels)))?;
        let substitute = Images { shape, pixels: mean_colour.repeat(height * width), labels: vec![0] };
        Ok(ImageGroup { images, tile_count: test_set.count_tiles(files[0]), substitute })
    });
    untiled.map(Ok).into_iter().chain(tiled)
}

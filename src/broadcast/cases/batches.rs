//! Gathering and augmenting batches.

use crate::check::reference::{flatten_index, iter_indices};
use crate::check::{Case, Fill, Suite};
use crate::data::{DeviceImages, Images};
use crate::tensor::Device;

const IMAGE_SHAPE: [usize; 3] = [5, 7, 3];

pub fn register(suite: &mut Suite) {
    suite.cases.extend([build_gather_case(), build_augmentation_case()]);
}

fn generate_images() -> Images {
    Images {
        shape: IMAGE_SHAPE,
        pixels: (0..11 * 105).map(|byte| (byte * 89 % 256) as u8).collect(),
        labels: vec![0; 11],
    }
}

/// The images cross word and shard boundaries.
fn upload_images(device: &Device) -> crate::Result<DeviceImages> {
    DeviceImages::upload_in_shards(device, &generate_images(), 400)
}

fn get_pixel(image: f64, index: [usize; 3]) -> f64 {
    f64::from(generate_images().image(image as usize)[flatten_index(index, IMAGE_SHAPE)]) / 255.0
}

fn build_gather_case() -> Case {
    Case::with_device(
        "gather batch",
        &[(&[29], Fill::Integer(11))],
        |device, x| Ok(vec![upload_images(device)?.gather(&x[0]).images]),
        |x| {
            x[0].iter().flat_map(|&image| iter_indices(IMAGE_SHAPE).map(move |index| get_pixel(image, index))).collect()
        },
    )
}

/// The reference pads, crops and then flips.
fn build_augmentation_case() -> Case {
    let list_padded_indices =
        |size: usize| (1..=4).rev().chain(0..size).chain((size - 5..size - 1).rev()).collect::<Vec<_>>();
    let augment_image = move |(&image, &augmentation): (&f64, &f64)| {
        let (top, left, is_flipped) = (augmentation as usize / 9 % 9, augmentation as usize % 9, augmentation >= 81.0);
        let (rows, mut columns) = (
            list_padded_indices(IMAGE_SHAPE[0])[top..].to_vec(),
            list_padded_indices(IMAGE_SHAPE[1])[left..][..IMAGE_SHAPE[1]].to_vec(),
        );
        if is_flipped {
            columns.reverse();
        }
        iter_indices(IMAGE_SHAPE).map(move |[y, x, channel]| get_pixel(image, [rows[y], columns[x], channel]))
    };
    Case::with_device(
        "crop and flip",
        &[(&[99], Fill::Integer(11)), (&[99], Fill::Integer(162))],
        |device, x| Ok(vec![upload_images(device)?.gather_transformed(&x[0], &x[1]).images]),
        move |x| x[0].iter().zip(&x[1]).flat_map(augment_image).collect(),
    )
}

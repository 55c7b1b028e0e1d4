//! Encodes image files as a signal.

use std::collections::HashMap;
use std::f32::consts::FRAC_1_SQRT_2;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Destination, Manifest, Model, SentImage};
use crate::data::{
    DeviceImages, Images, Photo, PhotoReader, compute_batch_size, describe_skipped_files, list_image_files,
};
use crate::error::InFile;
use crate::models::System;
use crate::radio::quantise;
use crate::tensor::{Device, Program, Tensor};
use crate::{Error, Result};

/// Files are decoded in parallel, in groups of about this many pixels.
const MAX_PIXELS_PER_GROUP: usize = 1 << 24;

/// An image file, and its name in a signal.
pub type InputFile = (PathBuf, String);

/// Lists the files that `paths` name, expanding each directory to its images. `notify` reports skipped files.
pub fn list_input_files(paths: &[PathBuf], mut notify: impl FnMut(String)) -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    for path in paths {
        let (images, skipped_files) =
            if path.is_dir() { list_image_files(path)? } else { (vec![path.clone()], Vec::new()) };
        describe_skipped_files("image", &skipped_files).into_iter().for_each(&mut notify);
        if images.is_empty() {
            return Err(Error::file(path, "holds no images"));
        }
        let directory = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        files.extend(images.into_iter().map(|file| (file.clone(), format_relative_path(&file, directory))));
    }
    qualify_duplicate_names(&mut files)?;
    Ok(files)
}

/// If different files share a name, every file is named by its path below their common directory.
fn qualify_duplicate_names(files: &mut [InputFile]) -> Result<()> {
    let mut files_by_name = HashMap::new();
    if files.iter().all(|(file, name)| *files_by_name.entry(name).or_insert(file) == file) {
        return Ok(());
    }
    // Only the directory is canonicalised, so that a symbolic link keeps its name.
    let resolve_path = |(file, _): &InputFile| {
        let directory = Path::new(".").join(file).with_file_name("");
        Ok(directory.canonicalize().in_file(file)?.join(file.file_name().unwrap_or_default()))
    };
    let paths: Vec<_> = files.iter().map(resolve_path).collect::<Result<_>>()?;
    let root = paths[0].ancestors().skip(1).find(|root| paths.iter().all(|path| path.starts_with(root)));
    for ((_, name), path) in files.iter_mut().zip(&paths) {
        *name = format_relative_path(path, root.unwrap_or(Path::new("")));
    }
    Ok(())
}

fn format_relative_path(file: &Path, directory: &Path) -> String {
    file.strip_prefix(directory).unwrap_or(file).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Writes the signs of the policy's mean for each tile of one or more `files`. `on_progress` receives the encoded and
/// the estimated total block count.
pub fn encode(
    device: &Device,
    system: &System,
    files: &[InputFile],
    destination: &Destination,
    on_progress: impl FnMut(usize, usize),
) -> Result<Manifest> {
    let reader = PhotoReader::new(&Vec::from_iter(files.iter().map(|(path, _)| path)), None)?;
    encode_with_reader(device, system, files, &reader, destination, on_progress)
}

/// Like [`encode`], but `reader` determines the files' pixel range.
pub fn encode_with_reader(
    device: &Device,
    system: &System,
    files: &[InputFile],
    reader: &PhotoReader,
    destination: &Destination,
    mut on_progress: impl FnMut(usize, usize),
) -> Result<Manifest> {
    let model @ Model { tile, bits, .. } = Model::from_system(system)?;
    let sizes: Vec<_> = files.par_iter().map(|(path, _)| Photo::read_size(path)).collect::<Result<_>>()?;
    let block_count = sizes.iter().map(|&size| SentImage::new(String::new(), size, system).count_blocks(tile)).sum();
    let batch_size = compute_batch_size(block_count, bits.max(tile.iter().product()));

    let (window, mut program) = (DeviceImages::allocate(device, tile, batch_size)?, Program::default());
    let mean = system.encoder.forward(&window.gather(&Tensor::arange(&[batch_size])).images).mean;
    let symbols = program.keep(device, &(quantise(&mean) * FRAC_1_SQRT_2))?;
    let (plan, mut writer, mut encoded_count) = (device.compile(&program)?, destination.create_writer()?, 0);
    let mut encode_batch = |batch: &mut Images| {
        window.fill(batch);
        plan.run();
        writer.write(&symbols.read()?[..batch.count() * bits])?;
        encoded_count += batch.count();
        on_progress(encoded_count, block_count);
        *batch = batch.take_first(0);
        Ok(())
    };

    let (mut batch, mut images) = (Images { shape: tile, pixels: Vec::new(), labels: Vec::new() }, Vec::new());
    while images.len() < files.len() {
        let pixel_offsets = sizes[images.len()..]
            .iter()
            .scan(0, |sum, [height, width]| Some(std::mem::replace(sum, *sum + height * width)));
        let group = &files[images.len()..][..pixel_offsets.take_while(|&offset| offset < MAX_PIXELS_PER_GROUP).count()];
        let load_image = |(path, _): &InputFile| reader.open(path).map(|photo| photo.with_channels(tile[2]));
        for ((_, name), photo) in group.iter().zip(group.par_iter().map(load_image).collect::<Result<Vec<_>>>()?) {
            let image = SentImage::new(name.clone(), [photo.shape[0], photo.shape[1]], system);
            for pixels in image.to_tiling(tile).extract_blocks(photo, image.overview) {
                batch.pixels.extend(pixels);
                batch.labels.push(0);
                if batch.count() == batch_size {
                    encode_batch(&mut batch)?;
                }
            }
            images.push(image);
        }
    }
    if batch.count() > 0 {
        encode_batch(&mut batch)?;
    }
    writer.finish(Manifest { model: Some(model), images, ..Manifest::default() })
}

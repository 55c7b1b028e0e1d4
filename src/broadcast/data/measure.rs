//! Evaluating a graph over a set of images in batches, so that the set need not fit in device memory.

use super::{Batch, DeviceImages, Images};
use crate::Result;
use crate::tensor::{AsyncReadback, Device, Program, Tensor};

/// The approximate number of pixel values in one batch.
pub const VALUES_PER_BATCH: usize = 200_000;

/// The size of equal batches for `count` items of `values_per_item` values each.
pub fn compute_batch_size(count: usize, values_per_item: usize) -> usize {
    count.div_ceil(count.div_ceil((VALUES_PER_BATCH / values_per_item).max(1)))
}

/// Runs `measure` on corresponding batches of the equally long `sets`. For each tensor that it returns, the result has
/// the values of all the images.
pub fn measure_images<const SETS: usize>(
    device: &Device,
    sets: [&Images; SETS],
    measure: impl FnOnce([Batch; SETS]) -> Vec<Tensor>,
) -> Result<Vec<Vec<f32>>> {
    let count = sets[0].count();
    let batch_size = compute_batch_size(count, sets[0].image(0).len());
    let buffers =
        sets.iter().map(|set| DeviceImages::allocate(device, set.shape, batch_size)).collect::<Result<Vec<_>>>()?;
    let mut program = Program::default();
    let results = measure(std::array::from_fn(|index| buffers[index].gather(&Tensor::arange(&[batch_size]))));
    let results = results.iter().map(|result| program.keep(device, result)).collect::<Result<Vec<_>>>()?;

    let (plan, mut readback, mut values) =
        (device.compile(&program)?, AsyncReadback::new(&results), vec![Vec::new(); results.len()]);
    for start in (0..count).step_by(batch_size) {
        let indices = start..count.min(start + batch_size);
        buffers.iter().zip(sets).for_each(|(buffer, set)| buffer.fill(&set.select(indices.clone())));
        plan.run();
        readback.request()?;
        while let Some(snapshot) = readback.receive_oldest(if indices.end < count { 2 } else { 0 })? {
            values.iter_mut().zip(snapshot).for_each(|(output, batch)| output.extend(batch));
        }
    }
    values.iter_mut().zip(results).for_each(|(output, result)| output.truncate(result.elements() / batch_size * count));
    Ok(values)
}

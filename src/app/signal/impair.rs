//! Passes a signal through a simulated channel.

use std::f32::consts::FRAC_1_SQRT_2;

use super::aligned::AlignedSignal;
use super::{AppliedChannel, Destination, Manifest, Recording};
use crate::data::compute_batch_size;
use crate::radio::Stream;
use crate::radio::{Channel, Snr};
use crate::tensor::{DType, Device, Program, Random, Tensor};
use crate::{Error, Result};

/// The values per block for a recording whose manifest gives no tile size.
const DEFAULT_BLOCK_LENGTH: usize = 1024;
/// Each channel uses one random stream.
const MAX_CHANNELS: usize = Random::STREAM_COUNT;

/// Passes `recording` through `channel`, and writes the result. In a signal's first channel, tile `i` gets the noise
/// and fading that evaluation gives image `i` for the first receiver. Each later channel uses a different random
/// stream.
pub fn apply_channel(
    device: &Device,
    recording: &Recording,
    (channel, snr_db, seed): (Channel, f64, u32),
    destination: &Destination,
    notify: impl FnMut(String),
) -> Result<Manifest> {
    let mut manifest = recording.manifest.clone();
    channel.require_simulated().and(Snr::Fixed(snr_db).validate("the SNR in dB"))?;
    if std::fs::canonicalize(&destination.data_path)
        .is_ok_and(|output| recording.data_path.canonicalize().is_ok_and(|input| input == output))
    {
        return Err(Error::Setting(
            "the result would replace the signal that it is made from; choose another --out".into(),
        ));
    }
    if manifest.channels.len() >= MAX_CHANNELS {
        return Err(Error::file(
            &recording.path,
            format!("has already passed through the maximum of {MAX_CHANNELS} channels"),
        ));
    }
    let signal = AlignedSignal::new(recording)?;
    let value_count = signal.value_count;
    signal.notices.iter().cloned().for_each(notify);

    let block_length = manifest.model.as_ref().map_or(DEFAULT_BLOCK_LENGTH, |model| model.bits);
    let batch_size = compute_batch_size(value_count.div_ceil(block_length), block_length);
    let (sent, first_block) = (device.zeros(&[batch_size, 1, block_length], DType::F32)?, device.state(&[], &[0u32])?);
    let block_indices = Tensor::arange(&[batch_size]) + first_block.tensor();
    let random = Stream::Evaluation
        .to_random(&device.state(&[], &[seed])?.tensor(), &block_indices)
        .stream(manifest.channels.len() as u32);
    let (snr, mut program) = (device.state(&[], &[snr_db as f32])?, Program::default());
    let received = program.keep(device, &(channel.send(&sent, &snr, &random.stream(0)) * FRAC_1_SQRT_2))?;

    let (plan, mut writer, mut energy) = (device.compile(&program)?, destination.create_writer()?, 0.0);
    for start in (0..value_count).step_by(sent.elements()) {
        let mut soft_values = signal.read_soft_values(start..value_count.min(start + sent.elements()))?;
        let length = soft_values.len();
        soft_values.resize(sent.elements(), 0.0);
        sent.write(&soft_values);
        first_block.write(&[(start / block_length) as u32]);
        plan.run();
        let received = &received.read::<f32>()?[..length];
        energy += received.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
        writer.write(received)?;
    }
    manifest.channels.push(AppliedChannel { kind: channel.kind, snr_db, equalised: channel.is_gain_known, seed });
    writer.finish(Manifest { power: (!destination.is_packed).then(|| energy / (value_count / 2) as f64), ..manifest })
}

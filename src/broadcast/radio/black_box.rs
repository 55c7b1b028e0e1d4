//! External channels, such as a simulator or a radio. They run on the host, and are not differentiable.

use std::cell::RefCell;
use std::f32::consts::SQRT_2;
use std::rc::Rc;

use crate::tensor::{DType, Device, Random, State, Tensor};
use crate::{Error, Result};

/// A batch of symbols for one receiver's channel.
#[derive(Clone, Debug)]
pub struct Signals {
    /// The receiver's index in the settings.
    pub receiver: u32,
    /// The numbers of images, of versions per image, and of complex symbols per version.
    pub shape: [usize; 3],
    /// Differs between batches, and is the same each time that a run reaches this batch.
    pub seed: u32,
    /// The requested Es/N0 of each image, in dB.
    pub snr_db: Vec<f32>,
    /// Interleaved real and imaginary parts. Transmitted symbols have unit energy.
    pub symbols: Vec<f32>,
}

/// A user-defined channel.
pub trait BlackBox {
    /// Replaces the transmitted symbols by the received ones. The encoder learns much faster if all versions of an
    /// image get the same noise.
    fn pass(&mut self, signals: &mut Signals) -> Result<()>;
}

/// A handle to the [`BlackBox`] of a system, if it has one. Clones refer to the same one.
#[derive(Clone, Default)]
pub struct ChannelHandle(Rc<RefCell<Option<Box<dyn BlackBox>>>>);

impl ChannelHandle {
    /// Connects `black_box`, or with `None`, disconnects the current one.
    pub fn connect(&self, black_box: Option<impl BlackBox + 'static>) {
        self.0.replace(black_box.map(|black_box| Box::new(black_box) as _));
    }
}

/// The states that transfer a batch from the device to a black box and back.
pub struct ChannelTransfer {
    receiver_index: usize,
    bits: State,
    snr_db: State,
    seeds: State,
    /// The received soft values, as `[images, versions, bits]`.
    pub received: State,
}

impl ChannelTransfer {
    /// `save` returns a state that holds its argument before each transfer. If that state concatenates several
    /// micro-batches, they are transferred as one batch.
    pub fn new(
        device: &Device,
        receiver_index: usize,
        bits: &Tensor,
        snr_db: &Tensor,
        random: &Random,
        mut save: impl FnMut(&Tensor) -> Result<State>,
    ) -> Result<Self> {
        let [image_count, version_count, bit_count] = bits.dims();
        let (snr_db, seeds) =
            (snr_db.broadcast(&[image_count, 1, 1]), random.stream(0).randint(u32::MAX as usize, &[image_count]));
        let (bits, snr_db, seeds) = (save(bits)?, save(&snr_db)?, save(&seeds)?);
        let arrived = device.zeros(&[snr_db.elements(), version_count, bit_count], DType::F32)?;
        Ok(Self { receiver_index, bits, snr_db, seeds, received: arrived })
    }

    /// Reads the batch from the device, sends it through the black box, and writes the received values.
    pub fn transmit(&self, handle: &ChannelHandle) -> Result<()> {
        let [image_count, version_count, bit_count] = self.received.dims();
        let mut signals = Signals {
            receiver: self.receiver_index as u32,
            shape: [image_count, version_count, bit_count / 2],
            seed: self.seeds.read()?[0],
            snr_db: self.snr_db.read()?,
            symbols: self.bits.read::<f32>()?.into_iter().map(|bit| bit / SQRT_2).collect(),
        };
        let build_disconnected_error =
            || Error::Setting("a receiver's channel is a command, but no black box is connected".into());
        handle.0.borrow_mut().as_mut().ok_or_else(build_disconnected_error)?.pass(&mut signals)?;

        let (actual, expected) = (signals.symbols.len(), self.received.elements());
        if actual != expected {
            let message =
                format!("the channel returned {actual} values, but {expected} (two per symbol) were expected");
            return Err(Error::Channel(message));
        }
        // A value this large indicates a format error, and would make the receiver diverge in one step.
        if let Some(value) = signals.symbols.iter().find(|value| !(-1e6..=1e6).contains(*value)) {
            return Err(Error::Channel(format!(
                "the channel returned {value:e}, where a symbol has about unit energy (the limit is ±1e6)"
            )));
        }
        self.received.write(&signals.symbols.into_iter().map(|part| part * SQRT_2).collect::<Vec<_>>());
        Ok(())
    }
}

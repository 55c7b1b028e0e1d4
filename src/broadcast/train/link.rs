//! The channels from the encoder to the receivers in one step: simulated on the device, or a black box on the host.

use std::ops::Range;

use super::context::{BatchRng, Context};
use super::stage::StageBuilder;
use crate::Result;
use crate::models::{Receiver, System};
use crate::nn::StatisticUpdates;
use crate::radio::ChannelKind;
use crate::tensor::{Random, Tensor};

pub struct Link<'a> {
    receivers: Vec<(&'a Receiver, Random)>,
    /// For each receiver whose channel is a black box, the received `[count, samples, bits]` soft values.
    black_box_outputs: Vec<Option<Tensor>>,
}

impl<'a> Link<'a> {
    /// Only the simulated channels. Their noise and fading depend only on `rng`, so a replay reproduces them.
    pub fn without_black_box(system: &'a System, rng: &BatchRng) -> Self {
        Self {
            receivers: system.pair_receivers_with_streams(&rng.get_channel_stream()).collect(),
            black_box_outputs: vec![None; system.receivers.len()],
        }
    }

    /// Also makes `stage` begin by sending `bits` through the black box, for each of its receivers that `is_active`.
    pub fn new(
        context: &Context<'a>,
        stage: &mut StageBuilder,
        rng: &BatchRng,
        bits: &Tensor,
        is_active: fn(&Receiver) -> bool,
    ) -> Result<Self> {
        let mut link = Self::without_black_box(context.system, rng);
        for (index, (receiver, random)) in link.receivers.iter().enumerate() {
            if receiver.channel.kind == ChannelKind::Command && is_active(receiver) {
                let snr_db = receiver.draw_snr(random, bits.shape()[0]);
                link.black_box_outputs[index] = Some(stage.add_transfer(index, bits, &snr_db, random)?);
            }
        }
        Ok(link)
    }

    /// [`Link::receive`] with the receiver in training mode, unless it is frozen.
    pub fn receive_in_training(
        &self,
        index: usize,
        bits: &Tensor,
        samples: Range<usize>,
    ) -> (Tensor, StatisticUpdates) {
        let (receiver, _) = self.receivers[index];
        receiver.network.trace_in_mode(!receiver.frozen, || self.receive(index, bits, samples))
    }

    /// The output of receiver `index` for `bits`, which are the range `samples` of the bits given to [`Link::new`].
    pub fn receive(&self, index: usize, bits: &Tensor, samples: Range<usize>) -> Tensor {
        let (receiver, random) = &self.receivers[index];
        let snr_db = receiver.draw_snr(random, bits.shape()[0]);
        match &self.black_box_outputs[index] {
            Some(received) => receiver.read(&received.slice(1, samples), &snr_db),
            None => receiver.transmit_and_decode(bits, &snr_db, random),
        }
    }
}

//! The transmitter and its receivers, built from their settings.

use super::architecture::Encoding;
use super::receiver_settings::ReceiverSettings;
use super::settings::SystemSettings;
use super::task::{Task, TaskKind};
use crate::Result;
use crate::data::DataShape;
use crate::nn::{DeferredInitializer, Forward, NamedState, Network, Parameters};
use crate::radio::{Channel, ChannelHandle, ChannelKind, Snr};
use crate::tensor::{Device, Random, Tensor};

/// One of the users that the transmitter broadcasts to.
pub struct Receiver {
    /// Its name in the settings.
    pub name: String,
    /// The kind of its task.
    pub kind: TaskKind,
    /// Its loss, reward and scores.
    pub task: Box<dyn Task>,
    /// Whether training leaves its parameters unchanged.
    pub frozen: bool,
    /// The channel from the transmitter.
    pub channel: Channel,
    /// Its training SNR.
    pub snr: Snr,
    /// From soft values to its output.
    pub network: Network,
    /// From the SNR to a mask over the soft values. Its parameters are among the network's.
    gate: Option<Forward>,
}

impl Receiver {
    /// The training SNR of each of `count` images, as a scalar or `[count, 1, 1]`.
    pub fn draw_snr(&self, random: &Random, count: usize) -> Tensor {
        self.snr.sample(&random.stream(1), count)
    }

    /// Sends `[count, samples, bits]` through the channel at `snr_db`, and decodes them.
    pub fn transmit_and_decode(&self, bits: &Tensor, snr_db: &Tensor, random: &Random) -> Tensor {
        self.read(&self.channel.send(bits, snr_db, &random.stream(0)), snr_db)
    }

    /// The outputs for `[count, samples, bits]` soft values received at `snr_db`, with one row per sample.
    pub fn read(&self, received: &Tensor, snr_db: &Tensor) -> Tensor {
        let [count, sample_count, bit_count] = received.dims();
        let apply_gate = |gate: &Forward| received * gate(&snr_db.reshape(&[snr_db.elements(), 1, 1]));
        let received = self.gate.as_ref().map_or(received.clone(), apply_gate);
        self.network.forward(&received.reshape(&[count * sample_count, bit_count]))
    }
}

/// The transmitter and its receivers.
pub struct System {
    /// The settings that it was built from.
    pub settings: SystemSettings,
    /// The images and classes that it was built for.
    pub data: DataShape,
    /// The transmitter's network.
    pub encoder: Network<Encoding>,
    /// In the order of the settings.
    pub receivers: Vec<Receiver>,
    /// The connection to the channel of the receivers whose channel is a command.
    pub black_box: ChannelHandle,
}

impl System {
    /// An untrained system.
    pub fn new(device: &Device, settings: &SystemSettings, data: DataShape, seed: u32) -> Result<Self> {
        settings.validate()?;
        let (architecture, bits) = (settings.model.create_architecture()?, settings.link.bits);
        let mut initializer = DeferredInitializer::default();
        let build_receiver = |(name, receiver): (&String, &ReceiverSettings)| {
            let (task, mut gate) = (receiver.create_task(device, name, data, settings.model.deep_jscc)?, None);
            let build = |parameters: &mut Parameters| {
                gate = settings.model.deep_jscc.map(|deep_jscc| deep_jscc.build_gate(parameters, bits)).transpose()?;
                task.network(&*architecture, parameters, data, bits)
            };
            let network = initializer.add_network(device, &format!("receivers.{name}"), build)?;
            let ReceiverSettings { task: kind, frozen, snr_db: snr, .. } = *receiver;
            Ok(Receiver { name: name.clone(), kind, task, frozen, channel: receiver.to_channel(), snr, network, gate })
        };
        let receivers = settings.receivers.iter().map(build_receiver).collect::<Result<_>>()?;
        let encoder =
            initializer.add_network(device, "encoder", |parameters| architecture.encoder(parameters, data, bits))?;
        initializer.initialize(seed);
        Ok(Self { settings: settings.clone(), data, encoder, receivers, black_box: ChannelHandle::default() })
    }

    /// Whether any receiver's channel is a command.
    pub fn needs_black_box(&self) -> bool {
        self.receivers.iter().any(|receiver| receiver.channel.kind == ChannelKind::Command)
    }

    /// Why a batch cannot be split into micro-batches, if training makes its examples depend on each other.
    pub(crate) fn find_batch_coupling(&self, is_encoder_frozen: bool) -> Option<String> {
        let describe_batch_norm =
            |name: &str| format!("{name} has a BatchNorm, which uses the whole batch's statistics");
        let describe_coupling = |receiver: &Receiver| match receiver.kind {
            _ if !receiver.frozen && receiver.network.has_batch_norm() => {
                Some(describe_batch_norm(&receiver.network.name))
            }
            _ if !receiver.task.couples_batch() => None,
            TaskKind::Classify => Some("deep-jscc's loss is a function of the whole batch".into()),
            _ => Some(format!("`Task::couples_batch` is true for receivers.{}", receiver.name)),
        };
        let encoder_coupling =
            (!is_encoder_frozen && self.encoder.has_batch_norm()).then(|| describe_batch_norm("the encoder"));
        encoder_coupling.or_else(|| self.receivers.iter().find_map(describe_coupling))
    }

    /// Whether a classifier has Deep JSCC's coding rate in its loss.
    pub(crate) fn has_rate_reduction(&self) -> bool {
        self.settings.model.deep_jscc.is_some()
            && self.receivers.iter().any(|receiver| receiver.kind == TaskKind::Classify)
    }

    /// Whether an image of this `size` is first sent scaled to one tile, for the receivers that are not viewers.
    pub fn sends_overview(&self, size: [usize; 2]) -> bool {
        size != self.data.image[..2] && !self.has_only_viewers()
    }

    pub(crate) fn has_only_viewers(&self) -> bool {
        self.receivers.iter().all(|receiver| receiver.kind == TaskKind::Reconstruct)
    }

    /// A new network with the encoder's architecture.
    pub fn create_encoder(&self, device: &Device, name: &str) -> Result<Network<Encoding>> {
        let architecture = self.settings.model.create_architecture()?;
        Network::new(device, name, 0, |parameters| architecture.encoder(parameters, self.data, self.settings.link.bits))
    }

    /// The parameters and running statistics of the encoder and then of each receiver, as a model file holds them.
    pub fn parameters(&self) -> Vec<NamedState> {
        let receiver_states = self.receivers.iter().flat_map(|receiver| receiver.network.list_states());
        self.encoder.list_states().into_iter().chain(receiver_states).collect()
    }

    /// Each receiver with a separate stream of `random`, so that no two share noise or fading.
    pub fn pair_receivers_with_streams(&self, random: &Random) -> impl Iterator<Item = (&Receiver, Random)> {
        self.receivers.iter().zip(0..).map(|(receiver, index)| (receiver, random.stream(index)))
    }
}

//! Networks, and the creation and initialisation of their parameters.

use std::cell::RefCell;
use std::rc::Rc;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::{Layout, NamedState};
use crate::tensor::{DType, Device, Program, State, Tensor};
use crate::{Error, Result};

/// The limit for all networks of one initialiser. Training needs four times their 8 GiB, and files are built in memory.
const MAX_PARAMETERS: usize = 1 << 31;

/// The distribution of a parameter's initial values.
#[derive(Clone, Copy, Debug)]
pub enum Init {
    /// The same value everywhere.
    Constant(f32),
    /// Uniform in `[-bound, bound)`, for this bound.
    Uniform(f32),
    /// Normal with a mean of 0 and this standard deviation.
    Normal(f32),
}

impl Init {
    /// PyTorch's default for the weights and biases of a layer with `fan_in` inputs to each output.
    pub fn for_fan_in(fan_in: usize) -> Self {
        Self::Uniform((fan_in as f32).sqrt().recip())
    }

    /// He et al.'s initialisation, which preserves the variance of activations through layers with ReLU.
    pub fn kaiming_uniform(fan_in: usize) -> Self {
        Self::Uniform((6.0 / fan_in as f32).sqrt())
    }

    fn sample(self, count: usize, random: &mut ChaCha8Rng) -> Vec<f32> {
        match self {
            Self::Constant(value) => vec![value; count],
            Self::Uniform(bound) => (0..count).map(|_| bound * (2.0 * random.random::<f32>() - 1.0)).collect(),
            Self::Normal(deviation) => (0..count).map(|_| deviation * sample_standard_normal(random)).collect(),
        }
    }
}

/// The Box-Muller transform. Unlike the standard library, libm gives the same bits on every platform.
fn sample_standard_normal(random: &mut ChaCha8Rng) -> f32 {
    let radius = (-2.0 * libm::log(1.0 - random.random::<f64>())).sqrt();
    (radius * libm::cos(std::f64::consts::TAU * random.random::<f64>())) as f32
}

/// The new values of a network's running statistics after a forward pass in training mode.
#[derive(Default)]
pub struct StatisticUpdates(Vec<(State, Tensor)>);

impl StatisticUpdates {
    /// A layer that runs twice in a pass updates its statistics twice, so `update` takes the latest value.
    pub(super) fn apply(&mut self, state: &State, update: impl FnOnce(&Tensor) -> Tensor) {
        match self.0.iter_mut().find(|(updated, _)| updated.is_same_as(state)) {
            Some((_, value)) => *value = update(value),
            None => self.0.push((state.clone(), update(state))),
        }
    }

    /// Makes `program` write the new values.
    pub fn add_to(&self, program: &mut Program) {
        self.0.iter().for_each(|(state, value)| program.set(state, value.clone()));
    }
}

/// Shared by a network and its layers. It is `Some` while a forward pass is built in training mode.
pub(super) type TrainingMode = Rc<RefCell<Option<StatisticUpdates>>>;

/// Collects the parameters that a network's layers create.
pub struct Parameters {
    device: Device,
    network_name: String,
    /// The number of parameter elements so far, including those of the initialiser's earlier networks.
    element_count: usize,
    trainable: Vec<(NamedState, Init)>,
    buffers: Vec<NamedState>,
    pub(super) training: TrainingMode,
}

impl Parameters {
    /// A new parameter, called `name` within its network.
    pub fn add(&mut self, name: &str, layout: Layout, init: Init) -> Result<Tensor> {
        let (name, element_count) = (self.qualify_name(name), layout.device_shape().iter().product::<usize>());
        self.device.gpu().require_within_buffer_limit(&name, 4 * element_count as u64)?;
        self.element_count += element_count;
        if self.element_count > MAX_PARAMETERS {
            return Err(Error::Setting(format!(
                "{name} raises the parameter count to {}, but the maximum is {MAX_PARAMETERS}: use a smaller model",
                self.element_count
            )));
        }
        let parameter = NamedState::zeros(&self.device, name, layout, DType::F32)?;
        self.trainable.push((parameter.clone(), init));
        Ok(parameter.state.tensor())
    }

    /// A vector that is saved with the network, but that no optimiser updates, as in PyTorch's `register_buffer`.
    pub(super) fn add_buffer(&mut self, name: &str, values: &[f32]) -> Result<State> {
        let buffer = NamedState::new(&self.device, self.qualify_name(name), Layout::identity(&[values.len()]), values)?;
        self.buffers.push(buffer.clone());
        Ok(buffer.state)
    }

    fn qualify_name(&self, name: &str) -> String {
        if self.network_name.is_empty() { name.into() } else { format!("{}.{name}", self.network_name) }
    }
}

/// A network's forward pass. Automatic differentiation derives the backward pass.
pub type Forward<Output = Tensor> = Box<dyn Fn(&Tensor) -> Output>;

/// Applies `layers` in order, as PyTorch's `Sequential` does.
pub fn chain_layers(layers: Vec<Forward>) -> Forward {
    Box::new(move |input| layers.iter().fold(input.clone(), |values, layer| layer(&values)))
}

/// Creates networks, and initialises them later. Sampling takes time and host memory, so it is deferred until every
/// network has been allocated.
#[derive(Default)]
pub struct DeferredInitializer {
    element_count: usize,
    networks: Vec<(String, Vec<(NamedState, Init)>)>,
}

impl DeferredInitializer {
    /// The network that `build` describes, whose parameters are zeros until they are initialised.
    pub fn add_network<Output>(
        &mut self,
        device: &Device,
        name: &str,
        build: impl FnOnce(&mut Parameters) -> Result<Forward<Output>>,
    ) -> Result<Network<Output>> {
        let ((trainable, buffers, training), element_count) = (Default::default(), self.element_count);
        let mut parameters = Parameters {
            device: device.clone(),
            network_name: name.into(),
            element_count,
            trainable,
            buffers,
            training,
        };
        let forward = build(&mut parameters)?;
        let Parameters { element_count, trainable, buffers, training, .. } = parameters;
        let parameters = trainable.iter().map(|(parameter, _)| parameter.clone()).collect();
        self.element_count = element_count;
        self.networks.push((name.into(), trainable));
        Ok(Network { name: name.into(), parameters, buffers, training, forward })
    }

    /// Samples the initial values. Those of a network depend only on `seed` and the network's name.
    pub fn initialize(self, seed: u32) {
        for (name, parameters) in self.networks {
            let mut name_hash = flate2::Crc::new();
            name_hash.update(name.as_bytes());
            let mut random = ChaCha8Rng::seed_from_u64(u64::from(name_hash.sum()) << 32 | u64::from(seed));
            for (NamedState { state, .. }, init) in parameters {
                state.write(&init.sample(state.elements(), &mut random));
            }
        }
    }
}

/// Parameters, and the forward pass that uses them.
pub struct Network<Output = Tensor> {
    /// The prefix of the parameters' names. If it is empty, they have none, as in a top-level PyTorch module.
    pub name: String,
    /// The trainable parameters, in order of creation.
    pub parameters: Vec<NamedState>,
    buffers: Vec<NamedState>,
    training: TrainingMode,
    forward: Forward<Output>,
}

impl<Output> Network<Output> {
    /// The network that `build` describes. Its initial values depend only on `seed` and `name`.
    pub fn new(
        device: &Device,
        name: &str,
        seed: u32,
        build: impl FnOnce(&mut Parameters) -> Result<Forward<Output>>,
    ) -> Result<Self> {
        let mut initializer = DeferredInitializer::default();
        let network = initializer.add_network(device, name, build)?;
        initializer.initialize(seed);
        Ok(network)
    }

    /// Adds the network to a graph.
    pub fn forward(&self, input: &Tensor) -> Output {
        (self.forward)(input)
    }

    /// [`Network::forward`] in training mode. It makes `program` update the layers' running statistics.
    pub fn forward_training(&self, input: &Tensor, program: &mut Program) -> Output {
        let (output, updates) = self.trace_in_mode(true, || self.forward(input));
        updates.add_to(program);
        output
    }

    /// Calls `trace` with this network in training mode if `is_training`, and otherwise in evaluation mode.
    /// Also returns the updates of its running statistics.
    pub fn trace_in_mode<T>(&self, is_training: bool, trace: impl FnOnce() -> T) -> (T, StatisticUpdates) {
        self.training.replace(is_training.then(StatisticUpdates::default));
        (trace(), self.training.take().unwrap_or_default())
    }

    /// Whether a layer normalises by the batch's statistics in training mode.
    pub fn has_batch_norm(&self) -> bool {
        !self.buffers.is_empty()
    }

    /// The states that a file of the network contains: its parameters, and any running statistics.
    pub fn list_states(&self) -> Vec<NamedState> {
        [&self.parameters[..], &self.buffers].concat()
    }

    /// The parameters as tensors, to pass to [`Tensor::gradients`].
    pub fn tensors(&self) -> Vec<Tensor> {
        self.parameters.iter().map(|parameter| parameter.state.tensor()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameter_limit_applies_to_the_total_of_all_networks() {
        let device = Device::open(std::env::var("SEMCAST_TEST_DEVICE").ok().as_deref()).unwrap();
        let mut initializer =
            DeferredInitializer { element_count: MAX_PARAMETERS - 10, ..DeferredInitializer::default() };
        let mut add_network = |name, size| {
            let build =
                |parameters: &mut Parameters| parameters.add("bias", Layout::identity(&[size]), Init::Constant(1.0));
            initializer
                .add_network(&device, name, |parameters| build(parameters).map(|_| chain_layers(Vec::new())))
                .map(drop)
        };
        add_network("first", 6).and(add_network("second", 4)).unwrap();
        let error = add_network("third", 1).unwrap_err().to_string();
        assert!(error.contains("third.bias raises the parameter count to 2147483649"), "{error}");
    }
}

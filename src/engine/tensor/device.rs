//! The device: it allocates states and compiles programs.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use super::linking::Shader;
use super::materialization::MaterializationPlan;
use super::validation::VariantValidator;
use super::{DType, Element, Op, Plan, Program, Schedule, State, Tensor, Tuning};
use crate::gpu::{Buffer, Gpu};
use crate::kernels::{KernelVariant, Precision, ShaderOverrides, Target};
use crate::{Error, Result};

/// A NaN, which propagates to any result that reads it.
const POISON: u32 = 0x7FC0_DEAD;
const GUARD_BYTES: u64 = 1024;

/// A GPU, and the target that plans are compiled for. Clones share the GPU.
#[derive(Clone)]
pub struct Device {
    gpu: Gpu,
    target: Target,
    overrides: Rc<ShaderOverrides>,
    tuning: Rc<RefCell<Tuning>>,
    validator: Option<Rc<VariantValidator<Self>>>,
    /// On a guarded device, every buffer allocated so far.
    guarded_buffers: Option<Rc<RefCell<Vec<Buffer>>>>,
}

impl Device {
    /// [`Device::open`] without validation: no kernel variant is ever excluded.
    pub fn open_unvalidated(adapter_selector: Option<&str>) -> Result<Self> {
        let gpu = Gpu::open(adapter_selector)?;
        let (overrides, tuning, validator, guarded_buffers) = Default::default();
        Ok(Self { target: Target::from_adapter(gpu.adapter()), gpu, overrides, tuning, validator, guarded_buffers })
    }

    /// The same GPU, where `find_fault` is called for each kernel variant before its first use, unless that is forced.
    /// A variant with a fault is excluded.
    pub fn with_validator(self, find_fault: impl Fn(&Self, KernelVariant) -> Result<Option<String>> + 'static) -> Self {
        Self { validator: Some(Rc::new(VariantValidator::new(Box::new(find_fault)))), ..self }
    }

    /// The same GPU with other kernel variants.
    pub fn with_target(&self, target: Target) -> Self {
        if target.precision == Precision::F16 && target.matrix_units.is_some() && !target.is_plan_only {
            self.gpu.enable_matrix_units();
        }
        Self { target, guarded_buffers: None, ..self.clone() }
    }

    /// The same GPU with matmuls in another precision, if the adapter has it.
    ///
    /// The first use of f16 enables the matrix units, and keeps all states. That is impossible while a [`Plan`] or a
    /// [`super::AsyncReadback`] of this GPU exists: the result then computes in f16 without matrix units.
    pub fn with_precision(&self, precision: Precision) -> Result<Self> {
        let (adapter, mut target) = (self.gpu.adapter(), Target { precision, ..self.target });
        if precision == Precision::F16 && !target.is_plan_only {
            if !adapter.has_f16 {
                return Err(Error::Device(format!("{adapter} has no f16: use f32")));
            }
            if adapter.matrix_units.is_some() && !self.gpu.enable_matrix_units() {
                target.matrix_units = None;
            }
            if let Some(validator) = &self.validator
                && let Some(fault) = validator.validate(self, KernelVariant::OverflowDetection)?
            {
                return Err(Error::Numbers(format!(
                    "{adapter} cannot skip a step that overflows f16 ({fault}): use f32"
                )));
            }
        }
        Ok(Self { target, ..self.clone() })
    }

    /// Opens the adapter again if the GPU is lost. The states and plans of the lost GPU stay unusable.
    pub fn reopen_if_lost(&mut self) -> Result<()> {
        if self.gpu.is_lost() {
            self.gpu = self.gpu.reopen()?;
        }
        Ok(())
    }

    /// The same settings on [`Gpu::get_trial_gpu`], untuned.
    pub(in crate::engine) fn get_trial_device(&self) -> Result<Self> {
        Ok(Self { gpu: self.gpu.get_trial_gpu()?, tuning: Rc::default(), guarded_buffers: None, ..self.clone() })
    }

    /// The same GPU with some shader files replaced.
    pub fn with_shader_overrides(&self, overrides: ShaderOverrides) -> Self {
        Self { overrides: Rc::new(overrides), ..self.clone() }
    }

    /// The tuned variants that plans are compiled with, which clones share. At first there are none.
    pub fn tuning(&self) -> RefMut<'_, Tuning> {
        self.tuning.borrow_mut()
    }

    /// The underlying GPU.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// What plans are compiled for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// A state that is initialised with `values`.
    pub fn state<T: Element>(&self, shape: &[usize], values: &[T]) -> Result<State> {
        let state = self.allocate_state(shape, T::DTYPE)?;
        state.write(values);
        Ok(state)
    }

    /// A state that is initialised with zeros.
    pub fn zeros(&self, shape: &[usize], dtype: DType) -> Result<State> {
        let state = self.allocate_state(shape, dtype)?;
        if self.guarded_buffers.is_some() {
            state.write_bytes(&vec![0; state.bytes() as usize]);
        }
        Ok(state)
    }

    /// Fuses and schedules `program` as [`Device::compile`] would.
    pub fn schedule(&self, program: &Program) -> Result<Schedule> {
        Ok(self.schedule_together([program])?.remove(0))
    }

    fn schedule_together<'a>(&self, programs: impl IntoIterator<Item = &'a Program>) -> Result<Vec<Schedule>> {
        let mut schedules: Vec<_> =
            programs.into_iter().map(|program| self.draft_schedule(program)).collect::<Result<_>>()?;
        Schedule::share_shaders(&mut schedules);
        Ok(schedules)
    }

    fn draft_schedule(&self, program: &Program) -> Result<Schedule> {
        let materialization = match &self.validator {
            Some(validator) if !self.target.is_plan_only => {
                validator.plan_materialization(self, program, &self.target, self.gpu.adapter())?
            }
            _ => MaterializationPlan::new(program, &self.target),
        };
        // Even a view, which uses no memory, is indexed with 32 bits.
        if let Some(node) = materialization.nodes.iter().find(|node| u32::try_from(node.elements()).is_err()) {
            return Err(Error::Memory(format!(
                "expected tensors of fewer than 2^32 elements, got shape {:?}: use a smaller batch or smaller layers",
                node.shape()
            )));
        }
        Schedule::build(materialization, &self.target, &self.overrides, |variants| {
            self.tuning().choose_variant(&self.gpu, &self.overrides, variants)
        })
    }

    /// Fuses and schedules `program`, compiles its shaders, and binds their memory.
    pub fn compile(&self, program: &Program) -> Result<Plan> {
        Ok(self.compile_together([program])?.remove(0))
    }

    /// Compiles programs whose plans share their scratch buffers, which is safe because plans run sequentially.
    /// All memory is planned and allocated before any shader is compiled.
    pub fn compile_together<'a>(&self, programs: impl IntoIterator<Item = &'a Program>) -> Result<Vec<Plan>> {
        let schedules = self.schedule_together(programs)?;
        if self.target.is_plan_only {
            return Ok(schedules.into_iter().map(|schedule| Plan::without_dispatches(&self.gpu, schedule)).collect());
        }
        let slot_count = schedules.iter().map(|schedule| schedule.slot_bytes().len()).max().unwrap_or(0);
        let get_max_bytes =
            |slot: usize| schedules.iter().filter_map(|schedule| schedule.slot_bytes().get(slot).copied()).max();
        let sizes: Vec<_> = (0..slot_count).filter_map(get_max_bytes).collect();
        let shaders = schedules.iter().flat_map(|schedule| schedule.levels.iter().flatten());
        self.gpu
            .require_within_memory_limit(sizes.iter().copied().chain(shaders.map(Shader::get_uniform_bytes)).sum())?;
        let scratch: Vec<_> = sizes.into_iter().map(|bytes| self.allocate_buffer(bytes)).collect::<Result<_>>()?;
        self.gpu.compile(schedules.iter().flat_map(Schedule::get_shader_code))?;
        schedules.into_iter().map(|schedule| Plan::new(&self.gpu, schedule, &scratch)).collect()
    }

    /// Computes `f32` tensors once and returns their values. For repeated work, compile a plan.
    pub fn evaluate(&self, tensors: &[Tensor]) -> Result<Vec<Vec<f32>>> {
        let mut program = Program::default();
        let results: Vec<_> = tensors.iter().map(|tensor| program.keep(self, tensor)).collect::<Result<_>>()?;
        self.compile(&program)?.run();
        results.iter().map(State::read).collect()
    }

    /// Fills new buffers with NaNs and appends a guard region of them. That exposes indexing errors, which drivers
    /// hide by reading zeros and dropping writes.
    pub(in crate::engine) fn with_guards(self) -> Self {
        Self { guarded_buffers: Some(Rc::default()), ..self }
    }

    /// Whether no kernel has written past the end of a buffer.
    pub(in crate::engine) fn guards_are_intact(&self) -> Result<bool> {
        for buffer in self.guarded_buffers.iter().flat_map(|buffers| buffers.borrow().clone()) {
            if !self.gpu.download(&buffer, buffer.bytes())?.ends_with(&[POISON; GUARD_BYTES as usize / 4]) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn allocate_state(&self, shape: &[usize], dtype: DType) -> Result<State> {
        let buffer = self.allocate_buffer(shape.iter().product::<usize>() as u64 * dtype.bytes())?;
        Ok(State(Tensor::new(shape, dtype, Op::State(self.gpu.clone(), buffer), &[])))
    }

    fn allocate_buffer(&self, bytes: u64) -> Result<Buffer> {
        let Some(guarded_buffers) = &self.guarded_buffers else { return self.gpu.create_storage_buffer(bytes) };
        let buffer = self.gpu.create_storage_buffer(bytes + GUARD_BYTES)?;
        self.gpu.upload(&buffer, bytemuck::cast_slice(&vec![POISON; buffer.bytes() as usize / 4]));
        guarded_buffers.borrow_mut().push(buffer.clone());
        Ok(buffer)
    }
}

impl Program {
    /// Saves `value` in a state, for later plans or the host to read.
    pub fn keep(&mut self, device: &Device, value: &Tensor) -> Result<State> {
        Ok(self.keep_together(device, std::slice::from_ref(value))?.remove(0))
    }

    /// [`Program::keep`] for up to four values of equal size, in a single dispatch.
    pub(in crate::engine) fn keep_together(&mut self, device: &Device, values: &[Tensor]) -> Result<Vec<State>> {
        let states = values
            .iter()
            .map(|value| device.allocate_state(value.shape(), value.dtype()))
            .collect::<Result<Vec<_>>>()?;
        self.updates.push(states.iter().cloned().zip(values.iter().cloned()).collect());
        Ok(states)
    }
}

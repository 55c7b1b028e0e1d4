//! Choosing among a kernel's variants by timing them.
//!
//! What is timed is the dispatch itself, with its views and its epilogue, on random values. A variant counts only if
//! it writes the same bits as the untuned one, so tuning never changes a result.

use std::collections::BTreeMap;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::DType;
use super::binding::Binding;
use super::codegen::StepDraft;
use super::linking::{Shader, StepCode};
use crate::Result;
use crate::gpu::{Buffer, Gpu};
use crate::kernels::ShaderOverrides;

/// Matmuls below this FLOP count are not autotuned.
const MIN_FLOPS: u64 = 10_000_000;
/// Minimum speedup over the untuned variant, which exceeds the timing noise.
const MIN_SPEEDUP: f64 = 1.03;
const ROUND_COUNT: usize = 5;
const RUNS_PER_ROUND: usize = 3;

/// The variants that were fastest on one adapter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// A kernel's name, by the fingerprint of the dispatch that would be made without tuning.
    pub choices: BTreeMap<String, String>,
    /// Whether dispatches that are not among the choices are timed, and added, as they are compiled.
    pub is_enabled: bool,
}

impl Tuning {
    /// The best of a step's variants, of which the untuned choice comes first.
    pub(super) fn choose_variant<'a>(
        &mut self,
        gpu: &Gpu,
        overrides: &ShaderOverrides,
        mut variants: impl Iterator<Item = StepDraft<'a>>,
    ) -> Result<StepCode> {
        let untuned = variants.next().expect("a step has a kernel");
        if untuned.kernel.alternatives.is_empty() || untuned.kernel.flops < MIN_FLOPS {
            return untuned.finish(overrides);
        }
        let fingerprint = untuned.compute_fingerprint(overrides);
        if let Some(chosen) = self.choices.get(&fingerprint) {
            return variants.find(|variant| variant.kernel.name == *chosen).unwrap_or(untuned).finish(overrides);
        }
        if !self.is_enabled {
            return untuned.finish(overrides);
        }
        let drafts: Vec<_> = [untuned].into_iter().chain(variants).collect();
        let mut codes: Vec<_> = drafts.iter().map(|draft| draft.finish(overrides)).collect::<Result<_>>()?;
        let shaders: Vec<_> = codes.iter().map(|code| Shader::link_single(code, overrides)).collect::<Result<_>>()?;
        let fastest = find_fastest(gpu, &shaders)?;
        self.choices.insert(fingerprint, drafts[fastest].kernel.name.clone());
        Ok(codes.swap_remove(fastest))
    }
}

/// The index of the fastest shader that agrees with the first. All bind the same buffers.
fn find_fastest(gpu: &Gpu, shaders: &[Shader]) -> Result<usize> {
    // A rejected shader may lose the trial device, so all are compiled before it holds any buffer.
    let mut candidates = vec![(0, &shaders[0])];
    for (index, shader) in shaders.iter().enumerate().skip(1) {
        candidates.extend(gpu.get_trial_gpu()?.compile([shader.get_shader_code()]).is_ok().then_some((index, shader)));
    }
    let gpu = &gpu.get_trial_gpu()?;

    let bindings = &shaders[0].bindings;
    let buffers: Vec<Buffer> =
        bindings.iter().map(|binding| gpu.create_storage_buffer(binding.bytes)).collect::<Result<_>>()?;
    let values: Vec<_> = bindings.iter().zip(0..).map(|(binding, seed)| generate_random_words(binding, seed)).collect();
    let (mut expected, mut matching) = (None, Vec::new());
    for (index, shader) in candidates {
        let dispatch = [shader.create_dispatch(gpu, buffers.clone())?];
        buffers.iter().zip(&values).for_each(|(buffer, words)| gpu.upload(buffer, bytemuck::cast_slice(words)));
        gpu.run_level(&dispatch);
        let written = buffers.iter().zip(bindings).filter(|(_, binding)| binding.written);
        let results: Vec<Vec<u32>> =
            written.map(|(buffer, binding)| gpu.download(buffer, binding.bytes)).collect::<Result<_>>()?;
        if *expected.get_or_insert_with(|| results.clone()) == results {
            matching.push((index, dispatch));
        }
    }

    // The variants are interleaved, so that a change in the device's clock rate affects all equally.
    let sequence = matching.iter().cycle().take(ROUND_COUNT * matching.len());
    let times =
        gpu.time_spans(&sequence.map(|(_, dispatch)| vec![&dispatch[..]; RUNS_PER_ROUND]).collect::<Vec<_>>())?;
    let get_min_seconds = |candidate: usize| {
        let durations = times[candidate..].iter().step_by(matching.len()).map(|time| time.end - time.start);
        durations.fold(f64::INFINITY, f64::min) * if candidate == 0 { 1.0 } else { MIN_SPEEDUP }
    };
    Ok((0..matching.len())
        .min_by(|&a, &b| get_min_seconds(a).total_cmp(&get_min_seconds(b)))
        .map_or(0, |candidate| matching[candidate].0))
}

/// Values between 0.5 and 1, which an epilogue can take the root or the logarithm of; or zeros, which are valid indices.
fn generate_random_words(binding: &Binding, seed: u64) -> Vec<u32> {
    let (fixed_bits, random_mask) = match binding.dtype {
        _ if binding.half => (0x3800_3800, 0x03FF_03FF),
        DType::F32 => (0x3F00_0000, 0x007F_FFFF),
        DType::U32 => (0, 0),
    };
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..binding.bytes / 4).map(|_| fixed_bits | (random.random::<u32>() & random_mask)).collect()
}

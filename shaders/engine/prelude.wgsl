// Included in every shader: the launch parameters of a kernel, and numerical workarounds for GPU drivers.

// The argument of a kernel's `run_workgroup`. entry.wgsl constructs it.
struct Invocation {
    // The workgroup's index within this kernel, and the thread's index within the workgroup.
    workgroup: u32,
    thread: u32,
    // Both are 0 unless the kernel sets `uses_subgroups`.
    subgroup: u32,
    subgroup_size: u32,
}

// Shader compilers assume that there is no NaN, and remove `x != x`, so these functions test the bits.
fn is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7F800000u) != 0x7F800000u;
}

fn detect_nans(x: vec4f) -> vec4<bool> {
    return (bitcast<vec4u>(x) & vec4(0x7FFFFFFFu)) > vec4(0x7F800000u);
}

// The built-in max may ignore a NaN operand.
fn max_or_nan(a: vec4f, b: vec4f) -> vec4f {
    return select(select(max(a, b), b, detect_nans(b)), a, detect_nans(a));
}

// `value` was read at the index `clamped`. If `index` was out of range, and so differs from it, the result is NaN.
// The NaN takes its payload from `index`, because WGSL has no NaN constant.
fn invalidate_clamped(value: f32, index: u32, clamped: u32) -> f32 {
    return select(bitcast<f32>(index | 0x7FC00000u), value, index == clamped);
}

fn invalidate_clamped_u32(value: u32, index: u32, clamped: u32) -> u32 {
    return select(0xFFFFFFFFu, value, index == clamped);
}

// Some drivers compute tanh as a ratio of exponentials, which is NaN for large inputs.
fn safe_tanh(x: f32) -> f32 {
    return tanh(clamp(x, -10.0, 10.0));
}

const INVERSE_SQRT_TAU = 0.39894228;

// P(Z > x) exp(x^2 / 2) for a standard normal Z and x >= 0. Factoring out the exponential leaves a smooth function,
// so tails stay accurate where the probability itself underflows. The polynomial is a least-squares fit at
// Chebyshev nodes, accurate to 3e-7.
fn scaled_normal_tail(x: f32) -> f32 {
    let t = 3.0 / (3.0 + x);
    let u = 2.0 * t - 1.0;
    var p = 0.000249367816;
    p = p * u - 0.000463117878;
    p = p * u - 0.0015211906;
    p = p * u + 0.00312877892;
    p = p * u + 0.00679309848;
    p = p * u - 0.0148997646;
    p = p * u - 0.0419104787;
    p = p * u + 0.0714637784;
    p = p * u + 0.698591089;
    p = p * u - 1.41457885;
    return t * exp(p);
}

fn normal_cdf(x: f32) -> f32 {
    let tail = scaled_normal_tail(abs(x)) * exp(-0.5 * x * x);
    return select(1.0 - tail, tail, x < 0.0);
}

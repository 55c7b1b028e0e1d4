// Included in shaders that round to f16.

enable f16;

// Some GPUs saturate an overflow to the maximum f16. Loss scaling needs it to become infinite.
fn to_half(x: f32) -> f16 {
    return f16(select(x, x * 1e38, abs(x) > 65504.0));
}

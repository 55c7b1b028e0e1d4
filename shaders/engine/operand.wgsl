// The type that a matmul's operands are rounded to. Accumulators are always f32.

#if is_half
alias Operand = f16;

// A compiler may drop the rounding of a value that is never stored as an f16.
fn convert_to_f32(value: f16) -> f32 { return quantizeToF16(f32(value)); }
fn convert_vector_to_f32(value: vec4h) -> vec4f { return quantizeToF16(vec4f(value)); }
#else
alias Operand = f32;

fn convert_to_f32(value: f32) -> f32 { return value; }
fn convert_vector_to_f32(value: vec4f) -> vec4f { return value; }
#endif

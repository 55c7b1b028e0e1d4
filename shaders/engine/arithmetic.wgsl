// Elementwise arithmetic and comparisons. WGSL's built-in functions (exp, log, sqrt) are called directly.

fn copy(x: f32) -> f32 { return x; }
fn copy_u32(x: u32) -> u32 { return x; }

fn add(a: f32, b: f32) -> f32 { return a + b; }
fn subtract(a: f32, b: f32) -> f32 { return a - b; }
fn multiply(a: f32, b: f32) -> f32 { return a * b; }
fn divide(a: f32, b: f32) -> f32 { return a / b; }

fn add_u32(a: u32, b: u32) -> u32 { return a + b; }
fn multiply_u32(a: u32, b: u32) -> u32 { return a * b; }
fn remainder_u32(a: u32, b: u32) -> u32 { return a % max(b, 1u); }

fn maximum(a: f32, b: f32) -> f32 { return max_or_nan(vec4(a), vec4(b)).x; }
fn minimum(a: f32, b: f32) -> f32 { return -maximum(-a, -b); }

fn is_unordered(a: f32, b: f32) -> bool { return any(detect_nans(vec4(a, b, a, b))); }
fn compare_lt(a: f32, b: f32) -> f32 { return f32(a < b && !is_unordered(a, b)); }
fn compare_le(a: f32, b: f32) -> f32 { return f32(a <= b && !is_unordered(a, b)); }
fn compare_gt(a: f32, b: f32) -> f32 { return f32(a > b && !is_unordered(a, b)); }
fn compare_ge(a: f32, b: f32) -> f32 { return f32(a >= b && !is_unordered(a, b)); }
fn compare_eq(a: f32, b: f32) -> f32 { return f32(a == b && !is_unordered(a, b)); }
fn compare_ne(a: f32, b: f32) -> f32 { return f32(a != b || is_unordered(a, b)); }
fn compare_lt_u32(a: u32, b: u32) -> f32 { return f32(a < b); }
fn compare_le_u32(a: u32, b: u32) -> f32 { return f32(a <= b); }
fn compare_gt_u32(a: u32, b: u32) -> f32 { return f32(a > b); }
fn compare_ge_u32(a: u32, b: u32) -> f32 { return f32(a >= b); }
fn compare_eq_u32(a: u32, b: u32) -> f32 { return f32(a == b); }
fn compare_ne_u32(a: u32, b: u32) -> f32 { return f32(a != b); }

fn select_by_mask(mask: f32, then: f32, otherwise: f32) -> f32 { return select(then, otherwise, mask == 0.0); }
fn select_by_mask_u32(mask: f32, then: u32, otherwise: u32) -> u32 { return select(then, otherwise, mask == 0.0); }
fn where_equal(a: u32, b: u32, then: f32, otherwise: f32) -> f32 { return select(otherwise, then, a == b); }
fn where_equal_u32(a: u32, b: u32, then: u32, otherwise: u32) -> u32 { return select(otherwise, then, a == b); }
fn finite_or(x: f32, otherwise: f32) -> f32 { return select(otherwise, x, is_finite(x)); }

// The key is 0 unless x is its row's maximum, and is greatest for the first such x. Positive normal f32 values are
// ordered as their bits are, so this is exact for indices beyond 2^24, where f32(index) would round.
fn encode_argmax_key(x: f32, row_maximum: f32, index: u32) -> f32 {
    let is_maximum = is_unordered(x, x) || compare_eq(x, row_maximum) == 1.0;
    return select(0.0, bitcast<f32>(0x7F000000u - index), is_maximum);
}
fn decode_argmax_key(key: f32) -> u32 { return 0x7F000000u - bitcast<u32>(key); }

fn squared_error(a: f32, b: f32) -> f32 { return (a - b) * (a - b); }
fn squared_error_backward(dy: f32, a: f32, b: f32) -> f32 { return 2.0 * dy * (a - b); }

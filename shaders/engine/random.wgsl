// Counter-based random numbers: a draw is a pure function of (seed, stream, step, index). No generator state is
// stored, so a draw can be fused into any kernel, can be recomputed, and does not depend on the order of threads.

// Threefry-2x32 with 20 rounds (Salmon et al., 2011). It needs no wide multiplication, which WGSL lacks.
fn threefry(key: vec2u, counter: vec2u) -> vec2u {
    let parity = key.x ^ key.y ^ 0x1BD11BDAu;
    let even_rotations = vec4u(13u, 15u, 26u, 6u);
    let odd_rotations = vec4u(17u, 29u, 16u, 24u);
    var x = counter + key;
    x = apply_four_rounds(x, even_rotations) + vec2u(key.y, parity + 1u);
    x = apply_four_rounds(x, odd_rotations) + vec2u(parity, key.x + 2u);
    x = apply_four_rounds(x, even_rotations) + vec2u(key.x, key.y + 3u);
    x = apply_four_rounds(x, odd_rotations) + vec2u(key.y, parity + 4u);
    return apply_four_rounds(x, even_rotations) + vec2u(parity, key.x + 5u);
}

fn apply_four_rounds(x: vec2u, rotations: vec4u) -> vec2u {
    return apply_round(apply_round(apply_round(apply_round(x, rotations.x), rotations.y), rotations.z), rotations.w);
}

fn apply_round(x: vec2u, rotation: u32) -> vec2u {
    let sum = x.x + x.y;
    return vec2u(sum, ((x.y << rotation) | (x.y >> (32u - rotation))) ^ sum);
}

// Strictly between 0 and 1, and exact in f32.
fn to_unit_interval(word: u32) -> f32 {
    return (f32(word >> 9u) + 0.5) / 8388608.0;
}

fn random_u32(seed: u32, stream: u32, step: u32, index: u32) -> u32 {
    return threefry(vec2u(seed, stream), vec2u(step, index)).x;
}

fn random_uniform(seed: u32, stream: u32, step: u32, index: u32) -> f32 {
    return to_unit_interval(random_u32(seed, stream, step, index));
}

// Box-Muller. The angle lies in (-pi, pi), where WGSL promises an accurate cosine. A GPU's log may be
// positive just below 1, so the radicand is clamped.
fn random_normal(seed: u32, stream: u32, step: u32, index: u32) -> f32 {
    let words = threefry(vec2u(seed, stream), vec2u(step, index));
    let radius = sqrt(max(-2.0 * log(to_unit_interval(words.x)), 0.0));
    return radius * cos(6.2831853 * (to_unit_interval(words.y) - 0.5));
}

fn dropout_mask(draw: f32, probability: f32, scale: f32) -> f32 {
    return select(scale, 0.0, draw < probability);
}

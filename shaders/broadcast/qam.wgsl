// Gray QAM as in 3GPP TS 38.211, in the units of radio.wgsl. The two axes are independent, and each carries
// `bits_per_axis` bits. A label holds those bits, and the first is its least significant.

fn shift_qam_label_bit(bit: f32, bit_index: u32) -> u32 {
    return u32(bit) << bit_index;
}

// The first bit is the sign, and each next one says whether the level is in the outer half of the remaining range.
fn compute_qam_level(label: u32, bits_per_axis: u32) -> f32 {
    var level = 0.0;
    for (var step = 0u; step < bits_per_axis; step++) {
        let is_set = ((label >> (bits_per_axis - 1u - step)) & 1u) == 1u;
        level = select(1.0, -1.0, is_set) * (f32(1u << step) - level);
    }
    return level * sqrt(3.0 / f32((1u << (2u * bits_per_axis)) - 1u));
}

// The log-likelihood ratio ln P(0) / P(1) of bit `bit_index`, from one axis of y h* and from |h|^2. Each sum of
// likelihoods is stored as its maximum exponent and a factor, so that neither can underflow.
fn compute_qam_llr(matched: f32, power: f32, n0: f32, bit_index: u32, bits_per_axis: u32) -> f32 {
    var max_exponents = vec2f(-3e38);
    var factor = vec2f(0.0);
    for (var other_bits = 0u; other_bits < 1u << (bits_per_axis - 1u); other_bits++) {
        let low_bits = other_bits & ((1u << bit_index) - 1u);
        let label_0 = low_bits | ((other_bits - low_bits) << 1u);
        let label_1 = label_0 | (1u << bit_index);
        let levels = vec2f(compute_qam_level(label_0, bits_per_axis), compute_qam_level(label_1, bits_per_axis));
        let exponents = levels * (matched - 0.5 * power * levels) / n0;
        let relative_likelihood = exp(-min(abs(exponents - max_exponents), vec2f(80.0)));
        factor = select(factor + relative_likelihood, factor * relative_likelihood + 1.0, exponents > max_exponents);
        max_exponents = max(max_exponents, exponents);
    }
    return max_exponents.x - max_exponents.y + log(factor.x / factor.y);
}

// 1 unless the hard decision on `llr` equals the transmitted bit.
fn is_bit_error(llr: f32, bit: f32) -> f32 {
    return f32(!(llr * (1.0 - 2.0 * bit) > 0.0));
}

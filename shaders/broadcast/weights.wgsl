// The scalar arithmetic of the weighting rules. simplex.wgsl has the projection.

// Lambda in line 17 of Algorithm 1, with rho = beta |grad g|^2. `g_dot_f` is grad g . grad F.
fn lagrange_multiplier(g_squared: f32, g_dot_f: f32, beta: f32) -> f32 {
    return max((beta * g_squared - g_dot_f) / (g_squared + 1e-12), 0.0);
}

// An exponential moving average that starts at its first value. A value that overflowed in f16 is ignored.
fn running_mean(mean: f32, value: f32, rate: f32) -> f32 {
    return select(mean, select((value - mean) * rate + mean, value, mean == 0.0), is_finite(value));
}

// The shortfall of an accuracy or an SSIM: the ratio of 1 - score to 1 - target_score, in dB. It is scaled by 1/4,
// since on MNIST the error rate changes by about four times as many dB as the PSNR when one is traded for the other.
fn shortfall_db(score: f32, target_score: f32) -> f32 {
    return 0.25 * 3.0103 * log2(max(1.0 - score, 1e-4) / max(1.0 - target_score, 1e-4));
}

// 0 in the first tenth of a run, rising to 1 by the end of the second. Early scores show only which receiver learns
// faster, and a code that is first trained for one receiver alone ends up worse even for that receiver.
fn controller_ramp(cycle: u32, cycle_count: f32) -> f32 {
    return saturate(10.0 * f32(cycle) / cycle_count - 1.0);
}

// The bound keeps an unreachable target from driving the other receivers' weights to zero.
fn clamp_log_priority(log_priority: f32) -> f32 {
    return clamp(log_priority, -1.5, 1.5);
}

// Stochastic gradient descent: momentum, and the clipping, step skipping and schedule that Adam also uses.

// The buffer starts at zero, so after the first step it equals the gradient, as in PyTorch.
fn sgd_momentum(buffer: f32, gradient: f32, parameter: f32, momentum: f32, weight_decay: f32) -> f32 {
    return momentum * buffer + (gradient + weight_decay * parameter);
}

// As in PyTorch's clip_grad_norm_.
fn clipping_factor(squared_norm: f32, max_norm: f32) -> f32 {
    return min(1.0, max_norm / (sqrt(squared_norm) + 1e-6));
}

// With loss scaling, a gradient that has overflowed gets a factor of 0, which marks the step as skipped.
fn factor_unless_overflowed(factor: f32, squared_norm: f32) -> f32 {
    return select(0.0, factor, is_finite(squared_norm));
}

fn select_unless_skipped(factor: f32, updated: f32, previous: f32) -> f32 {
    return select(previous, updated, factor > 0.0);
}

// The learning rate multiplier: a linear warm-up, times a cosine decay that stays at zero after `total_steps`.
fn cosine_schedule(step_index: u32, total_steps: f32, warm_up_steps: f32) -> f32 {
    // (1 + cos(2x)) / 2 is computed as cos(x)^2, so that an inaccurate cosine cannot make it negative.
    let half_cosine = cos(1.5707964 * f32(step_index) / total_steps);
    let multiplier = min(1.0, f32(step_index + 1u) / warm_up_steps) * half_cosine * half_cosine;
    return select(0.0, multiplier, f32(step_index) < total_steps);
}

// Adam (Kingma and Ba). The three updates of a parameter are fused into one dispatch. Each `weight` is 1 - beta.

// Advances the bias correction 1 - beta^t of one moment by one step. A GPU's pow is too inaccurate to compute it
// directly while t is small.
fn adam_correction(correction: f32, moment_index: u32, first_weight: f32, second_weight: f32) -> f32 {
    return correction + select(second_weight, first_weight, moment_index == 0u) * (1.0 - correction);
}

// The `step_size` and `second_factor` of `adam_parameter`, computed once instead of for every element.
fn adam_factor(correction: f32, moment_index: u32, learning_rate: f32) -> f32 {
    return select(inverseSqrt(correction), learning_rate / correction, moment_index == 0u);
}

fn adam_first(first: f32, gradient: f32, weight: f32) -> f32 {
    return first + weight * (gradient - first);
}

fn adam_second(second: f32, gradient: f32, weight: f32) -> f32 {
    return second + weight * (gradient * gradient - second);
}

fn adam_parameter(parameter: f32, first: f32, second: f32, step_size: f32, second_factor: f32) -> f32 {
    return parameter - step_size * first / (sqrt(second) * second_factor + 1e-8);
}

fn adam_is_not_finite(moment: f32) -> f32 {
    return select(1.0, 0.0, is_finite(moment));
}

// Activations. A backward function takes the output y where possible, so that the input need not be stored.

// Not max(x, 0), which would turn a NaN into 0 and hide it.
fn relu(x: f32) -> f32 {
    return select(x, 0.0, x < 0.0);
}

fn relu_backward(dy: f32, y: f32) -> f32 {
    return select(0.0, dy, y > 0.0);
}

// The forward pass if `value` is x, and the backward pass if `value` is the output's gradient.
fn prelu(value: f32, x: f32, slope: f32) -> f32 {
    return select(value * slope, value, x > 0.0);
}

fn negative_part(x: f32) -> f32 {
    return min(x, 0.0);
}

fn sigmoid(x: f32) -> f32 {
    let exponential = exp(-abs(x));
    return select(1.0, exponential, x < 0.0) / (1.0 + exponential);
}

fn sigmoid_backward(dy: f32, y: f32) -> f32 {
    return dy * y * (1.0 - y);
}

// The forward function is the prelude's safe_tanh.
fn tanh_backward(dy: f32, y: f32) -> f32 {
    return dy * (1.0 - y * y);
}

// The exact form, which is PyTorch's default.
fn gelu(x: f32) -> f32 {
    return x * normal_cdf(x);
}

fn gelu_backward(dy: f32, x: f32) -> f32 {
    return dy * (normal_cdf(x) + x * INVERSE_SQRT_TAU * exp(-0.5 * x * x));
}

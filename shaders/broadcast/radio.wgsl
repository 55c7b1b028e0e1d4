// The quantiser and the channels.
//
// Values are in units of one bit: a 4-QAM symbol of unit energy is (+-1 +-i) / sqrt(2), and all values here are
// scaled by sqrt(2). Complex noise of power N0 then adds variance N0 to each of the symbol's two bits.

fn quantise(action: f32) -> f32 {
    return select(-1.0, 1.0, action >= 0.0);
}

fn quantise_backward_tanh(dy: f32, action: f32) -> f32 {
    return dy * (1.0 - safe_tanh(action) * safe_tanh(action));
}

// N0, for an SNR of Es/N0 with Es = 1.
fn compute_noise_power(snr_db: f32) -> f32 {
    return exp2(-0.33219281 * snr_db);
}

fn add_noise(signal: f32, normal: f32, snr_db: f32) -> f32 {
    return signal + sqrt(compute_noise_power(snr_db)) * normal;
}

// One component of the complex product h x. Even indices hold real parts; `other` is the symbol's other component.
fn multiply_complex(component: f32, other: f32, index: u32, h_real: f32, h_imaginary: f32) -> f32 {
    return h_real * component + select(h_imaginary, -h_imaginary, index % 2u == 0u) * other;
}

// The factor that a receiver that knows h applies to y h*: the MMSE equaliser, scaled to be 1 at |h| = 1.
fn compute_equaliser_gain(h_real: f32, h_imaginary: f32, snr_db: f32) -> f32 {
    let n0 = compute_noise_power(snr_db);
    return (1.0 + n0) / (h_real * h_real + h_imaginary * h_imaginary + n0);
}

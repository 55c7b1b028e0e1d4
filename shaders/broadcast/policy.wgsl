// The Gaussian policy's likelihoods (10), and PPO's clipped loss (12).

// The log density of an action, without its constant term.
fn log_density(action: f32, mean: f32, deviation: f32) -> f32 {
    let z = (action - mean) / deviation;
    return -0.5 * z * z - log(deviation);
}

fn log_density_backward_mean(dy: f32, action: f32, mean: f32, deviation: f32) -> f32 {
    return dy * (action - mean) / (deviation * deviation);
}

fn log_density_backward_deviation(dy: f32, action: f32, mean: f32, deviation: f32) -> f32 {
    let z = (action - mean) / deviation;
    return dy * (z * z - 1.0) / deviation;
}

// log P(Z < x). For a confident policy, x is far in a tail, where the probability itself underflows.
fn log_normal_cdf(x: f32) -> f32 {
    let tail = scaled_normal_tail(abs(x));
    return select(log(1.0 - tail * exp(-0.5 * x * x)), log(tail) - 0.5 * x * x, x < 0.0);
}

fn log_normal_cdf_backward(dy: f32, x: f32) -> f32 {
    let tail = scaled_normal_tail(abs(x));
    let gaussian = exp(-0.5 * x * x);
    return dy * INVERSE_SQRT_TAU * select(gaussian / (1.0 - tail * gaussian), 1.0 / tail, x < 0.0);
}

const MAX_LOG_RATIO = 20.0;

fn policy_ratio(log_ratio: f32) -> f32 {
    return exp(clamp(log_ratio, -MAX_LOG_RATIO, MAX_LOG_RATIO));
}

// 1 where the ratio has already moved past its limit in the direction that the advantage favours.
fn ppo_clipped(log_ratio: f32, advantage: f32, clip: f32) -> f32 {
    let ratio = policy_ratio(log_ratio);
    return f32(select(1.0 - clip > ratio, ratio > 1.0 + clip, advantage >= 0.0));
}

// The ratio that min(ratio A, clip(ratio) A) selects.
fn ppo_ratio(log_ratio: f32, advantage: f32, clip: f32) -> f32 {
    let ratio = policy_ratio(log_ratio);
    return select(max(ratio, 1.0 - clip), min(ratio, 1.0 + clip), advantage >= 0.0);
}

fn ppo_loss(log_ratio: f32, advantage: f32, clip: f32) -> f32 {
    return -advantage * ppo_ratio(log_ratio, advantage, clip);
}

fn ppo_loss_backward_ratio(dy: f32, log_ratio: f32, advantage: f32, clip: f32) -> f32 {
    let has_gradient = (ppo_clipped(log_ratio, advantage, clip) == 0.0) & (abs(log_ratio) <= MAX_LOG_RATIO);
    return select(0.0, -dy * advantage * policy_ratio(log_ratio), has_gradient);
}

fn ppo_loss_backward_advantage(dy: f32, log_ratio: f32, advantage: f32, clip: f32) -> f32 {
    return -dy * ppo_ratio(log_ratio, advantage, clip);
}

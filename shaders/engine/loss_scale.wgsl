// Dynamic loss scaling. `skip_count` is the number of optimisers that skipped this step, and `finite_steps` the number
// of steps since the last skip or growth.

const LOSS_SCALE_GROWTH_INTERVAL = 1000.0;
const MIN_LOSS_SCALE = 1.0 / 1024.0;
const MAX_LOSS_SCALE = 16777216.0;

fn update_loss_scale(scale: f32, finite_steps: f32, skip_count: f32) -> f32 {
    let increased = select(scale, scale * 2.0, finite_steps + 1.0 >= LOSS_SCALE_GROWTH_INTERVAL);
    return clamp(select(increased, scale * 0.5, skip_count > 0.0), MIN_LOSS_SCALE, MAX_LOSS_SCALE);
}

fn update_finite_steps(finite_steps: f32, skip_count: f32) -> f32 {
    return select(finite_steps + 1.0, 0.0, skip_count > 0.0 || finite_steps + 1.0 >= LOSS_SCALE_GROWTH_INTERVAL);
}

fn is_min_loss_scale(scale: f32) -> f32 {
    return select(0.0, 1.0, scale <= MIN_LOSS_SCALE);
}

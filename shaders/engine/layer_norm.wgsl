// Normalises each row to zero mean and unit variance. rows.wgsl calls `process_row`. Scale and shift are an epilogue.

const EPSILON = 1e-5;
const VECTOR_COUNT = LENGTH / WIDTH;

struct Moments {
    mean: f32,
    inverse_deviation: f32,
}

// Two passes: the one-pass formula suffers cancellation when the mean is large relative to the deviation.
fn compute_moments(context: RowContext) -> Moments {
    var sums = Vector();
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < VECTOR_COUNT; i += LANES) {
        sums += load_x(context.row, i);
    }
    let mean = sum_scalar_across_lanes(context, sum_components(sums)) / f32(LENGTH);
    var squares = Vector();
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < VECTOR_COUNT; i += LANES) {
        let centred = load_x(context.row, i) - mean;
        squares += centred * centred;
    }
    let variance = sum_scalar_across_lanes(context, sum_components(squares)) / f32(LENGTH);
    return Moments(mean, inverseSqrt(variance + EPSILON));
}

fn load_normalised(row: u32, i: u32, moments: Moments) -> Vector {
    return (load_x(row, i) - moments.mean) * moments.inverse_deviation;
}

#if mode == "forward"
fn process_row(context: RowContext) {
    let moments = compute_moments(context);
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < VECTOR_COUNT && context.is_valid; i += LANES) {
        store(context.row, i, load_normalised(context.row, i, moments));
    }
}
#else
// dx = (dy - mean(dy) - y mean(dy y)) / deviation. The moments are recomputed rather than stored.
fn process_row(context: RowContext) {
    let moments = compute_moments(context);
    var dy_sums = Vector();
    var product_sums = Vector();
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < VECTOR_COUNT; i += LANES) {
        let dy = load_dy(context.row, i);
        dy_sums += dy;
        product_sums += dy * load_normalised(context.row, i, moments);
    }
    let lane_sums = vec4(sum_components(dy_sums), sum_components(product_sums), 0.0, 0.0);
    let means = sum_across_lanes(context, lane_sums) / f32(LENGTH);
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < VECTOR_COUNT && context.is_valid; i += LANES) {
        let y = load_normalised(context.row, i, moments);
        store(context.row, i, (load_dy(context.row, i) - means.x - y * means.y) * moments.inverse_deviation);
    }
}
#endif

// The softmax of each row of logits, or its logarithm. rows.wgsl calls `process_row`.
// cross_entropy.wgsl shares the two reductions.

fn find_max_logit(context: RowContext) -> f32 {
    var max_logit = load_logit(context.row, 0u);
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < LENGTH; i += LANES) {
        max_logit = max(max_logit, load_logit(context.row, i));
    }
    return max_across_lanes(context, max_logit);
}

// The softmax's denominator. `max_logit` is subtracted from every logit so that exp cannot overflow.
fn sum_exponentials(context: RowContext, max_logit: f32) -> f32 {
    var sum = 0.0;
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < LENGTH; i += LANES) {
        sum += exp(load_logit(context.row, i) - max_logit);
    }
    return sum_scalar_across_lanes(context, sum);
}

#if mode in ["softmax", "log-softmax"]
fn process_row(context: RowContext) {
    let max_logit = find_max_logit(context);
    let sum = sum_exponentials(context, max_logit);
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < LENGTH && context.is_valid; i += LANES) {
        let shifted = load_logit(context.row, i) - max_logit;
        #if mode == "softmax"
        store(context.row, i, exp(shifted) / sum);
        #else
        store(context.row, i, shifted - log(sum));
        #endif
    }
}
#endif

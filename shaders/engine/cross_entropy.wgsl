// The softmax cross-entropy of each row of logits against its label, and whether the label is the row's argmax.
// A label out of range gives NaN. rows.wgsl calls `process_row`, and softmax.wgsl has the reductions.

fn process_row(context: RowContext) {
    let unclamped_label = load_label(context.row, 0u);
    let label = min(unclamped_label, LENGTH - 1u);
    let max_logit = find_max_logit(context);

    #if mode == "cross-entropy"
    let loss = log(sum_exponentials(context, max_logit)) + (max_logit - load_logit(context.row, label));
    if context.is_valid && context.lane == 0u {
        store(context.row, 0u, invalidate_clamped(loss, unclamped_label, label));
    }

    #elif mode == "cross-entropy-backward"
    let log_sum = log(sum_exponentials(context, max_logit));
    let dy = invalidate_clamped(load_dy(context.row, 0u), unclamped_label, label);
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < LENGTH && context.is_valid; i += LANES) {
        let probability = exp(load_logit(context.row, i) - max_logit - log_sum);
        store(context.row, i, dy * (probability - f32(i == label)));
    }

    #else
    // The argmax is the first of several equal maxima, as in PyTorch.
    var earlier_maximum_count = 0.0;
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < label; i += LANES) {
        earlier_maximum_count += f32(load_logit(context.row, i) == max_logit);
    }
    let is_first = sum_scalar_across_lanes(context, earlier_maximum_count) == 0.0;
    if context.is_valid && context.lane == 0u {
        let is_correct = is_first && load_logit(context.row, label) == max_logit;
        store(context.row, 0u, invalidate_clamped(f32(is_correct), unclamped_label, label));
    }
    #endif
}

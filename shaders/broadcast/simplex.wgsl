// The Euclidean projection of each row onto the probability simplex. rows.wgsl calls `process_row`.
//
// The result is max(x - shift, 0), where shift is the maximum over k of (the sum of the k largest entries - 1) / k.
// Rows are short, so instead of sorting, it sums for each entry the entries that are at least as large.

fn process_row(context: RowContext) {
    var shift = -3e38;
    for (var i = context.lane; i < LENGTH; i += LANES) {
        let entry = load_x(context.row, i);
        var sum = 0.0;
        var count = 0.0;
        for (var j = 0u; j < LENGTH; j++) {
            let other = load_x(context.row, j);
            if other >= entry {
                sum += other;
                count += 1.0;
            }
        }
        shift = max(shift, (sum - 1.0) / count);
    }
    shift = max_across_lanes(context, shift);
    for (var i = context.lane; i < LENGTH && context.is_valid; i += LANES) {
        store(context.row, i, max(load_x(context.row, i) - shift, 0.0));
    }
}

// The sum or the maximum of each row. rows.wgsl calls `process_row`.
// A vector holds four contiguous values: four of one row, or if rows are interleaved, one of each of four rows.

fn process_row(context: RowContext) {
    #if mode == "sum"
    var sums = Vector();
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < VECTOR_COUNT; i += LANES) {
        sums += Vector(load_x(context.row, i));
    }
    #if ARE_ROWS_INTERLEAVED and WIDTH == 4
    let result = sum_across_lanes(context, sums);
    #else
    let result = sum_scalar_across_lanes(context, sum_components(sums));
    #endif

    #else
    // Every lane starts from the row's first vector, because WGSL has no constant for negative infinity.
    var maxima = vec4f(load_x(context.row, 0u));
    @unroll(UNROLL_FACTOR) for (var i = context.lane; i < VECTOR_COUNT; i += LANES) {
        maxima = max_or_nan(maxima, vec4f(load_x(context.row, i)));
    }
    @unroll for (var level = 0u; level < LOG2_LANES; level++) {
        maxima = max_or_nan(maxima, shuffle_xor(context.invocation, maxima, LANE_STRIDE << level));
    }
    #if ARE_ROWS_INTERLEAVED and WIDTH == 4
    let result = maxima;
    #else
    let pair_maxima = max_or_nan(maxima, maxima.zwxy);
    let result = max_or_nan(pair_maxima, pair_maxima.yxwz).x;
    #endif
    #endif

    if context.is_valid && context.lane == 0u {
        store(context.row, 0u, result);
    }
}

// Shared by every kernel that reduces along rows. LANES threads share a row. Each lane processes every LANES-th element
// or vector, and the lanes' results are then combined in a fixed order. The kernel's template defines `process_row`.

const WORKGROUP_ROWS = THREADS / LANES;
// The difference in thread index between consecutive lanes of a row. Either value coalesces memory accesses.
const LANE_STRIDE = select(1u, WORKGROUP_ROWS, ARE_ROWS_INTERLEAVED);

struct RowContext {
    row: u32,
    lane: u32,
    // Threads past the last row recompute it, because all threads must reach each barrier. They must not store.
    is_valid: bool,
    invocation: Invocation,
}

#if LANES > 1
// The value of the thread whose index differs in the bit `distance`. Within a subgroup, this needs no barrier.
fn shuffle_xor(invocation: Invocation, value: vec4f, distance: u32) -> vec4f {
    #if uses_subgroups
    if distance < invocation.subgroup_size {
        return subgroupShuffleXor(value, distance);
    }
    #endif
    workgroupBarrier();
    workgroup_vectors[invocation.thread] = value;
    workgroupBarrier();
    return workgroup_vectors[invocation.thread ^ distance];
}
#endif

// Both reductions are butterflies, which leave the result in every lane, with the same bits for any subgroup size.
fn sum_across_lanes(context: RowContext, value: vec4f) -> vec4f {
    var sum = value;
    @unroll for (var level = 0u; level < LOG2_LANES; level++) {
        sum += shuffle_xor(context.invocation, sum, LANE_STRIDE << level);
    }
    return sum;
}

fn max_across_lanes(context: RowContext, value: f32) -> f32 {
    var result = value;
    @unroll for (var level = 0u; level < LOG2_LANES; level++) {
        result = max(result, shuffle_xor(context.invocation, vec4(result), LANE_STRIDE << level).x);
    }
    return result;
}

fn sum_scalar_across_lanes(context: RowContext, value: f32) -> f32 {
    return sum_across_lanes(context, vec4(value)).x;
}

// The type of a vector port: four contiguous values where the shape allows it, and otherwise one value.
#if WIDTH == 4
alias Vector = vec4f;

fn sum_components(value: Vector) -> f32 {
    return (value.x + value.y) + (value.z + value.w);
}
#else
alias Vector = f32;

fn sum_components(value: Vector) -> f32 {
    return value;
}
#endif

fn run_workgroup(invocation: Invocation) {
    let local_row = select(invocation.thread / LANES, invocation.thread % WORKGROUP_ROWS, ARE_ROWS_INTERLEAVED);
    let row = invocation.workgroup * WORKGROUP_ROWS + local_row;
    let lane = invocation.thread / LANE_STRIDE % LANES;
    process_row(RowContext(min(row, ROW_COUNT - 1u), lane, row < ROW_COUNT, invocation));
}

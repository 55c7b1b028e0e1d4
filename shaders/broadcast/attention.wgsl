// Swin's window attention, with one kernel for each direction. A workgroup processes WINDOWS_PER_WORKGROUP windows of one head.
//
// The attention matrices stay in workgroup memory, and no shifted or partitioned copy is made: `locate_tokens` finds each
// token in the unshifted grid. All products are 4x4 blocks in registers, and there are two kinds:
//   compute_products    tokens by tokens, summed over channels, into the matrix
//   store_weighted_sum  the matrix or its transpose times tokens, into device memory
// Between them, one thread computes the softmax of each row of the matrix.

const WINDOW_TOKENS = WINDOW_SIZE * WINDOW_SIZE;
const WINDOW_THREADS = THREADS / WINDOWS_PER_WORKGROUP;
// The threads that share four rows of a window's matrix.
const LANES = BLOCK_COUNT * SLICE_COUNT;
const HEAD_VECTORS = (HEAD_WIDTH + 3u) / 4u;
const SCALE = 1.0 / sqrt(f32(HEAD_WIDTH));
// The bias table has an entry for each offset between two tokens of a window.
const TABLE_SIZE = 2u * WINDOW_SIZE - 1u;

// The sections of a token's channels, and the output's gradient.
const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;
const OUTPUT_GRADIENT = 3u;

alias Row = array<vec4f, BLOCK_COUNT>;

struct Window {
    // A window past the end repeats the last one, and stores nothing.
    is_valid: bool,
    // The index of its image's first token, and the y and the x of its first token in the shifted grid.
    image_start: u32,
    corner: vec2u,
}

struct Context {
    thread: u32,
    head: u32,
    first_window: u32,
    // In the products, the thread computes four rows: block `row_block` of the workgroup's `local_window`-th window.
    local_window: u32,
    window: Window,
    row_block: u32,
    row_tokens: vec4u,
}

fn get_window(unclamped_index: u32) -> Window {
    let index = min(unclamped_index, WINDOW_COUNT - 1u);
    let counts = vec2u(HEIGHT, WIDTH) / WINDOW_SIZE;
    let corner = vec2u(index / counts.y % counts.x, index % counts.y) * WINDOW_SIZE + vec2u(SHIFT_Y, SHIFT_X);
    return Window(unclamped_index < WINDOW_COUNT, index / counts.y / counts.x * HEIGHT * WIDTH, corner);
}

// The y and the x of four tokens of a window in the shifted grid.
fn get_shifted_positions(window: Window, tokens: vec4u) -> array<vec4u, 2> {
    return array(window.corner.x + tokens / WINDOW_SIZE, window.corner.y + tokens % WINDOW_SIZE);
}

fn get_block_tokens(block: u32) -> vec4u {
    return block * 4u + vec4u(0u, 1u, 2u, 3u);
}

// The indices in the grid of a window's `block`-th four tokens.
fn locate_tokens(window: Window, block: u32) -> vec4u {
    let positions = get_shifted_positions(window, get_block_tokens(block));
    // Positions wrap around the grid. For one inside it, the subtraction underflows and `min` ignores it.
    return window.image_start + min(positions[0], positions[0] - HEIGHT) * WIDTH + min(positions[1], positions[1] - WIDTH);
}

fn load_vector(source: u32, token: u32, head: u32, vector: u32) -> vec4f {
    #if direction == "backward"
    if source == OUTPUT_GRADIENT {
        return load_dy(token, 0u, head, vector);
    }
    #endif
    return load_qkv(token, source, head, vector);
}

// Four tokens by four channels.
fn load_block(source: u32, tokens: vec4u, head: u32, vector: u32) -> mat4x4f {
    return mat4x4f(
        load_vector(source, tokens.x, head, vector),
        load_vector(source, tokens.y, head, vector),
        load_vector(source, tokens.z, head, vector),
        load_vector(source, tokens.w, head, vector),
    );
}

// The index in workgroup memory of four entries of a matrix's row. The threads of adjacent rows access different banks.
fn locate_entries(local_window: u32, row: u32, column_block: u32, slice: u32) -> u32 {
    let plane = (row % 4u * BLOCK_COUNT + column_block) * SLICE_COUNT + slice;
    return (plane * WINDOWS_PER_WORKGROUP + local_window) * BLOCK_COUNT + row / 4u;
}

// Writes the dot products of each token's `left` with each token's `right` to the matrix. SLICE_COUNT adjacent threads
// share a block of it and split the channels, so that they read adjacent addresses.
fn compute_products(context: Context, left: u32, right: u32) {
    let column_block = context.thread / SLICE_COUNT % BLOCK_COUNT;
    let slice = context.thread % SLICE_COUNT;
    let column_tokens = locate_tokens(context.window, column_block);
    var sums = mat4x4f();
    for (var vector = slice; vector < HEAD_VECTORS; vector += SLICE_COUNT) {
        let b = transpose(load_block(right, column_tokens, context.head, vector));
        sums = multiply_add_block(load_block(left, context.row_tokens, context.head, vector), b, sums);
    }
    workgroupBarrier();
    @unroll for (var i = 0u; i < 4u; i++) {
        workgroup_vectors[locate_entries(context.local_window, context.row_block * 4u + i, column_block, slice)] = sums[i];
    }
    workgroupBarrier();
}

fn read_matrix_block(start: u32) -> mat4x4f {
    return mat4x4f(
        workgroup_vectors[start],
        workgroup_vectors[start + locate_entries(0u, 1u, 0u, 0u)],
        workgroup_vectors[start + locate_entries(0u, 2u, 0u, 0u)],
        workgroup_vectors[start + locate_entries(0u, 3u, 0u, 0u)],
    );
}

// Stores the matrix, or its transpose, times the tokens' `source`, as `section` of the tokens' results.
fn store_weighted_sum(context: Context, is_transposed: bool, source: u32, section: u32) {
    // A small window's token indices are precomputed, and its loop is unrolled. A large window's need too many registers.
    var precomputed_tokens: array<vec4u, SUM_UNROLL_FACTOR>;
    @unroll for (var block = 0u; block < SUM_UNROLL_FACTOR; block++) {
        precomputed_tokens[block] = locate_tokens(context.window, block);
    }
    let row = select(context.row_block * 4u, 0u, is_transposed);
    let start = locate_entries(context.local_window, row, select(0u, context.row_block, is_transposed), 0u);
    for (var vector = context.thread % LANES; vector < HEAD_VECTORS && context.window.is_valid; vector += LANES) {
        var sums = mat4x4f();
        @unroll(SUM_UNROLL_FACTOR) for (var block = 0u; block < BLOCK_COUNT; block++) {
            const IS_PRECOMPUTED = SUM_UNROLL_FACTOR == BLOCK_COUNT;
            let tokens = select(locate_tokens(context.window, block), precomputed_tokens[block % SUM_UNROLL_FACTOR], IS_PRECOMPUTED);
            let offset = select(locate_entries(0u, 0u, block, 0u), locate_entries(0u, block * 4u, 0u, 0u), is_transposed);
            var weights = read_matrix_block(start + offset);
            if is_transposed {
                weights = transpose(weights);
            }
            sums = multiply_add_block(weights, load_block(source, tokens, context.head, vector), sums);
        }
        @unroll for (var i = 0u; i < 4u; i++) {
            store(context.row_tokens[i], section, context.head, vector, sums[i]);
        }
    }
}

// For the softmax, the first threads own one row each. Returns the index of its window in the workgroup, and the row.
fn locate_row(thread: u32) -> vec2u {
    const ROW_BLOCKS = WINDOWS_PER_WORKGROUP * BLOCK_COUNT;
    return vec2u(thread % ROW_BLOCKS / BLOCK_COUNT, thread % BLOCK_COUNT * 4u + thread / ROW_BLOCKS);
}

fn owns_row(thread: u32) -> bool {
    return thread < WINDOWS_PER_WORKGROUP * WINDOW_TOKENS;
}

// A thread's row of the matrix, with its slices added.
fn read_row(thread: u32) -> Row {
    let position = locate_row(thread);
    var row: Row;
    @unroll for (var block = 0u; block < BLOCK_COUNT; block++) {
        @unroll for (var slice = 0u; slice < SLICE_COUNT; slice++) {
            row[block] += workgroup_vectors[locate_entries(position.x, position.y, block, slice)];
        }
    }
    return row;
}

fn write_row(thread: u32, row: Row) {
    let position = locate_row(thread);
    @unroll for (var block = 0u; block < BLOCK_COUNT; block++) {
        workgroup_vectors[locate_entries(position.x, position.y, block, 0u)] = row[block];
    }
}

// The relative position bias of a query for four keys. The shift brings tokens from opposite edges of the grid into
// one window, and the mask stops them from attending to each block.
fn get_bias_and_mask(window: Window, head: u32, query: u32, keys: vec4u) -> vec4f {
    let offset_y = query / WINDOW_SIZE + WINDOW_SIZE - 1u - keys / WINDOW_SIZE;
    let offsets = offset_y * TABLE_SIZE + query % WINDOW_SIZE + WINDOW_SIZE - 1u - keys % WINDOW_SIZE;
    let bias = vec4(
        load_bias(offsets.x, head), load_bias(offsets.y, head), load_bias(offsets.z, head), load_bias(offsets.w, head),
    );
    let query_positions = get_shifted_positions(window, vec4(query));
    let key_positions = get_shifted_positions(window, keys);
    let differs_in_y = (query_positions[0] < vec4(HEIGHT)) != (key_positions[0] < vec4(HEIGHT));
    let differs_in_x = (query_positions[1] < vec4(WIDTH)) != (key_positions[1] < vec4(WIDTH));
    return select(bias, bias - 100.0, differs_in_y | differs_in_x);
}

// Writes the attention weights to the matrix, and returns this thread's row of them.
fn compute_attention(context: Context) -> Row {
    compute_products(context, QUERY, KEY);
    var row: Row;
    if owns_row(context.thread) {
        let position = locate_row(context.thread);
        let window = get_window(context.first_window + position.x);
        row = read_row(context.thread);
        var maxima = vec4(-3e38);
        @unroll for (var block = 0u; block < BLOCK_COUNT; block++) {
            row[block] = row[block] * SCALE + get_bias_and_mask(window, context.head, position.y, get_block_tokens(block));
            maxima = max(maxima, row[block]);
        }
        let maximum = max(max(maxima.x, maxima.y), max(maxima.z, maxima.w));
        var sums = vec4f();
        @unroll for (var block = 0u; block < BLOCK_COUNT; block++) {
            row[block] = exp(row[block] - maximum);
            sums += row[block];
        }
        let inverse_sum = 1.0 / dot(sums, vec4(1.0));
        @unroll for (var block = 0u; block < BLOCK_COUNT; block++) {
            row[block] *= inverse_sum;
        }
        write_row(context.thread, row);
    }
    workgroupBarrier();
    return row;
}

#if direction == "forward"
fn process_windows(context: Context) {
    compute_attention(context);
    store_weighted_sum(context, false, VALUE, 0u);
}
#else
// The attention weights are recomputed rather than stored.
fn process_windows(context: Context) {
    let weights = compute_attention(context);
    store_weighted_sum(context, true, OUTPUT_GRADIENT, VALUE);

    // The gradient of the weights, and from it that of the dot products.
    compute_products(context, OUTPUT_GRADIENT, VALUE);
    if owns_row(context.thread) {
        var row = read_row(context.thread);
        var mean = 0.0;
        @unroll for (var block = 0u; block < BLOCK_COUNT; block++) {
            mean += dot(weights[block], row[block]);
        }
        @unroll for (var block = 0u; block < BLOCK_COUNT; block++) {
            row[block] = weights[block] * (row[block] - mean) * SCALE;
        }
        write_row(context.thread, row);
    }
    workgroupBarrier();
    store_weighted_sum(context, false, KEY, QUERY);
    store_weighted_sum(context, true, QUERY, KEY);
    store_bias_gradient(context);
}

// This workgroup's partial sum of the bias table's gradient: the matrices are added, and then the entries of each offset.
fn store_bias_gradient(context: Context) {
    workgroupBarrier();
    if WINDOWS_PER_WORKGROUP > 1u && context.thread < WINDOW_TOKENS * BLOCK_COUNT {
        let row = context.thread % WINDOW_TOKENS;
        var sum = vec4f();
        for (var window = 0u; window < min(WINDOWS_PER_WORKGROUP, WINDOW_COUNT - context.first_window); window++) {
            sum += workgroup_vectors[locate_entries(window, row, context.thread / WINDOW_TOKENS, 0u)];
        }
        workgroup_vectors[locate_entries(0u, row, context.thread / WINDOW_TOKENS, 0u)] = sum;
    }
    workgroupBarrier();
    let offset = context.thread;
    if offset < TABLE_SIZE * TABLE_SIZE {
        var sum = 0.0;
        for (var query = 0u; query < WINDOW_TOKENS; query++) {
            // For a key before the window, the subtraction underflows and fails the bound.
            let key_y = query / WINDOW_SIZE + WINDOW_SIZE - 1u - offset / TABLE_SIZE;
            let key_x = query % WINDOW_SIZE + WINDOW_SIZE - 1u - offset % TABLE_SIZE;
            if max(key_y, key_x) < WINDOW_SIZE {
                let key = key_y * WINDOW_SIZE + key_x;
                sum += workgroup_vectors[locate_entries(0u, query, key / 4u, 0u)][key % 4u];
            }
        }
        store_bias_partial_sum(context.first_window / WINDOWS_PER_WORKGROUP, offset, context.head, sum / SCALE);
    }
}
#endif

fn run_workgroup(invocation: Invocation) {
    let first_window = invocation.workgroup / HEAD_COUNT * WINDOWS_PER_WORKGROUP;
    let local_window = invocation.thread / WINDOW_THREADS;
    let window = get_window(first_window + local_window);
    let row_block = invocation.thread / LANES % BLOCK_COUNT;
    let head = invocation.workgroup % HEAD_COUNT;
    process_windows(Context(invocation.thread, head, first_window, local_window, window, row_block, locate_tokens(window, row_block)));
}

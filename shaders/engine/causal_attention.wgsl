// Scaled dot-product attention, as FlashAttention-2 computes it: the score matrix exists only one tile at a time.
//
// A workgroup owns TILE_ROWS tokens of one head, its rows, and loops over tiles of the tokens that they attend to or
// that attend to them, its columns. Each output has one owner, so there are no atomics. A thread holds a 4x4 block of
// the tile, and LANES threads share the same four rows. A block's vectors run over those rows: `block[column][row]`.

const ROW_STRIDE = THREADS / LANES;
const TILE_ROWS = 4u * ROW_STRIDE;
const TILE_COLUMNS = 4u * LANES;
const SCALE = 1.0 / sqrt(f32(HEAD_WIDTH));
const MASKED_SCORE = -1e30;

// The inputs. The first three are also the sections of the backward pass's output.
const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;
const OUTPUT_GRADIENT = 3u;

// A thread's part of an output: its rows by every LANES-th vector of channels, as `sums[vector][channel][row]`.
alias Sums = array<mat4x4f, THREAD_VECTORS>;

// A software driver takes half a minute to compile the loops that it unrolls. It cannot tell that this start is 0.
#set loop_start = "u32(context.first_row >= LENGTH)" if hides_trip_counts else "0u"

struct Context {
    thread: u32,
    lane: u32,
    head: u32,
    first_row: u32,
    rows: vec4u,
}

// Rows and columns are interleaved among threads, so that adjacent threads access adjacent memory banks.
fn get_columns(first_column: u32, lane: u32) -> vec4u {
    return first_column + lane + vec4u(0u, 1u, 2u, 3u) * LANES;
}

// The greatest index of a key that `query` attends to.
fn get_last_key(query: vec4u) -> vec4u {
    return min(vec4(LENGTH - 1u), select(vec4(LENGTH), query, IS_CAUSAL));
}

// Tokens and channels that overhang the input are zero.
fn load_vector(source: u32, head: u32, token: u32, vector: u32) -> vec4f {
    switch source {
        case QUERY: { return load_query(head, token, vector); }
        case KEY: { return load_key(head, token, vector); }
        #if direction == "backward"
        case OUTPUT_GRADIENT: { return load_dy(head, token, vector); }
        #endif
        default: { return load_value(head, token, vector); }
    }
}

// Four channels of four tokens, as `block[channel][token]`.
fn load_block(source: u32, head: u32, tokens: vec4u, vector: u32) -> mat4x4f {
    var block: mat4x4f;
    @unroll for (var i = 0u; i < 4u; i++) {
        block[i] = load_vector(source, head, tokens[i], vector);
    }
    return transpose(block);
}

#if LANES == 1
// On a software adapter, barriers and per-lane addresses are slow. So a thread keeps its rows' channels in registers,
// and all threads load the same columns.
alias RowOperand = Sums;

fn prepare_rows(context: Context, source: u32) -> RowOperand {
    var rows: RowOperand;
    @unroll for (var vector = 0u; vector < HEAD_VECTORS; vector++) {
        rows[vector] = load_block(source, context.head, context.rows, vector);
    }
    return rows;
}

fn compute_products(context: Context, rows: RowOperand, source: u32, first_column: u32) -> mat4x4f {
    var products = mat4x4f();
    @unroll for (var vector = 0u; vector < HEAD_VECTORS; vector++) {
        let columns = load_block(source, context.head, get_columns(first_column, 0u), vector);
        products = multiply_add_block(transpose(columns), rows[vector], products);
    }
    return products;
}

fn share_block(context: Context, block: mat4x4f) {}

fn read_shared_block(context: Context, block: mat4x4f, lane: u32) -> mat4x4f {
    return block;
}
#else
// On a GPU the tile is square, and both operands pass through workgroup memory, CHUNK_VECTORS vectors at a time.
alias RowOperand = u32;

fn prepare_rows(context: Context, source: u32) -> RowOperand {
    return source;
}

// The XOR gives a token's vectors different banks, since adjacent threads write them.
fn locate_staged(operand: u32, token: u32, vector: u32) -> u32 {
    return (operand * CHUNK_VECTORS + vector) * TILE_ROWS + (token ^ vector);
}

// The dot products of the rows with the `source` of the columns.
fn compute_products(context: Context, rows: RowOperand, source: u32, first_column: u32) -> mat4x4f {
    var products = mat4x4f();
    for (var chunk = {{ loop_start }}; chunk < HEAD_VECTORS; chunk += CHUNK_VECTORS) {
        workgroupBarrier();
        for (var index = context.thread; index < TILE_ROWS * CHUNK_VECTORS; index += THREADS) {
            let token = index / CHUNK_VECTORS;
            let vector = index % CHUNK_VECTORS;
            workgroup_vectors[locate_staged(0u, token, vector)] = load_vector(rows, context.head, context.first_row + token, chunk + vector);
            workgroup_vectors[locate_staged(1u, token, vector)] = load_vector(source, context.head, first_column + token, chunk + vector);
        }
        workgroupBarrier();
        for (var vector = {{ loop_start }}; vector < CHUNK_VECTORS; vector++) {
            var blocks: array<mat4x4f, 2>;
            @unroll for (var i = 0u; i < 4u; i++) {
                blocks[0][i] = workgroup_vectors[locate_staged(0u, context.thread / LANES + i * LANES, vector)];
                blocks[1][i] = workgroup_vectors[locate_staged(1u, context.lane + i * LANES, vector)];
            }
            products = multiply_add_block(blocks[1], transpose(blocks[0]), products);
        }
    }
    return products;
}

// Makes each thread's block readable by the other lanes of its rows.
fn share_block(context: Context, block: mat4x4f) {
    workgroupBarrier();
    @unroll for (var i = 0u; i < 4u; i++) {
        workgroup_vectors[i * THREADS + context.thread] = block[i];
    }
    workgroupBarrier();
}

fn read_shared_block(context: Context, block: mat4x4f, lane: u32) -> mat4x4f {
    var lane_block: mat4x4f;
    @unroll for (var i = 0u; i < 4u; i++) {
        lane_block[i] = workgroup_vectors[i * THREADS + context.thread - context.lane + lane];
    }
    return lane_block;
}
#endif

// Adds the `source` of the tile's columns, weighted by all lanes' `weights`, to `sums`.
fn add_weighted_columns(context: Context, weights: mat4x4f, source: u32, first_column: u32, sums: ptr<function, Sums>) {
    share_block(context, weights);
    for (var lane = {{ loop_start }}; lane < LANES; lane++) {
        let lane_weights = read_shared_block(context, weights, lane);
        @unroll for (var i = 0u; i < THREAD_VECTORS; i++) {
            let columns = load_block(source, context.head, get_columns(first_column, lane), context.lane + i * LANES);
            (*sums)[i] = multiply_add_block(columns, lane_weights, (*sums)[i]);
        }
    }
}

fn store_sums(context: Context, section: u32, sums: Sums, row_factors: vec4f) {
    @unroll for (var i = 0u; i < THREAD_VECTORS; i++) {
        @unroll for (var row = 0u; row < 4u; row++) {
            store(section, context.head, context.rows[row], context.lane + i * LANES, transpose(sums[i])[row] * row_factors[row]);
        }
    }
}

#if direction == "forward"
// The maximum and the sum of `values` over the lanes of each row.
fn reduce_lanes(context: Context, values: vec4f) -> array<vec4f, 2> {
    let block = mat4x4f(values, vec4f(), vec4f(), vec4f());
    share_block(context, block);
    var result = array(values, vec4f());
    for (var lane = {{ loop_start }}; lane < LANES; lane++) {
        let lane_values = read_shared_block(context, block, lane)[0];
        result = array(max(result[0], lane_values), result[1] + lane_values);
    }
    return result;
}

// The online softmax: whenever a row's maximum score grows, its sums so far are scaled down to match.
fn process_tile(context: Context) {
    let queries = prepare_rows(context, QUERY);
    var maxima = vec4f(MASKED_SCORE);
    var weight_sums = vec4f();
    var sums: Sums;
    for (var first_key = 0u; first_key <= get_last_key(vec4(context.first_row + TILE_ROWS - 1u)).x; first_key += TILE_COLUMNS) {
        var scores = compute_products(context, queries, KEY, first_key);
        let previous_maxima = maxima;
        @unroll for (var i = 0u; i < 4u; i++) {
            let is_visible = vec4(get_columns(first_key, context.lane)[i]) <= get_last_key(context.rows);
            scores[i] = select(vec4f(MASKED_SCORE), scores[i] * SCALE, is_visible);
            maxima = max(maxima, scores[i]);
        }
        maxima = reduce_lanes(context, maxima)[0];
        let correction = exp(previous_maxima - maxima);
        weight_sums *= correction;
        @unroll for (var i = 0u; i < 4u; i++) {
            scores[i] = exp(scores[i] - maxima);
            weight_sums += scores[i];
            @unroll for (var vector = 0u; vector < THREAD_VECTORS; vector++) {
                sums[vector][i] *= correction;
            }
        }
        add_weighted_columns(context, scores, VALUE, first_key, &sums);
    }
    weight_sums = reduce_lanes(context, weight_sums)[1];
    store_sums(context, 0u, sums, 1.0 / weight_sums);
    if context.lane == 0u {
        @unroll for (var row = 0u; row < 4u; row++) {
            store_logsumexp(context.head, context.rows[row], maxima[row] + log(weight_sums[row]));
        }
    }
}
#else
// Each query's log-sum-exp, and the dot product of its output with that output's gradient.
fn load_statistics(head: u32, queries: vec4u) -> mat2x4f {
    var statistics: mat4x2f;
    @unroll for (var i = 0u; i < 4u; i++) {
        statistics[i] = vec2(load_logsumexp(head, queries[i]), load_delta(head, queries[i]));
    }
    return transpose(statistics);
}

// Stores the gradients of the rows' keys and values if `are_keys`, and otherwise those of their queries. The attention
// weights are recomputed from the log-sum-exp.
fn store_gradients(context: Context, are_keys: bool) {
    let row_source = select(QUERY, KEY, are_keys);
    let column_source = select(KEY, QUERY, are_keys);
    let score_rows = prepare_rows(context, row_source);
    let gradient_rows = prepare_rows(context, select(OUTPUT_GRADIENT, VALUE, are_keys));
    var statistics = load_statistics(context.head, context.rows);
    var sums: Sums;
    var value_sums: Sums;
    let last_column = get_last_key(vec4(select(context.first_row + TILE_ROWS - 1u, LENGTH, are_keys))).x;
    for (var first_column = select(0u, context.first_row, IS_CAUSAL & are_keys); first_column <= last_column; first_column += TILE_COLUMNS) {
        var weights = compute_products(context, score_rows, column_source, first_column);
        var gradients = compute_products(context, gradient_rows, select(VALUE, OUTPUT_GRADIENT, are_keys), first_column);
        @unroll for (var i = 0u; i < 4u; i++) {
            let column = vec4(get_columns(first_column, context.lane)[i]);
            if are_keys {
                statistics = load_statistics(context.head, column);
            }
            let is_visible = select(column, context.rows, are_keys) <= get_last_key(select(context.rows, column, are_keys));
            weights[i] = exp(select(vec4f(MASKED_SCORE), weights[i] * SCALE - statistics[0], is_visible));
            gradients[i] = weights[i] * (gradients[i] - statistics[1]);
        }
        add_weighted_columns(context, gradients, column_source, first_column, &sums);
        if are_keys {
            add_weighted_columns(context, weights, OUTPUT_GRADIENT, first_column, &value_sums);
        }
    }
    store_sums(context, row_source, sums, vec4f(SCALE));
    if are_keys {
        store_sums(context, VALUE, value_sums, vec4f(1.0));
    }
}

// Under a causal mask one loop covers the earlier tiles and the other the later ones, which balances the workgroups.
fn process_tile(context: Context) {
    store_gradients(context, false);
    store_gradients(context, true);
}
#endif

fn run_workgroup(invocation: Invocation) {
    // The last tiles have the most keys in the forward pass, so they start first.
    let first_row = (TILE_COUNT - 1u - invocation.workgroup / HEAD_COUNT) * TILE_ROWS;
    let rows = first_row + invocation.thread / LANES + vec4u(0u, 1u, 2u, 3u) * ROW_STRIDE;
    process_tile(Context(invocation.thread, invocation.thread % LANES, invocation.workgroup % HEAD_COUNT, first_row, rows));
}

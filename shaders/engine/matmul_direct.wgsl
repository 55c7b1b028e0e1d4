// A matmul for software adapters, where barriers cost more than loads. matmul.wgsl calls its `compute_tile`.
//
// Each thread keeps all TILE_M rows of the tile for its columns in registers, so that one load of B serves many
// multiplications. In the `direct` variant every thread loads all of A. In the `broadcast` variant each lane of the
// subgroup loads one of ROWS_PER_LOAD rows, and broadcasts it.

// A partial tile clamps its indices to the last row or column, and does not store the out-of-bounds results.
fn read_a(tile: Tile, row: u32, block: u32, offset: u32) -> f32 {
    let m = tile.first_m + row;
    return convert_to_f32(load_a(tile.group, select(min(m, M - 1u), m, M % TILE_M == 0u), block, offset));
}

fn read_b(tile: Tile, column: u32, block: u32, offset: u32) -> f32 {
    let n = tile.first_n + column;
    return convert_to_f32(load_b(tile.group, select(min(n, N - 1u), n, N % TILE_N == 0u), block, offset));
}

fn store_result(tile: Tile, row: u32, column: u32, sum: f32) {
    let m = tile.first_m + row;
    let n = tile.first_n + column;
    if (M % TILE_M == 0u || m < M) && (N % TILE_N == 0u || n < N) {
        store(tile.split, tile.group, m, n, sum);
    }
}

// Adds STEP_K values of k, from `offset` in a block, to the sums.
fn multiply_step(tile: Tile, lane: u32, block: u32, offset: u32, sums: ptr<function, Accumulators>) {
    var b: array<array<vec4f, VECTORS_N>, STEP_K>;
    @unroll for (var j = 0u; j < THREAD_N; j++) {
        // Loads from the same cache line are consecutive.
        @unroll for (var k = 0u; k < STEP_K; k++) {
            b[k][j / 4u][j % 4u] = read_b(tile, j * THREADS + lane, block, offset + k);
        }
    }
    @unroll for (var load = 0u; load < LOAD_COUNT; load++) {
        const FIRST = load * ROWS_PER_LOAD;
        // Out-of-bounds rows are skipped. The test of `block` is always true, but a compiler cannot prove it. So it
        // keeps the branch, and does not interleave these rows with the next, which would spill a CPU's registers.
        if (ROWS_PER_LOAD == 1u) | ((tile.first_m + FIRST < M) & (block != BLOCK_COUNT + FIRST)) {
            var loaded: array<f32, STEP_K>;
            @unroll for (var k = 0u; k < STEP_K; k++) {
                loaded[k] = read_a(tile, FIRST + lane % ROWS_PER_LOAD, block, offset + k);
            }
            @unroll for (var i = 0u; i < ROWS_PER_LOAD; i++) {
                var row = (*sums)[FIRST + i];
                @unroll for (var k = 0u; k < STEP_K; k++) {
                    #if ROWS_PER_LOAD > 1
                    let a = vec4(subgroupBroadcast(loaded[k], i));
                    #else
                    let a = vec4(loaded[k]);
                    #endif
                    @unroll for (var j = 0u; j < VECTORS_N; j++) {
                        row[j] = fma(a, b[k][j], row[j]);
                    }
                }
                (*sums)[FIRST + i] = row;
            }
        }
    }
}

alias Accumulators = array<array<vec4f, VECTORS_N>, TILE_M>;

fn compute_tile(tile: Tile, invocation: Invocation) {
    var sums: Accumulators;
    for (var block = tile.first_block; block < tile.end_block; block++) {
        if !is_zero_block(tile.group, block) {
            for (var offset = 0u; offset < BLOCK_K; offset += STEP_K) {
                multiply_step(tile, invocation.thread, block, offset, &sums);
            }
        }
    }

    // Each store inlines the whole epilogue. Storing ROWS_PER_STORE rows and then shifting the remaining rows keeps
    // the shader small and quick to compile.
    for (var first_row = 0u; first_row < TILE_M; first_row += ROWS_PER_STORE) {
        @unroll for (var i = 0u; i < ROWS_PER_STORE; i++) {
            @unroll for (var j = 0u; j < THREAD_N; j++) {
                store_result(tile, first_row + i, j * THREADS + invocation.thread, sums[i][j / 4u][j % 4u]);
            }
        }
        @unroll for (var i = 0u; i < TILE_M; i++) {
            sums[i] = sums[min(i + ROWS_PER_STORE, TILE_M - 1u)];
        }
    }
}

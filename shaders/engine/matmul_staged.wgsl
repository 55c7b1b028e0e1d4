// The main loop of a matmul on a GPU. The workgroup copies a block of A and of B into workgroup memory, four
// contiguous values per access, and prefetches the next block into registers while it multiplies this one.
//
// The next template lays out workgroup memory and does the arithmetic: matmul_registers.wgsl with multiply-adds,
// or matmul_cooperative.wgsl on matrix units.

// One operand's slice of a block: `size` rows of A or columns of B, by BLOCK_K.
struct Panel {
    size: u32,
    // Whether k is the contiguous axis in device memory, rather than m or n.
    is_k_contiguous: bool,
    // Whether a thread fetches 4x4 squares, so that it can transpose them.
    fetches_squares: bool,
    // The row stride in workgroup memory, in vectors. B's panel starts at OFFSET_B.
    stride: u32,
}

const PANEL_A = Panel(TILE_M, IS_A_K_CONTIGUOUS, SQUARE_COUNT_A > 0u, STRIDE_A);
const PANEL_B = Panel(TILE_N, IS_B_K_CONTIGUOUS, SQUARE_COUNT_B > 0u, STRIDE_B);

// The position in a panel of the `index`-th vector that a thread fetches: m or n, then k. The contiguous axis is in
// units of vectors. The position for (thread, index) equals that for (thread, 0) plus that for (0, index), which is a
// constant. The main loop uses that form, because not every compiler hoists loop-invariant arithmetic.
fn locate_vector(panel: Panel, thread: u32, index: u32) -> vec2u {
    if panel.fetches_squares {
        // Adjacent threads fetch eight squares along k, so that they write different memory banks.
        let square = thread + index / 4u * THREADS;
        let k_vector = square / (2u * panel.size) * 8u + square % 8u;
        return vec2u(square / 8u % (panel.size / 4u), k_vector * 4u + index % 4u);
    }
    let row_length = select(panel.size, BLOCK_K, panel.is_k_contiguous) / 4u;
    let position = vec2u((thread + index * THREADS) / row_length, thread % row_length);
    return select(position.yx, position, panel.is_k_contiguous);
}

// Converts a position in a panel to an index in the operand. The panel starts at `first` of `count` rows or columns.
// A partial tile clamps its indices to the last one, and does not store the out-of-bounds results.
fn locate_in_operand(panel: Panel, position: u32, first: u32, count: u32) -> u32 {
    let unit = select(4u, 1u, panel.is_k_contiguous);
    let index = first / unit + position;
    return select(min(index, (count - 1u) / unit), index, count % panel.size == 0u);
}

// The vectors of a block that one thread fetches.
struct Fetched {
    a: array<FetchedVector, FETCH_COUNT_A>,
    b: array<FetchedVector, FETCH_COUNT_B>,
}

// Only the last block can extend past the end of k, so only its loads check that bound.
fn fetch_block(tile: Tile, thread: u32, block: u32, may_be_last: bool) -> Fetched {
    var fetched: Fetched;
    @unroll for (var i = 0u; i < FETCH_COUNT_A; i++) {
        let position = locate_vector(PANEL_A, thread, 0u) + locate_vector(PANEL_A, 0u, i);
        let m = locate_in_operand(PANEL_A, position.x, tile.first_m, M);
        if may_be_last {
            fetched.a[i] = pack_vector(load_a_checked(tile.group, m, block, position.y));
        } else {
            fetched.a[i] = pack_vector(load_a(tile.group, m, block, position.y));
        }
    }
    @unroll for (var i = 0u; i < FETCH_COUNT_B; i++) {
        let position = locate_vector(PANEL_B, thread, 0u) + locate_vector(PANEL_B, 0u, i);
        let n = locate_in_operand(PANEL_B, position.x, tile.first_n, N);
        if may_be_last {
            fetched.b[i] = pack_vector(load_b_checked(tile.group, n, block, position.y));
        } else {
            fetched.b[i] = pack_vector(load_b(tile.group, n, block, position.y));
        }
    }
    return fetched;
}

// `starts` holds the indices in workgroup memory of this thread's first vector of A and of B.
fn stage_block(starts: vec2u, fetched: Fetched) {
    var staged = fetched;
    @unroll for (var i = 0u; i < SQUARE_COUNT_A; i++) {
        let rows = fetched.a;
        let square = transpose_square(rows[4u * i], rows[4u * i + 1u], rows[4u * i + 2u], rows[4u * i + 3u]);
        @unroll for (var row = 0u; row < 4u; row++) {
            staged.a[4u * i + row] = square[row];
        }
    }
    @unroll for (var i = 0u; i < SQUARE_COUNT_B; i++) {
        let rows = fetched.b;
        let square = transpose_square(rows[4u * i], rows[4u * i + 1u], rows[4u * i + 2u], rows[4u * i + 3u]);
        @unroll for (var row = 0u; row < 4u; row++) {
            staged.b[4u * i + row] = square[row];
        }
    }
    @unroll for (var i = 0u; i < FETCH_COUNT_A; i++) {
        write_operand(starts.x + locate_staged(PANEL_A, locate_vector(PANEL_A, 0u, i)), staged.a[i]);
    }
    @unroll for (var i = 0u; i < FETCH_COUNT_B; i++) {
        write_operand(starts.y + locate_staged(PANEL_B, locate_vector(PANEL_B, 0u, i)), staged.b[i]);
    }
}

// Returns `end_block` without the tile's trailing all-zero blocks.
fn skip_zero_blocks(tile: Tile, end_block: u32) -> u32 {
    var end = end_block;
    while end > tile.first_block && is_zero_block(tile.group, end - 1u) {
        end--;
    }
    return end;
}

// The blocks are processed in reverse order, so that the only checked fetch is outside the loop.
fn compute_tile(tile: Tile, invocation: Invocation) {
    var sums: Accumulators;
    var end = skip_zero_blocks(tile, tile.end_block);
    var fetched = fetch_block(tile, invocation.thread, max(end, 1u) - 1u, true);
    let write_starts = vec2u(
        locate_staged(PANEL_A, locate_vector(PANEL_A, invocation.thread, 0u)),
        locate_staged(PANEL_B, locate_vector(PANEL_B, invocation.thread, 0u)) + OFFSET_B,
    );
    let read_starts = locate_first_reads(invocation) + vec2u(0u, OFFSET_B);
    while end > tile.first_block {
        workgroupBarrier();
        stage_block(write_starts, fetched);
        workgroupBarrier();
        end = skip_zero_blocks(tile, end - 1u);
        // The branch also keeps a compiler from moving these loads down to their first use.
        if end > tile.first_block {
            fetched = fetch_block(tile, invocation.thread, end - 1u, false);
        }
        multiply_block(invocation, read_starts, &sums);
    }
    store_tile(tile, invocation, &sums);
}

// Stores four contiguous results, `m` rows and `vector` vectors into the tile.
fn store_vector(tile: Tile, m: u32, vector: u32, sums: vec4f) {
    let row = tile.first_m + m;
    let column = tile.first_n / 4u + vector;
    if (M % TILE_M == 0u || row < M) && (N % TILE_N == 0u || column * 4u < N) {
        store(tile.split, tile.group, row, column, sums);
    }
}

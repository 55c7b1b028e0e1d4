// C[m, n] = sum over k of A[m, k] B[k, n], for each of several groups. Linear layers, batched matmuls and all three
// passes of a convolution use this kernel: they differ only in `load_a`, `load_b` and `store`.
//
// This file is the entry point. A workgroup computes a TILE_M x TILE_N tile of C, and iterates over k in blocks of
// BLOCK_K. With split-K, each split sums one range of blocks, and a later step adds the splits. The next template
// defines `compute_tile`: matmul_staged.wgsl on a GPU, and matmul_direct.wgsl on a software adapter.

struct Tile {
    split: u32,
    group: u32,
    first_m: u32,
    first_n: u32,
    // The split's range of blocks.
    first_block: u32,
    end_block: u32,
}

// A phase of a transposed convolution uses only some of the filter's taps. Its other blocks are all zeros.
fn is_zero_block(group: u32, block: u32) -> bool {
    return !({{ nonzero_block_condition }});
}

fn run_workgroup(invocation: Invocation) {
    // Groups vary fastest: they may differ in cost, and a software driver assigns long ranges of workgroups to a core.
    let index = invocation.workgroup / GROUP_COUNT;
    let split = index / (TILE_COUNT_M * TILE_COUNT_N);
    let tile = Tile(
        split,
        invocation.workgroup % GROUP_COUNT,
        index / TILE_COUNT_N % TILE_COUNT_M * TILE_M,
        index % TILE_COUNT_N * TILE_N,
        split * BLOCKS_PER_SPLIT,
        min((split + 1u) * BLOCKS_PER_SPLIT, BLOCK_COUNT),
    );
    compute_tile(tile, invocation);
}

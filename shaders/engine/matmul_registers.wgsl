// The arithmetic of matmul_staged.wgsl in f32. Each thread keeps THREAD_BLOCKS_M x THREAD_BLOCKS_N blocks of 4x4
// results in registers, so that a value read from workgroup memory serves four or eight multiply-adds.
//
// A small tile has too few results for all threads. They then form SLICE_COUNT slices, each of which sums one range of
// every block's k, and the slices' sums are added at the end.

const THREADS_M = TILE_M / (4u * THREAD_BLOCKS_M);
const THREADS_N = TILE_N / (4u * THREAD_BLOCKS_N);
const SLICE_THREADS = THREADS_M * THREADS_N;

alias Accumulators = array<array<mat4x4f, THREAD_BLOCKS_N>, THREAD_BLOCKS_M>;
alias FetchedVector = vec4<Operand>;

fn pack_vector(value: vec4<Operand>) -> FetchedVector {
    return value;
}

// A panel is stored in workgroup memory as 4x4 blocks, each of four vectors as they were loaded. Adjacent threads then
// write, and later read, different memory banks for either layout of the operand.
fn locate_block_vector(panel: Panel, block: u32, k_block: u32, vector: u32) -> u32 {
    return select(k_block * 4u + vector, vector * (BLOCK_K / 4u) + k_block, panel.is_k_contiguous) * panel.stride + block;
}

fn locate_staged(panel: Panel, position: vec2u) -> u32 {
    let along_k = locate_block_vector(panel, position.x / 4u, position.y, position.x % 4u);
    return select(locate_block_vector(panel, position.x, position.y / 4u, position.y % 4u), along_k, panel.is_k_contiguous);
}

fn write_operand(index: u32, value: FetchedVector) {
    workgroup_vectors[index] = convert_vector_to_f32(value);
}

// A block of four k by four m or n. Transposing it only renames registers.
fn read_block(panel: Panel, start: u32, block: u32, k_block: u32) -> mat4x4f {
    let vectors = mat4x4f(
        workgroup_vectors[start + locate_block_vector(panel, block, k_block, 0u)],
        workgroup_vectors[start + locate_block_vector(panel, block, k_block, 1u)],
        workgroup_vectors[start + locate_block_vector(panel, block, k_block, 2u)],
        workgroup_vectors[start + locate_block_vector(panel, block, k_block, 3u)],
    );
    if panel.is_k_contiguous {
        return transpose(vectors);
    }
    return vectors;
}

// A thread's first block in m and in n. Any 32 adjacent threads cover 4x8 blocks, which minimises their reads.
fn locate_thread(thread: u32) -> vec2u {
    const WIDTH = min(THREADS_N, 8u);
    let index = thread % SLICE_THREADS;
    return vec2u(index / WIDTH % THREADS_M, index / (WIDTH * THREADS_M) * WIDTH + index % WIDTH);
}

fn locate_first_reads(invocation: Invocation) -> vec2u {
    let position = locate_thread(invocation.thread);
    let slice = invocation.thread / SLICE_THREADS % SLICE_COUNT;
    return vec2u(locate_block_vector(PANEL_A, position.x, slice, 0u), locate_block_vector(PANEL_B, position.y, slice, 0u));
}

fn multiply_block(invocation: Invocation, starts: vec2u, sums: ptr<function, Accumulators>) {
    @unroll for (var step = 0u; step < STEP_COUNT; step++) {
        // In reverse order, like the blocks, so that the order of the additions does not depend on BLOCK_K.
        let k_block = (STEP_COUNT - 1u - step) * SLICE_COUNT;
        var b: array<mat4x4f, THREAD_BLOCKS_N>;
        @unroll for (var j = 0u; j < THREAD_BLOCKS_N; j++) {
            b[j] = read_block(PANEL_B, starts.y, j * THREADS_N, k_block);
        }
        @unroll for (var i = 0u; i < THREAD_BLOCKS_M; i++) {
            let a = transpose(read_block(PANEL_A, starts.x, i * THREADS_M, k_block));
            @unroll for (var j = 0u; j < THREAD_BLOCKS_N; j++) {
                (*sums)[i][j] = multiply_add_block(a, b[j], (*sums)[i][j]);
            }
        }
    }
}

#if SLICE_COUNT == 1
fn store_tile(tile: Tile, invocation: Invocation, sums: ptr<function, Accumulators>) {
    let position = locate_thread(invocation.thread);
    @unroll for (var i = 0u; i < THREAD_BLOCKS_M; i++) {
        // Each store inlines the whole epilogue. Shifting the rows in a loop keeps the shader small.
        var blocks = (*sums)[i];
        for (var row = 0u; row < 4u; row++) {
            @unroll for (var j = 0u; j < THREAD_BLOCKS_N; j++) {
                store_vector(tile, (i * THREADS_M + position.x) * 4u + row, j * THREADS_N + position.y, blocks[j][0]);
                blocks[j] = mat4x4f(blocks[j][1], blocks[j][2], blocks[j][3], vec4f());
            }
        }
    }
}
#else
// A thread of a sliced tile has one block. The slices are reduced through workgroup memory, in a fixed order.
fn store_tile(tile: Tile, invocation: Invocation, sums: ptr<function, Accumulators>) {
    const TILE_VECTORS = 4u * SLICE_THREADS;
    let position = locate_thread(invocation.thread);
    let first = invocation.thread / SLICE_THREADS * TILE_VECTORS + position.x * TILE_N + position.y;
    workgroupBarrier();
    @unroll for (var row = 0u; row < 4u; row++) {
        workgroup_vectors[first + row * THREADS_N] = (*sums)[0][0][row];
    }
    workgroupBarrier();
    for (var index = invocation.thread; index < TILE_VECTORS; index += THREADS) {
        var sum = vec4f();
        @unroll for (var slice = 0u; slice < SLICE_COUNT; slice++) {
            sum += workgroup_vectors[slice * TILE_VECTORS + index];
        }
        store_vector(tile, index / THREADS_N, index % THREADS_N, sum);
    }
}
#endif

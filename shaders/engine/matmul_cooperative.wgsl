// The arithmetic of matmul_staged.wgsl on a GPU's matrix units. Each subgroup keeps FRAGMENTS_M x FRAGMENTS_N square
// fragments of f32 sums.
//
// Matrix units load and store only plain strided memory. So results pass through workgroup memory as operands do, and
// views and epilogues work as in any other variant.

enable wgpu_cooperative_matrix;

alias FragmentA = {{ fragment_type }}<f16, A>;
alias FragmentB = {{ fragment_type }}<f16, B>;
alias FragmentC = {{ fragment_type }}<f32, C>;
alias Accumulators = array<array<FragmentC, FRAGMENTS_N>, FRAGMENTS_M>;

const SUBGROUPS_N = TILE_N / (FRAGMENTS_N * FRAGMENT_SIZE);

// Four f16 values in two words. As four values, a compiler would move them between registers one at a time.
alias FetchedVector = vec2u;

fn pack_vector(value: vec4h) -> FetchedVector {
    return bitcast<vec2u>(value);
}

fn transpose_square(row0: vec2u, row1: vec2u, row2: vec2u, row3: vec2u) -> array<FetchedVector, 4> {
    var columns: array<FetchedVector, 4>;
    @unroll for (var word = 0u; word < 2u; word++) {
        let even_rows = vec2u(row0[word], row2[word]);
        let odd_rows = vec2u(row1[word], row3[word]);
        columns[2u * word] = (even_rows & vec2u(0xFFFFu)) | (odd_rows << vec2u(16u));
        columns[2u * word + 1u] = (even_rows >> vec2u(16u)) | (odd_rows & vec2u(0xFFFF0000u));
    }
    return columns;
}

// Indices into workgroup memory count vectors. Metal loads fragments only from arrays of scalars.
#if ELEMENTS_PER_VECTOR == 1
fn write_operand(index: u32, value: FetchedVector) {
    workgroup_operands[index] = bitcast<vec4h>(value);
}

fn read_result(index: u32) -> vec4f {
    return workgroup_vectors[index];
}
#else
fn write_operand(index: u32, value: FetchedVector) {
    @unroll for (var i = 0u; i < 4u; i++) {
        workgroup_operands[index * 4u + i] = bitcast<vec4h>(value)[i];
    }
}

fn read_result(index: u32) -> vec4f {
    let i = index * 4u;
    return vec4(workgroup_vectors[i], workgroup_vectors[i + 1u], workgroup_vectors[i + 2u], workgroup_vectors[i + 3u]);
}
#endif

// A panel's rows in workgroup memory run along k, since RDNA 3 loads any other fragment value by value. They are
// padded to avoid bank conflicts.
fn locate_staged(panel: Panel, position: vec2u) -> u32 {
    let transposed = vec2u(position.x * 4u + position.y % 4u, position.y / 4u);
    let row_and_vector = select(transposed, position, panel.is_k_contiguous);
    return row_and_vector.x * panel.stride + row_and_vector.y;
}

// The index in workgroup memory of the fragment at `position`, which is in units of fragments.
fn locate_fragment(panel: Panel, position: vec2u) -> u32 {
    return position.x * FRAGMENT_SIZE * panel.stride + position.y * (FRAGMENT_SIZE / 4u);
}

// A subgroup's first fragment in m and in n.
fn locate_subgroup(subgroup: u32) -> vec2u {
    return vec2u(subgroup / SUBGROUPS_N * FRAGMENTS_M, subgroup % SUBGROUPS_N * FRAGMENTS_N);
}

fn locate_first_reads(invocation: Invocation) -> vec2u {
    let position = locate_subgroup(invocation.subgroup);
    return vec2u(locate_fragment(PANEL_A, vec2u(position.x, 0u)), locate_fragment(PANEL_B, vec2u(position.y, 0u)));
}

// Matrix units need uniform control flow within a subgroup, which holds here. naga requires it for the whole workgroup.
@diagnostic(off, derivative_uniformity)
fn multiply_block(invocation: Invocation, starts: vec2u, sums: ptr<function, Accumulators>) {
    // A driver may choose narrower subgroups than the tile was laid out for. The extra ones then only move data.
    // Where there are none, the driver's compiler evaluates the test of `subgroup_size`, and removes the branch.
    if (invocation.subgroup_size * SUBGROUP_COUNT >= THREADS) | (invocation.subgroup < SUBGROUP_COUNT) {
        @unroll(STEP_UNROLL_FACTOR) for (var step = 0u; step < STEP_COUNT; step++) {
            // In reverse order, like the blocks, so that the order of the additions does not depend on BLOCK_K.
            let k = STEP_COUNT - 1u - step;
            // coopLoad is column-major, and coopLoadT row-major.
            var b: array<FragmentB, FRAGMENTS_N>;
            @unroll for (var j = 0u; j < FRAGMENTS_N; j++) {
                let index = (starts.y + locate_fragment(PANEL_B, vec2u(j, k))) * ELEMENTS_PER_VECTOR;
                b[j] = coopLoad<FragmentB>(&workgroup_operands[index], STRIDE_B * ELEMENTS_PER_VECTOR);
            }
            @unroll for (var i = 0u; i < FRAGMENTS_M; i++) {
                let index = (starts.x + locate_fragment(PANEL_A, vec2u(i, k))) * ELEMENTS_PER_VECTOR;
                let a = coopLoadT<FragmentA>(&workgroup_operands[index], STRIDE_A * ELEMENTS_PER_VECTOR);
                @unroll for (var j = 0u; j < FRAGMENTS_N; j++) {
                    (*sums)[i][j] = coopMultiplyAdd(a, b[j], (*sums)[i][j]);
                }
            }
        }
    }
}

// In each iteration, every subgroup writes a strip of STRIP_FRAGMENTS fragments to workgroup memory, and all threads
// then store the strips. The loop is not unrolled, because each store inlines the whole epilogue.
@diagnostic(off, derivative_uniformity)
fn store_tile(tile: Tile, invocation: Invocation, sums: ptr<function, Accumulators>) {
    const STRIPS_N = FRAGMENTS_N / STRIP_FRAGMENTS;
    const STRIP_VECTORS = STRIP_FRAGMENTS * FRAGMENT_SIZE / 4u;
    for (var strip = 0u; strip < FRAGMENTS_M * STRIPS_N; strip++) {
        workgroupBarrier();
        @unroll for (var i = 0u; i < FRAGMENTS_M; i++) {
            @unroll for (var j = 0u; j < FRAGMENTS_N; j++) {
                if strip == i * STRIPS_N + j / STRIP_FRAGMENTS && invocation.subgroup < SUBGROUP_COUNT {
                    let index = (invocation.subgroup * STRIP_STRIDE * 4u + j % STRIP_FRAGMENTS) * (FRAGMENT_SIZE / 4u);
                    let element = index * ELEMENTS_PER_VECTOR;
                    coopStoreT((*sums)[i][j], &workgroup_vectors[element], STRIP_STRIDE * ELEMENTS_PER_VECTOR);
                }
            }
        }
        workgroupBarrier();
        @unroll for (var i = 0u; i < STORE_COUNT; i++) {
            let row = (invocation.thread + i * THREADS) / STRIP_VECTORS;
            let vector = invocation.thread % STRIP_VECTORS;
            if row < SUBGROUP_COUNT * FRAGMENT_SIZE {
                let in_subgroup = vec2u(strip / STRIPS_N, strip % STRIPS_N * STRIP_FRAGMENTS);
                let first = (locate_subgroup(row / FRAGMENT_SIZE) + in_subgroup) * vec2u(FRAGMENT_SIZE, FRAGMENT_SIZE / 4u);
                let result = read_result(row * STRIP_STRIDE + vector);
                store_vector(tile, first.x + row % FRAGMENT_SIZE, first.y + vector, result);
            }
        }
    }
}

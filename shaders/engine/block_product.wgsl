// The product of two 4x4 blocks in registers: 64 multiply-adds on eight loaded vectors.
// A block's vectors are its rows here, so `block[row][column]` reads as it would in C.

fn multiply_add_row(a: vec4f, b: mat4x4f, sum: vec4f) -> vec4f {
    return fma(vec4(a.w), b[3], fma(vec4(a.z), b[2], fma(vec4(a.y), b[1], fma(vec4(a.x), b[0], sum))));
}

// sum + a b. With WGSL's matrix `*`, `sum` would be added separately, which costs a quarter more instructions.
fn multiply_add_block(a: mat4x4f, b: mat4x4f, sum: mat4x4f) -> mat4x4f {
    return mat4x4f(
        multiply_add_row(a[0], b, sum[0]),
        multiply_add_row(a[1], b, sum[1]),
        multiply_add_row(a[2], b, sum[2]),
        multiply_add_row(a[3], b, sum[3]),
    );
}

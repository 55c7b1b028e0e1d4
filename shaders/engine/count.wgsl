// The last dispatch of every submission. Each readback compares the counter with the value that the host expects.

@group(0) @binding(0) var<storage, read_write> submission_count: u32;

@compute @workgroup_size(1)
fn main() {
    submission_count += 1u;
}

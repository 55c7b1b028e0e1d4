// The inverse of a small positive definite matrix, and the logarithms of its pivots, whose sum is the
// log-determinant. It uses in-place Gauss-Jordan elimination, for which such a matrix needs no row swaps.
//
// One workgroup holds the matrix, and each thread processes a column, which avoids bank conflicts.

var<workgroup> entries: array<f32, DIMENSION * DIMENSION>;

fn run_workgroup(invocation: Invocation) {
    let column = invocation.thread;
    for (var row = 0u; row < DIMENSION; row++) {
        entries[row * DIMENSION + column] = load_entry(row, column);
    }
    for (var k = 0u; k < DIMENSION; k++) {
        workgroupBarrier();
        let pivot = entries[k * DIMENSION + k];
        let scaled = entries[k * DIMENSION + column] / pivot;
        if column != k {
            for (var row = 0u; row < DIMENSION; row++) {
                let eliminated = entries[row * DIMENSION + column] - entries[row * DIMENSION + k] * scaled;
                entries[row * DIMENSION + column] = select(eliminated, scaled, row == k);
            }
        }
        // Column k changes only after the other threads have read it. Each thread then updates one of its rows.
        workgroupBarrier();
        entries[column * DIMENSION + k] = select(-entries[column * DIMENSION + k], 1.0, column == k) / pivot;
        if column == k {
            store(DIMENSION, k, log(pivot));
        }
    }
    workgroupBarrier();
    for (var row = 0u; row < DIMENSION; row++) {
        store(row, column, entries[row * DIMENSION + column]);
    }
}

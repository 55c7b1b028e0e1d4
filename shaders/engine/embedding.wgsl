// The gradient of an embedding table: a scatter-add without atomics, so the order of each sum is fixed.
//
// The tokens are divided into splits, and each split accumulates a table of its own. Within a split, a thread owns one
// channel of every GROUP_COUNT-th row. It scans the split's indices, and adds the gradients of those that it owns.

fn run_workgroup(invocation: Invocation) {
    let thread = invocation.workgroup * THREADS + invocation.thread;
    let channel = thread % WIDTH;
    let group = thread / WIDTH % GROUP_COUNT;
    let split = thread / WIDTH / GROUP_COUNT;
    if split * SPLIT_LENGTH >= TOKEN_COUNT {
        return;
    }
    for (var row = group; row < ROW_COUNT; row += GROUP_COUNT) {
        store(split, row, channel, 0.0);
    }
    for (var token = split * SPLIT_LENGTH; token < min((split + 1u) * SPLIT_LENGTH, TOKEN_COUNT); token++) {
        let row = load_index(token);
        // GROUP_COUNT is a power of two.
        if (row & (GROUP_COUNT - 1u)) == group && row < ROW_COUNT {
            store(split, row, channel, stored(split, row, channel) + load_dy(token, channel));
        }
    }
}

// One invocation for each element, or for each four if the store port is a vector. All of the work is in `store`,
// which the fusion pass generates.

fn run_workgroup(invocation: Invocation) {
    let index = invocation.workgroup * THREADS + invocation.thread;
    if index < COUNT {
        store(index, StoredValue());
    }
}

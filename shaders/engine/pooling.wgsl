// Max pooling. A thread computes one element of the result, or four adjacent channels if `StoredValue` is a vector.

#if direction == "forward"
alias Bits = {{ "vec4u" if width == 4 else "u32" }};

// Iterates over the window's taps. As in PyTorch, the first maximum is selected, or the last NaN if there is one.
fn process_element(index: u32) {
    var maximum = StoredValue();
    var argmax = StoredValue(-1.0);
    @unroll(UNROLL_FACTOR) for (var i = 0u; i < ITERATION_COUNT; i++) {
        if {{ is_in_bounds }} {
            let value = load_x(index, i);
            // Shader compilers assume that there is no NaN, so the test is on the bits.
            let is_nan = (bitcast<Bits>(value) & Bits(0x7FFFFFFFu)) > Bits(0x7F800000u);
            let is_ordered = (bitcast<Bits>(maximum) & Bits(0x7FFFFFFFu)) <= Bits(0x7F800000u);
            let is_selected = (argmax < StoredValue()) | is_nan | (is_ordered & (value > maximum));
            maximum = bitcast<StoredValue>(select(bitcast<Bits>(maximum), bitcast<Bits>(value), is_selected));
            argmax = select(argmax, StoredValue(f32(i)), is_selected);
        }
    }
    store(index, 0u, maximum);
    store_argmax(index, 0u, argmax);
}
#else
// Iterates over the windows that contain an input element. Gathering, rather than scattering, needs no atomics.
fn process_element(index: u32) {
    var sum = StoredValue();
    @unroll(UNROLL_FACTOR) for (var i = 0u; i < ITERATION_COUNT; i++) {
        sum += select(StoredValue(), load_dy(index, i), load_argmax(index, i) == StoredValue(f32({{ tap }})));
    }
    store(index, 0u, sum);
}
#endif

fn run_workgroup(invocation: Invocation) {
    let index = invocation.workgroup * THREADS + invocation.thread;
    if index < COUNT {
        process_element(index);
    }
}

// SSIM's Gaussian window along one axis. The window is symmetric, so the backward pass is this same kernel
// reading a zero-padded row.
//
// A thread computes a segment of consecutive outputs from values in registers, so each input is loaded
// once or twice rather than once per tap.

fn run_workgroup(invocation: Invocation) {
    let segment_index = invocation.workgroup * THREADS + invocation.thread;
    let row = segment_index % ROW_COUNT;
    let start = segment_index / ROW_COUNT * SEGMENT_LENGTH;
    if start >= LENGTH {
        return;
    }
    #for i in range(SEGMENT_LENGTH + taps | length - 1)
    let x_{{ i }} = load_x(row, start + {{ i }}u);
    #endfor
    #for i in range(SEGMENT_LENGTH)
    store(row, start + {{ i }}u, 0.0{% for tap in taps %} + {{ tap }} * x_{{ i + loop.index0 }}{% endfor %});
    #endfor
}

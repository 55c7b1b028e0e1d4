// Multiply-adds and nothing else, in chains that are independent of each other: the ceiling of a roofline.

#if fragment_size
enable f16;
enable wgpu_cooperative_matrix;

var<workgroup> operand: array<f16, {{ fragment_size * fragment_size }}>;
var<workgroup> results: array<f32, {{ chains * fragment_size * fragment_size }}>;
#endif

@diagnostic(off, derivative_uniformity)
fn run_workgroup(invocation: Invocation) {
    let thread = invocation.thread;
    let element = invocation.workgroup * THREADS + thread;
    let x = load_x(element);
    #if fragment_size
    for (var index = thread; index < {{ fragment_size * fragment_size }}u; index += THREADS) {
        operand[index] = f16(x);
    }
    workgroupBarrier();
    let a = coopLoad<coop_mat{{ fragment_size }}x{{ fragment_size }}<f16, A>>(&operand[0], {{ fragment_size }}u);
    let b = coopLoad<coop_mat{{ fragment_size }}x{{ fragment_size }}<f16, B>>(&operand[0], {{ fragment_size }}u);
    // Each chain starts a product after the one before, so that no compiler can merge them.
    var sum_0 = coop_mat{{ fragment_size }}x{{ fragment_size }}<f32, C>();
    {% for i in range(1, chains) %}var sum_{{ i }} = coopMultiplyAdd(a, b, sum_{{ i - 1 }}); {% endfor %}
    #else
    {% for i in range(chains) %}var sum_{{ i }} = x + {{ i }}.0; {% endfor %}
    #endif

    for (var round = 0u; round < {{ rounds }}u; round++) {
        #for _ in range(unroll)
        #for i in range(chains)
        sum_{{ i }} = {% if fragment_size %}coopMultiplyAdd(a, b, sum_{{ i }}){% else %}fma(sum_{{ i }}, x, x){% endif %};
        #endfor
        #endfor
    }

    #if fragment_size
    // Metal cannot add matrices.
    #for i in range(chains)
    coopStore(sum_{{ i }}, &results[{{ i * fragment_size * fragment_size }}], {{ fragment_size }}u);
    #endfor
    workgroupBarrier();
    let offset = thread % {{ fragment_size * fragment_size }}u;
    store(element, results[offset]{% for i in range(1, chains) %} + results[{{ i * fragment_size * fragment_size }}u + offset]{% endfor %});
    #else
    store(element, sum_0{% for i in range(1, chains) %} + sum_{{ i }}{% endfor %});
    #endif
}

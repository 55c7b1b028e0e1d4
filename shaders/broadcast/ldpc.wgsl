// Layered belief propagation for a quasi-cyclic LDPC code, with the exact (sum-product) check-node update.
//
// A workgroup decodes a block. A layer is a row of the base graph: LIFTING_SIZE checks that share no bit, so they all
// update their bits at once. A thread processes two checks of every layer, as a vec2, since there can be 384 and a
// workgroup has at most 256 threads.
//
// Only that thread reads those checks' messages. The graph is unrolled, so they are variables that stay in its
// registers. The bits' beliefs are shared and do not fit in workgroup memory, so they are stored in the output.

const LIFTING_SIZE = {{ lifting_size }}u;

// A check clamps each incoming log-likelihood ratio to this magnitude, which keeps every message finite.
const MAX_LLR = 30.0;

// The unnormalised probabilities that a sum of bits is even and odd. Unlike tanh, these lose no precision near
// probability 1, and a message costs one exp and one log.
struct Parity {
    even: vec2f,
    odd: vec2f,
}

const EMPTY_PARITY = Parity(vec2f(1.0), vec2f(0.0));

fn compute_parity(belief: vec2f) -> Parity {
    let error_odds = exp(-min(abs(belief), vec2f(MAX_LLR)));
    let is_one = belief < vec2f(0.0);
    return Parity(select(vec2f(1.0), error_odds, is_one), select(error_odds, vec2f(1.0), is_one));
}

fn combine_parities(a: Parity, b: Parity) -> Parity {
    return Parity(a.even * b.even + a.odd * b.odd, a.even * b.odd + a.odd * b.even);
}

fn compute_message(parity: Parity) -> vec2f {
    return log(parity.even / parity.odd);
}

fn get_bit_indices(checks: vec2u, column: u32, shift: u32) -> vec2u {
    let shifted = checks + shift;
    // Below LIFTING_SIZE, the subtraction wraps around to a large value.
    return column * LIFTING_SIZE + min(shifted, shifted - LIFTING_SIZE);
}

fn decide_bits(belief: vec2f) -> vec2u {
    return vec2u(belief < vec2f(0.0));
}

var<workgroup> last_unconverged_iteration: atomic<u32>;

fn run_workgroup(invocation: Invocation) {
    let block = invocation.workgroup;
    let thread = invocation.thread;
    // If LIFTING_SIZE is odd, the last thread processes one check twice.
    let checks = vec2u(thread, select(thread, thread + THREADS, thread + THREADS < LIFTING_SIZE));
    for (var bit = thread; bit < {{ column_count }}u * LIFTING_SIZE; bit += THREADS) {
        store(block, bit, load_channel(block, bit));
    }
    if thread == 0u {
        atomicStore(&last_unconverged_iteration, 0u);
    }
    workgroupBarrier();

#for layer in layers
#set row = loop.index0
#for _ in layer
    var message_{{ row }}_{{ loop.index0 }} = vec2f(0.0);
#endfor
#endfor

    for (var iteration = 1u; iteration <= {{ iterations }}u; iteration++) {
        // Set if a check fails or a decision changes. An iteration with neither has found a codeword.
        var unconverged = vec2u(0u);
#for layer in layers
#set row = loop.index0
        storageBarrier();
        {
            var syndrome = vec2u(0u);
            let prefix_0 = EMPTY_PARITY;
#for column, shift in layer
#set i = loop.index0
            let bits_{{ i }} = get_bit_indices(checks, {{ column }}u, {{ shift }}u);
            let old_{{ i }} = vec2f(stored(block, bits_{{ i }}.x), stored(block, bits_{{ i }}.y));
            let extrinsic_{{ i }} = old_{{ i }} - message_{{ row }}_{{ i }};
            let parity_{{ i }} = compute_parity(extrinsic_{{ i }});
            let prefix_{{ i + 1 }} = combine_parities(prefix_{{ i }}, parity_{{ i }});
            syndrome ^= decide_bits(old_{{ i }});
#endfor
            unconverged |= syndrome;

            // The message to a bit combines the bits before it (the prefix) and after it (the suffix).
            var suffix = EMPTY_PARITY;
#for i in range(layer | length) | reverse
            message_{{ row }}_{{ i }} = compute_message(combine_parities(prefix_{{ i }}, suffix));
            suffix = combine_parities(suffix, parity_{{ i }});
            let new_{{ i }} = extrinsic_{{ i }} + message_{{ row }}_{{ i }};
            store(block, bits_{{ i }}.x, new_{{ i }}.x);
            store(block, bits_{{ i }}.y, new_{{ i }}.y);
            unconverged |= decide_bits(new_{{ i }}) ^ decide_bits(old_{{ i }});
#endfor
        }
#endfor

        if any(unconverged != vec2u(0u)) {
            atomicStore(&last_unconverged_iteration, iteration);
        }
        if workgroupUniformLoad(&last_unconverged_iteration) != iteration {
            break;
        }
    }
}

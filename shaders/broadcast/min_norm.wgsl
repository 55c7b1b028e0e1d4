// The weights of the convex combination of some vectors that has the minimum norm, from their Gram matrix.
// It runs on one thread, because there is only one vector per receiver.
//
// Each iteration moves weight from the vector with the largest dot product with the current combination to the one with
// the smallest, by exact line search. Unlike Frank-Wolfe, this can zero a weight, and so converges linearly.

const MAX_ITERATIONS = 400u;

fn run_workgroup(invocation: Invocation) {
    var weights: array<f32, COUNT>;
    // Each vector's dot product with the current combination.
    var dots: array<f32, COUNT>;
    for (var i = 0u; i < COUNT; i++) {
        weights[i] = 1.0 / f32(COUNT);
        for (var j = 0u; j < COUNT; j++) {
            dots[i] += load_gram(i, j) / f32(COUNT);
        }
    }

    for (var iteration = 0u; iteration < MAX_ITERATIONS; iteration++) {
        var source = 0u;
        var destination = 0u;
        for (var i = 1u; i < COUNT; i++) {
            source = select(source, i, weights[i] > 0.0 && (weights[source] == 0.0 || dots[i] > dots[source]));
            destination = select(destination, i, dots[i] < dots[destination]);
        }
        let gap = dots[source] - dots[destination];
        if gap <= 0.0 {
            break;
        }
        let squared_distance =
            load_gram(source, source) - 2.0 * load_gram(source, destination) + load_gram(destination, destination);
        let step_size = select(gap / squared_distance, weights[source], gap >= weights[source] * squared_distance);
        weights[source] -= step_size;
        weights[destination] += step_size;
        for (var i = 0u; i < COUNT; i++) {
            dots[i] += step_size * (load_gram(i, destination) - load_gram(i, source));
        }
    }

    for (var i = 0u; i < COUNT; i++) {
        store(i, weights[i]);
    }
}

// The structural similarity of Wang et al. at one window, for a data range of 1: equation (25).
// The arguments are the window's means of a, b, a^2 + b^2 and a b. blur.wgsl computes them.

// The constants that stabilise the luminance term and the contrast-structure term.
const SSIM_C1 = 1e-4;
const SSIM_C2 = 9e-4;

struct Similarity {
    luminance: f32,
    luminance_scale: f32,
    structure: f32,
    structure_scale: f32,
}

fn compute_similarity(a: f32, b: f32, squares: f32, product: f32) -> Similarity {
    let luminance_scale = 1.0 / (a * a + b * b + SSIM_C1);
    let structure_scale = 1.0 / (squares - a * a - b * b + SSIM_C2);
    let luminance = (2.0 * a * b + SSIM_C1) * luminance_scale;
    let structure = (2.0 * (product - a * b) + SSIM_C2) * structure_scale;
    return Similarity(luminance, luminance_scale, structure, structure_scale);
}

fn ssim(a: f32, b: f32, squares: f32, product: f32) -> f32 {
    let terms = compute_similarity(a, b, squares, product);
    return terms.luminance * terms.structure;
}

// SSIM is symmetric, so this gives b's gradient too, with a and b swapped.
fn ssim_backward_mean(dy: f32, a: f32, b: f32, squares: f32, product: f32) -> f32 {
    let terms = compute_similarity(a, b, squares, product);
    let luminance_gradient = terms.structure * (b - a * terms.luminance) * terms.luminance_scale;
    let structure_gradient = terms.luminance * (a * terms.structure - b) * terms.structure_scale;
    return 2.0 * dy * (luminance_gradient + structure_gradient);
}

fn ssim_backward_squares(dy: f32, a: f32, b: f32, squares: f32, product: f32) -> f32 {
    let terms = compute_similarity(a, b, squares, product);
    return -dy * terms.luminance * terms.structure * terms.structure_scale;
}

fn ssim_backward_product(dy: f32, a: f32, b: f32, squares: f32, product: f32) -> f32 {
    let terms = compute_similarity(a, b, squares, product);
    return 2.0 * dy * terms.luminance * terms.structure_scale;
}

//! The engine's cases, each beside its reference. Their shapes are odd, so that tiles and workgroups overhang.

mod elementwise;
mod optimizers;
mod pooling;
mod products;
mod random;
mod rows;
mod sequences;
mod views;

pub use elementwise::build_gelu_case;
pub use optimizers::build_adam_case;
pub use products::{conv, conv_transposed, linear, matmul};
pub use rows::{build_cross_entropy_case, build_layer_norm_case, build_sum_case};

use super::reference::{DIFFERENTIABLE, flatten_index, format_shape, iter_indices, map_elements, mean, normal_cdf};
use super::{Case, Fill, Suite, require_shape};

/// Adds the engine's shader files, check cases and benchmark cases to `suite`.
pub fn register(suite: &mut Suite) {
    suite.shader_files.extend(crate::kernels::wgsl::FILES);
    for register in [
        products::register,
        sequences::register,
        rows::register,
        pooling::register,
        elementwise::register,
        views::register,
        random::register,
        optimizers::register,
    ] {
        register(suite);
    }
}

//! The check cases and benchmark cases of the operations that the paper's system adds to the engine.

mod batches;
mod coding;
mod link;
mod policy;
mod ssim;
mod weighting;
mod window_attention;

use crate::check::Suite;

/// Adds this layer's shader files, check cases and benchmark cases to `suite`.
pub fn register(suite: &mut Suite) {
    suite.shader_files.extend(super::wgsl::FILES);
    for register in [
        window_attention::register,
        ssim::register,
        batches::register,
        link::register,
        coding::register,
        policy::register,
        weighting::register,
    ] {
        register(suite);
    }
}

//! The tensor operations that only the paper's system needs, each with its kernel.

mod determinant;
mod min_norm;
mod simplex;
mod ssim;
mod window_attention;

pub use simplex::MAX_SIMPLEX_LENGTH;
pub use ssim::SSIM_WINDOW_SIZE;
pub use window_attention::WindowAttention;

//! Compares runs and external results on one HTML page.

mod compare;
mod page;
mod source;

pub use compare::compare_sources;
pub use page::{Section, resolve_page_path, save_page};
pub use source::Source;

//! The paper's Figs. 5 to 13. Each is a sweep in data/figures/, with a `[figure]` table that defines its layout.

mod budget;
mod classical;
mod curves;
mod examples;
mod figure;
mod render;
mod training;

pub use figure::{FIGURE_NUMBERS, Figure};

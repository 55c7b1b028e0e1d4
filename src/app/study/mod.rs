//! Tools for studying the engine and the method: benchmarks, profiles, sweeps, figures and reports.

pub(crate) mod bench;
mod canvas;
mod csv;
mod curve_table;
mod error_rates;
pub mod figures;
mod history;
mod image_grid;
mod number;
mod panels;
mod plot;
mod points;
mod profile;
pub mod report;
mod score;
pub mod sweep;
mod table_reader;

pub(crate) use canvas::require_image_output;
pub(crate) use csv::{format_csv, save_csv};
pub use error_rates::{Coding, ErrorCounter, ErrorRates};
pub(crate) use image_grid::{ImageGrid, ImageRow};
pub(crate) use number::format_significant_digits;
pub use plot::{Axis, Plot, Series, Style};
pub(crate) use profile::{KernelTime, Profile, StageTime};
pub(crate) use score::{ImageSource, score_images};

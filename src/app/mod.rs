//! The application: run directories, signal files, baselines, reports and the command line.

pub mod cli;
pub mod run;
pub mod separate;
pub mod signal;
pub mod study;

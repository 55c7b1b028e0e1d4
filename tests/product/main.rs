//! Training, data, settings and the command line.

#[path = "../common/mod.rs"]
mod common;

mod bench;
mod black_box;
mod cifar;
mod cli;
mod config;
mod coupling;
mod cycle;
mod data;
mod data_leakage;
mod dependent_settings;
mod examples;
mod first_run;
mod flags;
mod invalid_input;
mod layouts;
mod memory;
mod mutated_input;
mod outputs;
mod receivers;
mod recovery;
mod report;
mod schemes;
mod separate;
mod signal;
mod sweep;
mod tables;
mod tensor_files;
mod tiled_images;
mod training;
mod user_data;
mod weighting;

//! The command line. Results go to standard output, and all other messages to standard error.

mod bench;
mod ber;
mod black_box;
mod channel;
mod check;
mod command;
mod data;
mod decode;
mod demo;
mod device_setup;
mod devices;
mod encode;
mod eval;
mod jobs;
mod output;
mod profile;
mod progress;
mod report;
mod reproduce;
mod results;
mod score;
mod separate;
mod snr;
mod sweep;
mod table;
mod train;
mod training_loop;

pub use command::main;

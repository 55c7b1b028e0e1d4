//! `cargo bench -- ARGUMENTS` is `semcast bench ARGUMENTS`.

use std::process::{Command, ExitCode};

fn main() -> std::io::Result<ExitCode> {
    // Cargo adds --bench. Without it this is `cargo test --all-targets`, which should not take minutes.
    let (bench_flags, mut arguments): (Vec<_>, Vec<_>) =
        std::env::args_os().skip(1).partition(|argument| argument == "--bench");
    if bench_flags.is_empty() {
        arguments = vec!["--list".into()];
    }
    let status = Command::new(env!("CARGO_BIN_EXE_semcast")).arg("bench").args(arguments).status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

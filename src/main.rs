//! The `semcast` command.

fn main() -> std::process::ExitCode {
    semcast::cli::main()
}

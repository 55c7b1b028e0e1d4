//! The top-level arguments, and the dispatch to each command.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use super::output::{print_line, print_notice};
use super::{
    bench, ber, channel, check, data, decode, demo, devices, encode, eval, jobs, report, reproduce, score, separate,
    sweep, train,
};
use crate::gpu::Gpu;
use crate::run::{raise_deferred_signal, save_on_signals};
use crate::{Error, Result};

/// Trains one transmitter and many receivers to broadcast images in a few bits over noisy channels.
#[derive(Parser)]
#[command(
    name = "semcast",
    version,
    after_help = "Examples:
  semcast demo
  semcast train --data my-photos --out runs/photos
  semcast encode runs/photos cat.jpg --out sent.sigmf-meta
  semcast channel sent.sigmf-meta --snr 5 --channel rayleigh --out received.sigmf-meta
  semcast decode runs/photos received.sigmf-meta --out received"
)]
struct Arguments {
    /// The adapter to use: its index in `semcast devices`, or part of its name. A sweep accepts several, as in 0,1 [default: the best]
    #[arg(long, global = true)]
    device: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train a system, or resume training
    Train(train::Arguments),
    /// Evaluate a trained system over a range of SNRs
    Eval(eval::Arguments),
    /// Encode images as a signal
    Encode(encode::Arguments),
    /// Pass a signal through noise and fading
    Channel(channel::Arguments),
    /// Decode a signal into each receiver's answers
    Decode(decode::Arguments),
    /// Draw the images that a model receives at several SNRs and over several channels
    Demo(demo::Arguments),
    /// Evaluate the classical baseline: HEVC, a 5G LDPC code and QAM
    Separate(separate::Arguments),
    /// Simulate the error rates of QAM, with or without a 5G LDPC code
    Ber(ber::Arguments),
    /// Train and evaluate a grid of settings and seeds, on this machine or on Slurm
    Sweep(sweep::Arguments),
    /// Draw the paper's figures
    Reproduce(reproduce::Arguments),
    /// Compare runs and external results on one HTML page
    Report(report::Arguments),
    /// Compute semcast's PSNR and SSIM for images from any source
    Score(score::Arguments),
    /// Train this array task's runs from a list that --slurm wrote
    #[command(hide = true)]
    Work { list: PathBuf },
    /// Print a preset's settings, as a file to edit and train from
    #[command(after_help = "Example:\n  semcast config mnist > mine.toml")]
    Config {
        /// mnist, mnist-best, mnist-rewards-only, mnist-paper, photos, cifar10 or cifar10-paper
        preset: String,
    },
    /// Download a data set, or summarise one
    #[command(subcommand)]
    Data(data::Command),
    /// List the adapters, best first
    Devices,
    /// Check every kernel variant against its reference on this GPU
    #[command(after_help = "Example:\n  semcast check --device 1")]
    Check,
    /// Time kernels, steps and cycles on this GPU
    Bench(bench::Arguments),
    /// Print the completion script for a shell
    #[command(after_help = "Examples:
  semcast completions bash > ~/.local/share/bash-completion/completions/semcast
  semcast completions fish > ~/.config/fish/completions/semcast.fish")]
    Completions {
        /// The shell
        shell: Shell,
    },
}

impl Arguments {
    fn reject_ineffective_flags(&self) -> Result<()> {
        let command_without_device = match &self.command {
            Command::Config { .. } => "config",
            Command::Completions { .. } => "completions",
            Command::Data(_) => "data",
            Command::Sweep(arguments) if arguments.jobs.is_gather_only() => "sweep --gather",
            Command::Bench(arguments) if !arguments.compare.is_empty() => "bench --compare",
            _ => return Ok(()),
        };
        match self.device {
            Some(_) => Err(Error::Setting(format!(
                "--device has no effect with `{command_without_device}`, which uses no device"
            ))),
            None => Ok(()),
        }
    }
}

/// Runs the command in the process's arguments. The exit status is 1 for a failure and 2 for a usage error.
///
/// It may set an environment variable, so it must be called before any other thread is spawned.
pub fn main() -> ExitCode {
    disable_device_select_layer();
    let arguments = Arguments::parse();
    let status = match arguments.reject_ineffective_flags().and_then(|()| run_command(arguments)) {
        Ok(()) => 0,
        Err(error @ Error::Interrupted(_)) => {
            print_notice(error);
            1
        }
        Err(error) => {
            print_notice(format_args!("error: {}", add_flag_names(error.to_string())));
            if matches!(error, Error::Setting(_)) { 2 } else { 1 }
        }
    };
    raise_deferred_signal();
    status.into()
}

/// The engine's messages name no flag, so the flag that follows each piece of their advice is added here.
fn add_flag_names(message: String) -> String {
    [("set a memory limit", "--memory-limit"), ("select a device", "--device")]
        .iter()
        .fold(message, |message, (advice, flag)| message.replace(advice, &format!("{advice} with {flag}")))
}

fn run_command(Arguments { device, command }: Arguments) -> Result<()> {
    let device = device.as_deref();
    Gpu::suppress_device_loss_panics();
    if matches!(command, Command::Train(_) | Command::Sweep(_) | Command::Reproduce(_) | Command::Work { .. }) {
        save_on_signals(|| {
            print_notice("\nSaving a checkpoint at the end of this cycle. Ctrl-C again quits without one.")
        });
    }
    match command {
        Command::Train(arguments) => train::run(arguments, device),
        Command::Eval(arguments) => eval::run(arguments, device),
        Command::Encode(arguments) => encode::run(arguments, device),
        Command::Channel(arguments) => channel::run(arguments, device),
        Command::Decode(arguments) => decode::run(arguments, device),
        Command::Demo(arguments) => demo::run(arguments, device),
        Command::Completions { shell } => print_line(generate_completions(shell)),
        Command::Separate(arguments) => separate::run(arguments, device),
        Command::Ber(arguments) => ber::run(arguments, device),
        Command::Sweep(arguments) => sweep::run(arguments, device),
        Command::Reproduce(arguments) => reproduce::run(arguments, device),
        Command::Report(arguments) => report::run(arguments, device),
        Command::Score(arguments) => score::run(arguments, device),
        Command::Work { list } => jobs::run_array_task(&list, device),
        Command::Config { preset } => crate::run::get_preset_text(&preset).and_then(|text| print_line(text.trim_end())),
        Command::Data(command) => data::run(command),
        Command::Devices => devices::run(device),
        Command::Check => check::run(device),
        Command::Bench(arguments) => bench::run(arguments, device),
    }
}

/// Mesa's device selection layer connects to Wayland, which prints errors where `XDG_RUNTIME_DIR` is not an absolute
/// path. semcast ranks adapters itself, so it needs the layer only if the user has configured it.
fn disable_device_select_layer() {
    let is_headless = !std::env::var_os("XDG_RUNTIME_DIR").is_some_and(|path| Path::new(&path).is_absolute());
    let is_configured = ["MESA_VK_DEVICE_SELECT", "DRI_PRIME"].iter().any(|name| std::env::var_os(name).is_some());
    if cfg!(target_os = "linux") && is_headless && !is_configured {
        // SAFETY: the process has only one thread at the start of `main`.
        #[expect(unsafe_code, reason = "only the environment disables an implicit Vulkan layer")]
        unsafe {
            std::env::set_var("NODEVICE_SELECT", "1");
        }
    }
}

fn generate_completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "semcast", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_in_the_manual_and_the_help_parses() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let pages = pages
            .chain([root.join("README.md")])
            .filter(|page| page.extension().is_some_and(|extension| extension == "md"));
        let text: String = pages.map(|page| std::fs::read_to_string(page).unwrap()).collect();
        let text = text.replace('\r', "").replace("\\\n", "");
        let lines = text.split("```sh\n").skip(1).flat_map(|block| block.lines().take_while(|&line| line != "```"));
        // An inline code span is a complete command only if some flag in it has a value.
        let quoted = text
            .split('`')
            .filter(|span| !span.contains('\n') && span.split(" --").skip(1).any(|flag| flag.contains(' ')));
        let command = <Arguments as clap::CommandFactory>::command();
        let help_texts = Vec::from_iter(
            command.get_subcommands().filter_map(|command| command.get_after_help()).map(ToString::to_string),
        );
        let command_lines: Vec<_> = lines
            .chain(quoted)
            .chain(help_texts.iter().flat_map(|text| text.lines().map(str::trim)))
            .filter(|line| line.starts_with("semcast ") || line.starts_with("scripts/run "))
            .collect();
        assert!(command_lines.len() > 70);
        for command_line in command_lines {
            let words = shlex::split(command_line).unwrap().into_iter().take_while(|word| word != ">");
            let arguments =
                Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("`{command_line}`: {error}"));
            arguments.reject_ineffective_flags().unwrap_or_else(|error| panic!("`{command_line}`: {error}"));
            if let Command::Channel(arguments) = arguments.command {
                arguments.resolve_channel().unwrap_or_else(|error| panic!("`{command_line}`: {error}"));
            }
        }
    }
}

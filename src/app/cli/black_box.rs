//! `--channel-command`, which is the only way to start a black-box channel's program.

use std::time::Duration;

use crate::radio::ChannelKind;
use crate::run::ChannelCommand;
use crate::{Error, Result};

#[derive(clap::Args)]
#[group(id = "black_box")]
pub struct Arguments {
    /// The program, with its arguments, that implements the channel of each receiver whose channel is `command`
    #[arg(long, value_name = "PROGRAM")]
    channel_command: Option<String>,
    /// The timeout of that program for one batch
    #[arg(long, value_name = "SECONDS", default_value_t = 60, requires = "channel_command", value_parser = clap::value_parser!(u32).range(1..))]
    channel_timeout: u32,
}

impl Arguments {
    /// Starts the program, if any of the receivers' `channels` is `command`.
    pub fn start_program(&self, mut channels: impl Iterator<Item = ChannelKind>) -> Result<Option<ChannelCommand>> {
        let message = match (&self.channel_command, channels.any(|kind| kind == ChannelKind::Command)) {
            (None, false) => return Ok(None),
            (Some(command_line), true) => {
                return ChannelCommand::start(command_line, Duration::from_secs(self.channel_timeout.into())).map(Some);
            }
            (None, true) => "a receiver's channel is `command`: name its program with --channel-command",
            (Some(_), false) => {
                "--channel-command has no effect, because no receiver's channel is `command`: add --channel command"
            }
        };
        Err(Error::Setting(message.into()))
    }
}

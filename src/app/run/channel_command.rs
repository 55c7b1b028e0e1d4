//! A black-box channel that is an external program. docs/black-box.md specifies the format.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use crate::radio::{BlackBox, Signals};
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"semcast1";
const HEADER_BYTES: usize = MAGIC.len() + 5 * 4;
/// The time that the program has to exit after its standard input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A running program that takes batches on its standard input, and returns them on its standard output.
pub struct ChannelCommand {
    command_line: String,
    child: Child,
    timeout: Duration,
    /// Separate threads write and read, so that neither a full pipe nor an unresponsive program can block the run.
    write_sender: Option<Sender<Vec<u8>>>,
    length_sender: Sender<usize>,
    read_receiver: Receiver<io::Result<Vec<u8>>>,
}

impl ChannelCommand {
    /// Starts `command_line`: a program's path, or a program and its arguments, split as a shell would split them. No
    /// shell runs. The program must respond to each batch within `timeout`.
    pub fn start(command_line: &str, timeout: Duration) -> Result<Self> {
        let escaped = if cfg!(windows) { command_line.replace('\\', "\\\\") } else { command_line.to_owned() };
        let words = if Path::new(command_line).is_file() {
            Some(vec![command_line.to_owned()])
        } else {
            shlex::split(&escaped)
        };
        let Some((program, arguments)) = words.as_ref().and_then(|words| words.split_first()) else {
            return Err(Error::Setting(format!(
                "the channel command `{command_line}` is empty, or has an unclosed quote"
            )));
        };
        let spawned = Command::new(program).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| Error::Channel(format!("cannot start `{program}`: {error}")))?;
        let write_sender = Some(spawn_writer(child.stdin.take().expect("the stream is piped")));
        let (length_sender, read_receiver) = spawn_reader(child.stdout.take().expect("the stream is piped"));
        Ok(Self { command_line: command_line.to_owned(), child, timeout, write_sender, length_sender, read_receiver })
    }

    fn receive(&mut self, byte_count: usize) -> Result<Vec<u8>> {
        _ = self.length_sender.send(byte_count);
        match self.read_receiver.recv_timeout(self.timeout) {
            Ok(Ok(bytes)) => Ok(bytes),
            Ok(Err(_)) => {
                let status = self.close().map_or("closed its output".into(), |status| format!("exited ({status})"));
                Err(self.create_error(&format!("{status} before it responded")))
            }
            Err(_) => Err(self.create_error(&format!(
                "sent no complete response within {} s; it must flush its output, and --channel-timeout sets the \
                 timeout",
                self.timeout.as_secs_f64()
            ))),
        }
    }

    /// Closes the program's standard input, and waits up to `EXIT_TIMEOUT` for it to exit.
    fn close(&mut self) -> Option<ExitStatus> {
        let closed_at = self.write_sender.take().map(|_| Instant::now())?;
        while closed_at.elapsed() < EXIT_TIMEOUT && matches!(self.child.try_wait(), Ok(None)) {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.child.try_wait().ok()?
    }

    fn create_error(&self, message: &str) -> Error {
        Error::Channel(format!("the channel command `{}` {message}", self.command_line))
    }
}

impl BlackBox for ChannelCommand {
    fn pass(&mut self, signals: &mut Signals) -> Result<()> {
        let [images, versions, symbols] = signals.shape.map(|size| size as u32);
        let fields = [signals.receiver, images, versions, symbols, signals.seed].map(u32::to_le_bytes);
        let values = signals.snr_db.iter().chain(&signals.symbols).map(|value| value.to_le_bytes());
        let message: Vec<u8> = MAGIC.iter().copied().chain(fields.into_iter().chain(values).flatten()).collect();
        let (header, length) = (message[..HEADER_BYTES].to_vec(), message.len());
        // A write failure is detected below, as a missing response.
        self.write_sender.iter().for_each(|writer| _ = writer.send(message.clone()));

        let response = self.receive(HEADER_BYTES)?;
        if response != header {
            let escaped_response = response.escape_ascii();
            return Err(self.create_error(&format!(
                "returned \"{escaped_response}\" instead of the header that it was sent; it must write only batches \
                 to its standard output"
            )));
        }
        let values = self.receive(length - HEADER_BYTES)?;
        signals.symbols =
            values.as_chunks().0[signals.snr_db.len()..].iter().copied().map(f32::from_le_bytes).collect();
        Ok(())
    }
}

impl Drop for ChannelCommand {
    fn drop(&mut self) {
        if self.close().is_none() {
            _ = self.child.kill();
            _ = self.child.wait();
        }
    }
}

fn spawn_writer(mut input: ChildStdin) -> Sender<Vec<u8>> {
    let (sender, messages) = channel::<Vec<u8>>();
    std::thread::spawn(move || messages.into_iter().try_for_each(|message| input.write_all(&message)));
    sender
}

fn spawn_reader(mut output: ChildStdout) -> (Sender<usize>, Receiver<io::Result<Vec<u8>>>) {
    let ((length_sender, lengths), (sender, read_receiver)) = (channel(), channel());
    std::thread::spawn(move || {
        for length in lengths {
            let mut bytes = vec![0; length];
            _ = sender.send(output.read_exact(&mut bytes).map(|()| bytes));
        }
    });
    (length_sender, read_receiver)
}

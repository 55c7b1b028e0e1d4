//! The destinations of a command's output: the standard streams, and default paths under runs/.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Prints a line of results to standard output. A closed pipe, as after `head` exits, is not an error.
pub fn print_line(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::file(Path::new("standard output"), error))
        }
        _ => Ok(()),
    }
}

pub fn print_json(results: &impl serde::Serialize) -> Result<()> {
    print_line(serde_json::to_string_pretty(results).expect("results serialise as JSON"))
}

/// Prints a notice or a progress line to standard error. Write errors are ignored, so that they do not stop training.
pub fn print_notice(text: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{text}");
}

/// Returns the first of `runs/NAME`, `runs/NAME-2` and so on that does not exist, with `extension` appended.
pub fn find_unused_path(name: &str, extension: &str) -> PathBuf {
    let format_name =
        |number| if number == 1 { format!("{name}{extension}") } else { format!("{name}-{number}{extension}") };
    (1..)
        .map(|number| Path::new("runs").join(format_name(number)))
        .find(|path| !path.exists())
        .expect("the range is unbounded")
}

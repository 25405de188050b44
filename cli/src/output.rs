//! Standard output and standard error, without the panic of `println!` on a closed pipe.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

/// Prints `text`, if there is any, as whole lines. A reader that has gone, like `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let lines = text.strip_suffix('\n').unwrap_or(text);
    match writeln!(io::stdout(), "{lines}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints a line that is not part of the result, on standard error.
pub fn note(line: impl Display) {
    // There is nowhere left to report a failure of this.
    let _ = writeln!(io::stderr(), "{line}");
}

//! Our lines on the program's standard error.

use std::fmt::Display;
use std::io::Write;

use perfmon_plugin::internal::text::printable;

pub fn write(text: &str) {
    // There is nowhere left to report a failure of this.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Writes one line, whatever the message holds.
pub fn say(message: impl Display) {
    write(&format!("perfmon: {}\n", printable(&message.to_string())));
}

pub fn say_not_measured(reason: impl Display) {
    say_of_program(format_args!("is not measured: {reason}"));
}

pub fn say_of_program(words: impl Display) {
    let program = std::env::current_exe().unwrap_or_default();
    let name = program.file_name().unwrap_or("this program".as_ref());
    say(format_args!("{} {words}", name.display()));
}

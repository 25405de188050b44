//! Our lines on the program's standard error.

use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::io::Write;

use perfmon_plugin::internal::text::printable;

use crate::loader;

pub fn write(text: &str) {
    // There is nowhere left to report a failure of this.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Writes one line, whatever the message holds.
pub fn say(message: impl Display) {
    write(&format!("perfmon: {}\n", printable(&message.to_string())));
}

/// The same in DPDK's log, which a daemon passes on to its own, unless that would not show it.
pub fn log(message: impl Display) {
    const WARNING: u32 = 5;
    const EAL: u32 = 0;
    // SAFETY: those are the functions' types, and the line ends with NUL.
    unsafe {
        let shows = loader::function::<extern "C" fn(u32, u32) -> bool>(c"rte_log_can_log");
        let log = loader::function::<unsafe extern "C" fn(u32, u32, *const c_char, ...) -> c_int>(
            c"rte_log",
        );
        match log.filter(|_| shows.is_some_and(|shows| shows(EAL, WARNING))) {
            Some(log) => {
                _ = log(
                    WARNING,
                    EAL,
                    c"perfmon: %s\n".as_ptr(),
                    format!("{}\0", printable(&message.to_string())).as_ptr(),
                )
            }
            None => say(message),
        }
    }
}

pub fn say_not_measured(reason: impl Display) {
    say_of_program(format_args!("is not measured: {reason}"));
}

pub fn say_of_program(words: impl Display) {
    let program = std::env::current_exe().unwrap_or_default();
    let name = program.file_name().unwrap_or("this program".as_ref());
    say(format_args!("{} {words}", name.display()));
}

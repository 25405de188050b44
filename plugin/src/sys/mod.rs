//! The system calls, the mapped page and the assembly, behind a safe interface.

pub(crate) mod attached;
pub(crate) mod cpu;
pub(crate) mod fork;
pub(crate) mod limits;
pub(crate) mod loader;
pub(crate) mod memory;
pub(crate) mod page;
pub(crate) mod perf;
pub(crate) mod process;
pub(crate) mod ring;
pub(crate) mod seccomp;
mod signals;
pub(crate) mod socket;
pub(crate) mod thread;

use std::io;

/// The result of a call that returns -1 and sets `errno` when it fails.
fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}

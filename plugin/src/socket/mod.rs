//! The commands over a Unix socket.
//!
//! A request is one line. Its answer is a line `CODE LENGTH`, then `LENGTH` bytes of UTF-8: the
//! command's output if `CODE` is 0, or else the error. A connection may give any number of commands.

mod binding;
pub(crate) mod client;
mod connection;
pub(crate) mod server;

use std::path::PathBuf;

pub(crate) use server::Server;

use crate::sys::process;

/// `PERFMON_SOCKET`, or else `/run/perfmon.sock` for root and `/tmp/perfmon-UID.sock` for others.
///
/// It does not depend on `XDG_RUNTIME_DIR`, which a service and its operator's shell rarely share.
pub fn default_path() -> PathBuf {
    let chosen = std::env::var_os("PERFMON_SOCKET").filter(|path| !path.is_empty());
    chosen
        .map(PathBuf::from)
        .unwrap_or_else(|| match process::user() {
            0 => "/run/perfmon.sock".into(),
            user => format!("/tmp/perfmon-{user}.sock").into(),
        })
}

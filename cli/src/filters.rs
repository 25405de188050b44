//! Reads the seccomp filters that a host cannot try by itself, and tells it what they allow.
//!
//! The kernel only shows a filter to root, and only of a thread that is stopped under `ptrace`. That
//! is the library's own thread, for some microseconds: no thread of the host's is touched.

use perfmon_plugin::internal::attach::SOCKET_THREAD;
use perfmon_plugin::internal::{Client, Permissions, calls_that_survive};

use crate::process::Process;
use crate::ptrace::Tracee;

/// If anything fails, the host goes on leaving those calls out, and says so when it needs one.
pub fn vouch_for(client: &mut Client) -> Option<()> {
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    let process = Process::open(client.host_process()?).ok()?;
    if process.number("Seccomp") != Some(libc::SECCOMP_MODE_FILTER.into()) {
        return None;
    }
    let answer = client.command("show perfmon permissions").ok()?;
    if !serde_json::from_str::<Permissions>(&answer)
        .ok()?
        .seccomp_is_untried
    {
        return None;
    }
    let thread = process.thread(|name| name == SOCKET_THREAD)?;
    let filters = Tracee::stop(thread)
        .and_then(|tracee| tracee.filters())
        .ok()?;
    let calls = calls_that_survive(&filters).ok()?;
    client
        .command(&format!("perfmon vouch {} {calls}", filters.len()))
        .ok()
        .map(drop)
}

//! Reads the seccomp filters that a host cannot try by itself, and tells it what they allow.
//!
//! The kernel only shows a filter to root, and only of a thread that is stopped under `ptrace`. That
//! is the library's own thread, for some microseconds: no thread of the host's is touched.

use std::ptr::null_mut;
use std::{fs, io};

use perfmon_plugin::internal::{Client, Permissions, calls_that_survive};

const GET_FILTER: u32 = 0x420c;
/// The kernel's limit on one filter.
const MOST_STEPS: usize = 4096;

/// If anything fails, the host goes on leaving those calls out, and says so when it needs one.
pub fn vouch_for(client: &mut Client) -> Option<()> {
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    let process = client.host_process()?;
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    if !String::from_utf8_lossy(&status).contains("\nSeccomp:\t2") {
        return None;
    }
    let answer = client.command("show perfmon permissions").ok()?;
    if !serde_json::from_str::<Permissions>(&answer)
        .ok()?
        .seccomp_is_untried
    {
        return None;
    }
    let filters = read_filters(socket_thread(process)?).ok()?;
    let calls = calls_that_survive(&filters).ok()?;
    client
        .command(&format!("perfmon vouch {} {calls}", filters.len()))
        .ok()
        .map(drop)
}

fn socket_thread(process: i32) -> Option<i32> {
    let mut threads = fs::read_dir(format!("/proc/{process}/task"))
        .ok()?
        .flatten();
    let ours = threads.find(|thread| {
        fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"perfmon-socket\n")
    });
    ours?.file_name().to_str()?.parse().ok()
}

fn read_filters(thread: i32) -> io::Result<Vec<Vec<libc::sock_filter>>> {
    let ptrace = |request: u32, address: usize, data: *mut libc::sock_filter| {
        // SAFETY: only one request writes, and its caller gives room for the longest filter.
        let result = unsafe { libc::ptrace(request as _, thread, address, data) };
        usize::try_from(result).map_err(|_| io::Error::last_os_error())
    };
    ptrace(libc::PTRACE_SEIZE as _, 0, null_mut())?;
    ptrace(libc::PTRACE_INTERRUPT as _, 0, null_mut())?;
    let mut status = 0;
    // SAFETY: the status is writable.
    unsafe { libc::waitpid(thread, &mut status, libc::__WALL) };
    let mut filters = Vec::new();
    let end = loop {
        let mut steps = vec![
            libc::sock_filter {
                code: 0,
                jt: 0,
                jf: 0,
                k: 0
            };
            MOST_STEPS
        ];
        match ptrace(GET_FILTER, filters.len(), steps.as_mut_ptr()) {
            Ok(length) => filters.push(steps[..length].to_vec()),
            Err(error) => break error,
        }
    };
    // If it has stopped for a signal and not for us, the signal must go on.
    let signal = if status >> 16 == 0 {
        libc::WSTOPSIG(status)
    } else {
        0
    };
    ptrace(
        libc::PTRACE_DETACH as _,
        0,
        std::ptr::without_provenance_mut(signal as usize),
    )?;
    match end.raw_os_error() {
        Some(libc::ENOENT) => Ok(filters),
        _ => Err(end),
    }
}

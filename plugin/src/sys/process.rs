//! The process's identity and limits.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use super::checked;

pub(crate) fn page_size() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub(crate) fn user() -> u32 {
    // SAFETY: it takes no pointer.
    unsafe { libc::geteuid() }
}

#[derive(Clone, Copy)]
pub(crate) enum Clock {
    /// Since 1970.
    Wall = libc::CLOCK_REALTIME as isize,
    /// One that nothing ever adjusts.
    Raw = libc::CLOCK_MONOTONIC_RAW as isize,
}

pub(crate) fn nanoseconds(clock: Clock) -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is valid for writing.
    unsafe { libc::clock_gettime(clock as _, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The soft limit on open descriptors, if there is one.
pub(crate) fn descriptor_limit() -> Option<u64> {
    soft_limit(libc::RLIMIT_NOFILE as _)
}

/// The soft limit on locked bytes, if there is one.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    soft_limit(libc::RLIMIT_MEMLOCK as _)
}

pub(super) fn soft_limit(resource: u8) -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is valid for writing.
    checked(unsafe { libc::getrlimit(resource.into(), &mut limit) }).ok()?;
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// The process and user at the other end of a socket.
pub(crate) fn peer(stream: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: u32::MAX,
    };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (fd, out) = (stream.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `out` is valid for `size` bytes.
    checked(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut size) })?;
    Ok(peer)
}

/// The start of a process's command line, with the program's folder left out.
pub(crate) fn command_line(pid: i32) -> Option<String> {
    const LONGEST: u64 = 160;
    let (file, mut bytes) = (File::open(format!("/proc/{pid}/cmdline")).ok()?, Vec::new());
    file.take(LONGEST).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let (program, arguments) = text.split_once('\0')?;
    let line = format!(
        "{} {}",
        program.rsplit('/').next()?,
        arguments.replace('\0', " ")
    );
    Some(line.trim_end().into())
}

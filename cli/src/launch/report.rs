//! The file of `--json`, which is this run's or is not there.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, absolute};
use std::process::Command;

use anyhow::{Result, ensure};
use perfmon_plugin::internal::preload::{JSON, KEEPER};
use rustix::fs::Access;
use rustix::io::{FdFlags, fcntl_setfd};

/// Several times the statistics of a host that is at its limits.
const LARGEST: u64 = 1 << 30;

pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "it is a folder");
    let path = absolute(path)?;
    let existing = path.parent().filter(|_| !path.exists()).unwrap_or(&path);
    Ok(rustix::fs::access(existing, Access::WRITE_OK)?)
}

/// Takes an earlier run's figures away, and tells the program where to put its own.
pub fn prepare(path: &Path, command: &mut Command) -> io::Result<()> {
    let path = absolute(path)?;
    // A link, a pipe or a device is the user's, and stays.
    let is_special = path.symlink_metadata().is_ok_and(|file| !file.is_file());
    if path.is_file() && (is_special || fs::remove_file(&path).is_err()) {
        File::create(&path)?;
    }
    // `/dev/stdout` and its like mean something else in another process.
    if rustix::process::geteuid().is_root() && !(is_special && path.starts_with("/dev")) {
        command.env(KEEPER, start_keeper(&path)?);
    }
    command.env(JSON, path);
    Ok(())
}

/// Starts a process that writes the file for a program that has dropped its privilege. Returns the
/// descriptor and the inode of the socket to it.
fn start_keeper(path: &Path) -> io::Result<String> {
    let (programs, keepers) = UnixStream::pair()?;
    // Unlike a fork, this makes a child that the program's own `wait` does not see.
    // SAFETY: this process has one thread, and the child never returns.
    match unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) } {
        -1 => return Err(io::Error::last_os_error()),
        0 => keep(keepers, path),
        _ => {}
    }
    fcntl_setfd(&programs, FdFlags::empty())?;
    let inode = rustix::fs::fstat(&programs)?.st_ino;
    Ok(format!("{} {inode}", programs.into_raw_fd()))
}

/// It ends when the program has reported, or has closed its end.
fn keep(mut socket: UnixStream, path: &Path) -> ! {
    let open = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let open =
        Vec::<i32>::from_iter(open.filter_map(|file| file.file_name().to_str()?.parse().ok()));
    // SAFETY: nothing uses those descriptors again, and ignoring a signal installs no code.
    unsafe {
        for descriptor in open
            .into_iter()
            .filter(|&other| other != socket.as_raw_fd())
        {
            libc::close(descriptor);
        }
        // These are meant for the program, which may yet report.
        for signal in [
            libc::SIGINT,
            libc::SIGTERM,
            libc::SIGHUP,
            libc::SIGQUIT,
            libc::SIGUSR1,
            libc::SIGUSR2,
        ] {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
    let mut bytes = Vec::new();
    // A report that was cut short lacks its NUL.
    if (&socket).take(LARGEST).read_to_end(&mut bytes).is_ok()
        && let Some(json) = bytes.strip_suffix(b"\0")
        && let Err(error) = fs::write(path, json)
    {
        let _ = write!(socket, "{error}");
    }
    // SAFETY: it ends the process.
    unsafe { libc::_exit(0) }
}

//! A process that writes the report with the rights that the program had at its start.
//!
//! The library connects to an abstract socket, and sends a secret and a report, each ended by a NUL.
//! The answer is an error or nothing, ended likewise.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::process::{Pid, getpid, getppid};

/// Several times the statistics of a host that is at its limits.
const LARGEST_REPORT: usize = 1 << 30;
const MOST_CLIENTS: usize = 64;
/// How soon it notices that the program has ended.
const PERIOD: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

struct Keeper {
    listener: UnixListener,
    /// With its NUL.
    secret: String,
    /// Opened at the start, so that no link that the program leaves can lead elsewhere.
    folder: File,
    name: OsString,
    /// The file that this one replaces, whose owner and mode it takes.
    earlier: Option<Metadata>,
}

/// Returns the socket's name and the secret, with a space between them.
pub fn start(path: &Path, earlier: Option<Metadata>) -> io::Result<String> {
    let mut random = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    let hex = String::from_iter(random.map(|byte| format!("{byte:02x}")));
    let (name, secret) = (format!("perfmon-{}", &hex[..32]), &hex[32..]);
    let folder = rustix::fs::open(
        path.parent().unwrap_or(path),
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let keeper = Keeper {
        listener: UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?,
        secret: format!("{secret}\0"),
        folder: folder.into(),
        name: path.file_name().unwrap_or_default().into(),
        earlier,
    };
    let program = getpid();
    // Unlike a fork, this makes a child that the program's own `wait` does not see.
    // SAFETY: this process has one thread, and the child never returns.
    unsafe {
        match libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                keeper.stand_aside();
                keeper.serve(program);
                libc::_exit(0)
            }
            _ => Ok(format!("{name} {secret}")),
        }
    }
}

impl Keeper {
    /// Closes the program's pipes, and leaves the signals that are meant for it.
    ///
    /// # Safety
    /// Nothing uses any other descriptor than its own from now on.
    unsafe fn stand_aside(&self) {
        use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        let open = fs::read_dir("/proc/self/fd")
            .into_iter()
            .flatten()
            .flatten();
        let mut open =
            Vec::<i32>::from_iter(open.filter_map(|file| file.file_name().to_str()?.parse().ok()));
        open.retain(|descriptor| {
            ![self.listener.as_raw_fd(), self.folder.as_raw_fd()].contains(descriptor)
        });
        // SAFETY: passed on from the caller. Ignoring a signal installs no code.
        unsafe {
            for descriptor in open {
                libc::close(descriptor);
            }
            for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2] {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }

    /// It outlasts the program, which thus gets no SIGCHLD, and any daemon that has connected.
    fn serve(&self, program: Pid) {
        let mut clients = Vec::<(UnixStream, Vec<u8>)>::new();
        loop {
            let has_ended = getppid() != Some(program);
            let sockets = clients
                .iter()
                .map(|(client, _)| PollFd::new(client, PollFlags::IN));
            let mut sockets =
                Vec::from_iter(sockets.chain([PollFd::new(&self.listener, PollFlags::IN)]));
            let is_quiet = poll(&mut sockets, Some(&PERIOD)) == Ok(0);
            if has_ended && is_quiet && !clients.iter().any(|(_, bytes)| self.is_trusted(bytes)) {
                return;
            }
            let mut are_ready =
                Vec::from_iter(sockets.iter().map(|socket| !socket.revents().is_empty()))
                    .into_iter();
            clients.retain_mut(|(client, bytes)| {
                are_ready.next() == Some(false) || self.hear(client, bytes)
            });
            if are_ready.next() == Some(true)
                && let Ok((client, _)) = self.listener.accept()
                && clients.len() < MOST_CLIENTS
            {
                clients.push((client, Vec::new()));
            }
        }
    }

    fn is_trusted(&self, bytes: &[u8]) -> bool {
        bytes.starts_with(self.secret.as_bytes())
    }

    /// Adds what has come to `bytes`. Returns whether to keep the client.
    fn hear(&self, client: &mut UnixStream, bytes: &mut Vec<u8>) -> bool {
        let mut more = [0; 1 << 16];
        let Ok(length @ 1..) = client.read(&mut more) else {
            return false;
        };
        bytes.extend(&more[..length]);
        if !self.is_trusted(bytes) {
            return bytes.len() < self.secret.len();
        }
        let Some(json) = bytes[self.secret.len()..].strip_suffix(b"\0") else {
            return bytes.len() < LARGEST_REPORT;
        };
        let error = self.write(json).err().map(|error| error.to_string());
        let _ = write!(client, "{}\0", error.unwrap_or_default());
        false
    }

    /// Through a new file, so that the report is whole or is not there.
    fn write(&self, json: &[u8]) -> io::Result<()> {
        let draft = format!(".perfmon-{}", std::process::id());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut file = File::from(rustix::fs::openat(
            &self.folder,
            &draft,
            flags,
            Mode::from(0o666),
        )?);
        let mut fill = || {
            if let Some(earlier) = &self.earlier {
                // Only root may give a file away.
                let _ = fchown(&file, Some(earlier.uid()), Some(earlier.gid()));
                rustix::fs::fchmod(&file, Mode::from(earlier.mode() & 0o666))?;
            }
            file.write_all(json)?;
            Ok(rustix::fs::renameat(
                &self.folder,
                &draft,
                &self.folder,
                &self.name,
            )?)
        };
        fill().inspect_err(|_| _ = rustix::fs::unlinkat(&self.folder, &draft, AtFlags::empty()))
    }
}

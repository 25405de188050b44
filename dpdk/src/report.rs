//! The file of `perfmon run --json`. That program leaves a keeper to write it, with the rights that
//! this one may drop.

use std::io::{self, BufRead, BufReader, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};

use perfmon_plugin::internal::preload::STREAMS;

pub struct Report {
    pub path: PathBuf,
    /// Its socket's name and a secret, with a space between them.
    keeper: Option<String>,
    /// It keeps the keeper waiting for a program that becomes a daemon. With its inode, since the
    /// program may close it and give its number to another file.
    early: Option<(ManuallyDrop<UnixStream>, u64)>,
}

fn inode(socket: &UnixStream) -> Option<u64> {
    // SAFETY: all zeros is a valid result, which is writable.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        let is_socket = libc::fstat(socket.as_raw_fd(), &mut status) == 0
            && status.st_mode & libc::S_IFMT == libc::S_IFSOCK;
        is_socket.then_some(status.st_ino)
    }
}

fn connect(keeper: &str) -> Option<UnixStream> {
    let (name, secret) = keeper.split_once(' ')?;
    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
    socket.write_all(format!("{secret}\0").as_bytes()).ok()?;
    Some(socket)
}

impl Report {
    pub fn new(path: PathBuf, keeper: Option<String>) -> Self {
        let socket = keeper.as_deref().and_then(connect);
        let early = socket
            .and_then(|socket| inode(&socket).map(|inode| (ManuallyDrop::new(socket), inode)));
        Self {
            path,
            keeper,
            early,
        }
    }

    pub fn write(&self, json: &str) -> io::Result<()> {
        if let Some((socket, own)) = &self.early
            && inode(socket) == Some(*own)
        {
            return hand_over(socket, json);
        }
        if let Some(socket) = self.keeper.as_deref().and_then(connect) {
            return hand_over(&socket, json);
        }
        match STREAMS.map(|stream| self.path == Path::new(stream)) {
            [true, _] => io::stdout()
                .write_all(json.as_bytes())
                .and_then(|()| io::stdout().flush()),
            [_, true] => io::stderr().write_all(json.as_bytes()),
            _ => std::fs::write(&self.path, json),
        }
    }
}

fn hand_over(mut keeper: &UnixStream, json: &str) -> io::Result<()> {
    keeper.write_all(json.as_bytes())?;
    keeper.write_all(b"\0")?;
    let mut answer = Vec::new();
    BufReader::new(keeper).read_until(0, &mut answer)?;
    match answer.strip_suffix(b"\0") {
        Some([]) => Ok(()),
        Some(error) => Err(io::Error::other(String::from_utf8_lossy(error))),
        None => Err(io::Error::other("the process that writes it has ended")),
    }
}

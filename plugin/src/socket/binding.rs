//! The socket's file: made with mode 0600, in place of nothing but a stale socket, and removed.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::error::{Code, Error};
use crate::sys::process;
use crate::text::printable;

/// Connections that may wait to be accepted.
const BACKLOG: i32 = 128;

pub(super) struct Binding {
    path: PathBuf,
    /// Device and inode, so that a successor's socket is left alone.
    identity: (u64, u64),
    /// Through this descriptor in `/proc` a client finds the socket, even from outside a container.
    _handle: Option<File>,
}

impl Binding {
    pub fn new(path: &Path) -> Result<(Self, UnixListener), Error> {
        let refuse = |code, why: &str| {
            let message = format!("cannot listen on {}: {why}", path.display());
            Error::new(code, printable(&message))
        };
        let failed = |error: io::Error| match error.kind() {
            ErrorKind::PermissionDenied => refuse(
                Code::Permission,
                &format!("{error}; choose a folder that the host may write to"),
            ),
            ErrorKind::NotFound => {
                refuse(Code::Invalid, &format!("{error}; make its folder first"))
            }
            ErrorKind::AddrInUse => refuse(
                Code::Busy,
                "another host has just taken it; choose another path",
            ),
            _ => refuse(Code::System, &error.to_string()),
        };
        let address = SockAddr::unix(path)
            .ok()
            .filter(|address| address.as_pathname().is_some());
        let address =
            address.ok_or_else(|| refuse(Code::Invalid, "a socket's path has 1 to 107 bytes"))?;
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(failed(error)),
            Ok(found) if !found.file_type().is_socket() => {
                return Err(refuse(
                    Code::Invalid,
                    "a file, folder or link is there; choose another path",
                ));
            }
            Ok(found) => match connect(&address).map_err(failed)? {
                Err(ErrorKind::ConnectionRefused) => {
                    fs::remove_file(path).map_err(|error| match found.uid() == process::user() {
                        true => failed(error),
                        false => refuse(Code::Busy, &stale(found.uid())),
                    })?
                }
                Err(ErrorKind::PermissionDenied) => {
                    let other = "another user's host listens there; choose another path";
                    return Err(refuse(
                        Code::Busy,
                        &left_behind(path).unwrap_or(other.into()),
                    ));
                }
                _ => {
                    let why = "another host listens there; choose another path";
                    return Err(refuse(Code::Busy, why));
                }
            },
        }
        let bind = || {
            // The file takes the socket's own mode, so it is never open to others, even briefly.
            let socket = File::from(OwnedFd::from(Socket::new(
                Domain::UNIX,
                Type::STREAM,
                None,
            )?));
            socket.set_permissions(Permissions::from_mode(0o600))?;
            let socket = Socket::from(OwnedFd::from(socket));
            socket.bind(&address)?;
            let made = fs::symlink_metadata(path)?;
            let binding = Self {
                path: std::path::absolute(path)?,
                identity: (made.dev(), made.ino()),
                _handle: File::options()
                    .read(true)
                    .custom_flags(libc::O_PATH)
                    .open(path)
                    .ok(),
            };
            socket.listen(BACKLOG)?;
            Ok((binding, socket.into()))
        };
        bind().map_err(failed)
    }
}

/// It does not block, since a live host may be stopped with a full backlog.
fn connect(address: &SockAddr) -> io::Result<Result<(), ErrorKind>> {
    let probe = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    Ok(probe.connect(address).map_err(|error| error.kind()))
}

fn stale(owner: u32) -> String {
    format!(
        "user {owner} has left a stale socket there; remove it as that user or as root, or choose \
         another path"
    )
}

/// For a socket that this user may not connect to: why it is there, if no host seems to have it.
pub(super) fn left_behind(path: &Path) -> Option<String> {
    let (owner, path) = (fs::metadata(path).ok()?.uid(), path.canonicalize().ok()?);
    let sockets = crate::machine::read("/proc/net/unix")?;
    // It lists each under the path that its host gave, which may have been a relative one.
    let mut listed = sockets.lines().filter_map(|line| {
        let seventh = line.split_whitespace().nth(6)?;
        Some(Path::new(line.split_once(&format!(" {seventh} "))?.1))
    });
    let is_it = |it: &Path| match it.is_absolute() {
        true => it.canonicalize().is_ok_and(|it| it == path),
        false => it.file_name() == path.file_name(),
    };
    (!listed.any(is_it)).then(|| {
        format!(
            "unless its host is in another network namespace, {}",
            stale(owner)
        )
    })
}

impl Drop for Binding {
    fn drop(&mut self) {
        let found = fs::symlink_metadata(&self.path);
        if found.is_ok_and(|found| (found.dev(), found.ino()) == self.identity) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

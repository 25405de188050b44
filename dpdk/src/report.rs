//! The file of `perfmon run --json`.

use std::fs;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

pub struct Report {
    pub path: PathBuf,
    /// A socket to a process that keeps the rights with which the program started.
    keeper: Option<RawFd>,
    inode: u64,
}

impl Report {
    /// `keeper` is the descriptor and its inode, with a space between them.
    pub fn new(path: PathBuf, keeper: Option<&str>) -> Self {
        let numbers = keeper.and_then(|text| text.split_once(' '));
        Self {
            path,
            keeper: numbers.and_then(|(descriptor, _)| descriptor.parse().ok()),
            inode: numbers
                .and_then(|(_, inode)| inode.parse().ok())
                .unwrap_or(0),
        }
    }

    /// The program may have closed it, and given its number to another file.
    fn keeper(&self) -> Option<ManuallyDrop<UnixStream>> {
        let descriptor = self.keeper?;
        // SAFETY: all zeros is a valid result. The stream is never dropped, and is the keeper's.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            let is_it = libc::fstat(descriptor, &mut status) == 0
                && status.st_mode & libc::S_IFMT == libc::S_IFSOCK
                && status.st_ino == self.inode;
            is_it.then(|| ManuallyDrop::new(UnixStream::from_raw_fd(descriptor)))
        }
    }

    pub fn write(&self, json: &str) -> io::Result<()> {
        match self.keeper() {
            Some(keeper) => hand_over(&keeper, json),
            None => fs::write(&self.path, json),
        }
    }
}

/// A NUL shows the keeper that it has all. It answers with an error, or with nothing.
fn hand_over(mut keeper: &UnixStream, json: &str) -> io::Result<()> {
    keeper.write_all(json.as_bytes())?;
    keeper.write_all(b"\0")?;
    keeper.shutdown(Shutdown::Write)?;
    let mut error = String::new();
    match keeper.read_to_string(&mut error)? {
        0 => Ok(()),
        _ => Err(io::Error::other(error)),
    }
}

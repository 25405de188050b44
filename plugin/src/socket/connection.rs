//! One client of the socket: its requests, and the answers to them.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::commands::{MAX_LINE, Session};
use crate::error::Error;
use crate::sys::socket::ParentOnly;

/// A client that takes no part of its answer for this long is dropped.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// Enough to tell a line that is too long from one that just fits, with its CR and LF.
const LONGEST_READ: usize = MAX_LINE + 3;

pub(super) type Stream = Arc<ParentOnly<UnixStream>>;

pub(super) struct Connection {
    pub stream: Stream,
    pub session: Session,
    pub idle_since: Instant,
    /// What it has sent, and has not had an answer to.
    unread: Vec<u8>,
    /// Whether it will send no more.
    has_ended: bool,
}

impl Connection {
    pub fn new(stream: Stream, session: Session) -> Self {
        Self {
            stream,
            session,
            idle_since: Instant::now(),
            unread: Vec::new(),
            has_ended: false,
        }
    }

    /// Takes what has arrived, without waiting for more. Returns whether it now needs serving.
    pub fn receive(&mut self) -> bool {
        let mut bytes = [0; LONGEST_READ];
        let room = LONGEST_READ - self.unread.len();
        let read = set_nonblocking(&self.stream, true)
            .and_then(|()| (&**self.stream).read(&mut bytes[..room]));
        match read {
            Ok(count @ 1..) => self.unread.extend(&bytes[..count]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.has_ended = true,
        }
        self.has_ended || self.next_line().is_some()
    }

    /// The length of the first request, if it is whole, is the last, or is already too long.
    fn next_line(&self) -> Option<usize> {
        let is_cut = self.unread.len() == LONGEST_READ || self.has_ended && !self.unread.is_empty();
        let end = self.unread.iter().position(|&byte| byte == b'\n');
        end.map(|end| end + 1)
            .or(is_cut.then_some(self.unread.len()))
    }

    /// Whether it has gone, and leaves nothing to be done.
    pub fn is_spent(&self) -> bool {
        self.has_ended && self.unread.is_empty() && !self.session.has_own_run()
    }

    /// Answers each request that has arrived. Returns whether the connection goes on.
    pub fn serve(&mut self) -> bool {
        while let Some(length) = self.next_line() {
            let line: Vec<_> = self.unread.drain(..length).collect();
            let text = String::from_utf8_lossy(&line);
            let command = text.trim_end_matches(['\r', '\n']);
            let is_blank = command.trim().is_empty() && command.len() <= MAX_LINE;
            let is_answered =
                is_blank || answer(&self.stream, &self.session.command(command)).is_ok();
            // The rest of an overlong line must not be taken for a command.
            if !is_answered || !line.ends_with(b"\n") {
                return false;
            }
        }
        self.idle_since = Instant::now();
        !self.has_ended
    }

    /// Drops the first request, and says why. This must not wait, so it may fail.
    pub fn refuse(&mut self, error: &Error) -> bool {
        let length = self.next_line().unwrap_or(0);
        let is_whole = self.unread.drain(..length).next_back() == Some(b'\n');
        refuse(&self.stream, error).is_ok() && is_whole && self.next_line().is_none()
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }
}

/// Sends an error without waiting for the client to take it.
pub(super) fn refuse(stream: &UnixStream, error: &Error) -> io::Result<()> {
    set_nonblocking(stream, true)?;
    send(stream, error.code() as i32, &error.to_string())
}

fn answer(stream: &UnixStream, result: &Result<String, Error>) -> io::Result<()> {
    set_nonblocking(stream, false)?;
    stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
    match result {
        Ok(text) => send(stream, 0, text),
        Err(error) => send(stream, error.code() as i32, &error.to_string()),
    }
}

fn send(mut stream: &UnixStream, code: i32, text: &str) -> io::Result<()> {
    stream.write_all(format!("{code} {}\n", text.len()).as_bytes())?;
    stream.write_all(text.as_bytes())
}

/// By `fcntl`. The standard library uses an `ioctl`, which a seccomp filter may kill for.
fn set_nonblocking(stream: &UnixStream, is_on: bool) -> io::Result<()> {
    socket2::SockRef::from(stream).set_nonblocking(is_on)
}

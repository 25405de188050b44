//! The operator's end of the socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use super::binding::left_behind;
use crate::commands::{MAX_LINE, Version};
use crate::error::{Code, Error};
use crate::sys::process;
use crate::text::printable;

/// No command waits for a worker, so a host that is silent this long is stopped or hung.
const TIMEOUT: Duration = Duration::from_secs(60);
const HOW_TO_START: &str = "Start a host that calls perfmon_listen, or try `perfmon demo --socket PATH`; \
                            --socket or PERFMON_SOCKET picks the path";

/// A connection to a host.
#[derive(Debug)]
pub struct Client(BufReader<UnixStream>);

impl Client {
    /// Connects, or says why not and how to start a host.
    pub fn connect(path: &Path) -> Result<Self, Error> {
        let shown = path.display().to_string();
        let shown = printable(&shown);
        let stream = UnixStream::connect(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::new(
                Code::System,
                format!("no host: there is no socket at {shown}. {HOW_TO_START}"),
            ),
            ErrorKind::ConnectionRefused => Error::new(
                Code::System,
                format!("no host listens at {shown}: it is stale, or not a socket. {HOW_TO_START}"),
            ),
            ErrorKind::PermissionDenied => Error::new(
                Code::Permission,
                match left_behind(path) {
                    Some(why) => format!(
                        "no host listens at {shown} that this user may reach: run as the host's user, or as root. But {why}"
                    ),
                    None => {
                        format!("cannot use {shown}: {error}. Run as the host's user, or as root")
                    }
                },
            ),
            _ => Error::new(Code::System, format!("cannot connect to {shown}: {error}")),
        })?;
        // Anyone can make a socket in /tmp. Root may ask any host.
        let (host, own) = (process::peer(&stream).map_err(lost)?.uid, process::user());
        if own != 0 && host != 0 && host != own {
            let message = format!("{shown} belongs to user {host}. Run as that user, or as root");
            return Err(Error::new(Code::Permission, message));
        }
        stream.set_read_timeout(Some(TIMEOUT)).map_err(lost)?;
        Ok(Self(BufReader::new(stream)))
    }

    /// The host's process, unless it is in a namespace that this one cannot see.
    #[doc(hidden)]
    pub fn host_process(&self) -> Option<i32> {
        Some(process::peer(self.0.get_ref()).ok()?.pid).filter(|&pid| pid > 0)
    }

    /// The host's user and group, when it began to listen.
    #[doc(hidden)]
    pub fn host_user(&self) -> Option<(u32, u32)> {
        let peer = process::peer(self.0.get_ref()).ok()?;
        Some((peer.uid, peer.gid))
    }

    /// Gives one command. If the error's code is [`Code::System`], the connection may be lost.
    pub fn command(&mut self, line: &str) -> Result<String, Error> {
        let line = line.trim();
        if line.is_empty() || line.contains('\n') || line.len() > MAX_LINE {
            let message = format!("a command is one line, of 1 to {MAX_LINE} bytes");
            return Err(Error::new(Code::Invalid, message));
        }
        // A host that refuses the connection says why and closes it, so read even if this fails.
        let _ = self.0.get_mut().write_all(format!("{line}\n").as_bytes());
        match self.answer().map_err(lost)? {
            (0, text) => Ok(text),
            (code, text) => Err(Error::new(Code::from_number(code), text)),
        }
    }

    /// The same, with an error's causes told apart.
    #[doc(hidden)]
    pub fn command_with_causes(&mut self, line: &str) -> Result<String, Error> {
        let error = match self.command(line) {
            // A host that has stopped answering must not be waited for again.
            Err(error) if error.code() != Code::System => error,
            answer => return answer,
        };
        let json = self.command("show perfmon last-error").unwrap_or_default();
        let causes: Vec<_> = serde_json::from_str(&json).unwrap_or_default();
        // A connection that the host turned away has only the refusal.
        if causes.is_empty() {
            return Err(error);
        }
        Err(Error::with_causes(error.code(), causes).reworded(error.to_string()))
    }

    /// Fails unless the host speaks this library's protocol, so that its answers can be parsed.
    #[doc(hidden)]
    pub fn check_version(&mut self) -> Result<(), Error> {
        let own = Version::own();
        let hosts = match self.command("show perfmon version") {
            Ok(json) => {
                let host: Version =
                    serde_json::from_str(&json).map_err(|_| lost(ErrorKind::InvalidData.into()))?;
                if host.protocol == own.protocol {
                    return Ok(());
                }
                format!("{}, protocol {}", printable(&host.release), host.protocol)
            }
            Err(error) if error.code() == Code::Invalid => "one from before protocol 1".into(),
            Err(error) => return Err(error),
        };
        let message = format!(
            "the host runs another version of perfmon ({hosts}) than this program ({}, protocol {}): \
             use the `perfmon` that came with the host's library, or restart the host with this version's",
            own.release, own.protocol
        );
        Err(Error::new(Code::Unsupported, message))
    }

    fn answer(&mut self) -> io::Result<(i32, String)> {
        let mut heading = String::new();
        if (&mut self.0).take(64).read_line(&mut heading)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let fields = heading.trim_end().split_once(' ');
        let fields =
            fields.and_then(|(code, length)| Some((code.parse().ok()?, length.parse().ok()?)));
        let (code, length) = fields.ok_or(ErrorKind::InvalidData)?;
        let mut text = String::new();
        if (&mut self.0).take(length).read_to_string(&mut text)? as u64 != length {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok((code, text))
    }
}

fn lost(error: io::Error) -> Error {
    let message = match error.kind() {
        ErrorKind::InvalidData => "what listens on that socket is not a perfmon host".into(),
        ErrorKind::WouldBlock => format!(
            "the host gave no answer in {} s: is it stopped?",
            TIMEOUT.as_secs()
        ),
        ErrorKind::UnexpectedEof => {
            "the host closed the connection: it may have exited, or been detached".into()
        }
        _ => format!("the connection to the host was lost: {error}"),
    };
    Error::new(Code::System, message)
}

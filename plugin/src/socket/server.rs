//! Serves each connection on a thread of its own, so that none can delay another.
//!
//! The threads block all signals, so a client that vanishes raises no SIGPIPE in the host.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::MAX_CLIENTS;
use super::binding::Binding;
use crate::commands::{MAX_LINE, Session};
use crate::error::{Code, Error};
use crate::host::{Host, lock};
use crate::sys::process;

/// A client that takes no part of its answer for this long is dropped.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The wait after `accept` fails, as it does while the host is out of descriptors.
const RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Server {
    shared: Arc<Shared>,
    _binding: Binding,
}

struct Shared {
    host: Arc<Host>,
    listener: UnixListener,
    /// None once the server has closed.
    clients: Mutex<Option<Vec<Arc<Connection>>>>,
}

struct Connection {
    stream: UnixStream,
    /// Since when it has kept the server waiting. None while a command of its runs, or its lease.
    idle_since: Mutex<Option<Instant>>,
}

impl Server {
    pub fn start(host: &Arc<Host>, path: &Path) -> Result<Self, Error> {
        let (binding, listener) = Binding::new(path)?;
        let shared = Arc::new(Shared {
            host: host.clone(),
            listener,
            clients: Mutex::new(Some(Vec::new())),
        });
        let own = shared.clone();
        host.services
            .spawn("perfmon-socket", move || own.accept_all())?;
        Ok(Self {
            shared,
            _binding: binding,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for connection in lock(&self.shared.clients).take().into_iter().flatten() {
            let _ = connection.stream.shutdown(Shutdown::Both);
        }
        // This wakes the thread in `accept`.
        let _ = SockRef::from(&self.shared.listener).shutdown(Shutdown::Both);
    }
}

impl Shared {
    fn accept_all(self: Arc<Self>) {
        while lock(&self.clients).is_some() {
            let Ok((stream, _)) = self.listener.accept() else {
                std::thread::sleep(if lock(&self.clients).is_some() {
                    RETRY
                } else {
                    Duration::ZERO
                });
                continue;
            };
            let connection = Arc::new(Connection {
                stream,
                idle_since: Mutex::new(Some(Instant::now())),
            });
            if let Err(refusal) = self.admit(&connection) {
                // A new socket's buffer is empty, so this does not block.
                let _ = answer(&connection.stream, &Err(refusal));
                self.remove(&connection);
            }
        }
    }

    fn admit(self: &Arc<Self>, connection: &Arc<Connection>) -> Result<(), Error> {
        let peer = process::peer(&connection.stream).ok();
        let Some(peer) = peer.filter(|peer| peer.uid == 0 || peer.uid == process::user()) else {
            return Err(Error::new(
                Code::Permission,
                "only the host's own user and root may use this socket",
            ));
        };
        let mut clients = lock(&self.clients);
        let full = || {
            Error::new(
                Code::Limit,
                format!("the host is busy with {MAX_CLIENTS} clients; try again"),
            )
        };
        let list = clients
            .as_mut()
            .ok_or_else(|| Error::new(Code::State, "the host is shutting down"))?;
        if list.len() >= MAX_CLIENTS {
            let idle = (0..)
                .zip(&*list)
                .filter_map(|(place, c)| Some(((*lock(&c.idle_since))?, place)));
            let (_, longest) = idle.min().ok_or_else(full)?;
            let _ = list.swap_remove(longest).stream.shutdown(Shutdown::Both);
        }
        list.push(connection.clone());
        drop(clients);
        let (shared, connection) = (self.clone(), connection.clone());
        self.host.services.spawn("perfmon-client", move || {
            let _ = shared.serve(
                &connection,
                &Session::new(shared.host.clone(), Some(peer.pid)),
            );
            shared.remove(&connection);
        })
    }

    fn remove(&self, connection: &Arc<Connection>) {
        if let Some(list) = lock(&self.clients).as_mut() {
            list.retain(|other| !Arc::ptr_eq(other, connection));
        }
    }

    fn serve(&self, connection: &Connection, session: &Session) -> io::Result<()> {
        connection.stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let (mut reader, mut line) = (BufReader::new(&connection.stream), Vec::new());
        loop {
            line.clear();
            // Enough to tell a line that is too long from one that just fits, with its CR and LF.
            if (&mut reader)
                .take(MAX_LINE as u64 + 3)
                .read_until(b'\n', &mut line)?
                == 0
            {
                return Ok(());
            }
            let text = String::from_utf8_lossy(&line);
            let command = text.trim_end_matches(['\r', '\n']);
            if command.trim().is_empty() && command.len() <= MAX_LINE {
                continue;
            }
            *lock(&connection.idle_since) = None;
            self.host.services.keep_clear();
            let result = session.command(command);
            *lock(&connection.idle_since) = (!session.holds_the_lease()).then(Instant::now);
            answer(&connection.stream, &result)?;
            // The rest of an overlong line must not be taken for a command.
            if !line.ends_with(b"\n") {
                return Ok(());
            }
        }
    }
}

fn answer(mut stream: &UnixStream, result: &Result<String, Error>) -> io::Result<()> {
    let message;
    let (code, text) = match result {
        Ok(text) => (0, text),
        Err(error) => {
            message = error.to_string();
            (error.code() as i32, &message)
        }
    };
    stream.write_all(format!("{code} {}\n", text.len()).as_bytes())?;
    stream.write_all(text.as_bytes())
}

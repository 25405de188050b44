//! One thread waits for all the clients. A client gets a thread of its own only while a command of
//! its runs, so that it can delay no other, and costs no stack while it is idle.
//!
//! The threads block all signals, so a client that vanishes raises no SIGPIPE in the host.

use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::binding::Binding;
use super::connection::{self, Connection, Stream};
use crate::commands::Session;
use crate::controller::Controller;
use crate::error::{Code, Error};
use crate::sys::process;
use crate::sys::socket::{ParentOnly, Waker, wait_readable};
use crate::sys::thread::lock;

/// By this thread's name `perfmon hosts` knows a host.
pub(crate) const THREAD: &str = "perfmon-socket";
/// The most connections at one time. One more takes the place of the one that has been idle longest.
pub const MAX_CLIENTS: usize = 64;
/// Clients get at most one in this many of the descriptors that the host may open.
const DESCRIPTOR_SHARE: u64 = 8;
/// So many more may give commands, but not have runs of their own.
const SPARE_CLIENTS: usize = 2;
/// The wait after `accept` fails, as it does while the host is out of descriptors.
const RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Server {
    shared: Arc<Shared>,
    _binding: Binding,
}

struct Shared {
    waker: Waker,
    /// The connections that have been served, and wait to be watched again. None once closed.
    served: Mutex<Option<Vec<Connection>>>,
}

/// What the waiting thread owns.
struct Watcher {
    controller: Arc<Controller>,
    shared: Arc<Shared>,
    listener: ParentOnly<UnixListener>,
    idle: Vec<Connection>,
    /// Every open connection, idle or not.
    streams: Vec<Weak<ParentOnly<UnixStream>>>,
    /// Those of them that came in past the limit.
    spares: Vec<Weak<ParentOnly<UnixStream>>>,
}

impl Server {
    pub fn start(controller: &Arc<Controller>, path: &Path) -> Result<Self, Error> {
        let (binding, listener) = Binding::new(path)?;
        let waker = SockRef::from(&listener)
            .set_nonblocking(true)
            .and_then(|()| Waker::new());
        let waker =
            waker.map_err(|error| Error::new(Code::System, format!("cannot listen: {error}")))?;
        let shared = Arc::new(Shared {
            waker,
            served: Mutex::new(Some(Vec::new())),
        });
        let watcher = Watcher {
            controller: controller.clone(),
            shared: shared.clone(),
            listener: ParentOnly::new(listener),
            idle: Vec::new(),
            streams: Vec::new(),
            spares: Vec::new(),
        };
        (controller.services).spawn(THREAD, move || watcher.watch())?;
        Ok(Self {
            shared,
            _binding: binding,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let served = lock(&self.shared.served).take();
        self.shared.waker.wake();
        drop(served);
    }
}

impl Watcher {
    fn watch(mut self) {
        loop {
            self.shared.waker.reset();
            match lock(&self.shared.served).as_mut() {
                Some(served) => self.idle.append(served),
                None => break,
            }
            let own = [self.shared.waker.as_raw_fd(), self.listener.as_raw_fd()];
            let clients = self.idle.iter().map(Connection::as_raw_fd);
            let Ok(ready) = wait_readable(own.into_iter().chain(clients)) else {
                std::thread::sleep(RETRY);
                continue;
            };
            for (mut connection, &is_ready) in
                std::mem::take(&mut self.idle).into_iter().zip(&ready[2..])
            {
                if !(is_ready && connection.receive()) {
                    self.idle.push(connection);
                } else if !connection.is_spent() {
                    self.serve(connection);
                }
            }
            if ready[1] {
                self.accept();
            }
        }
        // This ends the writes that are still under way.
        for stream in self.streams.iter().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    fn serve(&mut self, connection: Connection) {
        // The connection stays within reach in case no thread can be had.
        let place = Arc::new(Mutex::new(Some(connection)));
        let (shared, taken) = (self.shared.clone(), place.clone());
        let spawned = self.controller.services.spawn("perfmon-client", move || {
            let mut connection = lock(&taken).take();
            if connection.as_mut().is_some_and(Connection::serve)
                && let Some(served) = lock(&shared.served).as_mut()
            {
                served.extend(connection.take());
            }
            drop(connection);
            shared.waker.wake();
        });
        if let Err(error) = spawned
            && let Some(mut connection) = lock(&place).take()
            && connection.refuse(&error)
        {
            self.idle.push(connection);
        }
    }

    fn accept(&mut self) {
        let stream: Stream = match self.listener.accept() {
            Ok((stream, _)) => ParentOnly::new(stream).into(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Err(_) => {
                if !self.drop_longest_idle() {
                    std::thread::sleep(RETRY);
                }
                return;
            }
        };
        match self.admit(&stream) {
            Ok(session) => self.idle.push(Connection::new(stream, session)),
            Err(refusal) => _ = connection::refuse(&stream, &refusal),
        }
    }

    /// Makes room for a new client, if it may have it.
    fn admit(&mut self, stream: &Stream) -> Result<Session, Error> {
        let peer = process::peer(stream).ok();
        let Some(peer) = peer.filter(|peer| peer.uid == 0 || peer.uid == process::user()) else {
            let message = "only the host's own user and root may use this socket";
            return Err(Error::new(Code::Permission, message));
        };
        let most = most_clients(stream.as_raw_fd());
        if self.open_streams() >= most {
            self.drop_longest_idle();
        }
        // An operator's `reset force` must get through, even if every client has a run.
        let mut session = Session::new(self.controller.clone(), Some(peer.pid));
        session.is_spare = self.open_streams() >= most;
        if session.is_spare {
            self.spares.retain(|stream| stream.strong_count() > 0);
            if self.spares.len() >= SPARE_CLIENTS {
                let message = format!(
                    "the host is busy with {most} clients; try again, or raise its `ulimit -n`"
                );
                return Err(Error::new(Code::Limit, message));
            }
            self.spares.push(Arc::downgrade(stream));
        }
        self.streams.push(Arc::downgrade(stream));
        Ok(session)
    }

    fn open_streams(&mut self) -> usize {
        self.streams.retain(|stream| stream.strong_count() > 0);
        self.streams.len()
    }

    /// Returns whether there was one that had no run of its own.
    fn drop_longest_idle(&mut self) -> bool {
        let idle = (0..)
            .zip(&self.idle)
            .filter(|(_, c)| !c.session.has_own_run());
        let longest: Option<(Instant, usize)> = idle.map(|(place, c)| (c.idle_since, place)).min();
        longest
            .map(|(_, place)| self.idle.swap_remove(place))
            .is_some()
    }
}

/// `newest` was the lowest free descriptor, so it shows when the host is running out of them.
fn most_clients(newest: RawFd) -> usize {
    let limit = process::descriptor_limit().unwrap_or(u64::MAX);
    let share = limit / DESCRIPTOR_SHARE;
    match limit.saturating_sub(newest as u64) <= share.min(MAX_CLIENTS as u64) {
        true => 1,
        false => share.clamp(1, MAX_CLIENTS as u64) as usize,
    }
}

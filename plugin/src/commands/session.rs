//! One giver of commands: the host itself, or a connection to the socket.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Command, load, show};
use crate::error::{Code, Error};
use crate::host::Host;

/// Tells the holder of a lease from everyone else.
pub(crate) struct Session {
    pub(super) host: Arc<Host>,
    pub(super) id: u64,
    /// The process at the other end of the socket. The host's own commands have none.
    pub(super) peer: Option<i32>,
}

impl Session {
    pub fn new(host: Arc<Host>, peer: Option<i32>) -> Self {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let id = SESSIONS.fetch_add(1, Ordering::Relaxed);
        Self { host, id, peer }
    }

    /// Carries out one line. A panic becomes an error.
    pub fn command(&self, line: &str) -> Result<String, Error> {
        self.host.refuse_if_forked()?;
        let result = catch_unwind(AssertUnwindSafe(|| self.execute(line.parse()?)));
        let fault = "perfmon met a fault of its own; `perfmon reset` starts afresh";
        result.unwrap_or_else(|_| Err(Error::new(Code::Internal, fault)))
    }

    fn execute(&self, command: Command) -> Result<String, Error> {
        super::control::refuse_within_callback()?;
        self.host.tidy();
        let done = |()| String::new();
        match command {
            Command::Start(start) => self.start(&start),
            Command::Stop => self.stop().map(done),
            Command::Clear => self.clear().map(done),
            Command::Reset => self.reset().map(done),
            Command::Load { path } => load::load(&self.host, &path),
            Command::Borrow { holder } => self.borrow(&holder).map(done),
            Command::GiveBack => self.give_back().map(done),
            Command::ShowStatistics(query) => show::statistics(self, &query),
            Command::ShowBundle {
                name,
                verbose,
                json,
            } => show::bundle(&self.host, name.as_deref(), verbose, json),
            Command::ShowSource { name, verbose } => {
                show::source(&self.host, name.as_deref(), verbose)
            }
            Command::ShowActiveBundle => Ok(show::active_bundle(self)),
            Command::ShowSnapshot => show::snapshot(self),
            Command::ShowPermissions => show::to_json(&crate::Permissions::read()),
        }
    }

    pub fn holds_the_lease(&self) -> bool {
        let state = self.host.state();
        state
            .lease
            .as_ref()
            .is_some_and(|lease| lease.session == self.id)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.peer.is_some() && self.holds_the_lease() {
            let _ = self.give_back();
        }
    }
}

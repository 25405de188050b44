//! The nodes, the workers, the runs and the clients, and the rules for who has the counters.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::Thread;

use crate::counters::PmuHold;
use crate::error::{Code, Error};
use crate::run::{Events, Run, Source, WorkerEntry};
use crate::sys::process;
use crate::text::printable;
use crate::workers::NodeNames;

/// Who gives a command.
pub(crate) struct Caller {
    /// Its session's number.
    pub id: u64,
    /// The process at the other end of the socket. The host's own commands have none.
    pub peer: Option<i32>,
    pub given_name: Option<String>,
    /// Whether it has asked for a run of its own. If not, its commands act on the host's.
    pub has_own_run: bool,
}

impl Caller {
    /// What others are told. Reading another process's command line can wait on it, so call this
    /// without a lock.
    pub(super) fn name(&self) -> String {
        let Some(pid) = self.peer else {
            return "the host".into();
        };
        let quoted = || Some(format!("`{}`", printable(&process::command_line(pid)?)));
        match self.given_name.clone().or_else(quoted) {
            name if pid == 0 => name.unwrap_or("a process outside its container".into()),
            Some(name) => format!("{name} (process {pid})"),
            None => format!("process {pid}"),
        }
    }
}

/// How a client's own run gets along with the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It has the counters whenever no other run needs them.
    Monitor,
    /// It borrows the counters if its bundle needs them.
    Observer,
    /// It has borrowed them already, and nobody else may change the host's run.
    Borrower,
}

/// Whose run it is. The host's comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Host,
    Client(u64),
    /// The one run of this type of source, which they all share.
    Shared(TypeId),
    /// The last such run that has ended, and that was not only looked at.
    Ended(TypeId),
}

/// A connection with a run of its own.
pub(super) struct Client {
    pub name: String,
    pub role: Role,
    /// Kept between its starts, once one has used the core's PMU.
    pub hold: PmuHold,
}

/// What `show perfmon active-bundle` says of a run.
pub(crate) struct RunSummary {
    pub source: Arc<dyn Source>,
    pub started_by: String,
    pub is_running: bool,
    pub waits_for_counters: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub names: NodeNames,
    /// The number of nodes that a new table has room for.
    pub capacity: usize,
    pub workers: Vec<WorkerEntry>,
    pub workers_attached: u64,
    pub runs: BTreeMap<Owner, Run>,
    pub clients: BTreeMap<u64, Client>,
    /// Those who want each shared run, with their names.
    pub users: BTreeMap<(TypeId, Owner), String>,
    /// The shared runs that the host or a monitor has wanted, and that are thus kept at their end.
    pub worth_keeping: BTreeSet<TypeId>,
    /// Who has the first right to the counters: a client that has borrowed them, or the host while
    /// its run is being started.
    pub claim: Option<Owner>,
    /// The housekeeping thread, while there is one.
    pub housekeeper: Option<Thread>,
    /// Whether the host has freed its instance. Workers may outlast that.
    pub is_closed: bool,
    /// Whether the housekeeper is to end although a worker has not let go. The next command ends that.
    pub is_resting: bool,
}

impl State {
    /// Whose run a caller's commands act on.
    pub fn owner_for(&self, caller: &Caller) -> Result<Owner, Error> {
        let ended = "`perfmon reset force` has ended this connection's run";
        match (caller.has_own_run, self.clients.contains_key(&caller.id)) {
            _ if self.is_closed => Err(Error::new(Code::State, "the host is shutting down")),
            (false, _) => Ok(Owner::Host),
            (true, true) => Ok(Owner::Client(caller.id)),
            (true, false) => Err(Error::new(Code::State, ended)),
        }
    }

    pub fn role_of(&self, owner: Owner) -> Option<Role> {
        match owner {
            Owner::Client(id) => self.clients.get(&id).map(|client| client.role),
            _ => None,
        }
    }

    /// The client that has borrowed the counters.
    pub fn borrower(&self) -> Option<&Client> {
        match self.claim? {
            Owner::Client(id) => self.clients.get(&id),
            _ => None,
        }
    }

    /// Says who has borrowed the counters, and how to end that.
    pub fn loan(&self) -> Option<String> {
        let name = &self.borrower()?.name;
        Some(format!(
            "the counters are borrowed by {name}; `perfmon reset force` takes them back"
        ))
    }

    /// Gives `owner` the first right to the counters, unless another has borrowed them.
    pub fn claim_for(&mut self, owner: Owner) -> Result<(), Error> {
        match self.loan().filter(|_| self.claim != Some(owner)) {
            Some(loan) => Err(Error::new(Code::Busy, loan)),
            None => {
                self.claim = Some(owner);
                Ok(())
            }
        }
    }

    /// Only an explicit borrow keeps the counters with no run that needs them.
    pub fn drop_idle_claim(&mut self) {
        let is_in_use = self.claim.is_some_and(|owner| {
            let needs_them = |run: &Run| run.is_running() && run.source.is_exclusive();
            match self.role_of(owner) {
                Some(role) => {
                    role == Role::Borrower || self.runs.get(&owner).is_some_and(needs_them)
                }
                None => false,
            }
        });
        self.claim.take_if(|_| !is_in_use);
    }

    /// Whether there is something that the housekeeping thread should look at again.
    pub fn has_chores(&self) -> bool {
        self.workers
            .iter()
            .any(|worker| worker.control.has_retired())
            || self.lacks_a_table()
    }

    pub fn lacks_a_table(&self) -> bool {
        self.runs.values().any(|run| run.table_problem().is_some())
    }

    /// Who may count now: whoever has claimed the counters, or else the first run that needs them.
    fn counter_holder(&self) -> Option<Owner> {
        let mut runs = self.runs.iter();
        let first = runs.find(|(_, run)| run.is_running() && run.source.is_exclusive());
        self.claim.or(first.map(|(&owner, _)| owner))
    }

    /// Whether a new run of this owner could open its counters at once.
    pub fn may_count(&self, owner: Owner, source: &dyn Source) -> bool {
        !source.is_exclusive() || self.counter_holder().is_none_or(|holder| holder == owner)
    }

    /// Takes the counters from each run that may no longer have them. Dropping those closes them.
    pub fn share_out_counters(&mut self) -> Vec<Events> {
        let holder = self.counter_holder();
        let running = self.runs.iter_mut().filter(|(_, run)| run.is_running());
        let taken = running.flat_map(|(&owner, run)| {
            run.allow_counters(!run.source.is_exclusive() || holder == Some(owner))
        });
        taken.collect()
    }

    /// Whether any run needs the hooks.
    pub fn is_measuring(&self) -> bool {
        self.runs
            .values()
            .any(|run| run.is_running() && run.has_rows)
    }

    pub fn running(&mut self) -> impl Iterator<Item = &mut Run> {
        self.runs.values_mut().filter(|run| run.is_running())
    }

    /// An error about a run that is not there, which names the runs of others, if there are any.
    pub fn absent(&self, message: &str) -> Error {
        let others = (self.runs.iter())
            .filter(|(owner, run)| run.is_running() && !matches!(owner, Owner::Shared(_)))
            .map(|(_, run)| format!("; {} runs for {}", run.source.name(), run.started_by));
        let others = printable(&others.collect::<String>()).into_owned();
        Error::new(Code::State, format!("{message}{others}"))
    }
}

//! Decides what runs: the host's own run, the runs of its clients, and who has the counters.
//! It knows a run's source only as a [`Source`](crate::run::Source).
//!
//! Two locks guard this. The *turn* is held for the whole of a command that changes what runs. The
//! *state* is held only while memory is read or written: counters are opened, tables mapped and
//! totals summed without it. Registering a node and attaching a worker take the state alone, so
//! they never wait for a command. The hook takes neither.

mod callback;
mod clients;
mod control;
mod host;
mod housekeeping;
mod reconcile;
mod shared;
mod start;
mod state;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

pub(crate) use callback::refuse_within_callback;
pub(crate) use state::{Caller, Role, RunSummary};

use crate::bundle::{Kind, Registry};
use crate::catalog::Library;
use crate::error::{Code, Error};
use crate::machine::Machine;
use crate::sys::process;
use crate::sys::thread::lock;
use crate::workers::{Facts, NameList, Services};
use callback::Turn;
use state::State;

pub(crate) struct Controller {
    pid: u32,
    /// Taken before `state`.
    turn: Mutex<Turn>,
    state: Mutex<State>,
    library: Mutex<Arc<Library>>,
    machine: Mutex<Arc<Machine>>,
    pub services: Services,
    pub facts: Arc<Facts>,
    /// Set if `perfmon attach` has made this instance.
    pub on_detach: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Controller {
    pub fn new(registry: Registry, machine: Machine) -> Self {
        Self {
            pid: std::process::id(),
            turn: Mutex::default(),
            state: Mutex::default(),
            library: Mutex::new(Library::new(registry).into()),
            services: Services::new(&machine),
            facts: Arc::default(),
            on_detach: OnceLock::new(),
            machine: Mutex::new(machine.into()),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn workers(&self) -> usize {
        self.state().workers.len()
    }

    pub fn node_names(&self) -> NameList {
        self.state().names.list.clone()
    }

    pub fn library(&self) -> Arc<Library> {
        lock(&self.library).clone()
    }

    /// No lock is held while the files are read. If another load ends meanwhile, this one starts over.
    pub fn load(&self, path: &std::path::Path) -> Result<String, Error> {
        loop {
            let old = self.library();
            let (new, answer) = old.load(path, &self.machine())?;
            let mut current = lock(&self.library);
            if Arc::ptr_eq(&current, &old) {
                *current = new.into();
                return Ok(answer);
            }
        }
    }

    pub fn machine(&self) -> Arc<Machine> {
        lock(&self.machine).clone()
    }

    /// A system run looks again, since CPUs and uncore drivers come and go. With no descriptors
    /// to look with, it would take the machine to have no PMU at all.
    pub fn machine_for(&self, kind: Kind) -> Arc<Machine> {
        let has_descriptors = || {
            let used = crate::counters::descriptors_open().zip(process::descriptor_limit());
            used.is_none_or(|(open, limit)| open + 8 <= limit)
        };
        if kind == Kind::System && !self.machine().is_described && has_descriptors() {
            let machine = Machine::detect().into();
            *lock(&self.machine) = machine;
        }
        self.machine()
    }

    /// In the child of a fork the locks may be held for ever, and the counters are the parent's.
    pub fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }

    pub fn refuse_if_forked(&self) -> Result<(), Error> {
        let message = "this instance belongs to the parent process: make a new one after a fork";
        match self.is_forked() {
            true => Err(Error::new(Code::State, message)),
            false => Ok(()),
        }
    }
}

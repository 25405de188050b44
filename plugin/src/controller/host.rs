//! What the host itself does: it registers nodes, and attaches and detaches workers.

use std::collections::HashSet;

use super::Controller;
use super::state::State;
use crate::error::{Code, Error};
use crate::probe::WorkerControl;
use crate::run::{WorkerEntry, place_of};
use crate::sys::thread;
use crate::workers::{MAX_NODES, MAX_WORKERS, WorkerInfo, check_name};

/// Room for this many nodes and some more.
pub(super) fn capacity_for(nodes: usize) -> usize {
    (nodes + nodes / 8 + 64).min(MAX_NODES)
}

impl Controller {
    pub fn register_node(&self, name: &str) -> Result<u32, Error> {
        check_name(name, "node")?;
        loop {
            let mut state = self.state();
            if let Some(id) = state.names.id_of(name) {
                return Ok(id);
            }
            let nodes = state.names.list.len() + 1;
            if nodes > MAX_NODES {
                let message = format!("there may be {MAX_NODES} nodes at most");
                return Err(Error::new(Code::Limit, message));
            }
            let before = state.capacity;
            if nodes > before {
                // Doubling keeps the number of tables small where nodes come in a long stream.
                let doubled = if state.is_measuring() { 2 * before } else { 0 };
                state.capacity = capacity_for(nodes).max(doubled.min(MAX_NODES));
            }
            if state
                .workers
                .iter()
                .all(|worker| worker.has_room_for(nodes))
            {
                return Ok(state.names.add(name));
            }
            drop(state);
            self.configure_hooks(None).inspect_err(|_| {
                let mut state = self.state();
                state.capacity = before.max(state.names.list.len());
            })?;
        }
    }

    /// Makes the calling thread a worker, and returns its id. With no index it gets the one that
    /// it had before, or else the lowest that is free.
    pub fn attach(
        &self,
        name: &str,
        index: Option<u32>,
        control: WorkerControl,
    ) -> Result<u64, Error> {
        check_name(name, "worker")?;
        let mut state = self.state();
        let (has_own_index, index) = (index.is_some(), state.free_index(name, index)?);
        state.workers_attached += 1;
        let info = WorkerInfo {
            id: state.workers_attached,
            name: name.into(),
            index,
            has_own_index,
            tid: thread::id(),
        };
        state.running().for_each(|run| run.admit(&info));
        let id = info.id;
        state.workers.push(WorkerEntry::new(info, control));
        drop(state);
        self.move_services();
        self.open_counters(Some(id));
        self.configure_hooks(Some(id))
            .inspect_err(|_| self.detach(id))?;
        Ok(id)
    }

    /// For the worker's own thread. Once its hook is gone too, [`Self::tidy`] frees its tables.
    pub fn detach(&self, id: u64) {
        let has_rows = !self.state().runs.is_empty();
        let place = has_rows
            .then(|| place_of(thread::id(), &self.machine()))
            .flatten();
        let mut state = self.state();
        let counters = (state.runs.values_mut()).flat_map(|run| run.dismiss(id, place.clone()));
        let counters: Vec<_> = counters.collect();
        let entry: Vec<_> = state
            .workers
            .extract_if(.., |worker| worker.info.id == id)
            .collect();
        drop(state);
        drop((counters, entry));
        self.move_services();
    }

    fn move_services(&self) {
        let tids = || {
            self.state()
                .workers
                .iter()
                .map(|worker| worker.info.tid)
                .collect()
        };
        self.services.set_workers(tids);
    }
}

impl State {
    fn free_index(&self, name: &str, wanted: Option<u32>) -> Result<u32, Error> {
        if self.workers.len() == MAX_WORKERS {
            let message = format!("there may be {MAX_WORKERS} workers at most");
            return Err(Error::new(Code::Limit, message));
        }
        let taken: HashSet<_> = self
            .workers
            .iter()
            .map(|worker| worker.info.index)
            .collect();
        if let Some(index) = wanted.filter(|index| taken.contains(index)) {
            let message = format!("another worker has the index {index}");
            return Err(Error::new(Code::Invalid, message));
        }
        let former = self.runs.values().flat_map(|run| run.indexes_of(name));
        let mut free = former.chain(0..).filter(|index| !taken.contains(index));
        Ok(wanted.or(free.next()).unwrap_or_default())
    }
}

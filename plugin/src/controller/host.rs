//! What the host itself does: it registers nodes, and brings workers and takes them away.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};

use super::Controller;
use super::state::State;
use crate::error::{Code, Error};
use crate::probe::{Attachment, Unclaimed, WorkerControl};
use crate::run::WorkerEntry;
use crate::snapshot::{Dataplane, QueueUse};
use crate::sys::thread;
use crate::workers::{MAX_NAME, MAX_NODES, MAX_WORKERS, WorkerInfo, check_name, place_of};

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

    pub fn mark_input(&self, node: u32, batch_limit: Option<u32>) -> Result<(), Error> {
        let names = &mut self.state().names;
        let unknown = || Error::new(Code::Invalid, format!("no node has the id {node}"));
        let name = names.list.get(node as usize).ok_or_else(unknown)?;
        Arc::make_mut(&mut names.inputs).insert(name.clone());
        if let Some(packets) = batch_limit {
            Arc::make_mut(&mut names.batch_limits).insert(name.clone(), packets);
        }
        Ok(())
    }

    pub fn name_dataplane(&self, name: &str, version: Option<&str>) {
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_NAME)].to_owned();
        self.state().names.dataplane = Dataplane {
            name: cut(name),
            version: version.map(cut),
        };
    }

    pub fn name_device(&self, node: u32, device: &str) {
        let names = &mut self.state().names;
        let device = &device[..device.floor_char_boundary(MAX_NAME)];
        if let Some(node) = names.list.get(node as usize) {
            Arc::make_mut(&mut names.devices).insert(node.clone(), device.into());
        }
    }

    pub fn add_queue_use(&self, tid: i32, used: &QueueUse) {
        let mut state = self.state();
        let worker = state.workers.iter().find(|worker| worker.info.tid == tid);
        if let Some(id) = worker.map(|worker| worker.info.id) {
            state.running().for_each(|run| run.add_queue_use(id, used));
        }
    }

    /// The worker with this thread waits for work, until its next dispatch.
    pub fn excuse_thread(&self, tid: i32) {
        let state = self.state();
        if let Some(worker) = state.workers.iter().find(|worker| worker.info.tid == tid) {
            worker.info.progress.excuse();
        }
    }

    pub fn worker_name(&self, tid: i32) -> Option<String> {
        let state = self.state();
        let worker = state.workers.iter().find(|worker| worker.info.tid == tid)?;
        Some(worker.info.name.clone())
    }

    /// Makes the calling thread a worker, and returns its id and its hook. With no index it gets
    /// the one that it had before, or else the lowest that is free.
    pub fn attach(
        self: &Arc<Self>,
        name: &str,
        index: Option<u32>,
    ) -> Result<(u64, Attachment), Error> {
        check_name(name, "worker")?;
        let tid = thread::id();
        if let Some((id, hook)) = self.state().take_added(name, index, tid) {
            return Ok((id, hook.claim()));
        }
        let (id, hook) = self.admit(name, index, tid, false)?;
        self.open_events_elsewhere(id);
        self.configure_hooks(Some(id))
            .inspect_err(|_| self.detach(id))?;
        Ok((id, hook.claim()))
    }

    /// Makes another thread of this process a worker, at no cost to that thread.
    pub fn add_thread(self: &Arc<Self>, name: &str, tid: i32) -> Result<(), Error> {
        check_name(name, "worker")?;
        if !thread::exists(tid) {
            let message =
                format!("this process has no thread {tid}: give what gettid returns in it");
            return Err(Error::new(Code::Invalid, message));
        }
        let (id, hook) = self.admit(name, None, tid, true)?;
        self.open_events_elsewhere(id);
        self.configure_hooks(Some(id))
            .inspect_err(|_| self.detach(id))?;
        if let Some(worker) = self
            .state()
            .workers
            .iter_mut()
            .find(|worker| worker.info.id == id)
        {
            worker.unclaimed = Some(hook);
        }
        Ok(())
    }

    /// Takes away the threads that were added, have not attached, and pass this test of their id.
    pub fn remove_threads(&self, is_unwanted: impl Fn(i32) -> bool) {
        let state = self.state();
        let added = state
            .workers
            .iter()
            .filter(|worker| worker.unclaimed.is_some());
        let added = Vec::from_iter(added.map(|worker| (worker.info.id, worker.info.tid)));
        drop(state);
        for (id, _) in added.into_iter().filter(|&(_, tid)| is_unwanted(tid)) {
            let mut state = self.state();
            let worker = state.workers.iter_mut().find(|worker| worker.info.id == id);
            let hook = worker.and_then(|worker| worker.unclaimed.take());
            drop(state);
            if hook.is_some() {
                self.detach(id);
            }
        }
    }

    fn admit(
        &self,
        name: &str,
        index: Option<u32>,
        tid: i32,
        was_added: bool,
    ) -> Result<(u64, Unclaimed), Error> {
        let (control, hook) = WorkerControl::new().map_err(|error| {
            Error::new(Code::System, format!("cannot map a worker's page: {error}"))
        })?;
        let mut state = self.state();
        if was_added && state.workers.iter().any(|worker| worker.info.tid == tid) {
            return Err(Error::new(
                Code::Busy,
                format!("thread {tid} is a worker already"),
            ));
        }
        let (has_own_index, index) = (index.is_some(), state.free_index(name, index)?);
        state.workers_attached += 1;
        let info = WorkerInfo {
            id: state.workers_attached,
            name: name.into(),
            index,
            has_own_index,
            was_added,
            tid,
            current_span: control.current_span(),
            progress: control.progress(),
        };
        state.running().for_each(|run| run.admit(&info));
        let id = info.id;
        state.workers.push(WorkerEntry::new(info, control));
        drop(state);
        self.move_services();
        Ok((id, hook))
    }

    /// Waits while a thread of ours opens a new worker's events, which can take milliseconds of
    /// system calls that the worker may not be allowed.
    fn open_events_elsewhere(self: &Arc<Self>, id: u64) {
        let all = Arc::new(self.missing_events(Some(id)));
        if all.is_empty() {
            return;
        }
        let (controller, (done, until_done)) = (self.clone(), mpsc::channel::<()>());
        let missing = all.clone();
        let open = move || {
            controller.open_events(&missing);
            drop(done);
        };
        match self.services.spawn("perfmon-open", open) {
            Ok(()) => _ = until_done.recv(),
            Err(error) => all
                .iter()
                .for_each(|missing| self.install(missing, Err(error.clone()))),
        }
    }

    /// Once the worker's hook is gone too, [`Self::tidy`] frees its tables.
    pub fn detach(&self, id: u64) {
        let state = self.state();
        let worker = state.workers.iter().find(|worker| worker.info.id == id);
        let (tid, has_rows) = (worker.map(|worker| worker.info.tid), !state.runs.is_empty());
        drop(state);
        let place = match tid {
            Some(tid) if has_rows => place_of(tid, &self.machine()),
            _ => None,
        };
        let mut state = self.state();
        let events = (state.runs.values_mut()).flat_map(|run| run.dismiss(id, place.clone()));
        let events: Vec<_> = events.collect();
        let entry: Vec<_> = state
            .workers
            .extract_if(.., |worker| worker.info.id == id)
            .collect();
        drop(state);
        drop((events, entry));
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
    /// The id and the hook that another thread has made for this one.
    fn take_added(&mut self, name: &str, index: Option<u32>, tid: i32) -> Option<(u64, Unclaimed)> {
        let worker = self.workers.iter_mut().find(|worker| {
            let has_index = index.is_none_or(|index| index == worker.info.index);
            worker.info.tid == tid && has_index && worker.unclaimed.is_some()
        })?;
        worker.info.name = name.into();
        (self.runs.values_mut()).for_each(|run| run.note_attach(&worker.info));
        Some((worker.info.id, worker.unclaimed.take()?))
    }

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

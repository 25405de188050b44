//! Starts a run: all that it needs is opened before any worker hears of it.

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use super::Controller;
use super::callback::Turn;
use super::host::capacity_for;
use super::state::{Caller, Owner, Role};
use crate::counters::{PmuHold, reserve_descriptors};
use crate::error::{Code, Error};
use crate::memory::{self, Reservation};
use crate::probe::NodeStatsTable;
use crate::run::{MissingEvents, Run, Source, no_room_for_table};
use crate::sys::limits::Placeholder;
use crate::sys::memory::{POPULATED_BYTES, Recycled};
use crate::text::printable;

/// The right to start a run in place of the caller's stopped one. No other command changes what
/// runs while this lasts, and a failure leaves the runs as they were.
pub(crate) struct Launch<'a> {
    controller: &'a Arc<Controller>,
    caller: &'a Caller,
    started_by: String,
    turn: MutexGuard<'a, Turn>,
    owner: Owner,
    hold: PmuHold,
}

impl Launch<'_> {
    /// Takes the counters from the runs that must give way, so that a source can try its events.
    pub fn make_way(&mut self, is_exclusive: bool, needs_the_core: bool) -> Result<(), Error> {
        let controller = self.controller;
        let claims = is_exclusive && controller.state().role_of(self.owner) != Some(Role::Monitor);
        if claims {
            controller.state().claim_for(self.owner)?;
        }
        if needs_the_core || claims && controller.is_using_the_core() {
            self.hold.take();
        }
        controller.reconcile(&mut self.turn, Vec::new());
        Ok(())
    }

    /// It stops by itself after `duration`.
    pub fn start(
        &mut self,
        source: Arc<dyn Source>,
        duration: Option<Duration>,
    ) -> Result<(), Error> {
        let run = Run::new(source, self.started_by.clone(), duration);
        self.controller.launch(&mut self.turn, self.owner, run)
    }
}

impl Drop for Launch<'_> {
    fn drop(&mut self) {
        if let Some(client) = self.controller.state().clients.get_mut(&self.caller.id) {
            client.hold.take_over(&mut self.hold);
        }
        self.controller.finish(&mut self.turn, Vec::new());
    }
}

impl Controller {
    pub fn prepare_launch<'a>(
        self: &'a Arc<Self>,
        caller: &'a Caller,
    ) -> Result<Launch<'a>, Error> {
        let started_by = caller.name();
        let (turn, owner) = self.take_turn(caller)?;
        if let Some(run) = self.state().runs.get(&owner).filter(|run| run.is_running()) {
            let (name, who) = (run.source.name(), &run.started_by);
            let message = format!("please stop first: {name} is running, started by {who}");
            return Err(Error::new(Code::State, printable(&message)));
        }
        Ok(Launch {
            controller: self,
            caller,
            started_by,
            turn,
            owner,
            hold: PmuHold::default(),
        })
    }

    /// The sources of all the runs that go on.
    pub fn running_sources(&self) -> Vec<Arc<dyn Source>> {
        self.state()
            .running()
            .map(|run| run.source.clone())
            .collect()
    }

    pub(super) fn is_using_the_core(&self) -> bool {
        self.state()
            .running()
            .any(|run| run.source.core_counters() > 0)
    }

    fn check_memory(&self, source: &dyn Source) -> Result<(), Error> {
        let (workers, nodes) = (self.workers(), capacity_for(self.node_names().len()));
        let slots = (nodes * NodeStatsTable::SLOT_BYTES).min(POPULATED_BYTES);
        // A start that failed halfway would keep these addresses, and leave the host none.
        let kept = Recycled::fresh_bytes((nodes + 1) * NodeStatsTable::SLOT_BYTES, workers);
        memory::leaving_some(|| Placeholder::new(kept.max(1)).map(drop))
            .map_err(|error| no_room_for_table(nodes, &error))?;
        Reservation::default().check_resident(workers * slots + source.memory(workers, nodes))
    }

    /// Opens all its events, and only then lets the run be seen and tells the workers.
    pub(super) fn launch(
        self: &Arc<Self>,
        turn: &mut Turn,
        owner: Owner,
        mut run: Run,
    ) -> Result<(), Error> {
        self.check_memory(&*run.source)?;
        if run.has_rows {
            turn.tell_host(true)?;
        }
        let state = self.state();
        let workers: Vec<_> = state
            .workers
            .iter()
            .map(|worker| worker.info.clone())
            .collect();
        let may_count = state.may_count(owner, &*run.source);
        drop(state);
        workers.iter().for_each(|worker| run.admit(worker));
        run.allow_counters(may_count);
        self.open_all(&mut run)?;

        // Workers may have come and gone meanwhile. The newcomers get their counters afterwards.
        let mut guard = self.state();
        let state = &mut *guard;
        let is_gone = |id: &u64| state.workers.iter().all(|worker| worker.info.id != *id);
        let gone: Vec<_> = run.workers().filter(is_gone).collect();
        let unused: Vec<_> = gone
            .into_iter()
            .flat_map(|id| run.dismiss(id, None))
            .collect();
        state
            .workers
            .iter()
            .for_each(|worker| run.admit(&worker.info));
        if !state.is_measuring() {
            state.capacity = capacity_for(state.names.list.len());
        }
        run.begin();
        let has_deadline = run.time_left().is_some();
        let replaced = state.runs.insert(owner, run);
        drop(guard);
        drop(unused);

        let mut launched = self.configure_hooks(None);
        if launched.is_ok() && has_deadline {
            launched = self.wake_housekeeper();
        }
        if launched.is_err() {
            let mut state = self.state();
            let failed = state.runs.remove(&owner);
            state.runs.extend(replaced.map(|run| (owner, run)));
            drop(state);
            drop(failed);
        }
        launched
    }

    fn open_all(&self, run: &mut Run) -> Result<(), Error> {
        let all = run.missing_events(None);
        let needed = all.iter().map(MissingEvents::descriptors).sum();
        reserve_descriptors(needed)?;
        for missing in &all {
            let opened = missing.open(needed);
            match (&opened, missing.worker()) {
                (Ok(_), _) => {}
                (Err(error), None) => return Err(error.clone()),
                (Err(_), _) if missing.is_on_another_core() => {}
                // It has detached meanwhile.
                (_, Some(worker)) if !self.worker_ids().contains(&worker.id) => continue,
                // It may never forward a packet, so its row says why and the others go on.
                (Err(error), Some(worker)) if worker.was_added && error.code() == Code::State => {}
                (Err(error), Some(worker)) => {
                    let message = format!("for worker {}: {error}", printable(&worker.name));
                    return Err(Error::new(error.code(), message));
                }
            }
            run.install(missing, opened);
        }
        Ok(())
    }
}

//! Makes the events and the hooks match the runs.
//!
//! Each step looks at the state, lets go of it for the system calls, and then looks again. So any
//! thread may take these steps at any time, and the last to look leaves all in order.

use super::Controller;
use super::callback::Turn;
use super::state::State;
use crate::counters::reserve_descriptors;
use crate::error::Error;
use crate::run::{Events, MissingEvents};

impl Controller {
    /// Carries out a change to the runs. `ended` are the events of those that have stopped.
    pub(super) fn reconcile(&self, turn: &mut Turn, mut ended: Vec<Events>) {
        ended.extend(self.state().share_out_counters());
        // The hooks let go before the counting ends, and that before another run's begins.
        self.configure_hooks_or_give_up();
        drop(ended);
        let missing = self.missing_events(None);
        if !missing.is_empty() {
            self.open_events(&missing);
            self.configure_hooks_or_give_up();
        }
        let is_measuring = self.state().is_measuring();
        let _ = turn.tell_host(is_measuring);
        turn.tell_of_change();
    }

    /// A failure is shown with the row.
    pub(super) fn open_events(&self, all: &[MissingEvents]) {
        for missing in all {
            let needed = missing.descriptors();
            let opened = reserve_descriptors(needed).and_then(|()| missing.open(needed));
            self.install(missing, opened);
        }
    }

    pub(super) fn missing_events(&self, worker: Option<u64>) -> Vec<MissingEvents> {
        (self
            .state()
            .running()
            .flat_map(|run| run.missing_events(worker)))
        .collect()
    }

    pub(super) fn install(&self, missing: &MissingEvents, opened: Result<Events, Error>) {
        let mut state = self.state();
        let unwanted = match state.running().find(|run| run.id == missing.run) {
            Some(run) => run.install(missing, opened),
            None => opened.ok(),
        };
        drop(state);
        drop(unwanted);
    }

    /// Gives one worker, or each, the table that the runs need. After a failure it keeps its last.
    pub(super) fn configure_hooks(&self, worker: Option<u64>) -> Result<(), Error> {
        let workers = worker.map_or_else(|| self.worker_ids(), |id| vec![id]);
        workers
            .into_iter()
            .try_for_each(|id| self.configure_hook(id))
    }

    /// A worker's last table may belong to a run that has stopped, so it cannot keep that.
    fn configure_hooks_or_give_up(&self) {
        for id in self.worker_ids() {
            if let Err(error) = self.configure_hook(id) {
                let State { workers, runs, .. } = &mut *self.state();
                if let Some(worker) = workers.iter_mut().find(|worker| worker.info.id == id) {
                    worker.give_up(runs.values_mut(), &error);
                }
            }
        }
    }

    pub(super) fn worker_ids(&self) -> Vec<u64> {
        self.state()
            .workers
            .iter()
            .map(|worker| worker.info.id)
            .collect()
    }

    fn configure_hook(&self, id: u64) -> Result<(), Error> {
        // Declared before the guard, so that one that is not used is unmapped after the unlock.
        let mut mapped = None;
        loop {
            let mut guard = self.state();
            let state = &mut *guard;
            let Some(worker) = state.workers.iter_mut().find(|worker| worker.info.id == id) else {
                return Ok(());
            };
            let Some(plan) = worker.plan(state.runs.values(), state.capacity) else {
                return Ok(());
            };
            if plan.is_idle() {
                worker.rest();
                return Ok(());
            }
            if let Some(mapped) = mapped.take_if(|mapped| plan.is_served_by(mapped)) {
                worker.configure(mapped, state.runs.values_mut(), &state.names);
                return Ok(());
            }
            drop(guard);
            mapped = Some(plan.map()?);
        }
    }
}

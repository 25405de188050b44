//! Ends the runs whose time is up, frees what the workers have let go of, and tries again for
//! tables that could not be mapped.
//!
//! A worker only drops its references. Closing and unmapping are left to a thread of ours, which
//! lives only while there is such work to wait for.

use std::sync::Arc;
use std::time::Duration;

use super::Controller;
use crate::error::Error;
use crate::memory::Reservation;
use crate::run::Run;
use crate::sys::thread::lock;

/// A busy worker lets go within a dispatch. One that sleeps is looked at less and less often.
const FIRST_WAIT: Duration = Duration::from_micros(200);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

impl Controller {
    /// Frees what the workers have let go of, and sums up the tables that they have finished.
    pub fn tidy(&self) {
        let mut state = self.state();
        let free = Vec::from_iter(
            state
                .workers
                .iter_mut()
                .flat_map(|worker| worker.control.reclaim()),
        );
        drop(state);
        drop(free);
        let finished = Vec::from_iter(self.state().runs.values().flat_map(Run::finished_tables));
        let names = self.node_names();
        for mut tables in finished {
            // Without the memory for their sum, the tables stay as they are.
            let memory = Reservation::default();
            if memory.take(tables.size(&names)).is_ok() {
                tables.sum_up(&names);
                (self.state().runs.values_mut()).for_each(|run| run.take_sum(&tables));
            }
        }
    }

    /// Stops each run whose `for` has passed.
    pub fn stop_if_due(&self) {
        let is_due = |run: &Run| run.time_left() == Some(Duration::ZERO);
        if self.state().runs.values().any(is_due) {
            let mut turn = lock(&self.turn);
            let mut state = self.state();
            let ended = (state.runs.values_mut().filter(|run| is_due(run))).flat_map(Run::end);
            let ended = ended.collect();
            state.drop_idle_claim();
            drop(state);
            self.reconcile(&mut turn, ended);
        }
    }

    /// Whether every worker has let go of the runs that have ended.
    pub fn is_tidy(&self) -> bool {
        !self.state().has_chores()
    }

    /// Ends the housekeeping thread, whatever it waits for.
    pub fn rest(&self) {
        let mut state = self.state();
        state.is_resting = true;
        state
            .housekeeper
            .iter()
            .for_each(std::thread::Thread::unpark);
    }

    /// Sees to it that the housekeeping thread looks again, if there is anything to wait for.
    pub(super) fn wake_housekeeper(self: &Arc<Self>) -> Result<(), Error> {
        let mut state = self.state();
        state.is_resting = false;
        if let Some(housekeeper) = &state.housekeeper {
            housekeeper.unpark();
            return Ok(());
        }
        let has_work =
            state.has_chores() || state.runs.values().any(|run| run.time_left().is_some());
        drop(state);
        if !has_work {
            return Ok(());
        }
        let controller = self.clone();
        (self.services).spawn("perfmon-house", move || controller.keep_house())
    }

    fn keep_house(&self) {
        let me = std::thread::current();
        // One that was started a moment earlier may not have got this far yet.
        if self.state().housekeeper.get_or_insert(me.clone()).id() != me.id() {
            return;
        }
        let mut wait = FIRST_WAIT;
        loop {
            self.stop_if_due();
            self.tidy();
            if self.state().lacks_a_table() {
                self.reconcile(&mut lock(&self.turn), Vec::new());
            }
            let mut state = self.state();
            let is_waiting = state.has_chores();
            let deadlines = state.runs.values().filter_map(Run::time_left);
            let next = deadlines.chain(is_waiting.then_some(wait)).min();
            let Some(next) = next.filter(|_| !state.is_closed && !state.is_resting) else {
                state.housekeeper = None;
                return;
            };
            drop(state);
            let parked = std::time::Instant::now();
            std::thread::park_timeout(next);
            let was_woken = parked.elapsed() < next;
            wait = if was_woken {
                FIRST_WAIT
            } else {
                (2 * wait).min(LONGEST_WAIT)
            };
        }
    }
}

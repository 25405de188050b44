//! The commands that change what runs. They take turns, and none waits for a worker.

use std::sync::{Arc, MutexGuard};

use super::Controller;
use super::callback::{Callback, Turn, refuse_within_callback};
use super::state::{Caller, Owner, Role};
use crate::error::{Code, Error};
use crate::run::{Events, Run};
use crate::sys::thread::lock;

impl Controller {
    /// The turn, and whose run the caller may change with it.
    pub(super) fn take_turn(
        &self,
        caller: &Caller,
    ) -> Result<(MutexGuard<'_, Turn>, Owner), Error> {
        let (turn, state) = (lock(&self.turn), self.state());
        let owner = state.owner_for(caller)?;
        let is_locked =
            owner == Owner::Host && state.borrower().is_some_and(|c| c.role == Role::Borrower);
        match state.loan().filter(|_| is_locked) {
            Some(loan) => Err(Error::new(Code::Busy, loan)),
            None => Ok((turn, owner)),
        }
    }

    /// Ends a command that has changed the runs. `ended` are the events of those that stopped.
    pub(super) fn finish(self: &Arc<Self>, turn: &mut Turn, ended: Vec<Events>) {
        self.state().drop_idle_claim();
        self.reconcile(turn, ended);
        // Without that thread, the next command tidies up.
        let _ = self.wake_housekeeper();
    }

    pub fn stop(self: &Arc<Self>, caller: &Caller) -> Result<(), Error> {
        let (mut turn, owner) = self.take_turn(caller)?;
        let mut state = self.state();
        let Some(run) = state.runs.get_mut(&owner).filter(|run| run.is_running()) else {
            return Err(state.absent("not running"));
        };
        let ended = run.end();
        drop(state);
        self.finish(&mut turn, ended);
        Ok(())
    }

    pub fn clear(self: &Arc<Self>, caller: &Caller) -> Result<(), Error> {
        let (mut turn, owner) = self.take_turn(caller)?;
        let zero_counts = self.state().runs.get_mut(&owner).map(Run::clear);
        zero_counts.into_iter().for_each(|zero| zero());
        self.finish(&mut turn, Vec::new());
        let state = self.state();
        match state.runs.get(&owner).and_then(Run::table_problem) {
            Some(problem) => Err(Error::new(
                Code::Limit,
                format!("cleared, but not counting yet: {problem}"),
            )),
            None => Ok(()),
        }
    }

    /// Drops the caller's run. The answer says if a client still has the counters.
    pub fn reset(self: &Arc<Self>, caller: &Caller) -> Result<String, Error> {
        let (mut turn, owner) = self.take_turn(caller)?;
        let mut run = self.state().runs.remove(&owner);
        self.finish(&mut turn, run.iter_mut().flat_map(Run::end).collect());
        let loan = self.state().loan().filter(|_| owner == Owner::Host);
        Ok(loan.map_or(String::new(), |loan| loan + "\n"))
    }

    /// Drops every run, and ends every loan, whatever its client is doing.
    pub fn reset_all(self: &Arc<Self>) {
        let mut turn = lock(&self.turn);
        let mut state = self.state();
        let (mut runs, _clients) = (
            std::mem::take(&mut state.runs),
            std::mem::take(&mut state.clients),
        );
        state.claim = None;
        state.users.clear();
        state.worth_keeping.clear();
        drop(state);
        self.finish(&mut turn, runs.values_mut().flat_map(Run::end).collect());
    }

    pub fn set_callback(&self, callback: Callback) -> Result<(), Error> {
        refuse_within_callback()?;
        let mut turn = lock(&self.turn);
        if self.state().is_measuring() {
            let message = "please stop first: the callback must see each run start";
            return Err(Error::new(Code::State, message));
        }
        turn.callback = Some(callback);
        Ok(())
    }

    pub fn set_change_callback(&self, callback: Box<dyn FnMut() + Send>) -> Result<(), Error> {
        refuse_within_callback()?;
        lock(&self.turn).on_change = Some(callback);
        Ok(())
    }

    /// Ends every run and every thread's work, and refuses all further commands.
    pub fn shut_down(self: &Arc<Self>) {
        self.state().is_closed = true;
        self.reset_all();
        *lock(&self.turn) = Turn::default();
        self.tidy();
    }
}

//! Connections that have runs of their own, and what each caller sees.

use std::sync::Arc;

use super::Controller;
use super::state::{Caller, Client, Owner, Role, RunSummary};
use crate::counters::PmuHold;
use crate::error::Error;
use crate::run::{Run, View};
use crate::sys::thread::lock;

impl Controller {
    /// From now on the caller's commands act on a run of its own.
    pub fn add_client(self: &Arc<Self>, caller: &Caller, role: Role) -> Result<(), Error> {
        let mut turn = lock(&self.turn);
        let mut hold = PmuHold::default();
        if role == Role::Borrower && self.is_using_the_core() {
            hold.take();
        }
        let mut state = self.state();
        state.owner_for(caller)?;
        if role == Role::Borrower {
            state.claim_for(Owner::Client(caller.id))?;
        }
        let client = state.clients.entry(caller.id).or_insert_with(|| Client {
            name: caller.name(),
            role,
            hold: PmuHold::default(),
        });
        client.role = role;
        client.hold.take_over(&mut hold);
        drop(state);
        self.finish(&mut turn, Vec::new());
        Ok(())
    }

    /// Drops a client's run, and gives back the counters if it has them.
    pub fn remove_client(self: &Arc<Self>, id: u64) {
        let (mut turn, owner) = (lock(&self.turn), Owner::Client(id));
        let mut state = self.state();
        let (mut run, _client) = (state.runs.remove(&owner), state.clients.remove(&id));
        let wanted = Vec::from_iter(state.users.keys().map(|&(kind, _)| kind));
        let left = wanted
            .into_iter()
            .map(|kind| state.remove_user(kind, owner));
        let (ended, _shared): (Vec<_>, Vec<_>) = left.unzip();
        drop(state);
        let mut ended = Vec::from_iter(ended.into_iter().flatten());
        ended.extend(run.iter_mut().flat_map(Run::end));
        self.finish(&mut turn, ended);
    }

    /// Whether it still has a run of its own, which `reset force` ends.
    pub fn has_client(&self, id: u64) -> bool {
        self.state().clients.contains_key(&id)
    }

    /// The caller's run, ready to be read without a lock.
    pub fn view(&self, caller: &Caller) -> Result<View, Error> {
        let state = self.state();
        let run = state.runs.get(&state.owner_for(caller)?);
        let run = run.ok_or_else(|| state.absent("no bundle selected"))?;
        let mut view = run.view(&state.names);
        if run.waits_for_counters() {
            let loan = state
                .loan()
                .unwrap_or("another run has the counters".into());
            view.notes.push(format!(
                "Only calls and packets are counted just now, since {loan}."
            ));
        }
        Ok(view)
    }

    /// The caller's run first, then the others that are running; and who has borrowed the counters.
    pub fn summaries(&self, caller: &Caller) -> (Vec<RunSummary>, Option<String>) {
        let state = self.state();
        let own = state.owner_for(caller).ok();
        let mut runs: Vec<_> = state.runs.iter().collect();
        runs.retain(|&(&owner, run)| {
            Some(owner) == own || run.is_running() && !matches!(owner, Owner::Shared(_))
        });
        runs.sort_by_key(|&(&owner, _)| Some(owner) != own);
        let summaries = runs.into_iter().map(|(_, run)| RunSummary {
            source: run.source.clone(),
            started_by: run.started_by.clone(),
            is_running: run.is_running(),
            waits_for_counters: run.waits_for_counters(),
        });
        (summaries.collect(), state.loan())
    }
}

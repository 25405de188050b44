//! Runs that the host and its clients share. Each stays on while any of them wants it.

use std::any::TypeId;
use std::sync::Arc;

use super::Controller;
use super::state::{Caller, Owner, Role, State};
use crate::error::Error;
use crate::run::{Events, Run, Source, View, downcast};
use crate::sys::thread::lock;
use crate::text::some_of;

impl Controller {
    /// Has the caller want the one run of an `S`, and returns its source and whether that `fits`.
    /// One that is on already and does not is replaced, unless the caller is a client and others want it.
    ///
    /// For a monitor, `make` gets the run before, to go on from. An observer's run leaves that as it is.
    pub fn share<S: Source>(
        self: &Arc<Self>,
        caller: &Caller,
        fits: impl FnOnce(&S) -> bool,
        make: impl FnOnce(Option<(Arc<S>, View)>) -> Result<Arc<S>, Error>,
    ) -> Result<(Arc<S>, bool), Error> {
        let (mut turn, state, kind) = (lock(&self.turn), self.state(), TypeId::of::<S>());
        let user = state.owner_for(caller)?;
        let may_replace = user == Owner::Host || state.users(kind).all(|(other, _)| other == user);
        let running = state
            .runs
            .get(&Owner::Shared(kind))
            .filter(|run| run.is_running());
        let running = running.and_then(|run| downcast::<S>(&run.source));
        let is_monitor = state.role_of(user) == Some(Role::Monitor);
        let is_lasting = is_monitor || user == Owner::Host;
        let ended = state.runs.get(&Owner::Ended(kind));
        // While an observer's run stands in front of the one that is kept, a monitor waits for that.
        let must_go_on = is_monitor && ended.is_some();
        let earlier = ended
            .or(state.runs.get(&Owner::Shared(kind)))
            .filter(|_| is_monitor);
        let earlier = earlier.and_then(|run| state.source_and_view(run));
        drop(state);
        let is_fitting = running.as_deref().is_some_and(fits) && !must_go_on;
        let (source, is_fitting) = match running {
            Some(running) if is_fitting || !may_replace => (running, is_fitting),
            _ => {
                let source = make(earlier)?;
                let run = Run::new(source.clone(), String::new(), None);
                let launched = self.launch(&mut turn, Owner::Shared(kind), run);
                self.finish(&mut turn, Vec::new());
                launched?;
                (source, true)
            }
        };
        let name = match user {
            Owner::Host => "the host".into(),
            _ => caller.name(),
        };
        let mut state = self.state();
        state.users.insert((kind, user), name);
        let mut replaced = None;
        if is_lasting && (is_fitting || !must_go_on) {
            state.worth_keeping.insert(kind);
            replaced = state.runs.remove(&Owner::Ended(kind));
        }
        drop((state, replaced));
        Ok((source, is_fitting))
    }

    /// The caller no longer wants the run of an `S`. Returns false if that was not on.
    pub fn unshare<S: Source>(self: &Arc<Self>, caller: &Caller) -> Result<bool, Error> {
        let (mut turn, mut state, kind) = (lock(&self.turn), self.state(), TypeId::of::<S>());
        let user = state.owner_for(caller)?;
        let was_on = state.users(kind).next().is_some();
        let (ended, _dropped) = state.remove_user(kind, user);
        drop(state);
        self.finish(&mut turn, ended);
        Ok(was_on)
    }

    /// The run of an `S`, if it is on or has been kept.
    pub fn shared_view<S: Source>(&self) -> Option<(Arc<S>, View)> {
        let (state, kind) = (self.state(), TypeId::of::<S>());
        let run = state.runs.get(&Owner::Shared(kind));
        let run = run.or(state.runs.get(&Owner::Ended(kind)))?;
        state.source_and_view(run)
    }

    /// The source of each shared run that is on, and who wants it.
    pub fn shared_runs(&self) -> Vec<(Arc<dyn Source>, String)> {
        let state = self.state();
        let running = state.runs.iter().filter(|(_, run)| run.is_running());
        Vec::from_iter(running.filter_map(|(owner, run)| match owner {
            Owner::Shared(kind) => {
                let names = state.users(*kind).map(|(_, name)| name);
                Some((run.source.clone(), some_of(names)))
            }
            Owner::Host | Owner::Client(_) | Owner::Ended(_) => None,
        }))
    }
}

impl State {
    fn source_and_view<S: Source>(&self, run: &Run) -> Option<(Arc<S>, View)> {
        Some((downcast(&run.source)?, run.view(&self.names)))
    }

    fn users(&self, kind: TypeId) -> impl Iterator<Item = (Owner, &String)> {
        let users = self.users.iter().filter(move |((own, _), _)| *own == kind);
        users.map(|(&(_, user), name)| (user, name))
    }

    /// Ends the run if nobody else wants it.
    /// The results are for the caller to drop without the lock.
    pub(super) fn remove_user(&mut self, kind: TypeId, user: Owner) -> (Vec<Events>, Option<Run>) {
        if self.users.remove(&(kind, user)).is_none() || self.users(kind).next().is_some() {
            return (Vec::new(), None);
        }
        let Some(mut run) = self.runs.remove(&Owner::Shared(kind)) else {
            return (Vec::new(), None);
        };
        let ended = run.end();
        match self.worth_keeping.remove(&kind) {
            true => (ended, self.runs.insert(Owner::Ended(kind), run)),
            false => (ended, Some(run)),
        }
    }
}

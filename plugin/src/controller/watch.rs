//! `perfmon watch`. There is one watch, which stays on while the host or any client wants it.

use std::sync::Arc;

use super::Controller;
use super::callback::Turn;
use super::state::{Caller, Owner, State};
use crate::bundle::{Bundle, Column, Kind};
use crate::error::{Code, Error};
use crate::memory::Reservation;
use crate::run::{Counters, Draft, Run, Selection, Start, Subject, Watch};
use crate::snapshot::stalls::{Stalls, USUAL_THRESHOLD};
use crate::sys::thread::lock;
use crate::text::{printable, some_of};

impl Controller {
    /// A client replaces a watch that has another threshold only if nobody else wants that.
    pub fn watch(self: &Arc<Self>, caller: &Caller, over: Option<u32>) -> Result<String, Error> {
        let mut turn = lock(&self.turn);
        let (owner, old, may_replace) = {
            let state = self.state();
            let owner = state.owner_for(caller)?;
            let may_replace = owner == Owner::Host || state.watchers.keys().all(|it| *it == owner);
            (owner, state.watch().cloned(), may_replace)
        };
        let is_kept = |old: &Arc<Watch>| !may_replace || over.is_none_or(|it| it == old.over);
        let mut answer = String::new();
        if let Some(old) = old.as_ref().filter(|old| is_kept(old)) {
            if over.is_some_and(|over| over != old.over) {
                answer = format!("a watch for stalls over {} µs is on already\n", old.over);
            }
        } else {
            let started = self.start_watch(&mut turn, over.unwrap_or(USUAL_THRESHOLD));
            self.finish(&mut turn, Vec::new());
            started.map_err(|it| {
                it.clone()
                    .reworded(format!("cannot watch for stalls: {it}"))
            })?;
            old.inspect(|old| old.stop());
        }
        let name = if owner == Owner::Host {
            "the host"
        } else {
            &caller.name
        };
        self.state().watchers.insert(owner, name.into());
        Ok(answer)
    }

    /// A watch is a run, so that workers join and leave it as they do any other.
    fn start_watch(self: &Arc<Self>, turn: &mut Turn, over: u32) -> Result<(), Error> {
        let calls = [Column::new("calls", "Calls", "calls")];
        let bundle = Bundle::default().name("stalls").types([Kind::Node]);
        let (bundle, start) = (
            Arc::new(bundle.columns(calls)),
            Start::of(Subject::Bundle("stalls".into())),
        );
        let (library, machine) = (self.library(), self.machine());
        let workers = self.state().workers.len();
        Reservation::default().check_resident(Watch::bytes(workers))?;
        let mut setup = Draft::new(&bundle, &start, &machine, &library.built_in)?.prove(workers)?;
        let (controller, watch) = (self.clone(), Arc::new(Watch::new(over)));
        setup.watch = Some(watch.clone());
        let own = watch.clone();
        let work = move || own.run(|| controller.state().names.list.clone());
        self.services.spawn("perfmon-watch", work)?;
        (self.launch(turn, Owner::Watch, Run::new(setup, String::new())))
            .inspect_err(|_| watch.stop())
    }

    /// The answer says who still wants it.
    pub fn unwatch(self: &Arc<Self>, caller: &Caller) -> Result<String, Error> {
        let (mut turn, mut state) = (lock(&self.turn), self.state());
        let owner = state.owner_for(caller)?;
        if state.watch().is_none() {
            return Err(Error::new(Code::State, "no watch is on"));
        }
        let (ended, _dropped) = state.unwatch(owner);
        let answer = state.describe_watch().unwrap_or_default();
        drop(state);
        self.finish(&mut turn, ended);
        Ok(answer)
    }

    pub fn stalls(&self, selection: Selection, memory: &Reservation) -> Result<Stalls, Error> {
        let state = self.state();
        let run = state.runs.get(&Owner::Watch);
        let Some((run, watch)) = run.and_then(|run| Some((run, run.setup.watch.clone()?))) else {
            let message = "no watch is on: `perfmon watch stalls` starts one";
            return Err(Error::new(Code::State, message));
        };
        let (id, is_on, seconds, problems) =
            (run.id, run.is_running(), run.seconds(), run.problems());
        drop(state);
        let mut stalls = watch.read(selection, || self.state().names.list.clone(), memory)?;
        (stalls.watch, stalls.is_on, stalls.seconds) = (id, is_on, seconds);
        let unwatched =
            (!problems.is_empty()).then(|| format!("Not watched: {}.", some_of(problems)));
        stalls.notes.extend(unwatched);
        Ok(stalls)
    }

    /// A line on the watch, if it is on.
    pub fn describe_watch(&self) -> Option<String> {
        self.state().describe_watch()
    }
}

impl State {
    fn watch(&self) -> Option<&Arc<Watch>> {
        let run = self.runs.get(&Owner::Watch).filter(|run| run.is_running());
        run?.setup.watch.as_ref()
    }

    fn describe_watch(&self) -> Option<String> {
        let (over, watchers) = (self.watch()?.over, some_of(self.watchers.values()));
        Some(
            printable(&format!(
                "watch: on for stalls over {over} µs, for {watchers}"
            ))
            .into_owned()
                + "\n",
        )
    }

    /// Ends the watch if nobody else wants it. The host can still read one that it has ended
    /// itself. The results are for the caller to drop without the lock.
    pub(super) fn unwatch(&mut self, owner: Owner) -> (Vec<Counters>, Option<Run>) {
        if self.watchers.remove(&owner).is_none() || !self.watchers.is_empty() {
            return (Vec::new(), None);
        }
        let ended = self.runs.get_mut(&Owner::Watch).map(Run::end);
        let dropped = (owner != Owner::Host).then(|| self.runs.remove(&Owner::Watch));
        (ended.unwrap_or_default(), dropped.flatten())
    }
}

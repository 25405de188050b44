//! `perfmon start`: plans, tries and opens all that a run needs before any worker hears of it.

use std::sync::Arc;

use super::Controller;
use super::callback::Turn;
use super::host::capacity_for;
use super::state::{Caller, Owner, Role};
use crate::bundle::Kind;
use crate::catalog::leaves_out_guests;
use crate::counters::{PmuHold, reserve_descriptors};
use crate::error::{Code, Error};
use crate::memory::Reservation;
use crate::report::describe::Describer;
use crate::run::{Draft, Opening, Run, Setup, Start, Subject};
use crate::sys::memory::POPULATED_BYTES;
use crate::text::printable;

/// The most of a worker's table that a start makes resident.
fn touched_bytes(setup: &Setup, nodes: usize) -> usize {
    let groups = setup.cores.iter().map(|core| core.proven.plan.groups.len());
    let has_histogram = setup.cores.iter().any(|core| core.needs_histogram);
    let own = if has_histogram { 8192 } else { 1024 };
    (nodes * (own + 2048 * groups.max().unwrap_or(0))).min(POPULATED_BYTES)
}

impl Controller {
    /// Starts a run in place of the caller's stopped one, and says what it will lack.
    /// A failure leaves the runs as they were.
    pub fn start(self: &Arc<Self>, caller: &Caller, start: &Start) -> Result<String, Error> {
        let (mut turn, owner) = self.take_turn(caller)?;
        if let Some(run) = self.state().runs.get(&owner).filter(|run| run.is_running()) {
            let (bundle, who) = (&run.setup.bundle.name, &run.started_by);
            let message = format!("please stop first: {bundle} is running, started by {who}");
            return Err(Error::new(Code::State, printable(&message)));
        }
        let library = self.library();
        let memory = Reservation::advising("start a smaller bundle");
        let bundle = match &start.subject {
            Subject::Bundle(name) => library.find(name, &self.machine(), &memory)?,
            Subject::Events(list)
                if start.kind == Some(Kind::System) && leaves_out_guests(list) =>
            {
                let message =
                    "`type system` always counts KVM guests too: leave out the modifier 'H'";
                return Err(Error::new(Code::Unsupported, message));
            }
            Subject::Events(list) => library.events(list, &self.machine(), &memory)?,
            Subject::Profile(event, _) => {
                let bundle = library.events(event, &self.machine(), &memory)?;
                Arc::unwrap_or_clone(bundle).name("profile").into()
            }
        };
        let machine = self.machine_for(start.kind.unwrap_or(bundle.types[0]));
        let mut hold = PmuHold::default();
        let started = Draft::new(&bundle, start, &machine, &library.built_in).and_then(|draft| {
            self.make_way(&mut turn, owner, &draft, &mut hold)?;
            let workers = self.state().workers.len();
            let setup = draft.prove(workers)?;
            let nodes = capacity_for(self.state().names.list.len());
            memory.check_resident(workers * touched_bytes(&setup, nodes))?;
            let gaps = setup.gaps();
            self.launch(&mut turn, owner, Run::new(setup, caller.name.clone()))?;
            Ok(gaps)
        });
        if let Some(client) = self.state().clients.get_mut(&caller.id) {
            client.hold.take_over(&mut hold);
        }
        self.finish(&mut turn, Vec::new());
        started.map_err(|error| {
            let mut message = format!("cannot start {}: {error}", printable(&bundle.name));
            if matches!(error.code(), Code::Unsupported | Code::Permission) && !start.is_profile() {
                let runnable = Describer::new(&library, &machine).runnable();
                message = format!("{message}\n{runnable}");
            }
            error.reworded(message)
        })
    }

    /// Takes the counters from the runs that must give way to this one.
    fn make_way(
        &self,
        turn: &mut Turn,
        owner: Owner,
        draft: &Draft,
        hold: &mut PmuHold,
    ) -> Result<(), Error> {
        let gives_way = self.state().role_of(owner) == Some(Role::Monitor);
        let claims = draft.is_exclusive() && !gives_way;
        if claims {
            self.state().claim_for(owner)?;
        }
        if draft.needs_the_core() || claims && self.is_using_the_core() {
            hold.take();
        }
        self.reconcile(turn, Vec::new());
        Ok(())
    }

    pub(super) fn is_using_the_core(&self) -> bool {
        let uses_it = |run: &Run| {
            let mut events = run
                .setup
                .cores
                .iter()
                .flat_map(|core| &core.proven.plan.events);
            run.is_running() && events.any(|event| event.pmu.is_core())
        };
        self.state().runs.values().any(uses_it)
    }

    /// Opens every counter, and only then lets the run be seen and tells the workers.
    pub(super) fn launch(
        self: &Arc<Self>,
        turn: &mut Turn,
        owner: Owner,
        mut run: Run,
    ) -> Result<(), Error> {
        turn.tell_host(true)?;
        let state = self.state();
        let workers: Vec<_> = state
            .workers
            .iter()
            .map(|worker| worker.info.clone())
            .collect();
        let may_count = state.may_count(owner, &run.setup);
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
        let openings = run.openings(None);
        let needed = openings.iter().map(Opening::descriptors).sum();
        reserve_descriptors(needed)?;
        for opening in &openings {
            let opened = opening.open(needed);
            match (&opened, opening.worker()) {
                (Ok(_), _) => {}
                (Err(error), None) => return Err(error.clone()),
                // The bundle has nothing for this kind of core, but may have for other workers'.
                (Err(error), _) if error.code() == Code::Unsupported && run.setup.is_hybrid => {}
                // It has detached meanwhile.
                (_, Some(worker))
                    if self.state().workers.iter().all(|w| w.info.id != worker.id) =>
                {
                    continue;
                }
                (Err(error), Some(worker)) => {
                    let message = format!("for worker {}: {error}", printable(&worker.name));
                    return Err(Error::new(error.code(), message));
                }
            }
            run.install(opening, opened);
        }
        Ok(())
    }
}

//! A run's open counters, on one worker or on the whole system.

use std::sync::{Arc, Mutex};

use super::preemption::Preemption;
use super::samples::SampleStore;
use super::setup::Setup;
use super::system::SystemRow;
use crate::bundle::Kind;
use crate::counters::{Failure, SampledEvent, Totals};
use crate::error::{Code, Error};
use crate::probe::{Rotation, SampleLog, StallLog};
use crate::sys::perf::Target;
use crate::sys::thread::lock;
use crate::workers::WorkerInfo;

/// What the kernel counts for one thread. Reading it takes system calls, so it has its own lock.
pub(super) type ThreadTotals = Arc<Mutex<Totals>>;

/// Dropping them ends the counting, which takes system calls. What they have counted stays.
pub(crate) enum Counters {
    /// The groups that a worker's hook reads. They are closed once it has let go of them too.
    Hook(Arc<Rotation>),
    Thread(ThreadTotals),
    System(Arc<[SystemRow]>),
    Preemption(Preemption),
    /// A profile's event. It is closed once the worker has let go of it too.
    Samples(SampleStore, Arc<SampleLog>),
    /// A watch's queue. The watch's own thread closes the events that go with it.
    Stalls(Arc<StallLog>),
}

impl Drop for Counters {
    fn drop(&mut self) {
        match self {
            Self::Hook(rotation) => rotation.halt(),
            Self::Thread(totals) => lock(totals).close(),
            Self::System(rows) => rows.iter().for_each(SystemRow::close),
            Self::Preemption(preemption) => preemption.close(),
            Self::Samples(store, log) => store.close(log),
            Self::Stalls(log) => log.close(),
        }
    }
}

/// Whether a row has its counters.
pub(super) enum Supply {
    /// It needs none, may not have them now, or could not open them.
    Off,
    Wanted,
    Open(Counters),
}

impl Supply {
    pub fn is_wanted(&self) -> bool {
        matches!(self, Self::Wanted)
    }

    /// Returns the counters that it had.
    pub fn want(&mut self, is_wanted: bool) -> Option<Counters> {
        match std::mem::replace(self, if is_wanted { Self::Wanted } else { Self::Off }) {
            Self::Open(counters) => Some(counters),
            _ => None,
        }
    }
}

/// Counters to be opened, with all that this takes, so that no lock need be held meanwhile.
pub(crate) struct Opening {
    /// The run's id.
    pub run: u64,
    setup: Arc<Setup>,
    place: Place,
}

enum Place {
    /// With its index among the setup's kinds of core, and where its samples go.
    Worker(WorkerInfo, usize, SampleStore),
    System(Arc<[SystemRow]>),
}

impl Opening {
    pub(super) fn on_worker(
        run: u64,
        setup: &Arc<Setup>,
        worker: WorkerInfo,
        core: usize,
        samples: SampleStore,
    ) -> Self {
        let (setup, place) = (setup.clone(), Place::Worker(worker, core, samples));
        Self { run, setup, place }
    }

    pub(super) fn on_system(run: u64, setup: &Arc<Setup>, rows: &Arc<[SystemRow]>) -> Self {
        let (setup, place) = (setup.clone(), Place::System(rows.clone()));
        Self { run, setup, place }
    }

    pub fn worker(&self) -> Option<&WorkerInfo> {
        match &self.place {
            Place::Worker(worker, ..) => Some(worker),
            Place::System(_) => None,
        }
    }

    pub fn descriptors(&self) -> usize {
        match &self.place {
            Place::Worker(_, core, _) => match &self.setup.watch {
                Some(watch) => watch.descriptors(),
                None => self.setup.cores[*core].proven.plan.descriptors(),
            },
            Place::System(rows) => rows.iter().map(|row| row.descriptors(&self.setup)).sum(),
        }
    }

    /// Opens and enables them. `needed` is the number of descriptors that the whole start takes.
    pub fn open(&self, needed: usize) -> Result<Counters, Error> {
        let opened = match &self.place {
            Place::Worker(worker, core, samples) if self.setup.core_of(worker.tid)? == *core => {
                if let Some(watch) = &self.setup.watch {
                    let log = watch.open(worker, needed, &self.setup.machine);
                    return log.map(Counters::Stalls);
                }
                if self.setup.is_profile {
                    return self.open_sampled(worker.tid, *core, samples, needed);
                }
                self.open_on_thread(worker.tid, *core)
            }
            Place::Worker(..) => {
                let message = "it has moved to another kind of core: start the bundle again";
                return Err(Error::new(Code::State, message));
            }
            Place::System(rows) => {
                let counters = Counters::System(rows.clone());
                (rows.iter().try_for_each(|row| row.open(&self.setup)))
                    .and_then(|()| rows.iter().try_for_each(SystemRow::enable))
                    .map(|()| counters)
            }
        };
        opened.map_err(|failure| failure.explain(needed, &self.setup.machine))
    }

    fn open_sampled(
        &self,
        tid: i32,
        core: usize,
        store: &SampleStore,
        needed: usize,
    ) -> Result<Counters, Error> {
        let (core, explain) = (&self.setup.cores[core], |failure: Failure| {
            failure.explain(needed, &self.setup.machine)
        });
        let (event, rate) = (&core.proven.plan.events[0], self.setup.profile_rate);
        let event = SampledEvent::open(&self.setup.encoder(core), event, rate, tid);
        let log = SampleLog::new(event.map_err(explain)?).map_err(|error| {
            Error::new(
                Code::Limit,
                format!("cannot map a worker's samples: {error}"),
            )
        });
        let log = Arc::new(log?);
        log.event.enable().map_err(explain)?;
        store.add(log.clone());
        Ok(Counters::Samples(store.clone(), log))
    }

    fn open_on_thread(&self, tid: i32, core: usize) -> Result<Counters, Failure> {
        let core = &self.setup.cores[core];
        let (plan, encoder) = (&core.proven.plan, self.setup.encoder(core));
        let groups = (core.proven.user_read.iter().enumerate()).map(|(group, &user_read)| {
            let leader = &plan.events[plan.groups[group][0]];
            let device = encoder.devices(leader).first().copied();
            encoder.open(
                plan.events_of(group),
                device,
                Target::Thread(tid),
                user_read,
            )
        });
        let groups = groups.collect::<Result<Vec<_>, _>>()?;
        if self.setup.kind == Kind::Node {
            return Ok(Counters::Hook(Rotation::start(groups)?.into()));
        }
        let mut totals = Totals::default();
        for (index, group) in groups.into_iter().enumerate() {
            totals.add(group, index, 0);
        }
        totals.enable().inspect_err(|_| totals.discard())?;
        Ok(Counters::Thread(Arc::new(totals.into())))
    }
}

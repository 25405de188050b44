//! A watch for stalls.
//!
//! Each worker queues its long dispatches and gaps, and the kernel records its faults and switches.
//! A thread of ours reads both, finds each stall's cause, and keeps the worst and the latest.

mod clocks;
mod mappings;
mod store;
mod timeline;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::modules::Modules;
use crate::counters::TracePlan;
use crate::error::{Code, Error};
use crate::machine::Machine;
use crate::memory::{self, Reservation, Size};
use crate::probe::{Needs, StallLog};
use crate::run::{Collector, Events, Source, View};
use crate::snapshot::stalls::{Cause, Stall, Stalls};
use crate::sys::thread::lock;
use crate::text::some_of;
use crate::workers::{NameList, Services, WorkerInfo};
use clocks::Clocks;
use mappings::Mappings;
use store::Store;
use worker::{Examination, WatchedWorker};

/// The time between two looks, and that while a queue or a ring fills quickly.
const PERIOD: Duration = Duration::from_millis(20);
const SHORT_PERIOD: Duration = Duration::from_millis(1);
const QUICK_FILL: f64 = 0.25;
/// The most that a copy of a stall takes, and of a sum.
const STALL_SIZE: Size = Size::new(2560, 10);
const SUM_SIZE: Size = Size::new(256, 1);
/// The most that a worker's queue and records take, and the stalls of each of the first four.
const WORKER_BYTES: usize = 2 << 20;
const STORE_BYTES: usize = 6 << 20;

/// Which stalls to list. The sums are always of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Selection {
    /// Only so many of the latest.
    pub last: Option<usize>,
    /// Only those with a higher number.
    pub after: u64,
}

pub(crate) struct Watch {
    /// The threshold, in microseconds.
    pub over: u32,
    machine: Arc<Machine>,
    names: Box<dyn Fn() -> NameList + Send + Sync>,
    plan: TracePlan,
    first: Clocks,
    is_on: AtomicBool,
    /// Apart from `kept`, so that a worker that attaches does not wait for a report.
    newcomers: Mutex<Vec<WatchedWorker>>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    workers: Vec<WatchedWorker>,
    /// Those that have left. Only the watch's thread closes their events, which can take long.
    finished: Vec<WatchedWorker>,
    store: Store,
    mappings: Mappings,
    modules: Modules,
}

impl Source for Watch {
    fn name(&self) -> &str {
        "watch"
    }

    fn describe(&self) -> String {
        format!("on for stalls over {} µs", self.over)
    }

    fn memory(&self, workers: usize, _nodes: usize) -> usize {
        workers * WORKER_BYTES + workers.min(4) * STORE_BYTES
    }

    fn collector(self: Arc<Self>, _core: usize) -> Option<Arc<dyn Collector>> {
        Some(Arc::new(Tracing(self)))
    }

    fn reads_counts(&self) -> bool {
        false
    }

    /// Tells its thread to end.
    fn stop(&self) {
        self.is_on.store(false, Relaxed);
    }
}

/// Hands a worker to the watch's thread, whose store keeps all that comes of it.
struct Tracing(Arc<Watch>);

impl Collector for Tracing {
    fn descriptors(&self) -> Option<usize> {
        Some(self.0.plan.descriptors())
    }

    fn open(self: Arc<Self>, worker: &WorkerInfo, needed: usize) -> Result<Events, Error> {
        let Self(watch) = &*self;
        let threshold = f64::from(watch.over) * crate::clock::ticks_per_second() / 1e6;
        let log = memory::leaving_some(|| StallLog::new(threshold as u64)).map_err(|error| {
            let remedy = "free some memory, or raise `ulimit -v` or `ulimit -l`";
            Error::new(
                Code::Limit,
                format!("cannot map its queue: {error}; {remedy}"),
            )
        })?;
        let trace = watch.plan.open(worker.tid);
        let trace = trace.map_err(|failure| failure.explain(needed, &watch.machine))?;
        let (log, mut newcomers) = (Arc::new(log), lock(&watch.newcomers));
        // Otherwise its thread has ended, and would never close these.
        if watch.is_on.load(Relaxed) {
            newcomers.push(WatchedWorker::new(worker.clone(), log.clone(), trace));
        }
        let needs = Needs {
            stalls: Some(log.clone()),
            ..Needs::default()
        };
        Ok(Events::new(needs, move || log.close()))
    }
}

impl Watch {
    /// Starts its thread. `names` gives the nodes that are registered at any moment.
    pub fn start(
        over: u32,
        machine: Arc<Machine>,
        services: &Services,
        names: impl Fn() -> NameList + Send + Sync + 'static,
    ) -> Result<Arc<Self>, Error> {
        let watch = Arc::new(Self {
            over,
            machine,
            names: Box::new(names),
            plan: TracePlan::find(),
            first: Clocks::now(),
            is_on: AtomicBool::new(true),
            newcomers: Mutex::default(),
            kept: Mutex::default(),
        });
        let own = watch.clone();
        services.spawn("perfmon-watch", move || own.run())?;
        Ok(watch)
    }

    fn run(&self) {
        loop {
            let is_on = self.is_on.load(Relaxed);
            let mut kept = lock(&self.kept);
            let fill = self.collect(&mut kept, !is_on);
            let mut finished = std::mem::take(&mut kept.finished);
            if !is_on {
                finished.append(&mut kept.workers);
            }
            drop(kept);
            drop(finished);
            match (is_on, fill < QUICK_FILL) {
                (false, _) => return,
                (_, true) => std::thread::sleep(PERIOD),
                (_, false) => std::thread::sleep(SHORT_PERIOD),
            }
        }
    }

    /// Returns how full the fullest queue or ring was.
    fn collect(&self, kept: &mut Kept, takes_all: bool) -> f64 {
        kept.workers.append(&mut lock(&self.newcomers));
        let has_left = |worker: &mut WatchedWorker| worker.log.is_closed();
        let mut left: Vec<_> = kept.workers.extract_if(.., has_left).collect();
        let all = kept.workers.iter_mut().chain(&mut left);
        let fill = all.map(WatchedWorker::drain).fold(0.0, f64::max);
        let mut with = Examination {
            clocks: self.first.later(),
            threshold: 1000 * u64::from(self.over),
            names: &(self.names)(),
            store: &mut kept.store,
            mappings: &mut kept.mappings,
            modules: &mut kept.modules,
            has_fresh_modules: false,
        };
        (kept.workers.iter_mut()).for_each(|worker| worker.examine(&mut with, takes_all));
        (left.iter_mut()).for_each(|worker| worker.examine(&mut with, true));
        kept.finished.append(&mut left);
        fill
    }

    /// All that it has seen up to this moment.
    pub fn read(
        &self,
        view: &View,
        selection: Selection,
        memory: &Reservation,
    ) -> Result<Stalls, Error> {
        let mut kept = lock(&self.kept);
        self.collect(&mut kept, true);
        memory.take(SUM_SIZE * kept.store.sums() + Size::block(1 << 19))?;
        let (mut answer, stalls) = kept.store.read();
        drop(kept);
        let listed = stalls.iter().zip(store::other_workers(&stalls));
        let listed: Vec<_> = listed
            .filter(|(stall, _)| stall.number > selection.after)
            .collect();
        let listed = &listed[selection
            .last
            .map_or(0, |last| listed.len().saturating_sub(last))..];
        memory.take(STALL_SIZE * listed.len())?;
        answer.stalls = Vec::from_iter(listed.iter().map(|&(stall, other_workers)| Stall {
            other_workers,
            ..Stall::clone(stall)
        }));
        (answer.format, answer.over) = (1, self.over);
        answer.hidden_causes = Vec::from_iter(Cause::ALL.into_iter().filter(|cause| match cause {
            Cause::Unexplained => false,
            Cause::Interrupt => !self.plan.sees_interrupts(),
            _ => self.plan.descriptors() == 0,
        }));
        answer.notes.extend(self.plan.note.clone());
        (answer.watch, answer.is_on) = (view.id, view.final_rate.is_none());
        answer.seconds = view.seconds;
        let problems = view
            .rows
            .iter()
            .filter_map(|row| Some((&row.past.name, row.problem.as_ref()?)));
        let problems =
            Vec::from_iter(problems.map(|(name, problem)| format!("{name} ({problem})")));
        if !problems.is_empty() {
            answer
                .notes
                .push(format!("Not watched: {}.", some_of(problems)));
        }
        Ok(answer)
    }
}

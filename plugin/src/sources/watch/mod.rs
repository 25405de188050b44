//! A watch for stalls.
//!
//! Each worker queues its long dispatches and gaps, and the kernel records its faults and switches.
//! A thread of ours reads both, finds each stall's cause, and keeps the worst and the latest.

mod clocks;
mod descriptors;
mod idleness;
mod losses;
mod mappings;
mod pause;
mod sleeps;
mod stacks;
mod standstill;
mod store;
mod timeline;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::drops::Drops;
use super::modules::Modules;
use crate::counters::{ThreadTrace, TracePlan, TracepointHold};
use crate::error::{Code, Error};
use crate::machine::Machine;
use crate::memory::{self, Reservation, Size};
use crate::probe::{Needs, StallLog};
use crate::run::{Collector, Events, Source, View};
use crate::snapshot::stalls::{Cause, Stall, Stalls};
use crate::sys::thread::lock;
use crate::text::some_of;
use crate::workers::{Facts, NameList, Services, WorkerInfo};
use clocks::Clocks;
use descriptors::Descriptors;
use losses::{Haste, Ledger};
use mappings::Mappings;
use pause::Namer;
use store::Store;
use worker::{Examination, WatchedWorker};

/// The time between two looks, and that while a queue or a ring fills quickly.
const PERIOD: Duration = Duration::from_millis(20);
const SHORT_PERIOD: Duration = Duration::from_millis(1);
const QUICK_FILL: f64 = 0.25;
/// Under this threshold in microseconds, our own timer's interrupts could be stalls.
const LEAST_FOR_A_TIMER: u32 = 50;
/// The most that a copy of a stall takes, and of a sum.
const STALL_SIZE: Size = Size::new(2560, 10);
const SUM_SIZE: Size = Size::new(256, 1);
/// The most that a worker's queue and records take, and the stalls of each of the first four.
const WORKER_BYTES: usize = 3 << 20;
const STORE_BYTES: usize = 6 << 20;

/// Which stalls to list. The sums are always of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Selection {
    /// Only so many of the latest.
    pub last: Option<usize>,
    /// Only those with a higher number.
    pub after: u64,
}

/// What a watch is to look for.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// The threshold, in microseconds.
    pub over: u32,
    /// Whether a call must also stand out from its node's others.
    pub is_relative: bool,
    /// Whether it does without tracepoints.
    pub is_light: bool,
}

/// The watch that this one goes on from.
struct Earlier {
    id: u64,
    seconds: f64,
    /// The threshold that some of its stalls had, if that was another.
    other_threshold: Option<u32>,
}

pub(crate) struct Watch {
    pub settings: Settings,
    pub drops: Drops,
    facts: Arc<Facts>,
    earlier: OnceLock<Earlier>,
    descriptors: Mutex<Descriptors>,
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
    ledger: Ledger,
    mappings: Mappings,
    modules: Modules,
}

impl Source for Watch {
    fn name(&self) -> &str {
        "watch"
    }

    fn describe(&self) -> String {
        format!("on for stalls over {} µs", self.settings.over)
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
        self.drops.stop();
    }
}

/// Hands a worker to the watch's thread, whose store keeps all that comes of it.
struct Tracing(Arc<Watch>);

impl Collector for Tracing {
    /// It takes only what there is to spare.
    fn descriptors(&self) -> Option<usize> {
        Some(0)
    }

    fn open(self: Arc<Self>, worker: &WorkerInfo, _needed: usize) -> Result<Events, Error> {
        let Self(watch) = &*self;
        let taken = lock(&watch.descriptors).take(&watch.plan);
        let give_back = {
            let watch = watch.clone();
            move || lock(&watch.descriptors).give_back(taken)
        };
        let (trace, log) = watch
            .open_worker(worker.tid, taken)
            .inspect_err(|_| give_back())?;
        let needs = Needs {
            stalls: Some(log.clone()),
            ..Needs::default()
        };
        let own_log = log.clone();
        let events = Events::new(needs, move || {
            own_log.close();
            give_back();
        });
        let mut newcomers = lock(&watch.newcomers);
        // Otherwise its thread has ended, and would never close these.
        if watch.is_on.load(Relaxed) {
            newcomers.push(WatchedWorker::new(worker.clone(), log, trace));
        }
        Ok(events)
    }
}

impl Watch {
    /// Starts its thread. `names` gives the nodes that are registered at any moment.
    pub fn start(
        settings: Settings,
        workers: usize,
        machine: Arc<Machine>,
        facts: &Arc<Facts>,
        services: &Services,
        names: impl Fn() -> NameList + Send + Sync + 'static,
    ) -> Result<Arc<Self>, Error> {
        let plan = TracePlan::find(
            settings.is_light,
            settings.over >= LEAST_FOR_A_TIMER,
            workers,
        );
        let descriptors = Descriptors::new(&plan, workers);
        let hold = plan.hold_tracepoints(descriptors.next_share(&plan));
        let watch = Arc::new(Self {
            settings,
            drops: Drops::start(facts, services)?,
            facts: facts.clone(),
            earlier: OnceLock::new(),
            descriptors: descriptors.into(),
            machine,
            names: Box::new(names),
            plan,
            first: Clocks::now(),
            is_on: AtomicBool::new(true),
            newcomers: Mutex::default(),
            kept: Mutex::default(),
        });
        lock(&watch.kept).ledger.read(facts);
        let own = watch.clone();
        services.spawn("perfmon-watch", move || own.run(hold))?;
        Ok(watch)
    }

    /// So many of a worker's events, and its queue.
    fn open_worker(
        &self,
        tid: i32,
        events: usize,
    ) -> Result<(Option<ThreadTrace>, Arc<StallLog>), Error> {
        let Settings {
            over, is_relative, ..
        } = self.settings;
        let trace = (self.plan.open(tid, events))
            .map_err(|failure| failure.explain(events, &self.machine))?;
        let threshold = f64::from(over) * crate::clock::ticks_per_second() / 1e6;
        let records = trace
            .as_ref()
            .filter(|_| is_relative)
            .map(|trace| trace.ring.clone());
        let log = memory::leaving_some(|| StallLog::new(threshold as u64, is_relative, records));
        let log = log.map_err(|error| {
            let remedy = "free some memory, or raise `ulimit -v` or `ulimit -l`";
            Error::new(
                Code::Limit,
                format!("cannot map its queue: {error}; {remedy}"),
            )
        })?;
        Ok((trace, log.into()))
    }

    /// Takes over what another watch has kept. It has no worker yet.
    pub fn go_on_from(&self, other: &Self, view: &View) {
        let mut kept = lock(&other.kept);
        other.collect(&mut kept, Haste::All);
        lock(&self.kept).store = kept.store.clone();
        let before = other.earlier.get();
        let thresholds = [
            Some(other.settings.over),
            before.and_then(|watch| watch.other_threshold),
        ];
        self.earlier.get_or_init(|| Earlier {
            id: before.map_or(view.id, |watch| watch.id),
            seconds: view.seconds + before.map_or(0.0, |watch| watch.seconds),
            other_threshold: thresholds
                .into_iter()
                .flatten()
                .filter(|&over| over != self.settings.over)
                .min(),
        });
    }

    fn run(&self, _tracepoints: TracepointHold) {
        loop {
            let is_on = self.is_on.load(Relaxed);
            let mut kept = lock(&self.kept);
            let fill = self.collect(&mut kept, if is_on { Haste::None } else { Haste::All });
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
    fn collect(&self, kept: &mut Kept, haste: Haste) -> f64 {
        kept.workers.append(&mut lock(&self.newcomers));
        let has_left = |worker: &mut WatchedWorker| worker.log.is_closed();
        let mut left: Vec<_> = kept.workers.extract_if(.., has_left).collect();
        let all = kept.workers.iter_mut().chain(&mut left);
        let fill = all.map(WatchedWorker::drain).fold(0.0, f64::max);
        kept.ledger.read(&self.facts);
        let (clocks, is_on) = (self.first.later(), self.is_on.load(Relaxed));
        let mut with = Examination {
            namer: Namer {
                clocks,
                names: &(self.names)(),
                facts: &self.facts,
                mappings: &mut kept.mappings,
                modules: &mut kept.modules,
                earlier_look: None,
            },
            threshold: 1000 * u64::from(self.settings.over),
            store: &mut kept.store,
            ledger: &mut kept.ledger,
        };
        for worker in &mut kept.workers {
            worker.examine(&mut with, haste != Haste::None);
            if is_on {
                worker.look_for_a_hang(&mut with);
            }
        }
        (left.iter_mut()).for_each(|worker| worker.examine(&mut with, true));
        kept.ledger.settle(&mut kept.store, clocks.ticks, haste);
        // A worker that was stuck when the watch ended stays so in what is kept.
        if is_on {
            (kept.store).set_present(kept.workers.iter().filter_map(WatchedWorker::row));
        }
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
        self.facts.refresh();
        let mut kept = lock(&self.kept);
        self.collect(&mut kept, Haste::Some);
        memory.take(SUM_SIZE * kept.store.sums() + Size::block(1 << 19))?;
        let (mut answer, stalls) = kept.store.read();
        drop(kept);
        let listed = stalls.iter().zip(store::other_workers(&stalls));
        let (mut listed, stuck): (Vec<_>, Vec<_>) = listed.partition(|(stall, _)| stall.is_over);
        listed.retain(|(stall, _)| stall.number > selection.after);
        listed.drain(
            ..selection
                .last
                .map_or(0, |last| listed.len().saturating_sub(last)),
        );
        listed.extend(stuck);
        memory.take(STALL_SIZE * listed.len())?;
        answer.stalls = Vec::from_iter(listed.iter().map(|&(stall, other_workers)| Stall {
            other_workers,
            ..Stall::clone(stall)
        }));
        (answer.format, answer.over) = (1, self.settings.over);
        answer.is_relative = self.settings.is_relative;
        self.tell_what_is_hidden(&mut answer);
        (answer.watch, answer.is_on) = (view.id, view.final_rate.is_none());
        (answer.seconds, answer.seconds_since_end) = (view.seconds, view.seconds_since_end);
        if let Some(earlier) = self.earlier.get() {
            (answer.watch, answer.earlier_over) = (earlier.id, earlier.other_threshold);
            answer.seconds += earlier.seconds;
            answer.notes.extend(earlier.other_threshold.map(|over| {
                format!("The earlier of these stalls were found with a threshold of {over} µs, and the later with {}.", self.settings.over)
            }));
        }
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

    fn tell_what_is_hidden(&self, answer: &mut Stalls) {
        let events = lock(&self.descriptors).fewest;
        answer.hidden_causes = Vec::from_iter(Cause::ALL.into_iter().filter(|cause| match cause {
            Cause::Barrier | Cause::Unexplained => false,
            Cause::Interrupt => !self.plan.sees_interrupts(events),
            _ => events == 0,
        }));
        answer.notes.extend(self.plan.note.clone());
        if self.settings.over < LEAST_FOR_A_TIMER {
            answer.notes.push(format!(
                "Only a watch over {LEAST_FOR_A_TIMER} µs or more sees where a worker spins."
            ));
        }
        let unseen = self.plan.unseen_with(events);
        if !unseen.is_empty() {
            answer.notes.push(format!(
                "The host is short of descriptors, so these are not seen on every worker: {}. \
                 Raise its `ulimit -n` to {} for each worker.",
                unseen.join("; "),
                4 * self.plan.events_within(usize::MAX)
            ));
        }
    }
}

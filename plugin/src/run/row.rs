//! One worker's part in one run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::counters::{Counters, Supply, ThreadTotals};
use super::preemption::Preemption;
use super::samples::SampleStore;
use super::setup::Setup;
use super::stopwatch::Stopwatch;
use super::table::TablePart;
use crate::error::Error;
use crate::memory::Size;
use crate::snapshot::{Brevity, Histogram, Instance, Node, Place};
use crate::sys::thread::lock;
use crate::workers::WorkerInfo;

/// An attached worker's row keeps this many finished tables as they are, which costs no heap.
const KEPT_TABLES: usize = 2;

pub(super) struct WorkerRun {
    /// Who it is, and the totals of the tables that have been freed.
    pub past: Arc<Instance>,
    /// While it is attached.
    pub worker: Option<WorkerInfo>,
    /// The time for which its hook has counted for this run.
    pub stopwatch: Stopwatch,
    /// Why its counters did not open.
    problem: Option<String>,
    /// Why its hook has no table, and so counts nothing.
    pub table_problem: Option<String>,
    pub counters: Supply,
    /// Differs from every earlier value of any row whenever it needs a new table.
    pub version: u64,
    /// The last may be in use. The worker gets a new one whenever a run starts, stops or clears.
    pub tables: Vec<TablePart>,
    pub history: History,
    /// One for each time that its thread's counters were opened.
    totals: Vec<ThreadTotals>,
    /// Its waits for a CPU since it last attached, and before that.
    preemption: Option<Preemption>,
    past_preemptions: Vec<Preemption>,
    /// For a profile.
    pub samples: SampleStore,
}

/// What has happened to a row since it was last cleared, which its reader should know.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    pub was_unfenced: bool,
    pub had_other_sampling: bool,
    /// Its clock was read between another run's system calls or trapping reads.
    pub had_slow_reads: bool,
    pub lent_counters: bool,
    /// Its hook had no table for a time, and counted nothing.
    pub has_gap: bool,
}

fn new_version() -> u64 {
    static VERSIONS: AtomicU64 = AtomicU64::new(0);
    VERSIONS.fetch_add(1, Relaxed)
}

fn blank(name: &str, index: Option<u32>, core: usize) -> Arc<Instance> {
    Arc::new(Instance {
        name: name.into(),
        index,
        is_worker: true,
        plan: core,
        row: 1 + new_version(),
        ..Instance::default()
    })
}

impl WorkerRun {
    pub fn new(worker: &WorkerInfo, core: usize) -> Self {
        Self {
            past: blank(&worker.name, Some(worker.index), core),
            worker: None,
            stopwatch: Stopwatch::default(),
            problem: None,
            table_problem: None,
            counters: Supply::Off,
            version: new_version(),
            tables: Vec::new(),
            history: History::default(),
            totals: Vec::new(),
            preemption: None,
            past_preemptions: Vec::new(),
            samples: SampleStore::default(),
        }
    }

    pub fn is_of(&self, worker: u64) -> bool {
        self.worker.as_ref().is_some_and(|own| own.id == worker)
    }

    pub fn problem(&self) -> Option<&String> {
        self.table_problem.as_ref().or(self.problem.as_ref())
    }

    /// Whether its worker has left, and `past` holds all that it counted.
    pub fn is_settled(&self) -> bool {
        let is_summed = self.totals.is_empty() && self.past_preemptions.is_empty();
        self.worker.is_none() && self.tables.is_empty() && is_summed
    }

    /// Counts its waits for a CPU from this total on, unless it does so already.
    pub fn count_preemption(&mut self, tid: i32, waited: u64) {
        (self.preemption).get_or_insert_with(|| Preemption::since(tid, waited));
    }

    /// Dropping the result ends that count.
    pub fn end_preemption(&mut self) -> Option<Counters> {
        let preemption = self.preemption.take()?;
        self.past_preemptions.push(preemption.clone());
        Some(Counters::Preemption(preemption))
    }

    /// Returns the counters that it had.
    pub fn want_counters(&mut self, setup: &Setup, may_count: bool) -> Option<Counters> {
        self.version = new_version();
        (self.counters).want(may_count && setup.counts_on_threads(self.past.plan))
    }

    /// Without counters it still counts calls and packets.
    pub fn install(&mut self, opened: Result<Counters, Error>) {
        self.version = new_version();
        self.problem = opened.as_ref().err().map(Error::to_string);
        if let Ok(Counters::Thread(totals)) = &opened {
            self.totals.push(totals.clone());
        }
        self.counters = opened.map_or(Supply::Off, Supply::Open);
    }

    pub fn depart(&mut self, place: Option<Place>) {
        self.stopwatch.stop(Instant::now());
        self.worker = None;
        Arc::make_mut(&mut self.past).place = place;
    }

    /// Returns what it has forgotten.
    pub fn clear(&mut self, now: Instant) -> Unread {
        let forgotten = self.unread(now);
        self.past = blank(&self.past.name, self.past.index, self.past.plan);
        (self.stopwatch, self.version) = (Stopwatch::default(), new_version());
        self.tables.clear();
        self.history = History::default();
        (self.preemption, self.past_preemptions) = (None, Vec::new());
        self.totals = match &self.counters {
            Supply::Open(Counters::Thread(totals)) => vec![totals.clone()],
            _ => Vec::new(),
        };
        forgotten
    }

    pub fn unread(&self, now: Instant) -> Unread {
        Unread {
            past: self.past.clone(),
            seconds: self.stopwatch.elapsed(now).as_secs_f64(),
            problem: self.problem().cloned(),
            tid: self.worker.as_ref().map(|worker| worker.tid),
            history: self.history,
            samples: self.samples.clone(),
            tables: self.tables.clone(),
            totals: self.totals.clone(),
            preemptions: Vec::from_iter(
                self.past_preemptions
                    .iter()
                    .chain(&self.preemption)
                    .cloned(),
            ),
        }
    }

    /// Its finished tables and closed counters, if it is time to sum them up.
    pub fn fold(&self) -> Option<Fold> {
        let finished = self.tables.iter().filter(|part| part.is_finished());
        let tables: Vec<_> = finished.cloned().collect();
        let closed = self.totals.iter().filter(|totals| {
            // One that is locked is being read or closed just now.
            totals.try_lock().is_ok_and(|totals| !totals.is_open())
        });
        let totals: Vec<_> = closed.cloned().collect();
        let kept = if self.worker.is_some() {
            KEPT_TABLES
        } else {
            0
        };
        let preempted = self.past_preemptions.iter();
        let preempted: Vec<_> = preempted.map_while(Preemption::final_seconds).collect();
        (tables.len().max(totals.len()).max(preempted.len()) > kept).then(|| Fold {
            preempted,
            before: self.past.clone(),
            after: self.past.clone(),
            tables,
            totals,
        })
    }

    /// Returns whether the fold was of this row as it now is.
    pub fn finish_fold(&mut self, fold: &Fold) -> bool {
        let is_current = Arc::ptr_eq(&self.past, &fold.before);
        if is_current {
            self.past = fold.after.clone();
            self.past_preemptions.drain(..fold.preempted.len());
            let is_summed = |own: &TablePart| {
                fold.tables
                    .iter()
                    .any(|part| Arc::ptr_eq(&part.table, &own.table))
            };
            self.tables.retain(|own| !is_summed(own));
            self.totals
                .retain(|own| !fold.totals.iter().any(|totals| Arc::ptr_eq(totals, own)));
        }
        is_current
    }
}

/// A row whose tables and counters have not been read yet.
#[derive(Clone)]
pub(super) struct Unread {
    pub past: Arc<Instance>,
    seconds: f64,
    problem: Option<String>,
    pub tid: Option<i32>,
    pub history: History,
    pub samples: SampleStore,
    tables: Vec<TablePart>,
    totals: Vec<ThreadTotals>,
    preemptions: Vec<Preemption>,
}

impl Unread {
    pub fn read(self, names: &[Arc<str>], brevity: Brevity) -> Instance {
        let mut instance = Arc::unwrap_or_clone(self.past);
        if brevity.sums_replicates {
            instance.nodes.iter_mut().for_each(Node::sum_replicates);
        }
        if brevity.omits_histograms {
            (instance.nodes.iter_mut()).for_each(|node| node.times = Histogram::default());
        }
        add_readings(&mut instance, &self.totals);
        (self.tables.iter()).for_each(|part| part.add_to(&mut instance, names, brevity));
        instance.seconds += self.seconds;
        add_preempted(
            &mut instance,
            self.preemptions.iter().map(Preemption::seconds),
        );
        if self.history.has_gap && !instance.readings.is_empty() {
            let problem = "its calls went uncounted for a time, for want of memory: `perfmon clear` starts afresh";
            instance.problem.get_or_insert(problem.into());
        }
        if instance.problem.is_some() {
            // The kernel's counts are then not those of the dispatches that the hook saw.
            instance.readings.clear();
        }
        instance.problem = instance.problem.or(self.problem);
        instance
    }

    /// The most that [`Self::read`] takes.
    pub fn size(&self, names: &[Arc<str>]) -> Size {
        size(&self.past, &self.tables, names)
    }

    pub fn zero_counts(&self) {
        self.totals.iter().for_each(|totals| lock(totals).clear());
    }
}

/// The summing up of a row's finished tables, which is done without a lock.
pub(crate) struct Fold {
    before: Arc<Instance>,
    after: Arc<Instance>,
    tables: Vec<TablePart>,
    totals: Vec<ThreadTotals>,
    preempted: Vec<f64>,
}

impl Fold {
    /// The most that [`Self::sum_up`] takes.
    pub fn size(&self, names: &[Arc<str>]) -> Size {
        size(&self.before, &self.tables, names)
    }

    pub fn sum_up(&mut self, names: &[Arc<str>]) {
        let after = Arc::make_mut(&mut self.after);
        add_readings(after, &self.totals);
        (self.tables.iter()).for_each(|part| part.add_to(after, names, Brevity::default()));
        add_preempted(after, self.preempted.iter().copied());
    }
}

fn size(past: &Instance, tables: &[TablePart], names: &[Arc<str>]) -> Size {
    let tables = tables
        .iter()
        .map(|part| part.table.nodes.gathered_size(names));
    past.size() + tables.sum()
}

fn add_readings(instance: &mut Instance, totals: &[ThreadTotals]) {
    for totals in totals {
        instance.add(&Instance {
            readings: lock(totals).readings(),
            ..Instance::default()
        });
    }
}

fn add_preempted(instance: &mut Instance, parts: impl Iterator<Item = f64>) {
    instance.preempted_seconds = parts.chain(instance.preempted_seconds).reduce(|a, b| a + b);
}

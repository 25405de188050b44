//! One worker's part in one run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::events::EventState;
use super::scheduling::Scheduling;
use super::source::{Collector, Events};
use super::stopwatch::Stopwatch;
use super::table::TablePart;
use super::view::{History, RowView};
use crate::error::Error;
use crate::memory::Size;
use crate::probe::{Needs, WorkerConfig};
use crate::snapshot::{Brevity, Instance, Place, QueueUse};
use crate::workers::WorkerInfo;

/// An attached worker's row keeps this many finished tables as they are, which costs no heap.
const KEPT_TABLES: usize = 2;

pub(super) struct Row {
    /// Who it is, and the totals of the tables that have been freed.
    pub past: Arc<Instance>,
    /// While it is attached.
    pub worker: Option<WorkerInfo>,
    pub collector: Arc<dyn Collector>,
    pub events: EventState,
    /// Differs from every earlier value of any row whenever it needs a new table.
    pub version: u64,
    /// The time for which its hook has counted for this run.
    pub stopwatch: Stopwatch,
    pub scheduling: Scheduling,
    /// What its host has told of its queues.
    pub queues: Vec<QueueUse>,
    /// Why its events did not open.
    problem: Option<String>,
    /// Why its hook has no table, and so counts nothing.
    pub table_problem: Option<String>,
    /// The last may be in use. The worker gets a new one whenever a run starts, stops or clears.
    tables: Vec<TablePart>,
    history: History,
}

fn new_version() -> u64 {
    static VERSIONS: AtomicU64 = AtomicU64::new(0);
    VERSIONS.fetch_add(1, Relaxed)
}

fn blank(name: &str, index: Option<u32>, core: usize, has_no_hook: bool) -> Arc<Instance> {
    Arc::new(Instance {
        name: name.into(),
        index,
        is_worker: true,
        has_no_hook,
        plan: core,
        row: 1 + new_version(),
        ..Instance::default()
    })
}

impl Row {
    pub fn new(worker: &WorkerInfo, core: usize, collector: Arc<dyn Collector>) -> Self {
        Self {
            past: blank(&worker.name, Some(worker.index), core, worker.was_added),
            worker: None,
            collector,
            events: EventState::Off,
            version: new_version(),
            stopwatch: Stopwatch::default(),
            scheduling: Scheduling::default(),
            queues: Vec::new(),
            problem: None,
            table_problem: None,
            tables: Vec::new(),
            history: History::default(),
        }
    }

    pub fn is_of(&self, worker: u64) -> bool {
        self.worker.as_ref().is_some_and(|own| own.id == worker)
    }

    /// Whether its worker has left, and nothing can add to its totals any more.
    pub fn is_settled(&self) -> bool {
        self.worker.is_none() && self.tables.is_empty() && Arc::strong_count(&self.collector) == 1
    }

    pub fn needs(&self) -> Needs {
        let mut needs = self.collector.needs();
        if let Some(events) = self.events.events() {
            needs.add(&events.needs);
        }
        needs
    }

    /// Returns the events that it had.
    pub fn want_events(&mut self, may_count: bool) -> Option<Events> {
        self.version = new_version();
        (self.events).want(may_count && self.collector.descriptors().is_some())
    }

    /// Without events it still counts calls and packets.
    pub fn install(&mut self, opened: Result<Events, Error>) {
        self.version = new_version();
        self.problem = opened.as_ref().err().map(Error::to_string);
        self.events = opened.map_or(EventState::Off, EventState::Open);
    }

    /// Takes its part of the table that its worker is being given. `is_lending` says whether
    /// another run has the counters.
    pub fn add_table(
        &mut self,
        config: &WorkerConfig,
        sent: Weak<Option<WorkerConfig>>,
        is_lending: bool,
    ) {
        let (own, all) = (self.needs(), &config.needs);
        let lacks_events = self.events.events().is_none() && self.collector.descriptors().is_some();
        if own.sampling.is_some() {
            let has_slow_reads = all
                .groups
                .as_ref()
                .is_some_and(|groups| groups.reads.are_slow);
            self.history.was_unfenced |= all.is_unfenced();
            self.history.had_other_sampling |= all.sampling != own.sampling;
            self.history.had_slow_reads |= own.groups.is_none() && has_slow_reads;
            self.history.was_traced |= all.is_traced();
        }
        self.history.lent_counters |= lacks_events && is_lending;
        (self.tables).push(TablePart::new(
            config.table.clone(),
            sent,
            &own,
            lacks_events,
        ));
    }

    /// No table could be had for its worker.
    pub fn give_up(&mut self, error: &Error) {
        self.stopwatch.stop(Instant::now());
        self.table_problem = Some(error.to_string());
        self.history.has_gap = true;
    }

    pub fn depart(&mut self, place: Option<Place>) {
        self.stopwatch.stop(Instant::now());
        self.worker = None;
        Arc::make_mut(&mut self.past).place = place;
    }

    /// Returns what it has forgotten.
    pub fn clear(&mut self, now: Instant) -> RowView {
        let (forgotten, past) = (self.view(now), &self.past);
        self.past = blank(&past.name, past.index, past.plan, past.has_no_hook);
        (self.stopwatch, self.version) = (Stopwatch::default(), new_version());
        (self.history, self.scheduling, self.queues) = Default::default();
        self.tables.clear();
        forgotten
    }

    pub fn view(&self, now: Instant) -> RowView {
        RowView {
            past: self.past.clone(),
            seconds: self.stopwatch.elapsed(now).as_secs_f64(),
            problem: self.table_problem.clone().or(self.problem.clone()),
            tid: self.worker.as_ref().map(|worker| worker.tid),
            history: self.history,
            collector: self.collector.clone(),
            tables: self.tables.clone(),
            scheduling: self.scheduling.clone(),
            queues: self.queues.clone(),
        }
    }

    /// Its finished tables, if it is time to sum them up.
    pub fn finished_tables(&self) -> Option<FinishedTables> {
        let finished = self.tables.iter().filter(|part| part.is_finished());
        let tables: Vec<_> = finished.cloned().collect();
        let kept = self.worker.as_ref().map_or(0, |_| KEPT_TABLES);
        (tables.len() > kept).then(|| FinishedTables {
            before: self.past.clone(),
            sum: self.past.clone(),
            tables,
        })
    }

    /// Takes the sum in place of the tables, if they are of this row as it now is.
    pub fn take_sum(&mut self, finished: &FinishedTables) {
        if Arc::ptr_eq(&self.past, &finished.before) {
            self.past = finished.sum.clone();
            for part in &finished.tables {
                (self.tables).retain(|own| !Arc::ptr_eq(&own.table, &part.table));
            }
        }
    }
}

/// Tables of one row that are summed up without a lock, so that they can be freed.
pub(crate) struct FinishedTables {
    before: Arc<Instance>,
    sum: Arc<Instance>,
    tables: Vec<TablePart>,
}

impl FinishedTables {
    /// The most that [`Self::sum_up`] takes.
    pub fn size(&self, names: &[Arc<str>]) -> Size {
        let tables = self.tables.iter();
        self.before.size() + tables.map(|part| part.table.gathered_size(names)).sum()
    }

    pub fn sum_up(&mut self, names: &[Arc<str>]) {
        for part in &self.tables {
            part.add_to(Arc::make_mut(&mut self.sum), names, Brevity::default());
        }
    }
}

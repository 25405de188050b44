//! A run from its start to its end, and its rows as workers come and go.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::events::{EventState, MissingEvents};
use super::row::{FinishedTables, Row};
use super::source::{Events, Source};
use super::stopwatch::Stopwatch;
use super::view::View;
use crate::error::Error;
use crate::snapshot::{Brevity, Place, QueueUse};
use crate::workers::{MAX_WORKERS, NodeNames, WorkerInfo};

/// Workers that have left share a row once there are this many rows, so churn takes no more memory.
const MAX_ROWS: usize = 2 * MAX_WORKERS;

pub(crate) struct Run {
    pub source: Arc<dyn Source>,
    /// Who gave the `start`, in words.
    pub started_by: String,
    pub id: u64,
    /// Whether its workers have rows, and so whether their hooks do anything for it.
    pub has_rows: bool,
    /// Changes with each `clear`.
    totals_id: u64,
    /// The time that the totals cover.
    stopwatch: Stopwatch,
    /// Its `for`, and the time that counts towards that, which a `clear` leaves alone.
    duration: Option<Duration>,
    age: Stopwatch,
    /// False while another run has the counters that it needs.
    may_count: bool,
    pub(super) rows: Vec<Row>,
    /// Those of the whole process, and why they did not open again after a loan.
    events: EventState,
    problem: Option<String>,
    /// The clock's rate as it was known at the stop, so that final totals never change.
    final_rate: f64,
    ended: Option<Instant>,
}

/// Fits a double, for readers of JSON that have no other kind of number.
fn new_id() -> u64 {
    RandomState::new().hash_one(Instant::now()) >> 11
}

impl Run {
    /// A run with no rows, which has not begun.
    pub fn new(source: Arc<dyn Source>, started_by: String, duration: Option<Duration>) -> Self {
        let id = new_id();
        Self {
            has_rows: source.clone().collector(0).is_some(),
            source,
            started_by,
            id,
            totals_id: id,
            stopwatch: Stopwatch::default(),
            duration,
            age: Stopwatch::default(),
            may_count: false,
            rows: Vec::new(),
            events: EventState::Off,
            problem: None,
            final_rate: 0.0,
            ended: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.stopwatch.is_running()
    }

    /// Whether it runs, but only counts calls and packets until its counters come back.
    pub fn waits_for_counters(&self) -> bool {
        self.is_running() && !self.may_count
    }

    /// Why a worker's hook counts nothing for it just now, if one does not.
    pub fn table_problem(&self) -> Option<&str> {
        let mut attached =
            (self.rows.iter()).filter(|row| row.worker.is_some() && self.is_running());
        attached.find_map(|row| row.table_problem.as_deref())
    }

    /// What is left of its `for`, while it runs.
    pub fn time_left(&self) -> Option<Duration> {
        let left = (self.duration?).saturating_sub(self.age.elapsed(Instant::now()));
        self.is_running().then_some(left)
    }

    pub fn begin(&mut self) {
        let now = Instant::now();
        self.stopwatch.start(now);
        self.age.start(now);
    }

    /// Ends the counting and keeps the totals. Dropping the result closes the events.
    pub fn end(&mut self) -> Vec<Events> {
        let now = Instant::now();
        self.stopwatch.stop(now);
        self.age.stop(now);
        self.ended.get_or_insert(now);
        self.source.stop();
        self.final_rate = crate::clock::ticks_per_second();
        let mut ended = self.allow_counters(false);
        for row in &mut self.rows {
            row.stopwatch.stop(now);
            ended.extend(row.scheduling.stop());
        }
        ended
    }

    /// Lets it have its events, or takes them away. Dropping the result closes those.
    pub fn allow_counters(&mut self, may_count: bool) -> Vec<Events> {
        if std::mem::replace(&mut self.may_count, may_count) == may_count {
            return Vec::new();
        }
        let own = self.events.want(may_count);
        let attached = self.rows.iter_mut().filter(|row| row.worker.is_some());
        (attached
            .filter_map(|row| row.want_events(may_count))
            .chain(own))
        .collect()
    }

    /// The events that it should have and does not: all, or those of one worker. The caller must
    /// open and [install](Self::install) them.
    pub fn missing_events(&mut self, worker: Option<u64>) -> Vec<MissingEvents> {
        let mut rows = Vec::new();
        for row in &mut self.rows {
            if worker.is_none_or(|id| row.is_of(id))
                && let Some(info) = &row.worker
                && row.events.begin_opening()
            {
                rows.push((info.clone(), row.past.plan, row.collector.clone()));
            }
        }
        let own = (worker.is_none() && self.events.begin_opening()).then_some(None);
        Vec::from_iter(
            rows.into_iter()
                .map(Some)
                .chain(own)
                .map(|row| MissingEvents {
                    run: self.id,
                    source: self.source.clone(),
                    row,
                }),
        )
    }

    /// Takes the outcome of opening those. It gives the events back if it no longer wants them.
    pub fn install(
        &mut self,
        missing: &MissingEvents,
        opened: Result<Events, Error>,
    ) -> Option<Events> {
        match missing.worker().map(|worker| self.row_of(worker.id)) {
            Some(Some(row)) if row.events.is_wanted() => row.install(opened),
            Some(_) => return opened.ok(),
            None => {
                self.problem = opened.as_ref().err().map(Error::to_string);
                self.events = opened.map_or(EventState::Off, EventState::Open);
            }
        }
        None
    }

    pub(super) fn row_of(&mut self, worker: u64) -> Option<&mut Row> {
        self.rows.iter_mut().find(|row| row.is_of(worker))
    }

    /// Gives a worker a row. One that comes back under its name continues its old one, with its old
    /// number, unless the host has given it another.
    pub fn admit(&mut self, worker: &WorkerInfo) {
        if self.row_of(worker.id).is_some() {
            return;
        }
        let core = self.source.core_of(worker).unwrap_or(0);
        let Some(collector) = self.source.clone().collector(core) else {
            return;
        };
        self.merge_departed();
        let new = Row::new(worker, core, collector);
        let is_its_row = |row: &Row| row.worker.is_none() && row.past.is_the_same_as(&new.past);
        let has_its_name = |row: &Row| {
            let is_free = row.worker.is_none() && row.past.index.is_some() && !worker.has_own_index;
            is_free && (&row.past.name, row.past.plan) == (&worker.name, core)
        };
        let place = self.rows.iter().position(is_its_row);
        let place = place.or_else(|| self.rows.iter().position(has_its_name));
        let place = place.unwrap_or_else(|| {
            self.rows.push(new);
            self.rows.len() - 1
        });
        let row = &mut self.rows[place];
        row.worker = Some(WorkerInfo {
            index: row.past.index.unwrap_or(worker.index),
            ..worker.clone()
        });
        row.want_events(self.may_count);
    }

    /// A thread that was added has attached, perhaps under another name.
    pub fn note_attach(&mut self, worker: &WorkerInfo) {
        let is_running = self.is_running();
        if let Some(row) = self.row_of(worker.id) {
            let past = Arc::make_mut(&mut row.past);
            past.name.clone_from(&worker.name);
            if is_running && past.nodes.is_empty() {
                past.seconds_before_hook = row.stopwatch.elapsed(Instant::now()).as_secs_f64();
            }
        }
    }

    /// Adds to what a worker has put in a queue or taken from it.
    pub fn add_queue_use(&mut self, worker: u64, used: &QueueUse) {
        if let Some(row) = self.row_of(worker) {
            used.add_to(&mut row.queues);
        }
    }

    /// Keeps just the totals of a worker that detaches. Dropping the result closes its events.
    pub fn dismiss(&mut self, worker: u64, place: Option<Place>) -> Vec<Events> {
        let Some(row) = self.row_of(worker) else {
            return Vec::new();
        };
        let events = [row.want_events(false), row.scheduling.stop()];
        row.depart(place);
        events.into_iter().flatten().collect()
    }

    /// The ids of the workers that have rows.
    pub fn workers(&self) -> impl Iterator<Item = u64> {
        (self.rows.iter()).filter_map(|row| Some(row.worker.as_ref()?.id))
    }

    /// The numbers that workers of this name have had.
    pub fn indexes_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = u32> + 'a {
        let named = self.rows.iter().filter(move |row| row.past.name == name);
        named.filter_map(|row| row.past.index)
    }

    fn merge_departed(&mut self) {
        // There is at most one such row for each kind of core, and it has no number.
        while self.rows.len() >= MAX_ROWS {
            let has_left = |row: &Row| row.is_settled() && row.past.index.is_some();
            let Some(place) = self.rows.iter().position(has_left) else {
                return;
            };
            let mut row = self.rows.remove(place);
            row.past = Arc::unwrap_or_clone(row.past).into_detached().into();
            match (self.rows.iter_mut()).find(|sum| sum.past.is_the_same_as(&row.past)) {
                // It has no table and no events, so reading it makes no system call.
                Some(sum) => Arc::make_mut(&mut sum.past)
                    .add(&row.view(Instant::now()).read(&[], Brevity::default())),
                None => self.rows.push(row),
            }
        }
    }

    /// Forgets the totals. Each worker then needs a new table, so that no command writes to one.
    /// The result zeroes what the source has collected.
    pub fn clear(&mut self) -> impl FnOnce() + use<> {
        let now = Instant::now();
        let departed: Vec<_> = self
            .rows
            .extract_if(.., |row| row.worker.is_none())
            .collect();
        let forgotten: Vec<_> = self.rows.iter_mut().map(|row| row.clear(now)).collect();
        self.stopwatch.zero(now);
        self.totals_id = new_id();
        let source = self.source.clone();
        move || {
            forgotten.iter().for_each(|row| row.collector.zero());
            source.zero();
            drop(departed);
        }
    }

    pub fn finished_tables(&self) -> impl Iterator<Item = FinishedTables> {
        self.rows.iter().filter_map(Row::finished_tables)
    }

    /// Takes the sum, unless its row has changed meanwhile.
    pub fn take_sum(&mut self, finished: &FinishedTables) {
        self.rows.iter_mut().for_each(|row| row.take_sum(finished));
    }

    pub fn view(&self, names: &NodeNames) -> View {
        let now = Instant::now();
        let mut rows: Vec<_> = self.rows.iter().map(|row| row.view(now)).collect();
        rows.sort_by_key(|row| row.past.index.unwrap_or(u32::MAX));
        View {
            source: self.source.clone(),
            id: self.id,
            totals_id: self.totals_id,
            final_rate: (!self.is_running()).then_some(self.final_rate),
            seconds: self.stopwatch.elapsed(now).as_secs_f64(),
            seconds_since_end: self.ended.map(|ended| (now - ended).as_secs_f64()),
            notes: (self.problem.iter())
                .map(|problem| format!("The counters did not open again after a loan: {problem}."))
                .collect(),
            names: names.list.clone(),
            devices: names.devices.clone(),
            inputs: names.inputs.clone(),
            batch_limits: names.batch_limits.clone(),
            dataplane: names.dataplane.clone(),
            rows,
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.source.stop();
    }
}

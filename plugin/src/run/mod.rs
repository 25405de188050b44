//! One bundle's run: its counters and totals, from `start` to `reset`.
//!
//! Several runs may go on at once. They share each worker's hook, which then measures all that any
//! of them needs into one table, and each run reads its own part of that table.
//!
//! Nothing here waits. What takes system calls is handed to the caller, to do without a lock.

mod counters;
mod hook;
mod modules;
mod notes;
mod preemption;
mod profile;
mod row;
mod samples;
mod setup;
mod start;
mod stopwatch;
mod system;
mod table;
mod view;
mod watch;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use counters::{Counters, Opening};
pub(crate) use hook::WorkerEntry;
pub(crate) use row::Fold;
pub(crate) use setup::{Draft, Setup};
pub use start::{Start, Subject};
pub(crate) use view::{View, place_of};
pub(crate) use watch::{Selection, Watch};

use crate::bundle::Kind;
use crate::error::Error;
use crate::snapshot::{Brevity, Place};
use crate::workers::{MAX_WORKERS, NameList, WorkerInfo};
use counters::Supply;
use modules::Modules;
use row::WorkerRun;
use stopwatch::Stopwatch;
use system::SystemRow;

/// Workers that have left share a row once there are this many rows, so churn takes no more memory.
const MAX_ROWS: usize = 2 * MAX_WORKERS;

pub(crate) struct Run {
    pub setup: Arc<Setup>,
    /// Who gave the `start`, in words.
    pub started_by: String,
    pub id: u64,
    /// Changes with each `clear`.
    totals_id: u64,
    /// The time that the totals cover.
    stopwatch: Stopwatch,
    /// The time that counts towards `for`, which a `clear` leaves alone.
    age: Stopwatch,
    /// False while another run has the counters that it needs.
    may_count: bool,
    rows: Vec<WorkerRun>,
    system: Arc<[SystemRow]>,
    system_counters: Supply,
    /// Why the system's counters did not open again after a loan.
    system_problem: Option<String>,
    /// The clock's rate as it was known at the stop, so that final totals never change.
    final_rate: f64,
    /// For a profile.
    modules: Arc<Mutex<Modules>>,
}

/// Fits a double, for readers of JSON that have no other kind of number.
fn new_id() -> u64 {
    RandomState::new().hash_one(Instant::now()) >> 11
}

impl Run {
    /// A run with no rows, which has not begun.
    pub fn new(setup: Setup, started_by: String) -> Self {
        let system = match setup.kind {
            Kind::System => system::rows(&setup),
            _ => Vec::new(),
        };
        let id = new_id();
        Self {
            setup: setup.into(),
            started_by,
            id,
            totals_id: id,
            stopwatch: Stopwatch::default(),
            age: Stopwatch::default(),
            may_count: false,
            rows: Vec::new(),
            system: system.into(),
            system_counters: Supply::Off,
            system_problem: None,
            final_rate: 0.0,
            modules: Arc::default(),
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
        let attached = self
            .rows
            .iter()
            .filter(|row| row.worker.is_some() && self.is_running());
        attached
            .filter_map(|row| row.table_problem.as_deref())
            .next()
    }

    /// Each worker that lacks its counters or its table, with the reason.
    pub fn problems(&self) -> Vec<String> {
        let problem = |row: &WorkerRun| Some(format!("{} ({})", row.past.name, row.problem()?));
        self.rows.iter().filter_map(problem).collect()
    }

    /// The time that its totals cover.
    pub fn seconds(&self) -> f64 {
        self.stopwatch.elapsed(Instant::now()).as_secs_f64()
    }

    /// What is left of its `for`, while it runs.
    pub fn time_left(&self) -> Option<Duration> {
        let left = (self.setup.duration?).saturating_sub(self.age.elapsed(Instant::now()));
        self.is_running().then_some(left)
    }

    pub fn begin(&mut self) {
        let now = Instant::now();
        self.stopwatch.start(now);
        self.age.start(now);
    }

    /// Ends the counting and keeps the totals. Dropping the result closes the counters.
    pub fn end(&mut self) -> Vec<Counters> {
        let now = Instant::now();
        self.stopwatch.stop(now);
        self.age.stop(now);
        self.setup.watch.iter().for_each(|watch| watch.stop());
        self.final_rate = crate::clock::ticks_per_second();
        self.rows.iter_mut().for_each(|row| row.stopwatch.stop(now));
        let mut ended = self.allow_counters(false);
        ended.extend(self.rows.iter_mut().filter_map(WorkerRun::end_preemption));
        ended
    }

    /// Lets it have its counters, or takes them away. Dropping the result closes those.
    pub fn allow_counters(&mut self, may_count: bool) -> Vec<Counters> {
        if std::mem::replace(&mut self.may_count, may_count) == may_count {
            return Vec::new();
        }
        let attached = self.rows.iter_mut().filter(|row| row.worker.is_some());
        let mut taken: Vec<_> =
            (attached.filter_map(|row| row.want_counters(&self.setup, may_count))).collect();
        taken.extend(
            self.system_counters
                .want(may_count && !self.system.is_empty()),
        );
        taken
    }

    /// The counters that it should have and does not: all, or those of one worker.
    pub fn openings(&self, worker: Option<u64>) -> Vec<Opening> {
        let rows = self.rows.iter().filter(|row| row.counters.is_wanted());
        let workers = rows.filter_map(|row| Some((row.worker.clone()?, row)));
        let workers = workers.filter(|(info, _)| worker.is_none_or(|id| id == info.id));
        let mut openings: Vec<_> = workers
            .map(|(info, row)| {
                Opening::on_worker(
                    self.id,
                    &self.setup,
                    info,
                    row.past.plan,
                    row.samples.clone(),
                )
            })
            .collect();
        if worker.is_none() && self.system_counters.is_wanted() {
            openings.push(Opening::on_system(self.id, &self.setup, &self.system));
        }
        openings
    }

    /// Takes the outcome of an opening. It gives the counters back if it no longer wants them.
    pub fn install(
        &mut self,
        opening: &Opening,
        opened: Result<Counters, Error>,
    ) -> Option<Counters> {
        match opening.worker() {
            Some(worker) => match self.row_of(worker.id) {
                Some(row) if row.counters.is_wanted() => row.install(opened),
                _ => return opened.ok(),
            },
            None => {
                self.system_problem = opened.as_ref().err().map(Error::to_string);
                self.system_counters = opened.map_or(Supply::Off, Supply::Open);
            }
        }
        None
    }

    fn row_of(&mut self, worker: u64) -> Option<&mut WorkerRun> {
        self.rows.iter_mut().find(|row| row.is_of(worker))
    }

    /// Gives a worker a row. One that comes back under its name continues its old one, with its old
    /// number, unless the host has given it another.
    pub fn admit(&mut self, worker: &WorkerInfo) {
        if self.row_of(worker.id).is_some() {
            return;
        }
        self.merge_departed();
        let core = self.setup.core_of(worker.tid).unwrap_or(0);
        let new = WorkerRun::new(worker, core);
        let is_its_row =
            |row: &WorkerRun| row.worker.is_none() && row.past.is_the_same_as(&new.past);
        let has_its_name = |row: &WorkerRun| {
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
        row.want_counters(&self.setup, self.may_count);
    }

    /// Keeps just the totals of a worker that detaches. Dropping the result closes its counters.
    pub fn dismiss(&mut self, worker: u64, place: Option<Place>) -> Vec<Counters> {
        let setup = self.setup.clone();
        let Some(row) = self.row_of(worker) else {
            return Vec::new();
        };
        let counters = [row.want_counters(&setup, false), row.end_preemption()];
        row.depart(place);
        counters.into_iter().flatten().collect()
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
            let has_left = |row: &WorkerRun| row.is_settled() && row.past.index.is_some();
            let Some(place) = self.rows.iter().position(has_left) else {
                return;
            };
            let mut row = self.rows.remove(place);
            row.past = Arc::unwrap_or_clone(row.past).into_detached().into();
            match (self.rows.iter_mut()).find(|sum| sum.past.is_the_same_as(&row.past)) {
                Some(sum) => Arc::make_mut(&mut sum.past).add(&row.past),
                None => self.rows.push(row),
            }
        }
    }

    /// Forgets the totals. Each worker then needs a new table, so that no command writes to one.
    /// The result zeroes the kernel's counts.
    pub fn clear(&mut self) -> impl FnOnce() + use<> {
        let now = Instant::now();
        let (attached, departed): (Vec<_>, Vec<_>) =
            (self.rows.drain(..)).partition(|row| row.worker.is_some());
        self.rows = attached;
        let forgotten: Vec<_> = self.rows.iter_mut().map(|row| row.clear(now)).collect();
        self.stopwatch.zero(now);
        self.totals_id = new_id();
        let system = self.system.clone();
        move || {
            forgotten.iter().for_each(row::Unread::zero_counts);
            system.iter().for_each(SystemRow::clear);
            drop(departed);
        }
    }

    /// The rows whose finished tables are worth summing up, so that those can be freed.
    pub fn folds(&self) -> Vec<Fold> {
        (self.rows.iter().filter_map(WorkerRun::fold)).collect()
    }

    /// Takes the sum, unless the row has changed meanwhile.
    pub fn finish_fold(&mut self, fold: &Fold) {
        let _ = self.rows.iter_mut().any(|row| row.finish_fold(fold));
    }

    pub fn view(&self, names: &NameList) -> View {
        let now = Instant::now();
        let mut workers: Vec<_> = self.rows.iter().map(|row| row.unread(now)).collect();
        workers.sort_by_key(|worker| worker.past.index.unwrap_or(u32::MAX));
        View {
            setup: self.setup.clone(),
            start_id: self.id,
            totals_id: self.totals_id,
            final_rate: (!self.is_running()).then_some(self.final_rate),
            seconds: self.stopwatch.elapsed(now).as_secs_f64(),
            notes: (self.system_problem.iter())
                .map(|problem| format!("The counters did not open again after a loan: {problem}."))
                .collect(),
            modules: self.modules.clone(),
            brevity: Brevity::default(),
            names: names.clone(),
            system: self.system.clone(),
            workers,
        }
    }
}

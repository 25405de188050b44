//! Configures a worker's one hook for all the runs that go on.

use std::sync::Arc;
use std::time::Instant;

use super::lifetime::Run;
use super::scheduling::{self, Times};
use crate::error::{Code, Error};
use crate::memory;
use crate::probe::{Needs, NodeStatsTable, SentConfig, Unclaimed, WorkerConfig, WorkerControl};
use crate::workers::{NodeNames, WorkerInfo};

/// A worker, and what its hook was last told.
pub(crate) struct WorkerEntry {
    pub info: WorkerInfo,
    pub control: WorkerControl,
    /// Its hook, if another thread has added it and it has not attached.
    pub unclaimed: Option<Unclaimed>,
    /// The versions of the rows that its table serves.
    versions: Vec<u64>,
}

/// What one worker's hook must do for all the runs.
pub(crate) struct HookPlan {
    tid: i32,
    versions: Vec<u64>,
    needs: Needs,
    has_events: bool,
    capacity: usize,
    last: SentConfig,
}

/// A plan with its table mapped.
pub(crate) struct MappedPlan {
    plan: HookPlan,
    table: NodeStatsTable,
    /// The worker's times so far, if the clock is to be read.
    times: Option<Times>,
}

impl WorkerEntry {
    pub fn new(info: WorkerInfo, control: WorkerControl) -> Self {
        Self {
            info,
            control,
            unclaimed: None,
            versions: Vec::new(),
        }
    }

    pub fn has_room_for(&self, nodes: usize) -> bool {
        (self.control.config().iter()).all(|config| config.table.capacity as usize >= nodes)
    }

    /// What its hook should do for these runs, unless it does just that already.
    /// `capacity` is the number of nodes that a table must have room for.
    pub fn plan<'a>(
        &self,
        runs: impl Iterator<Item = &'a Run>,
        capacity: usize,
    ) -> Option<HookPlan> {
        let mut plan = HookPlan {
            tid: self.info.tid,
            versions: Vec::new(),
            needs: Needs::default(),
            has_events: false,
            capacity,
            last: self.control.config().clone(),
        };
        let rows = runs
            .filter(|run| run.is_running())
            .flat_map(|run| &run.rows);
        for row in rows.filter(|row| row.is_of(self.info.id)) {
            plan.versions.push(row.version);
            plan.needs.add(&row.needs());
            plan.has_events |= row.events.events().is_some();
        }
        (plan.versions != self.versions || !self.has_room_for(capacity)).then_some(plan)
    }

    /// Tells the hook to count nothing.
    pub fn rest(&mut self) {
        self.control.rest();
        self.versions.clear();
    }

    /// The same, where runs go on but no table could be had for them.
    pub fn give_up<'a>(&mut self, runs: impl Iterator<Item = &'a mut Run>, error: &Error) {
        self.rest();
        let rows = runs
            .filter(|run| run.is_running())
            .filter_map(|run| run.row_of(self.info.id));
        rows.for_each(|row| row.give_up(error));
    }

    /// Hands the new table to the hook, and to each run that it serves.
    pub fn configure<'a>(
        &mut self,
        MappedPlan { plan, table, times }: MappedPlan,
        runs: impl Iterator<Item = &'a mut Run>,
        names: &NodeNames,
    ) {
        let sent = Arc::new(Some(WorkerConfig {
            table: table.into(),
            needs: plan.needs,
            has_events: plan.has_events,
            node_count: names.count.clone(),
            ticks_per_second: crate::clock::ticks_per_second(),
        }));
        let now = Instant::now();
        for run in runs.filter(|run| run.is_running()) {
            let (reads_counts, is_lending) = (run.source.reads_counts(), run.waits_for_counters());
            let Some(row) = run.row_of(self.info.id) else {
                continue;
            };
            if let (Some(config), true) = (&*sent, reads_counts) {
                row.add_table(config, Arc::downgrade(&sent), is_lending);
            }
            if let (Some(times), true) = (times, row.needs().clock) {
                row.scheduling.start(plan.tid, times);
            }
            row.stopwatch.start(now);
            row.table_problem = None;
        }
        self.control.assign(sent);
        self.versions = plan.versions;
    }
}

impl HookPlan {
    /// Whether no run needs the hook.
    pub fn is_idle(&self) -> bool {
        self.versions.is_empty()
    }

    /// Whether the runs still need what they did when `mapped` was planned.
    pub fn is_served_by(&self, mapped: &MappedPlan) -> bool {
        self.versions == mapped.plan.versions && self.capacity <= mapped.plan.capacity
    }

    /// Maps the table, which takes system calls.
    pub fn map(self) -> Result<MappedPlan, Error> {
        let last = (*self.last).as_ref();
        let table = memory::leaving_some(|| self.needs.map_table(self.capacity, last));
        let table = table.map_err(|error| no_room_for_table(self.capacity, &error))?;
        let times = self.needs.clock.then(|| scheduling::times_of(self.tid));
        Ok(MappedPlan {
            plan: self,
            table,
            times,
        })
    }
}

pub(crate) fn no_room_for_table(nodes: usize, error: &std::io::Error) -> Error {
    let message = format!(
        "cannot map the totals of {nodes} nodes for a worker: {error}; free some memory, or raise \
         `ulimit -v`, or `ulimit -l` if the host locks its memory"
    );
    Error::new(Code::Limit, message)
}

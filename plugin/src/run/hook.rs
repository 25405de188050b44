//! Configures a worker's one hook for all the runs that go on.

use std::sync::Arc;
use std::time::Instant;

use super::Run;
use super::counters::{Counters, Supply};
use super::preemption;
use super::row::WorkerRun;
use super::setup::Setup;
use super::table::{Columns, SharedTable, TablePart};
use crate::error::{Code, Error};
use crate::memory;
use crate::probe::{
    Calibration, FAST_EVENTS, Layout, NodeStatsTable, Rotation, Traces, WorkerConfig, WorkerControl,
};
use crate::snapshot::{Resolution, Sampling};
use crate::workers::{NodeNames, WorkerInfo};

/// An attached worker, and what its hook was last told.
pub(crate) struct WorkerEntry {
    pub info: WorkerInfo,
    control: WorkerControl,
    /// The versions of the rows that its table serves.
    versions: Vec<u64>,
    /// The table and counters that it was last given, unless it was told to rest.
    current: Option<Lent>,
    /// Earlier ones, which it may still be using. Holding them here keeps it from closing them.
    retired: Vec<Lent>,
}

/// What a worker's hook uses. Dropping it may close descriptors and unmap memory.
pub(crate) struct Lent {
    table: Arc<SharedTable>,
    rotation: Option<Arc<Rotation>>,
    traces: Traces,
    calibration: Arc<Calibration>,
}

/// What one worker's hook must measure for all the runs.
pub(crate) struct HookPlan {
    tid: i32,
    versions: Vec<u64>,
    /// The union of the runs' columns.
    columns: Columns,
    /// The run whose groups the hook reads, with its kind of core.
    groups: Option<(Arc<Setup>, usize, Arc<Rotation>)>,
    traces: Traces,
    sampling: Option<Sampling>,
    has_counters: bool,
    capacity: usize,
    /// The last table's, if it still holds.
    calibration: Option<Arc<Calibration>>,
}

/// A plan with its table mapped.
pub(crate) struct MappedPlan {
    plan: HookPlan,
    lent: Lent,
    /// The worker's waits for a CPU so far, if the clock is to be read.
    waited: Option<u64>,
}

impl WorkerRun {
    fn columns(&self, setup: &Setup) -> Columns {
        let core = &setup.cores[self.past.plan];
        let is_open = matches!(self.counters, Supply::Open(_));
        // A sample of such a run is its events and its time together, or nothing.
        let is_sampled = is_open || !setup.reads_in_hook(self.past.plan);
        Columns {
            events: self.rotation().is_some(),
            clock: is_sampled && core.needs_clock,
            histogram: is_sampled && core.needs_histogram,
            batch_sizes: is_sampled && setup.keeps_batch_sizes,
            lacked_counters: !is_open && setup.counts_on_threads(self.past.plan),
        }
    }

    fn rotation(&self) -> Option<&Arc<Rotation>> {
        match &self.counters {
            Supply::Open(Counters::Hook(rotation)) => Some(rotation),
            _ => None,
        }
    }
}

impl WorkerEntry {
    pub fn new(info: WorkerInfo, control: WorkerControl) -> Self {
        Self {
            info,
            control,
            versions: Vec::new(),
            current: None,
            retired: Vec::new(),
        }
    }

    pub fn has_room_for(&self, nodes: usize) -> bool {
        (self.current.iter()).all(|lent| lent.table.nodes.capacity as usize >= nodes)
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
            columns: Columns::default(),
            groups: None,
            traces: Traces::default(),
            sampling: None,
            has_counters: false,
            capacity,
            calibration: None,
        };
        for run in runs.filter(|run| run.is_running()) {
            if let Some(row) = run.rows.iter().find(|row| row.is_of(self.info.id)) {
                plan.serve(row, &run.setup);
            }
        }
        if plan.versions == self.versions && self.has_room_for(capacity) {
            return None;
        }
        // A hook's own cost stays the same while it reads the same things in the same way.
        let same = self.current.as_ref().filter(|lent| plan.measures_as(lent));
        plan.calibration = same.map(|lent| lent.calibration.clone());
        Some(plan)
    }

    /// Tells the hook to count nothing.
    pub fn rest(&mut self) {
        self.control.rest();
        self.versions.clear();
        self.retired.extend(self.current.take());
    }

    /// The same, where runs go on but no table could be had for them.
    pub fn give_up<'a>(&mut self, runs: impl Iterator<Item = &'a mut Run>, error: &Error) {
        self.rest();
        for run in runs.filter(|run| run.is_running()) {
            if let Some(row) = run.row_of(self.info.id) {
                row.stopwatch.stop(Instant::now());
                row.table_problem = Some(error.to_string());
                row.history.has_gap = true;
            }
        }
    }

    /// Hands the new table to the hook, and to each run that it serves.
    pub fn configure<'a>(
        &mut self,
        mapped: MappedPlan,
        runs: impl Iterator<Item = &'a mut Run>,
        names: &NodeNames,
    ) {
        let (MappedPlan { plan, lent, waited }, now) = (mapped, Instant::now());
        for run in runs.filter(|run| run.is_running()) {
            let (setup, is_lending) = (run.setup.clone(), run.waits_for_counters());
            if let Some(row) = run.row_of(self.info.id) {
                let (table, columns) = (lent.table.clone(), row.columns(&setup));
                let part = TablePart { table, columns };
                if part.has_samples() {
                    row.history.was_unfenced |= lent.table.is_unfenced;
                    row.history.had_other_sampling |= plan.sampling != setup.sampling;
                    row.history.had_slow_reads |= !columns.events && plan.has_slow_reads();
                }
                row.history.lent_counters |= columns.lacked_counters && is_lending;
                row.tables.push(part);
                row.stopwatch.start(now);
                if let Some(waited) = waited.filter(|_| columns.clock) {
                    row.count_preemption(plan.tid, waited);
                }
                row.table_problem = None;
            }
        }
        self.control.assign(WorkerConfig {
            table: lent.table.nodes.clone(),
            rotation: lent.rotation.clone(),
            traces: lent.traces.clone(),
            sampling: plan.sampling,
            has_counters: plan.has_counters,
            is_unfenced: lent.table.is_unfenced,
            is_hybrid: plan.groups.is_some_and(|(setup, ..)| setup.is_hybrid),
            node_count: names.count.clone(),
            ticks_per_second: crate::clock::ticks_per_second(),
        });
        self.versions = plan.versions;
        self.retired.extend(self.current.replace(lent));
    }

    /// What the worker has let go of, for the caller to drop.
    pub fn reclaim(&mut self) -> Vec<Lent> {
        self.control.take_back();
        let is_free = |lent: &mut Lent| Arc::strong_count(&lent.table.nodes) == 1;
        self.retired.extract_if(.., is_free).collect()
    }

    /// Whether it has yet to let go of something.
    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }
}

impl HookPlan {
    fn serve(&mut self, row: &WorkerRun, setup: &Arc<Setup>) {
        let columns = row.columns(setup);
        self.versions.push(row.version);
        self.has_counters |= matches!(row.counters, Supply::Open(_));
        self.columns.clock |= columns.clock;
        self.columns.histogram |= columns.histogram;
        self.columns.batch_sizes |= columns.batch_sizes;
        match &row.counters {
            Supply::Open(Counters::Samples(_, log)) => self.traces.samples.push(log.clone()),
            Supply::Open(Counters::Stalls(log)) => self.traces.stalls = Some(log.clone()),
            _ => {}
        }
        if let Some(rotation) = row.rotation() {
            // Counters may be expensive to read, so their run chooses the sampling for all.
            self.groups = Some((setup.clone(), row.past.plan, rotation.clone()));
            self.sampling = setup.sampling;
        } else if columns.clock && self.groups.is_none() {
            self.sampling = self
                .sampling
                .into_iter()
                .chain(setup.sampling)
                .reduce(denser);
        }
    }

    /// Whether no run needs the hook.
    pub fn is_idle(&self) -> bool {
        self.versions.is_empty()
    }

    /// Whether the runs still need what they did when `mapped` was planned.
    pub fn is_served_by(&self, mapped: &MappedPlan) -> bool {
        self.versions == mapped.plan.versions && self.capacity <= mapped.plan.capacity
    }

    fn rotation(&self) -> Option<&Arc<Rotation>> {
        self.groups.as_ref().map(|(.., rotation)| rotation)
    }

    fn has_slow_reads(&self) -> bool {
        let mut proven = (self.groups.iter()).map(|(setup, core, _)| &setup.cores[*core].proven);
        proven.any(|proven| proven.needs_system_calls() || proven.slow_read.is_some())
    }

    fn measures_as(&self, lent: &Lent) -> bool {
        let layout = &lent.table.nodes.layout;
        self.rotation().map(Arc::as_ptr) == lent.rotation.as_ref().map(Arc::as_ptr)
            && self.traces.kinds() == lent.traces.kinds()
            && self.sampling == lent.table.sampling
            && (
                layout.has_clock,
                layout.histogram.is_some(),
                layout.has_batch_sizes,
            ) == (
                self.columns.clock,
                self.columns.histogram,
                self.columns.batch_sizes,
            )
    }

    /// Whether to read without draining the pipeline: every dispatch, and either the clock or one
    /// plain group.
    fn is_unfenced(&self) -> bool {
        let is_plain = self.groups.as_ref().is_none_or(|(setup, core, _)| {
            let proven = &setup.cores[*core].proven;
            let is_small = matches!(&proven.plan.groups[..], [only] if only.len() <= FAST_EVENTS);
            is_small && !self.columns.clock && !proven.needs_system_calls() && !setup.is_hybrid
        });
        is_plain && self.sampling == Some(Sampling::Every(1)) && !self.columns.batch_sizes
    }

    /// Maps the table, which takes system calls.
    pub fn map(self) -> Result<MappedPlan, Error> {
        let groups = (self.groups.iter())
            .flat_map(|(setup, core, _)| &setup.cores[*core].proven.plan.groups);
        let Columns {
            clock,
            histogram,
            batch_sizes,
            ..
        } = self.columns;
        let layout = Layout::new(
            groups.map(Vec::len).collect(),
            clock,
            histogram.then(|| Resolution::for_nodes(self.capacity)),
            batch_sizes,
        );
        let calibration =
            (self.calibration.clone()).unwrap_or_else(|| Calibration::new(&layout).into());
        let nodes = memory::leaving_some(|| {
            let table =
                NodeStatsTable::new(layout.into(), calibration.clone(), self.capacity as u32);
            match self.traces.kinds() {
                [false, false] => table,
                _ => table?.with_proxies(),
            }
        });
        let nodes = nodes.map_err(|error| {
            let message = format!(
                "cannot map the totals of {} nodes for a worker: {error}; free some memory, or \
                 raise `ulimit -v`, or `ulimit -l` if the host locks its memory",
                self.capacity
            );
            Error::new(Code::Limit, message)
        })?;
        let table = SharedTable {
            nodes: nodes.into(),
            sampling: self.sampling,
            is_unfenced: self.is_unfenced(),
            has_groups: self.groups.is_some(),
        };
        let lent = Lent {
            table: table.into(),
            rotation: self.rotation().cloned(),
            traces: self.traces.clone(),
            calibration,
        };
        let waited = clock.then(|| preemption::waited(self.tid)).flatten();
        Ok(MappedPlan {
            plan: self,
            lent,
            waited,
        })
    }
}

/// The sampling that serves two runs of the clock. A budget adapts, so it beats any N but 1.
fn denser(a: Sampling, b: Sampling) -> Sampling {
    use Sampling::{Budget, Every};
    match (a, b) {
        (Every(1), _) | (_, Every(1)) => Every(1),
        (Every(a), Every(b)) => Every(a.min(b)),
        (Budget(a), Budget(b)) => Budget(a.max(b)),
        (Budget(percent), Every(_)) | (Every(_), Budget(percent)) => Budget(percent),
    }
}

//! A run as a command saw it, whose tables and events are read after the state's lock is let go.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::scheduling::Scheduling;
use super::source::{Collector, Source};
use super::table::TablePart;
use crate::memory::Size;
use crate::snapshot::{
    BatchLimits, Brevity, Dataplane, Devices, Histogram, Instance, Node, QueueUse,
};
use crate::workers::NameList;

#[derive(Clone)]
pub(crate) struct View {
    pub source: Arc<dyn Source>,
    /// The first is the run's, and the second changes with each `clear`.
    pub id: u64,
    pub totals_id: u64,
    /// The clock's rate as it was known at the stop. None while it runs.
    pub final_rate: Option<f64>,
    pub seconds: f64,
    pub seconds_since_end: Option<f64>,
    /// What its reader should know, whatever the source.
    pub notes: Vec<String>,
    pub names: NameList,
    pub devices: Arc<Devices>,
    pub inputs: Arc<BTreeSet<Arc<str>>>,
    pub batch_limits: Arc<BatchLimits>,
    pub dataplane: Dataplane,
    /// In the order of their numbers.
    pub rows: Vec<RowView>,
}

/// What has happened to a row since it was last cleared, which its reader should know.
#[derive(Clone, Copy, Default)]
pub(crate) struct History {
    pub was_unfenced: bool,
    pub had_other_sampling: bool,
    /// Its clock was read between another run's system calls or trapping reads.
    pub had_slow_reads: bool,
    /// Another run had its hook trace every dispatch.
    pub was_traced: bool,
    pub lent_counters: bool,
    /// Its hook had no table for a time, and counted nothing.
    pub has_gap: bool,
}

#[derive(Clone)]
pub(crate) struct RowView {
    /// Who it is, and a part of its totals.
    pub past: Arc<Instance>,
    /// Why it lacks its events or its table.
    pub problem: Option<String>,
    /// While it is attached.
    pub tid: Option<i32>,
    pub history: History,
    pub(super) seconds: f64,
    pub(super) collector: Arc<dyn Collector>,
    pub(super) tables: Vec<TablePart>,
    pub(super) scheduling: Scheduling,
    pub(super) queues: Vec<QueueUse>,
}

impl RowView {
    /// Its collector as its own type, if it is a `C`.
    pub fn collector<C: Collector>(&self) -> Option<&C> {
        (&*self.collector as &dyn Any).downcast_ref()
    }

    /// Its totals: the hook's, and what its collector adds.
    pub fn read(self, names: &[Arc<str>], brevity: Brevity) -> Instance {
        let mut instance = Arc::unwrap_or_clone(self.past);
        if brevity.sums_replicates {
            instance.nodes.iter_mut().for_each(Node::sum_replicates);
        }
        if brevity.omits_histograms {
            (instance.nodes.iter_mut()).for_each(|node| node.times = Histogram::default());
        }
        self.collector.add_to(&mut instance);
        for part in &self.tables {
            part.add_to(&mut instance, names, brevity);
        }
        instance.seconds += self.seconds;
        self.scheduling.add_to(&mut instance);
        (self.queues.iter()).for_each(|queue| queue.add_to(&mut instance.queues));
        instance.has_no_hook &= instance.nodes.is_empty();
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

    /// The most that [`Self::read`] takes. Finding out takes as long as reading.
    pub fn size(&self, names: &[Arc<str>]) -> Size {
        let tables = self.tables.iter();
        self.past.size() + tables.map(|part| part.table.gathered_size(names)).sum()
    }
}

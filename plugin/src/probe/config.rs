//! What a command tells a worker to measure.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use super::mailbox::Limit;
use super::rotation::Rotation;
use super::slot::{FAST_EVENTS, Layout};
use super::spans::SpanLog;
use super::stalls::StallLog;
use super::table::NodeStatsTable;
use crate::snapshot::{Resolution, Sampling};

/// What a source asks of a worker's hook, besides exact calls and packets.
#[derive(Clone, Default)]
pub(crate) struct Needs {
    /// Which dispatches are samples. The next four say what a sample holds.
    pub sampling: Option<Sampling>,
    pub groups: Option<Arc<Rotation>>,
    pub clock: bool,
    pub histogram: bool,
    pub batch_sizes: bool,
    /// Rings of the kernel's records, each to be tied to the node that ran.
    pub spans: Vec<Arc<SpanLog>>,
    /// Where to queue long dispatches and gaps. A hook has one such queue.
    pub stalls: Option<Arc<StallLog>>,
}

impl Needs {
    /// Adds what another run needs of the same hook.
    pub fn add(&mut self, other: &Self) {
        self.sampling = match (self.sampling, other.sampling) {
            // Counters may be expensive to read, so their run chooses the sampling for all.
            (own, _) if self.groups.is_some() => own,
            (_, others) if other.groups.is_some() => others,
            (Some(own), Some(others)) => Some(denser(own, others)),
            (own, others) => own.or(others),
        };
        self.groups = other.groups.clone().or(self.groups.take());
        self.clock |= other.clock;
        self.histogram |= other.histogram;
        self.batch_sizes |= other.batch_sizes;
        self.spans.extend(other.spans.iter().cloned());
        self.stalls = other.stalls.clone().or(self.stalls.take());
    }

    /// Whether the tracer must see both ends of every dispatch.
    pub fn is_traced(&self) -> bool {
        !self.spans.is_empty() || self.stalls.is_some()
    }

    /// Whether to read without draining the pipeline: every dispatch, and either the clock or one
    /// plain group.
    pub fn is_unfenced(&self) -> bool {
        let is_plain = self.groups.as_ref().is_none_or(|groups| {
            let is_small = !groups.has_several() && groups.group(0).len() <= FAST_EVENTS;
            is_small && !self.clock && !groups.reads.need_system_calls && !groups.reads.are_hybrid
        });
        is_plain && self.sampling == Some(Sampling::Every(1)) && !self.batch_sizes
    }

    /// Maps a table for so many nodes. `last` is the config that the worker has had so far.
    pub fn map_table(
        &self,
        nodes: usize,
        last: Option<&WorkerConfig>,
    ) -> io::Result<NodeStatsTable> {
        let layout = Layout::new(
            self.groups.as_deref().map_or(Vec::new(), Rotation::sizes),
            self.clock,
            self.histogram.then(|| Resolution::for_nodes(nodes)),
            self.batch_sizes,
        );
        let same = last.filter(|last| self.measures_as(&last.needs));
        let calibration = same.map(|last| last.table.calibration.clone());
        NodeStatsTable::new(layout, calibration, nodes as u32)
    }

    /// Whether a sample runs the same code for both, and so has the same counts of its own.
    fn measures_as(&self, other: &Self) -> bool {
        let code = |needs: &Self| {
            let groups = needs.groups.as_ref().map(Arc::as_ptr);
            let sums = [needs.clock, needs.histogram, needs.batch_sizes];
            (needs.sampling, groups, sums, needs.is_traced())
        };
        code(self) == code(other)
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

/// All that a worker needs for the runs that go on, made for it by the command.
pub(crate) struct WorkerConfig {
    pub table: Arc<NodeStatsTable>,
    pub needs: Needs,
    /// Whether events follow the thread that attached, read by the hook or not.
    pub has_events: bool,
    pub node_count: Arc<AtomicU32>,
    pub ticks_per_second: f64,
}

/// A config as a worker holds it. The inner `None` is the config that measures nothing.
pub(super) type HeldConfig = Option<Arc<Option<WorkerConfig>>>;

impl WorkerConfig {
    pub(super) fn of(held: &HeldConfig) -> Option<&Self> {
        held.as_deref()?.as_ref()
    }

    /// The ids below it are registered, and have a slot.
    pub(super) fn limit(&self) -> Limit {
        Limit {
            nodes: self.node_count.load(Acquire).min(self.table.capacity),
            is_traced: self.needs.is_traced(),
        }
    }

    pub(super) fn rotation(&self) -> Option<&Rotation> {
        self.needs.groups.as_deref()
    }

    pub(super) fn ticks(&self, seconds: f64) -> u64 {
        (seconds * self.ticks_per_second) as u64
    }

    pub(super) fn is_halted(&self) -> bool {
        self.rotation().is_some_and(Rotation::is_halted)
    }
}

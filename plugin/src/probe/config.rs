//! What a command tells a worker to measure.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use super::rotation::Rotation;
use super::samples::SampleLog;
use super::stalls::StallLog;
use super::table::NodeStatsTable;
use crate::snapshot::Sampling;

/// What needs to see every dispatch. With any, the table has proxies.
#[derive(Clone, Default)]
pub(crate) struct Traces {
    /// One for each profile.
    pub samples: Vec<Arc<SampleLog>>,
    pub stalls: Option<Arc<StallLog>>,
}

impl Traces {
    /// Whether there is a profile, and whether there is a watch.
    pub fn kinds(&self) -> [bool; 2] {
        [!self.samples.is_empty(), self.stalls.is_some()]
    }
}

/// All that a worker needs for a run, made for it by the command.
pub(crate) struct WorkerConfig {
    pub table: Arc<NodeStatsTable>,
    /// The groups that the hook reads, if any.
    pub rotation: Option<Arc<Rotation>>,
    pub traces: Traces,
    /// None if the hook only counts calls and packets.
    pub sampling: Option<Sampling>,
    /// Whether counters follow the thread that attached, read by the hook or not.
    pub has_counters: bool,
    /// Whether to read without draining the pipeline.
    pub is_unfenced: bool,
    /// Whether there are several kinds of core. A counter's number from one can fault on another.
    pub is_hybrid: bool,
    pub node_count: Arc<AtomicU32>,
    pub ticks_per_second: f64,
}

/// A config as a worker holds it. The inner `None` is the config that measures nothing.
pub(super) type HeldConfig = Option<Arc<Option<WorkerConfig>>>;

impl WorkerConfig {
    pub(super) fn of(held: &HeldConfig) -> Option<&Self> {
        held.as_deref()?.as_ref()
    }

    /// The ids below this are registered, and have a slot.
    pub(super) fn node_limit(&self) -> u32 {
        self.node_count.load(Acquire).min(self.table.capacity)
    }

    pub(super) fn ticks(&self, seconds: f64) -> u64 {
        (seconds * self.ticks_per_second) as u64
    }

    pub(super) fn is_halted(&self) -> bool {
        self.rotation.as_ref().is_some_and(|r| r.is_halted())
    }
}

//! A worker's table, and the part of it that one run reads.

use std::sync::Arc;

use crate::probe::NodeStatsTable;
use crate::snapshot::{Brevity, Drops, Histogram, Instance, Node, Part, Sampling};

/// A table as the runs hold it. Only the worker's configuration holds the inner one besides.
pub(super) struct SharedTable {
    pub nodes: Arc<NodeStatsTable>,
    /// The sampling that it was filled under, which is one run's choice for all of them.
    pub sampling: Option<Sampling>,
    pub is_unfenced: bool,
    /// Whether its samples hold counters, and not just the clock.
    pub has_groups: bool,
}

/// What a run takes from a table, besides calls and packets.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Columns {
    /// The table's counter groups are this run's.
    pub events: bool,
    pub clock: bool,
    pub histogram: bool,
    pub batch_sizes: bool,
    /// The run counts on this worker's thread, but had no counters there meanwhile.
    pub lacked_counters: bool,
}

#[derive(Clone)]
pub(super) struct TablePart {
    pub table: Arc<SharedTable>,
    pub columns: Columns,
}

impl TablePart {
    /// Whether the worker has let go of it, so that it will never change again.
    pub fn is_finished(&self) -> bool {
        Arc::strong_count(&self.table.nodes) == 1
    }

    pub fn has_samples(&self) -> bool {
        self.columns.events || self.columns.clock
    }

    pub fn add_to(&self, instance: &mut Instance, names: &[Arc<str>], brevity: Brevity) {
        let mut own = Instance::default();
        self.table.nodes.gather(names, brevity, &mut own);
        own.nodes.iter_mut().for_each(|node| self.select(node));
        instance.add_nodes(std::mem::take(&mut own.nodes));
        instance.misuse.add(&own.misuse);
        instance.overhead_ticks += own.overhead_ticks;
        instance.unmeasured_ticks += own.unmeasured_ticks;
        instance.problem = own.problem.or(instance.problem.take());
    }

    fn select(&self, node: &mut Node) {
        let Columns {
            events,
            clock,
            histogram,
            batch_sizes,
            lacked_counters,
        } = self.columns;
        if lacked_counters {
            (node.uncounted_packets, node.uncounted_polls) = (node.packets, node.empty_polls);
        }
        if !histogram {
            (node.times, node.longest_empty_poll) = (Histogram::default(), 0);
        }
        if !self.has_samples() {
            (node.tallies, node.drops) = (Vec::new(), Drops::default());
        }
        (node.tallies).retain(|tally| batch_sizes || !matches!(tally.part, Part::Batch(_)));
        // A tally's counts are its group's events, and then the clock if any run wanted it.
        if events && !clock && self.table.nodes.layout.has_clock {
            for tally in &mut node.tallies {
                tally.counts.pop();
                tally.own.pop();
            }
        } else if !events && self.table.has_groups {
            for mut tally in std::mem::take(&mut node.tallies) {
                let events = tally.counts.len().saturating_sub(1);
                tally.counts.drain(..events);
                tally.own.drain(..events);
                tally.group = 0;
                node.add_tally(tally);
            }
        }
    }
}

//! The part of a worker's table that one run reads.

use std::sync::{Arc, Weak};

use crate::probe::{Needs, NodeStatsTable, WorkerConfig};
use crate::snapshot::{Brevity, Drops, Histogram, Instance, Node, Part};

#[derive(Clone)]
pub(super) struct TablePart {
    pub table: Arc<NodeStatsTable>,
    /// By which the worker fills the table.
    config: Weak<Option<WorkerConfig>>,
    /// What the run takes, besides calls and packets.
    events: bool,
    clock: bool,
    histogram: bool,
    batch_sizes: bool,
    /// The run counts on this worker's thread, but had no events there meanwhile.
    pub lacked_events: bool,
}

impl TablePart {
    pub fn new(
        table: Arc<NodeStatsTable>,
        config: Weak<Option<WorkerConfig>>,
        needs: &Needs,
        lacked_events: bool,
    ) -> Self {
        Self {
            table,
            config,
            events: needs.groups.is_some(),
            clock: needs.clock,
            histogram: needs.histogram,
            batch_sizes: needs.batch_sizes,
            lacked_events,
        }
    }

    /// Whether the worker has let go of it, so that it will never change again.
    pub fn is_finished(&self) -> bool {
        self.config.strong_count() == 0
    }

    pub fn add_to(&self, instance: &mut Instance, names: &[Arc<str>], brevity: Brevity) {
        let mut own = Instance::default();
        self.table.gather(names, brevity, &mut own);
        own.nodes.iter_mut().for_each(|node| self.select(node));
        instance.add_nodes(std::mem::take(&mut own.nodes));
        instance.add(&own);
        instance.problem = own.problem.or(instance.problem.take());
    }

    fn select(&self, node: &mut Node) {
        let layout = &self.table.layout;
        if self.lacked_events {
            (node.uncounted_packets, node.uncounted_polls) = (node.packets, node.empty_polls);
        }
        if !self.histogram {
            (node.times, node.longest_empty_poll) = (Histogram::default(), 0);
        }
        if !self.events && !self.clock {
            (node.tallies, node.drops) = (Vec::new(), Drops::default());
        }
        (node.tallies).retain(|tally| self.batch_sizes || !matches!(tally.part, Part::Batch(_)));
        // A tally's counts are its group's events, and then the clock if any run wanted it.
        if self.events && !self.clock && layout.has_clock {
            for tally in &mut node.tallies {
                tally.counts.pop();
                tally.own.pop();
            }
        } else if !self.events && layout.widths != [1] {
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

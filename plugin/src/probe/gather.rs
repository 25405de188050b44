//! Copies a table into a snapshot. Any thread may do so while the worker writes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::empty::{Form, unmeasured_ticks};
use super::slot::{FIRST_BUCKET, LONGEST_CALL, LONGEST_POLL, SampleKind, WEIGHTS};
use super::table::NodeStatsTable;
use crate::memory::Size;
use crate::snapshot::{BATCH_CLASSES, Brevity, Drops, Instance, Misuse, Node, Part, REPLICATES};

/// With this many samples, a part of one more does not show.
const TOLERATES_A_TORN_WRITE: u64 = 10_000;

/// The hook's time that the log leaves out.
#[derive(Default)]
struct HookTicks {
    plain: f64,
    unmeasured: f64,
}

impl NodeStatsTable {
    /// Adds the totals to `instance`. `names` are the nodes' names, by id.
    pub fn gather(&self, names: &[Arc<str>], brevity: Brevity, instance: &mut Instance) {
        let mut ticks = HookTicks::default();
        let nodes = (0..self.capacity).zip(names).filter_map(|(id, name)| {
            let node =
                (!self.slot(id).is_unused()).then(|| self.node(id, name, brevity, &mut ticks))?;
            (node.calls + node.empty_polls > 0).then_some(node)
        });
        instance.add_nodes(nodes.collect());

        let log = &self.log;
        let in_parts = (log.node_in_parts.load(Relaxed) as usize).checked_sub(1);
        instance.rounds = log.rounds.read(in_parts.and_then(|id| names.get(id)));
        instance.misuse.add(&Misuse {
            unknown_nodes: log.unknown_nodes.load(Relaxed),
            unfinished: log.unfinished.load(Relaxed),
            stray_ends: log.stray_ends.load(Relaxed),
        });
        instance.overhead_ticks +=
            log.spent_ticks.load(Relaxed) as f64 + ticks.plain + ticks.unmeasured;
        instance.unmeasured_ticks += ticks.unmeasured + log.checkpoint_ticks.load(Relaxed) as f64;
        if log.wrong_thread.load(Relaxed) != 0 {
            instance.readings.clear();
            let problem = "dispatches came from a thread other than the one that attached, and \
                           those cannot be measured: attach on the worker's own thread";
            instance.problem = Some(problem.into());
        }
        if log.faults.load(Relaxed) != 0 {
            let problem = "the hook met a fault of its own and stopped, so its totals end there";
            instance.problem = Some(problem.into());
        }
    }

    /// What [`Self::gather`] would add to the heap. It holds one node at a time.
    pub fn gathered_size(&self, names: &[Arc<str>]) -> Size {
        let nodes = (0..self.capacity).zip(names);
        let used = nodes.filter(|&(id, _)| !self.slot(id).is_unused());
        used.map(|(id, name)| {
            self.node(id, name, Brevity::default(), &mut HookTicks::default())
                .size()
        })
        .sum()
    }

    fn node(&self, id: u32, name: &Arc<str>, brevity: Brevity, ticks: &mut HookTicks) -> Node {
        let (slot, layout) = (self.slot(id), &self.layout);
        let (calls, packets) = slot.unmeasured().read();
        let [moved, off_pmu, unreadable] = slot.drops.each_ref().map(|drops| drops.load(Relaxed));
        let mut node = Node {
            name: name.clone(),
            calls,
            packets,
            empty_polls: slot.empty_polls.load(Relaxed),
            drops: Drops {
                moved,
                off_pmu,
                unreadable,
            },
            ..Node::default()
        };
        let form = match self.log.calls_nodes.load(Relaxed) {
            0 => Form::BeginAndEnd,
            _ => Form::Call,
        };
        // Where a call comes in parts, one of those follows each other dispatch.
        let pairs = match self.log.node_in_parts.load(Relaxed) {
            0 => 1.0,
            in_parts if in_parts == u64::from(id) + 1 => 0.0,
            _ => 2.0,
        };
        ticks.unmeasured += pairs * (node.calls + node.empty_polls) as f64 * unmeasured_ticks(form);
        for part in [Part::Empty, Part::Replicate(0)] {
            if let Some(samples) = self.add_tally(id, SampleKind::Plain, [part; 2], &mut node) {
                ticks.plain += samples as f64 * self.calibration.sample_ticks(SampleKind::Plain);
            }
        }
        let classes = BATCH_CLASSES as u8 * u8::from(layout.has_batch_sizes);
        // Weighted sums are most of a table, and are not worth fetching if there are none.
        let has_weighted = self.log.weighted.load(Relaxed) != 0;
        for group in (0..layout.widths.len()).filter(|_| has_weighted) {
            let replicates = (0..REPLICATES as u8).map(Part::Replicate);
            for part in (replicates.chain([Part::Empty])).chain((0..classes).map(Part::Batch)) {
                let tally = match part {
                    Part::Replicate(_) if brevity.sums_replicates => Part::Replicate(0),
                    part => part,
                };
                self.add_tally(id, SampleKind::Weighted(group), [part, tally], &mut node);
            }
        }
        if let Some(resolution) = layout.histogram.filter(|_| !brevity.omits_histograms) {
            let word = |place: usize| self.words(id)[place].load(Relaxed);
            let longest = word(LONGEST_CALL);
            let counts = self.words(id)[FIRST_BUCKET..][..=resolution.bucket_of(longest)].iter();
            node.times = resolution.histogram(counts.map(|count| count.load(Relaxed)), longest);
            node.longest_empty_poll = word(LONGEST_POLL);
        }
        node
    }

    /// Adds the table's `part` to the node's `tally`. Returns its samples, if it has any.
    fn add_tally(
        &self,
        id: u32,
        kind: SampleKind,
        [part, tally]: [Part; 2],
        node: &mut Node,
    ) -> Option<u64> {
        let (seen, values) = self.read(id, kind, part)?;
        match part {
            Part::Empty => node.empty_polls += seen.samples,
            Part::Replicate(_) if self.log.node_in_parts.load(Relaxed) == u64::from(id) + 1 => {}
            Part::Replicate(_) => {
                node.calls += seen.samples;
                node.packets += seen.packets;
            }
            Part::Batch(_) => {}
        }
        if seen.is_whole || seen.samples >= TOLERATES_A_TORN_WRITE {
            let (group, weight) = (kind.group(), values[0] as f64);
            let counts = &values[WEIGHTS..][..*self.layout.widths.get(group)?];
            let tally = node.tally(group, tally, counts.len());
            tally.samples += seen.samples;
            tally.packets += seen.packets;
            tally.weight += weight;
            tally.weighted_packets += values[1] as f64;
            for (total, &sum) in tally.counts.iter_mut().zip(counts) {
                *total += sum as i64 as f64;
            }
            for (total, each) in tally.own.iter_mut().zip(self.calibration.own_counts(kind)) {
                *total += each * weight;
            }
        }
        Some(seen.samples)
    }
}

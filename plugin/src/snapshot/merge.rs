//! How far a node's samples can stand for all of its calls, on one worker and in a sum of workers.

use std::collections::BTreeMap;

use super::node::Merged;
use super::{Node, Part, Tally};

/// Random samples seldom stand for less than this share of the dispatches that they were drawn from.
const LEAST_RANDOM_SHARE: f64 = 0.25;
/// Dispatches that were sure to be measured, as a node's first is, say nothing of the others.
const LEAST_CERTAIN_SHARE: f64 = 0.9;

/// Whether samples of this total weight can stand for so many dispatches.
pub(crate) fn stand_for(samples: u64, weight: f64, dispatches: f64) -> bool {
    let least = match weight > samples as f64 {
        true => LEAST_RANDOM_SHARE,
        false => LEAST_CERTAIN_SHARE,
    };
    samples > 0 && weight >= least * dispatches
}

impl Node {
    fn replicates(&self) -> impl Iterator<Item = &Tally> {
        (self.tallies.iter()).filter(|tally| matches!(tally.part, Part::Replicate(_)))
    }

    /// The calls that were measured.
    pub fn measured(&self) -> u64 {
        (self.replicates()).fold(0, |sum, tally| sum.saturating_add(tally.samples))
    }

    /// The most that the share of dropped samples among its calls can be. Nothing tells whether a
    /// drop was of a call or of an empty poll.
    pub(crate) fn dropped_share(&self) -> f64 {
        if let Some(merged) = &self.merged {
            return merged.dropped / (self.packets as f64).max(1.0);
        }
        if self.drops.total() == 0 {
            return 0.0;
        }
        let measured = self.measured();
        let dropped = self.drops.total().min(self.calls.saturating_sub(measured)) as f64;
        dropped / (dropped + measured as f64).max(1.0)
    }

    /// The share of its packets that came while its thread had no counters.
    pub(crate) fn uncounted_share(&self) -> f64 {
        (self.uncounted_packets as f64 / (self.packets as f64).max(1.0)).min(1.0)
    }

    /// Whether its samples can stand for the calls that were not measured.
    pub(crate) fn is_represented(&self) -> bool {
        let sampled = (1.0 - self.uncounted_share()) * (1.0 - self.dropped_share());
        let weight = self.replicates().map(|tally| tally.weight).sum();
        self.merged.is_some() || stand_for(self.measured(), weight, self.calls as f64 * sampled)
    }

    /// What one of its samples is worth, from 0 to 1. It is less than 1 in a sum where a worker
    /// with much of the traffic has few of the samples.
    pub(crate) fn sample_worth(&self) -> f64 {
        match self.merged.filter(|merged| merged.squares > 0.0) {
            Some(merged) => {
                let effective = (self.packets as f64).powi(2) / merged.squares;
                (effective / self.measured() as f64).min(1.0)
            }
            None => 1.0,
        }
    }

    /// Makes it part of a sum of workers, in which it weighs as much as its traffic does.
    pub(super) fn prepare_to_merge(&mut self) {
        let (packets, measured) = (self.packets as f64, self.measured());
        let mut merged = Merged {
            dropped: packets * self.dropped_share(),
            ..Merged::default()
        };
        if self.is_represented() {
            self.scale_to_all_packets();
            if measured < self.calls {
                merged.squares = packets * packets / measured as f64;
            }
        } else if measured == 0 && (self.drops.total() > 0 || self.uncounted_packets > 0) {
            merged.lost = packets;
        }
        self.merged = Some(merged);
    }

    fn scale_to_all_packets(&mut self) {
        let mut seen = BTreeMap::<usize, f64>::new();
        for tally in self.replicates() {
            *seen.entry(tally.group).or_default() += tally.weighted_packets;
        }
        for tally in self.tallies.iter_mut().filter(|t| t.part != Part::Empty) {
            let Some(seen) = seen.get(&tally.group).filter(|&&seen| seen > 0.0) else {
                continue;
            };
            let weights = [&mut tally.weight, &mut tally.weighted_packets];
            for sum in tally.counts.iter_mut().chain(&mut tally.own).chain(weights) {
                *sum *= self.packets as f64 / seen;
            }
        }
    }
}

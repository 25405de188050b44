//! The cost of a packet on its whole path: every node's, as often as a packet visits it.

use std::collections::HashMap;

use super::change::{self, Cost};
use super::runs::{Pair, Side};
use super::statistics::median;
use super::verdict::{self, Difference, Judge, Verdict};

/// A node with these many visits on both sides tells whether the busiest node's part has changed.
const COMMON_VISITS: f64 = 0.1;
/// With more of the cost than this in nodes that could not be compared, nor can the path.
const MOST_UNCOMPARED: f64 = 0.25;
/// Nor can it if a node with these many visits was never measured.
const MOST_UNMEASURED_VISITS: f64 = 0.02;
/// Nor if more than this share of the work moved to another kind of core.
const MOST_MOVED: f64 = 0.02;

pub struct Path<'a> {
    pairs: &'a [Pair],
    /// For each pair. None if a side had packets there and measured none.
    parts: Vec<Option<Part>>,
}

/// One node's part in the cost of a packet.
struct Part {
    /// For a packet of the node, and for one of the path.
    own: [Cost; 2],
    costs: [Cost; 2],
    /// The least and the most that it may have cost in B, under A's load.
    range: [f64; 2],
}

impl<'a> Path<'a> {
    pub fn new(pairs: &'a [Pair]) -> Self {
        let [a, b] = [0, 1].map(|side| usual_batch(pairs, side));
        let shrinkage = a.zip(b).map_or(1.0, |(a, b)| a / b);
        let parts = pairs.iter().map(|pair| Part::new(pair, shrinkage));
        Self {
            pairs,
            parts: parts.collect(),
        }
    }

    /// Each node's part of the cost in A and in B.
    pub fn node_costs(&self) -> impl Iterator<Item = Option<[f64; 2]>> {
        (self.parts.iter()).map(|part| Some(part.as_ref()?.costs.map(|cost| cost.value)))
    }

    /// How the visits of most nodes changed. It is 1 unless the busiest node gained or lost work
    /// that they did not, as when packets pass it twice, or more are dropped after it.
    pub fn visits_ratio(&self) -> f64 {
        let visits = (self.pairs.iter()).map(|pair| pair.sides.each_ref().map(|side| side.visits));
        let common = visits.filter(|[a, b]| a.min(*b) >= COMMON_VISITS);
        median(common.map(|[a, b]| b / a).collect()).unwrap_or(1.0)
    }

    /// How many times more its mean cost rose than its quiet cost did.
    pub fn hidden_rise(&self) -> f64 {
        let [a, b] = [0, 1].map(|side| {
            let costs = self.priced().map(|(_, part)| part.costs[side]);
            let (mean, quiet) = costs.fold((0.0, 0.0), |(mean, quiet), cost| {
                (mean + cost.mean, quiet + cost.value)
            });
            mean / quiet
        });
        Some(b / a).filter(|rise| rise.is_normal()).unwrap_or(1.0)
    }

    /// The node whose rare long calls, which its quiet cost leaves out, add most to B's path; and that percentage.
    pub fn most_hidden(&self) -> Option<(&Pair, f64)> {
        let before: f64 = self.priced().map(|(_, part)| part.costs[0].value).sum();
        let rises = self.priced().map(|(pair, part)| {
            let [a, b] = part.costs.map(|cost| (cost.mean - cost.value).max(0.0));
            (pair, b - a)
        });
        let (pair, most) = rises.clone().max_by(|a, b| a.1.total_cmp(&b.1))?;
        // What the machine takes falls on the other nodes too.
        let others = rises.map(|(_, rise)| rise).sum::<f64>() - most;
        (most > 4.0 * others && self.pairs.len() > 1).then_some((pair, 100.0 * most / before))
    }

    /// Whether work moved between kinds of core, which changes its cost with no change of code.
    pub fn changed_cores(&self) -> bool {
        let mut moved = HashMap::<_, f64>::new();
        for (side, sign) in [(0, -1.0), (1, 1.0)] {
            let all: f64 = self.pairs.iter().map(|pair| pair.sides[side].visits).sum();
            for pair in self.pairs {
                *moved.entry(&pair.key.core).or_default() += sign * pair.sides[side].visits / all;
            }
        }
        moved.values().any(|&share| share > MOST_MOVED)
    }

    pub fn judge(&self, judge: &Judge) -> Difference {
        if self.priced().next().is_none() {
            return Difference::unknown(Verdict::TooFewData);
        }
        let (mut costs, mut least, mut most) = ([Cost::default(); 2], 0.0, 0.0);
        for (_, part) in self.priced() {
            costs[0].add(part.costs[0], 1.0);
            costs[1].add(part.costs[1], 1.0);
            least += part.range[0];
            most += part.range[1];
        }
        // Which node counts the path's packets is then in doubt, so the range covers both readings.
        let ratio = self.visits_ratio();
        let range = [least / ratio.max(1.0), most / ratio.min(1.0)];
        let mut difference = judge.path(costs, range, self.costs_by_run());
        if self.changed_cores() {
            difference.verdict = Verdict::NotComparable;
        } else if matches!(difference.verdict, Verdict::Same | Verdict::Unclear) {
            let all = costs[0].value + costs[1].value;
            difference.verdict = self.obstacle(all).unwrap_or(difference.verdict);
        }
        difference
    }

    fn priced(&self) -> impl Iterator<Item = (&Pair, &Part)> + Clone {
        (self.pairs.iter().zip(&self.parts)).filter_map(|(pair, part)| Some((pair, part.as_ref()?)))
    }

    /// Nodes that are slow in the same run add up here, as they would not in a sum of margins.
    pub fn costs_by_run(&self) -> [Vec<f64>; 2] {
        let mut totals = [Vec::new(), Vec::new()];
        for (pair, part) in self.priced() {
            for (side, costs) in pair.costs().into_iter().enumerate() {
                totals[side].resize(costs.len(), 0.0);
                let runs = pair.sides[side].runs.iter().zip(costs);
                for (total, (run, cost)) in totals[side].iter_mut().zip(runs) {
                    let visits = run.as_ref().map_or(0.0, |run| run.visits);
                    *total += visits * cost.unwrap_or(part.own[side].value);
                }
            }
        }
        totals
    }

    /// Why too much of the cost on both sides, `all`, could not be compared, if that is so.
    fn obstacle(&self, all: f64) -> Option<Verdict> {
        let (mut too_few, mut no_overlap) = (0.0, 0.0);
        for (pair, part) in self.pairs.iter().zip(&self.parts) {
            let Some(part) = part else {
                if (pair.sides.iter()).any(|side| side.visits > MOST_UNMEASURED_VISITS) {
                    return Some(Verdict::TooFewData);
                }
                continue;
            };
            let cost = part.costs[0].value + part.costs[1].value;
            match verdict::obstacle(pair) {
                Some(Verdict::TooFewData) => too_few += cost,
                Some(Verdict::NoOverlap) => no_overlap += cost,
                _ => {}
            }
        }
        (too_few + no_overlap > MOST_UNCOMPARED * all).then_some(match too_few > no_overlap {
            true => Verdict::TooFewData,
            false => Verdict::NoOverlap,
        })
    }
}

impl Part {
    /// `shrinkage` is the size of A's batches over that of B's.
    fn new(pair: &Pair, shrinkage: f64) -> Option<Self> {
        let [a, b] = &pair.sides;
        let price = |side: &Side| match side.has_packets() {
            true => change::price(&side.curve),
            false => Some(Cost::default()),
        };
        let own = match &pair.change {
            Some(change) => [change.before, change.after],
            None => [price(a)?, price(b)?],
        };
        let mut costs = [Cost::default(); 2];
        costs[0].add(own[0], a.visits);
        costs[1].add(own[1], b.visits);
        let [before, after] = costs.map(|cost| cost.value);
        // With no like sizes, anything from none to all of the cost may be for each call.
        let ends = match (&pair.change, a.batch().zip(b.batch())) {
            (Some(_), _) => [after; 2],
            (None, None) => [after, after / shrinkage],
            // It was not compared, so it is no evidence of a change.
            (None, Some((a, b))) => [before, after * b / a],
        };
        let range = [f64::min, f64::max].map(|end| ends.into_iter().fold(after, end));
        Some(Self { own, costs, range })
    }
}

/// The largest mean batch among the nodes that most packets visit.
fn usual_batch(pairs: &[Pair], side: usize) -> Option<f64> {
    let sides = pairs.iter().map(|pair| &pair.sides[side]);
    let busy = sides.filter(|side| side.visits >= 0.5);
    busy.filter_map(Side::batch).reduce(f64::max)
}

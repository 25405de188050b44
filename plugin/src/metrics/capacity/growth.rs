//! What a packet would take once a worker's batches have grown to their full size.

use std::sync::Arc;

use super::curve::{Curve, Range};
use super::work::Work;
use crate::metrics::Evaluator;
use crate::snapshot::{Instance, Node};

/// Where the host has not said how large its batches can get, they may reach this.
const USUAL_LIMIT: f64 = 256.0;
/// The speed of a machine moves by this share from one moment to another.
pub(super) const DRIFT: f64 = 0.15;
/// The large batches of an almost idle worker can take this share longer than a saturated one's.
const COLDNESS: f64 = 0.7;

/// How far a worker's batches can grow.
pub(super) struct Growth {
    /// The main input's mean batch now, and the share of the worker's packets that it brings.
    pub batch: f64,
    share: f64,
    /// Its batch in a saturated worker: at most, likeliest, and at least. So they match a [`Range`].
    pub full: [f64; 3],
    pub is_fixed: bool,
}

impl Growth {
    pub fn of(
        input: &Node,
        curve: Option<&Curve>,
        limit: Option<u32>,
        packets: f64,
        busy: f64,
    ) -> Self {
        let batch = input.packets as f64 / input.calls as f64;
        let seen = curve.map_or(batch, |curve| curve.largest().max(batch));
        let is_flat = curve.is_some_and(Curve::is_flat);
        // A busy worker often falls behind, and would then take a larger batch if it could.
        let is_at_limit = is_flat && busy > if limit.is_some() { 0.9 } else { 0.25 };
        let full = match limit {
            _ if is_at_limit => [batch; 3],
            Some(limit) => [seen.max(limit.into()); 3],
            None => [seen.max(USUAL_LIMIT), seen, seen],
        };
        Self {
            batch,
            share: input.packets as f64 / packets,
            full,
            is_fixed: is_flat && limit.is_none(),
        }
    }

    /// That of a node with this mean batch now, and so many visits for each packet. A node that few
    /// packets visit gets small batches at any load.
    fn batch_of(&self, now: f64, visits: f64, full: f64) -> f64 {
        let grown = now * full / self.batch;
        grown.min(visits * full / self.share).min(full).max(now)
    }
}

/// The seconds for one of a worker's packets.
pub(super) struct Costs {
    now: f64,
    /// The parts of that outside its nodes: what larger batches would share, and what they would not.
    pub in_loop: f64,
    pub between: f64,
    /// In its nodes, with full batches.
    pub full: Range,
    pub costliest: (f64, Option<Arc<str>>),
}

impl Costs {
    /// The time of a node with hardly a sample is left outside the nodes.
    pub fn of(
        evaluator: &Evaluator,
        worker: &Instance,
        growth: &Growth,
        work: &Work,
        packets: f64,
    ) -> Self {
        let (mut in_nodes, mut full, mut costliest) = (0.0, Range::default(), (0.0, None));
        for node in worker
            .nodes
            .iter()
            .filter(|node| node.packets > 0 && node.calls > 0)
        {
            let Some(curve) = Curve::of(evaluator, node) else {
                continue;
            };
            let (visits, batch) = (
                node.packets as f64 / packets,
                node.packets as f64 / node.calls as f64,
            );
            let costs = [0, 1, 2].map(|end| {
                visits * curve.cost_at(growth.batch_of(batch, visits, growth.full[end]))[end]
            });
            in_nodes += visits * curve.mean.cost();
            full = [0, 1, 2].map(|end| full[end] + costs[end]);
            if costs[1] > costliest.0 {
                costliest = (costs[1], Some(node.name.clone()));
            }
        }
        let now = work.seconds / packets;
        let outside = (now - in_nodes).max(0.0);
        let in_loop = outside.min(work.most_in_loop / packets);
        Self {
            now,
            in_loop,
            between: outside - in_loop,
            full,
            costliest,
        }
    }

    /// All of its time, with full batches. `waiting` is the part of that between nodes which may be no work.
    pub fn when_full(&self, growth: &Growth, waiting: f64) -> Range {
        let shrinkage = growth.full.map(|full| growth.batch / full);
        let between = [
            (self.between - waiting).max(0.0) * shrinkage[0],
            self.between,
            self.between,
        ];
        let [least, likeliest, most] = [0, 1, 2].map(|end| {
            (self.full[end] + self.in_loop * shrinkage[end] + between[end]).min(self.now)
        });
        let cold = COLDNESS * (1.0 - likeliest / self.now);
        [
            least / (1.0 + DRIFT + cold),
            likeliest,
            most * (1.0 + DRIFT),
        ]
    }
}

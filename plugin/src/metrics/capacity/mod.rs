//! How many packets a worker could take, and so how loaded it is.
//!
//! A worker's batches grow with its load, so it is busy long before it is full. [`work`] finds what a
//! packet takes now, and [`curve`] what each node would take of that once the batches are full.

mod curve;
mod work;

use std::sync::Arc;

use serde::Serialize;

use super::{Evaluator, FEW_SAMPLES, WorkerTime};
use crate::snapshot::{Header, Instance, Node, Role};
use curve::{Curve, Range};
use work::Work;

/// Where the host has not said how large its batches can get, they may reach this.
const USUAL_LIMIT: f64 = 256.0;
/// A load whose range spans more points than this is not given.
const WIDEST_LOAD: f64 = 50.0;
/// A queue that is full for this percentage of the time has a consumer that cannot keep up.
const MOSTLY_FULL: f64 = 90.0;
/// A node without samples may have this share of the packets.
const MOST_UNTIMED: f64 = 0.01;
/// The speed of a machine moves by this share from one moment to another.
const DRIFT: f64 = 0.1;
/// The large batches of an almost idle worker can take this share longer than a saturated one's.
const COLDNESS: f64 = 0.7;

/// One worker's, as its JSON has it. Rates are in packets a second.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Capacity {
    /// What it takes now.
    pub packets_per_second: Option<f64>,
    /// What it could take of the same mix.
    pub capacity: Option<f64>,
    /// The least and the most that this can be.
    pub capacity_range: Option<[f64; 2]>,
    /// Its rate as a part of its capacity.
    pub load_percent: Option<f64>,
    /// The node that would take most of its time then. None if the time between nodes is more.
    pub limited_by: Option<Arc<str>>,
    /// That part of its time.
    pub limit_percent: Option<f64>,
    /// Its busy share now.
    pub busy_percent: Option<f64>,
    /// The mean batch of its main input now.
    pub batch: Option<f64>,
    /// The batch that the capacity is for.
    pub full_batch: Option<f64>,
    /// Why it has no capacity.
    pub reason: Option<String>,
    /// Whether its batches all have one size, which its host has not said to be their limit.
    #[serde(skip)]
    pub has_fixed_batch: bool,
    /// The least, the likeliest and the most times its present rate that it could take with all of
    /// its CPU. It has these even where they are too far apart for a load.
    #[serde(skip)]
    pub headroom: Option<[f64; 3]>,
    /// The seconds that a packet now takes outside its nodes' calls.
    #[serde(skip)]
    pub between_nodes: Option<f64>,
}

/// How far a worker's batches can grow.
struct Growth {
    /// The main input's mean batch now, and the share of the worker's packets that it brings.
    batch: f64,
    share: f64,
    /// Its batch in a saturated worker: at most, likeliest, and at least. So they match a [`Range`].
    full: [f64; 3],
    is_fixed: bool,
}

impl Growth {
    fn of(input: &Node, curve: &Curve, limit: Option<u32>, packets: f64, busy: f64) -> Self {
        let batch = input.packets as f64 / input.calls as f64;
        let seen = curve.largest().max(batch);
        // A busy worker often falls behind, and would then take a larger batch if it could.
        let is_flat = curve.is_flat() && busy > if limit.is_some() { 0.9 } else { 0.25 };
        let full = match limit {
            _ if is_flat => [batch; 3],
            Some(limit) => [seen.max(limit.into()); 3],
            None => [seen.max(USUAL_LIMIT), seen, seen],
        };
        Self {
            batch,
            share: input.packets as f64 / packets,
            full,
            is_fixed: curve.is_flat() && limit.is_none(),
        }
    }

    /// That of a node with this mean batch now, and so many visits for each packet. A node that few
    /// packets visit gets small batches at any load.
    fn batch_of(&self, now: f64, visits: f64, full: f64) -> f64 {
        let grown = now * full / self.batch;
        grown.min(visits * full / self.share).min(full).max(now)
    }
}

impl Evaluator {
    /// `time` is that of the same worker. The header's seconds are only used for one that has no hook.
    #[doc(hidden)]
    pub fn capacity(
        &self,
        header: &Header,
        worker: &Instance,
        time: Option<&WorkerTime>,
    ) -> Capacity {
        let mut capacity = Capacity {
            packets_per_second: worker.packets_per_second(&header.inputs, header.seconds),
            busy_percent: time
                .and_then(WorkerTime::percentages)
                .map(|[busy, ..]| busy),
            ..Capacity::default()
        };
        if let Err(reason) = self.estimate_capacity(header, worker, time, &mut capacity) {
            match capacity.packets_per_second.filter(|_| has_backlog(worker)) {
                Some(rate) => {
                    let headroom = [1.0 / (1.0 + DRIFT), 1.0, 1.0 + DRIFT];
                    capacity.set(rate, headroom.map(|times| times * rate));
                    capacity.headroom =
                        Some(headroom.map(|times| times / worker.available_share()));
                }
                None => capacity.reason = Some(reason),
            }
        }
        capacity
    }

    fn estimate_capacity(
        &self,
        header: &Header,
        worker: &Instance,
        time: Option<&WorkerTime>,
        capacity: &mut Capacity,
    ) -> Result<(), String> {
        const TOO_FEW: &str =
            "too few of its calls were timed: measure for longer, or under more traffic";
        let time =
            time.ok_or("this bundle does not read the clock: use `runtime`, or add `sizes`")?;
        if time.doubt.is_some() {
            return Err(time.why_unknown());
        }
        let packets = worker.packets_in(&header.inputs) as f64;
        let Some(input) = main_input(worker, header) else {
            // A worker that polls in vain has no load, though nothing tells what it could take.
            capacity.load_percent = capacity.busy_percent.filter(|_| !worker.nodes.is_empty());
            return Err("it had no packets".into());
        };
        let work = Work::of(self, worker, time, input).ok_or_else(|| time.why_unknown())?;
        let curve = Curve::of(self, input).filter(|_| input.measured() >= FEW_SAMPLES);
        let (limit, wall) = (
            header.batch_limits.get(&input.name).copied(),
            worker.dispatching_seconds(),
        );
        let growth = Growth::of(
            input,
            &curve.ok_or(TOO_FEW)?,
            limit,
            packets,
            work.seconds / wall,
        );

        // From here on, times are for one of the worker's packets.
        let (mut in_nodes, mut when_full, mut costliest) = (0.0, Range::default(), (0.0, None));
        for node in worker
            .nodes
            .iter()
            .filter(|node| node.packets > 0 && node.calls > 0)
        {
            let (visits, batch) = (
                node.packets as f64 / packets,
                node.packets as f64 / node.calls as f64,
            );
            let Some(curve) = Curve::of(self, node) else {
                if visits > MOST_UNTIMED {
                    return Err(TOO_FEW.into());
                }
                continue;
            };
            in_nodes += visits * curve.mean.cost();
            let costs = [0, 1, 2].map(|end| {
                visits * curve.cost_at(growth.batch_of(batch, visits, growth.full[end]))[end]
            });
            when_full = [0, 1, 2].map(|end| when_full[end] + costs[end]);
            if costs[1] > costliest.0 {
                costliest = (costs[1], Some(node.name.clone()));
            }
        }
        let now = work.seconds / packets;
        let outside = (now - in_nodes).max(0.0);
        let in_loop = outside.min(work.most_in_loop / packets);
        let between = outside - in_loop;
        let time_at = |end: usize, between: f64| {
            (when_full[end] + (in_loop * growth.batch / growth.full[end]) + between).min(now)
        };
        let (likeliest, most) = (time_at(1, between), time_at(2, between));
        let least = |waiting: f64| {
            let between = (between - waiting / packets).max(0.0) * growth.batch / growth.full[0];
            time_at(0, between) / (1.0 + DRIFT + COLDNESS * (1.0 - likeliest / now))
        };
        if least(work.unexplained) <= 0.0 {
            return Err("its calls are too short to time".into());
        }
        let rates = [most * (1.0 + DRIFT), likeliest, least(work.unexplained)]
            .map(|time| worker.available_share() / time);
        capacity.set(packets / wall, rates);
        // Only a worker that is seen to wait at all gets the benefit of the doubt.
        let waits = worker.sleeps > input.calls / 100 || input.empty_polls > input.calls / 100;
        let times = [
            most * (1.0 + DRIFT),
            likeliest,
            least(if waits { work.unexplained } else { 0.0 }),
        ];
        capacity.headroom = Some(times.map(|time| wall / packets / time));
        (capacity.batch, capacity.full_batch) = (Some(growth.batch), Some(growth.full[1]));
        (capacity.has_fixed_batch, capacity.between_nodes) = (growth.is_fixed, Some(outside));
        capacity.limited_by = costliest.1.filter(|_| costliest.0 >= between);
        capacity.limit_percent =
            Some(100.0 * (costliest.0.max(between) / (when_full[1] + between)).min(1.0));
        let [highest, _, lowest] = rates.map(|rate| (100.0 * packets / wall / rate).min(100.0));
        if highest - lowest > WIDEST_LOAD {
            (capacity.capacity, capacity.load_percent) = (None, None);
            capacity.reason = Some(match work.unexplained > work.seconds / 3.0 {
                true => "its time between nodes may be work or waiting: `perfmon_worker_busy` in its loop would tell",
                false => "its batches hardly varied, so what larger ones would cost is not known: measure for longer",
            }.into());
        }
        Ok(())
    }
}

impl Capacity {
    /// For a row of which no more is known.
    pub(crate) fn of_rate(packets_per_second: Option<f64>) -> Self {
        Self {
            packets_per_second,
            ..Self::default()
        }
    }

    fn set(&mut self, rate: f64, [least, likeliest, most]: [f64; 3]) {
        self.capacity = Some(likeliest.max(rate));
        self.capacity_range = Some([least, most.max(rate)]);
        self.load_percent = Some(100.0 * (rate / likeliest).min(1.0));
    }
}

/// The node that brings most of its packets. Of equals, the first.
fn main_input<'a>(worker: &'a Instance, header: &Header) -> Option<&'a Node> {
    let busiest = |only_inputs: bool| {
        let nodes = worker
            .nodes
            .iter()
            .rev()
            .filter(|node| node.packets > 0 && node.calls > 0);
        nodes
            .filter(|node| !only_inputs || header.inputs.contains(&node.name))
            .max_by_key(|node| node.packets)
    };
    busiest(worker.packets_by_inputs(&header.inputs).is_some())
}

/// Whether its packets wait in a full queue, and no queue of its own holds it up.
fn has_backlog(worker: &Instance) -> bool {
    let is_full = |role| {
        worker
            .queues_to_others()
            .any(|queue| queue.role == role && queue.full_percent() >= MOSTLY_FULL)
    };
    is_full(Role::Consumer) && !is_full(Role::Producer)
}

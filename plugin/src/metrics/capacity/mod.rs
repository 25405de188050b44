//! How many packets a worker could take, and so how loaded it is.
//!
//! A worker's batches grow with its load, so it is busy long before it is full. [`work`] finds what a
//! packet takes now, [`curve`] how each node's time depends on its batch, and [`growth`] what a packet
//! would take once the batches are full.

mod curve;
mod growth;
mod work;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::{Evaluator, FEW_SAMPLES, MUCH_PREEMPTED, WorkerTime};
use crate::snapshot::{Header, Instance, Node, Role};
use curve::Curve;
use growth::{Costs, DRIFT, Growth};
use work::Work;

/// From this load on, a worker loses packets at the least disturbance.
pub const SATURATED_PERCENT: f64 = 90.0;
/// A load whose range spans more points than this is not given.
const WIDEST_LOAD: f64 = 50.0;
/// Nor is a capacity whose range spans more than this ratio.
const WIDEST_CAPACITY: f64 = 4.5;
/// A queue that is full for this percentage of the time has a consumer that cannot keep up.
const MOSTLY_FULL: f64 = 90.0;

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
    /// Whether it has none because it so often had no CPU.
    #[serde(skip)]
    pub is_starved: bool,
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
        let time =
            time.ok_or("this bundle does not read the clock: use `runtime`, or add `sizes`")?;
        if time.doubt.is_some() {
            return Err(time.why_unknown());
        }
        let packets = worker.packets_in(&header.inputs) as f64;
        let Some(input) = main_input(worker, &header.inputs) else {
            // A worker that polls in vain has no load, though nothing tells what it could take.
            capacity.load_percent = capacity.busy_percent.filter(|_| !worker.nodes.is_empty());
            return Err("it had no packets".into());
        };
        let work = Work::of(self, worker, time, input).ok_or_else(|| time.why_unknown())?;
        if input.calls < FEW_SAMPLES {
            return Err("it had too few calls: measure for longer, or under more traffic".into());
        }
        let (limit, wall) = (
            header.batch_limits.get(&input.name).copied(),
            worker.dispatching_seconds(),
        );
        let growth = Growth::of(
            input,
            Curve::of(self, input).as_ref(),
            limit,
            packets,
            work.seconds / wall,
        );
        let costs = Costs::of(self, worker, &growth, &work, packets);
        let times = costs.when_full(&growth, work.unexplained / packets);
        if times[0].is_nan() || times[0] <= 0.0 {
            return Err("its calls are too short to time".into());
        }
        let [most, likeliest, least] = times.map(|time| worker.available_share() / time);
        capacity.set(packets / wall, [least, likeliest, most]);
        let without_cpu = 100.0 * (1.0 - worker.available_share());
        if without_cpu >= MUCH_PREEMPTED && !capacity.is_saturated() {
            capacity.withhold_room(without_cpu);
        } else if capacity.capacity.is_none() {
            capacity.reason = Some(match work.unexplained > work.seconds / 3.0 {
                true => "its time between nodes may be work or waiting: `perfmon_worker_busy` in its loop would tell",
                false => "it had too few large batches to tell what they cost: measure for longer, or under more traffic",
            }.into());
        }
        // Only a worker that is seen to wait at all gets the benefit of the doubt.
        let waits = worker.sleeps.max(input.empty_polls) > input.calls / 100;
        let [most, likeliest, least] = if waits {
            times
        } else {
            costs.when_full(&growth, 0.0)
        };
        capacity.headroom = Some([least, likeliest, most].map(|time| wall / packets / time));
        (capacity.batch, capacity.full_batch) = (Some(growth.batch), Some(growth.full[1]));
        (capacity.has_fixed_batch, capacity.between_nodes) =
            (growth.is_fixed, Some(costs.in_loop + costs.between));
        let (costliest, node) = costs.costliest;
        capacity.limited_by = node.filter(|_| costliest >= costs.between);
        capacity.limit_percent =
            Some(100.0 * costliest.max(costs.between) / (costs.full[1] + costs.between));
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

    /// Whether it has no room to speak of.
    pub fn is_saturated(&self) -> bool {
        self.load_percent >= Some(SATURATED_PERCENT)
    }

    /// While a worker has no CPU its queues overflow, at a rate far below that which would saturate it.
    fn withhold_room(&mut self, percent_without_cpu: f64) {
        (self.capacity, self.is_starved) = (None, true);
        self.capacity_range = self.capacity_range.map(|[_, most]| [0.0, most]);
        self.reason = Some(format!(
            "it had no CPU for {:.0}% of the time, and so may lose packets at any rate: \
             give it a CPU of its own",
            percent_without_cpu.min(99.0)
        ));
    }

    fn set(&mut self, rate: f64, [least, likeliest, most]: [f64; 3]) {
        let load = |capacity: f64| 100.0 * (rate / capacity).min(1.0);
        let has_load = load(least) - load(most) <= WIDEST_LOAD;
        self.capacity =
            (has_load && most <= WIDEST_CAPACITY * least).then_some(likeliest.max(rate));
        self.capacity_range = Some([least, most.max(rate)]);
        self.load_percent = has_load.then(|| load(likeliest));
    }
}

/// The node that brings most of its packets. Those along one path differ by a batch or two, so of
/// near equals it is the one that polls, and else the first.
fn main_input<'a>(worker: &'a Instance, inputs: &BTreeSet<Arc<str>>) -> Option<&'a Node> {
    let busiest = |only_inputs: bool| {
        let nodes = worker
            .nodes
            .iter()
            .rev()
            .filter(|node| node.packets > 0 && node.calls > 0);
        let nodes = nodes.filter(|node| !only_inputs || inputs.contains(&node.name));
        let most = nodes.clone().map(|node| node.packets).max()?;
        let near_equals = nodes.filter(|node| node.packets >= most - most / 100);
        near_equals.max_by_key(|node| node.empty_polls > 0)
    };
    busiest(worker.packets_by_inputs(inputs).is_some())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_one_batch_ahead_is_not_the_input() {
        let node = |name: &str, packets, empty_polls| Node {
            name: name.into(),
            calls: 1000,
            packets,
            empty_polls,
            ..Node::default()
        };
        let worker = Instance {
            nodes: vec![
                node("acl", 8008, 0),
                node("rx", 8000, 3000),
                node("timers", 8, 9000),
            ],
            ..Instance::default()
        };
        assert_eq!(&*main_input(&worker, &BTreeSet::new()).unwrap().name, "rx");
    }
}

//! Each node's cost for a packet, by the size of its batches.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use perfmon_cli::recording::cost;
use perfmon_plugin::internal::metrics::{Evaluator, FEW_SAMPLES, Subject};
use perfmon_plugin::internal::snapshot::{Header, Instance, Node, Part, REPLICATES, Snapshot};
use serde::Serialize;

use super::delivery::Delivery;
use super::statistics::{self, Method, Observation};
use super::times::{Percentiles, Times};

/// A point from fewer intervals is shown, but is no evidence.
pub const FEW_INTERVALS: usize = 5;
/// Nor is one with less than this share of the node's calls and of its packets: stray batches
/// meet cold caches, and say little about a load that consists of them.
const LEAST_SHARE: f64 = 0.02;
/// Batches of other classes may be this share of the packets, and the replicates still stand for
/// the main class.
const STRAY_SHARE: f64 = 0.002;
/// What is subtracted for the hook is measured once a run, and is this uncertain.
const CALIBRATION_DOUBT: f64 = 0.5;
/// What preempts a worker also empties its caches, which slows the calls that look undisturbed.
/// This is the doubt when a node lost as much time as it used, or more.
const PREEMPTION_DOUBT: f64 = 0.15;
/// A node's long calls are its own if they take this share of the path's time, and this many times
/// what the other nodes lose for their size. Those must have this share of its own quiet time.
const LONG_CALLS_SHARE: f64 = 0.1;
const TIMES_THE_OTHERS: f64 = 4.0;
const LEAST_OTHERS: f64 = 0.1;
/// So many of a node's worst intervals may be accidents.
const ACCIDENTS: usize = 2;

/// A node, and on a CPU with several kinds of core, the kind.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub node: Arc<str>,
    pub core: Option<String>,
}

/// One recording.
#[derive(Clone)]
pub struct Run {
    /// Those that had packets, in the order of the recording.
    pub nodes: Vec<(Key, NodeRun)>,
    /// Whether the cost is of time.
    pub is_timed: bool,
    /// The hook's seconds for a sample, which tell how fast the machine was.
    pub hook_seconds: Option<f64>,
    pub delivery: Delivery,
}

/// One node in one recording.
#[derive(Clone)]
pub struct NodeRun {
    /// It rises in batch size.
    pub curve: Vec<Point>,
    /// For time: the same by the mean of all calls, without the share that the machine took.
    pub mean_curve: Vec<Point>,
    /// Whether it has rare long calls that the machine's interruptions cannot account for.
    pub has_own_long_calls: bool,
    /// Its mean cost over its quiet cost, without the time that the kernel or the hypervisor took.
    pub slowness: f64,
    /// Its packets for each of the busiest node's.
    pub visits: f64,
    pub times: Option<Percentiles>,
}

/// The batches of one class.
#[derive(Clone, Serialize)]
pub struct Point {
    #[serde(skip)]
    pub class: u8,
    /// Their mean size.
    pub batch: f64,
    /// For each packet.
    pub cost: f64,
    /// At 95%. None if the data are too few.
    pub margin: Option<f64>,
    /// The same with every interval counted, however disturbed.
    pub mean: f64,
    /// Of the node's packets, from 0 to 1.
    pub share: f64,
    pub intervals: usize,
    /// How far the intervals differ, in percent.
    #[serde(skip)]
    pub spread: f64,
}

#[derive(Default)]
struct NodeSeries {
    classes: BTreeMap<u8, Series>,
    packets: f64,
    times: Times,
}

#[derive(Default)]
struct Series {
    /// One for each interval that had such batches.
    observations: Vec<Observation>,
    /// The same, with the calls that were disturbed.
    means: Vec<Observation>,
    samples: u64,
    /// Totals, with and without the hook's own counts.
    raw: f64,
    net: f64,
}

/// Applies the cost's formula for one kind of core.
struct Meter {
    core: Option<String>,
    column: Option<usize>,
    net: Evaluator,
    raw: Evaluator,
}

/// Gathers the intervals of one recording.
pub struct Collector {
    meters: Vec<Meter>,
    method: Method,
    is_whole_cost: bool,
    /// The hook's ticks for a sample, on each worker in each interval.
    hook: Vec<Observation>,
    places: HashMap<Key, usize>,
    nodes: Vec<(Key, NodeSeries)>,
}

impl Collector {
    pub fn new(header: &Header, metric: &str) -> Self {
        let (mut method, mut is_whole_cost) = (Method::Mean, false);
        let meters = header.plans.iter().map(|plan| {
            let columns = &plan.definition.columns;
            let column = columns.iter().position(|column| column.name == metric);
            if let Some(column) = column.map(|index| &columns[index]) {
                is_whole_cost = cost::is_whole(column);
                if cost::is_timed(plan, column) {
                    method = Method::Quiet;
                }
            }
            Meter {
                core: (header.plans.len() > 1).then(|| plan.core.to_string()),
                column,
                net: Evaluator::new(header, plan, false),
                raw: Evaluator::new(header, plan, true),
            }
        });
        Self {
            meters: meters.collect(),
            method,
            is_whole_cost,
            hook: Vec::new(),
            places: HashMap::new(),
            nodes: Vec::new(),
        }
    }

    pub fn add(&mut self, interval: &Snapshot) {
        // The workers of one interval make one observation.
        let mut seen = BTreeMap::<(usize, u8), Vec<[Observation; 2]>>::new();
        for worker in &interval.instances {
            self.hook.extend(hook_time(worker));
            let meter = &mut self.meters[worker.plan];
            for node in worker.nodes.iter().filter(|node| node.calls > 0) {
                let key = Key {
                    node: node.name.clone(),
                    core: meter.core.clone(),
                };
                let place = *self.places.entry(key).or_insert_with_key(|key| {
                    self.nodes.push((key.clone(), NodeSeries::default()));
                    self.nodes.len() - 1
                });
                let own = &mut self.nodes[place].1;
                own.packets += node.packets as f64;
                own.times.add(node);
                let classes = classes(node);
                let all_packets: f64 = classes.values().map(|part| part.packets as f64).sum();
                for (class, part) in classes {
                    let Some((net, raw)) = meter.net(worker, &part).zip(meter.raw(worker, &part))
                    else {
                        continue;
                    };
                    let (calls, packets) = (part.calls as f64, part.packets as f64);
                    let is_alone = packets >= (1.0 - STRAY_SHARE) * all_packets;
                    let cost = match self.method {
                        Method::Quiet if is_alone => meter.undisturbed(worker, node).unwrap_or(net),
                        _ => net,
                    };
                    let series = own.classes.entry(class).or_default();
                    series.samples = series.samples.saturating_add(part.measured());
                    series.net += net * packets;
                    series.raw += raw * packets;
                    let both = [cost, net].map(|cost| Observation {
                        calls,
                        packets,
                        cost,
                    });
                    seen.entry((place, class)).or_default().push(both);
                }
            }
        }
        for ((place, class), workers) in seen {
            let series = self.nodes[place].1.classes.entry(class).or_default();
            let [cost, mean] = [0, 1].map(|at| statistics::pool(workers.iter().map(|it| it[at])));
            series.observations.push(cost);
            series.means.push(mean);
        }
    }

    /// Drops each node whose cost the recording as a whole withholds. An interval may be too short to tell.
    pub fn leave_out_unclear(&mut self, total: &Snapshot) {
        for worker in &total.instances {
            let evaluator = &self.meters[worker.plan].net;
            let unclear =
                (worker.nodes.iter()).find(|node| evaluator.doubt_of(worker, node).is_some());
            if let Some(node) = unclear {
                self.nodes.retain(|(key, _)| key.node != node.name);
            }
        }
    }

    /// The measured calls of the node that has most.
    pub fn most_samples(&self) -> u64 {
        let nodes = self.nodes.iter().map(|(_, node)| node.classes.values());
        let samples = nodes.map(|all| all.map(|it| it.samples).fold(0, u64::saturating_add));
        samples.max().unwrap_or(0)
    }

    pub fn finish(self, ticks_per_second: f64, delivery: Delivery) -> Run {
        // A node's packets may be spread over several kinds of core.
        let mut packets = HashMap::<&str, f64>::new();
        for (key, node) in &self.nodes {
            *packets.entry(&key.node).or_default() += node.packets;
        }
        let busiest = packets.into_values().fold(1.0, f64::max);
        let available = 1.0 - delivery.taken;
        let is_timed = matches!(self.method, Method::Quiet);
        let times = Vec::from_iter(self.nodes.iter().map(|it| it.1.quiet_and_lost()));
        let [quiet, lost] = [0, 1].map(|at| times.iter().map(|it| it[at]).sum::<f64>());
        let nodes = self.nodes.into_iter().zip(times).map(|((key, node), own)| {
            let observations = (node.classes.values()).flat_map(|series| &series.observations);
            let whole = statistics::pool(observations.copied());
            let curve = |method| {
                let points = (node.classes.iter())
                    .map(|(&class, it)| it.point(class, &whole, method, self.is_whole_cost));
                let mut curve: Vec<_> = points.collect();
                curve.sort_by(|a, b| a.batch.total_cmp(&b.batch));
                curve
            };
            let others = [quiet - own[0], lost - own[1]];
            let run = NodeRun {
                curve: curve(self.method),
                mean_curve: if is_timed {
                    let on_cpu = |point: Point| Point {
                        cost: available * point.cost,
                        mean: available * point.mean,
                        ..point
                    };
                    curve(Method::Mean).into_iter().map(on_cpu).collect()
                } else {
                    Vec::new()
                },
                has_own_long_calls: is_timed
                    && own[1] > LONG_CALLS_SHARE * (quiet + lost)
                    && others[0] > LEAST_OTHERS * own[0]
                    && own[1] * others[0] > TIMES_THE_OTHERS * others[1] * own[0],
                slowness: (available * (1.0 + own[1] / own[0].max(f64::MIN_POSITIVE))).max(1.0),
                visits: node.packets / busiest,
                times: node.times.percentiles(ticks_per_second),
            };
            (key, run)
        });
        let hook = statistics::estimate(&self.hook, Method::Quiet);
        Run {
            nodes: nodes.collect(),
            is_timed,
            hook_seconds: hook.map(|quiet| quiet.cost / ticks_per_second),
            delivery,
        }
    }
}

impl NodeSeries {
    /// The time that its calls would have taken undisturbed, and what they took beyond that in all
    /// but its worst intervals.
    fn quiet_and_lost(&self) -> [f64; 2] {
        let (mut quiet, mut losses) = (0.0, Vec::new());
        for series in self.classes.values() {
            let estimate = statistics::estimate(&series.observations, Method::Quiet);
            for it in &series.means {
                let cost = estimate.as_ref().map_or(it.cost, |quiet| quiet.cost);
                quiet += cost * it.packets;
                losses.push((it.cost - cost).max(0.0) * it.packets);
            }
        }
        losses.sort_by(|a, b| b.total_cmp(a));
        [quiet, losses.iter().skip(ACCIDENTS).sum()]
    }
}

impl Series {
    fn point(&self, class: u8, node: &Observation, method: Method, is_whole_cost: bool) -> Point {
        let observations = match method {
            Method::Quiet => &self.observations,
            Method::Mean => &self.means,
        };
        let all = statistics::pool(observations.iter().copied());
        let share = all.packets / node.packets;
        let is_enough = self.observations.len() >= FEW_INTERVALS
            && self.samples >= FEW_SAMPLES
            && share.max(all.calls / node.calls) >= LEAST_SHARE;
        let estimate = statistics::estimate(observations, method);
        let mean = self.net / all.packets;
        let hook = CALIBRATION_DOUBT * (self.raw / all.packets - mean) * f64::from(is_whole_cost);
        let preemption = PREEMPTION_DOUBT * (mean - all.cost).max(0.0).min(all.cost);
        Point {
            class,
            batch: (estimate.as_ref()).map_or(all.packets / all.calls, |it| it.batch),
            cost: estimate.as_ref().map_or(all.cost, |it| it.cost),
            margin: (estimate.filter(|_| is_enough))
                .map(|it| it.margin.hypot(hook).hypot(preemption)),
            mean,
            share,
            intervals: self.observations.len(),
            spread: statistics::spread(observations),
        }
    }
}

impl Meter {
    fn net(&mut self, worker: &Instance, node: &Node) -> Option<f64> {
        let subject = Subject::Node(worker, node);
        self.net.figure(self.column?, subject, false).value
    }

    fn raw(&mut self, worker: &Instance, node: &Node) -> Option<f64> {
        let subject = Subject::Node(worker, node);
        self.raw.figure(self.column?, subject, false).value
    }

    /// The median of the replicates. A preemption spoils only the one that its call was dealt to.
    fn undisturbed(&mut self, worker: &Instance, node: &Node) -> Option<f64> {
        let parts = (0..REPLICATES as u8).filter_map(|n| only(node, Part::Replicate(n)));
        let costs: Vec<_> = parts.filter_map(|part| self.net(worker, &part)).collect();
        statistics::median(costs).filter(|_| node.measured() >= 10 * FEW_SAMPLES)
    }
}

fn hook_time(worker: &Instance) -> Option<Observation> {
    let tallies = worker.nodes.iter().flat_map(|node| &node.tallies);
    let tallies = tallies.filter(|tally| !matches!(tally.part, Part::Batch(_)));
    let samples: f64 = tallies.map(|tally| tally.samples as f64).sum();
    // The rest depends on how many dispatches a sample stands for, and so on the traffic.
    let ticks = worker.overhead_ticks - worker.unmeasured_ticks;
    (samples > 0.0 && ticks > 0.0).then(|| Observation {
        calls: 1.0,
        packets: 1.0,
        cost: ticks / samples,
    })
}

fn classes(node: &Node) -> BTreeMap<u8, Node> {
    let mut classes = BTreeMap::new();
    for tally in &node.tallies {
        if let Part::Batch(class) = tally.part
            && !classes.contains_key(&class)
        {
            classes.extend(only(node, tally.part).map(|part| (class, part)));
        }
    }
    classes
}

/// A node that had only the dispatches of one part.
fn only(node: &Node, part: Part) -> Option<Node> {
    let mut only = Node::default();
    let (mut calls, mut packets) = (0.0, 0.0);
    for tally in node.tallies.iter().filter(|tally| tally.part == part) {
        let mut tally = tally.clone();
        tally.part = Part::Replicate(0);
        calls += tally.weight;
        packets += tally.weighted_packets;
        only.tallies.push(tally);
    }
    (only.calls, only.packets) = (calls.round() as u64, packets.round() as u64);
    (only.calls > 0 && only.packets > 0).then_some(only)
}

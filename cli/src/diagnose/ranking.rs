//! Where the workers' time goes, from a run of `runtime`.
//!
//! A worker that is preempted for milliseconds books them to a call of microseconds. So each call
//! counts for no more than is usual for its node, unless the slow calls are that node's alone.
//! Samples see few of those, so they are taken from the watch, which sees them all.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use perfmon_plugin::bundle::Variable;
use perfmon_plugin::internal::metrics::{Capacity, Evaluator, FEW_SAMPLES, Subject, WorkerTime};
use perfmon_plugin::internal::report::packet_rate;
use perfmon_plugin::internal::snapshot::stalls::Stalls;
use perfmon_plugin::internal::snapshot::{Instance, Node, Snapshot};
use perfmon_plugin::internal::text::printable;

/// A node with less of the time than this is not worth tuning.
const LEAST_SHARE: f64 = 0.1;
/// The core overlaps shorter calls with those that follow, so the clock cannot tell them apart.
const SHORT_CALL_NS: f64 = 500.0;
/// A call is slow if it takes this many times what is usual.
const SLOW_FACTOR: f64 = 10.0;
const MOST_ROWS: usize = 20;
const MOST_WORKERS: usize = 16;

/// One node, over all workers.
#[derive(Default)]
pub struct Cost {
    pub name: Arc<str>,
    pub device: Option<Arc<str>>,
    pub calls: u64,
    pub packets: u64,
    /// What it is ranked by.
    pub seconds: f64,
    /// Of all the nodes' `seconds`, from 0 to 1.
    pub share: f64,
    /// The time in its calls beyond what is usual.
    pub tail_seconds: f64,
    /// Whether `seconds` includes the tail, since other nodes have none like it.
    pub owns_tail: bool,
    has_many_slow_calls: bool,
}

impl Cost {
    pub fn ns_per_packet(&self) -> f64 {
        1e9 * self.seconds / self.packets as f64
    }

    pub fn batch(&self) -> f64 {
        self.packets as f64 / self.calls as f64
    }

    pub fn has_short_calls(&self) -> bool {
        1e9 * self.seconds < SHORT_CALL_NS * self.calls as f64
    }
}

pub struct Worker {
    pub totals: Instance,
    /// The node that takes most of its time.
    pub costliest: Option<Arc<str>>,
    pub time: WorkerTime,
    pub capacity: Capacity,
}

impl Worker {
    /// From 0 to 1.
    pub fn busy(&self) -> Option<f64> {
        self.time.percentages().map(|[busy, ..]| busy / 100.0)
    }

    /// Likewise.
    pub fn load(&self) -> Option<f64> {
        self.capacity.load_percent.map(|load| load / 100.0)
    }

    /// Whether it has run for much of the time, and nothing tells whether that was work.
    pub fn is_unseen(&self) -> bool {
        self.time.doubt.is_some() && self.totals.cpu_seconds > Some(0.2 * self.totals.seconds)
    }
}

/// A node's calls on one worker that took longer than is usual for it.
struct Tail {
    /// The time beyond the usual.
    seconds: f64,
    has_many_slow_calls: bool,
}

impl Tail {
    /// `usual` is the seconds of the longest usual call.
    fn from_samples(node: &Node, seconds: f64, usual: f64, ticks_per_second: f64) -> Self {
        let share = (1.0 - FEW_SAMPLES as f64 / node.calls as f64).max(0.0);
        let least_of_the_slowest = node.times.quantile(share).unwrap_or(0.0) / ticks_per_second;
        Self {
            seconds,
            has_many_slow_calls: least_of_the_slowest > SLOW_FACTOR * usual,
        }
    }

    /// None if the watch cannot tell them from the node's usual calls, or from its empty polls.
    fn from_watch(stalls: &Stalls, worker: &Instance, node: &Node, usual: f64) -> Option<Self> {
        if usual > 1e-6 * f64::from(stalls.over) || node.empty_polls > node.calls / 100 {
            return None;
        }
        let sums = stalls.sums.iter().filter(|sum| {
            sum.worker_index == worker.index && sum.node.as_ref() == Some(&node.name)
        });
        let (count, seconds) = sums.fold((0, 0.0), |(count, seconds), sum| {
            (count + sum.stalls, seconds + sum.microseconds / 1e6)
        });
        Some(Self {
            seconds: (seconds - count as f64 * usual).max(0.0),
            has_many_slow_calls: count >= FEW_SAMPLES
                && seconds > SLOW_FACTOR * usual * count as f64,
        })
    }
}

pub struct Ranking {
    /// The costliest first.
    pub nodes: Vec<Cost>,
    pub workers: Vec<Worker>,
    pub seconds: f64,
    /// A node whose work cannot be told from its waiting, on some worker.
    pub left_out: Option<Arc<str>>,
}

impl Ranking {
    /// `stalls` are those of the same time.
    pub fn of(snapshot: &Snapshot, stalls: Option<&Stalls>) -> Result<Self> {
        let header = &snapshot.header;
        let plan = header.plans.first().context("the host's run has no plan")?;
        let evaluator = Evaluator::new(header, plan, false);
        let (mut nodes, mut workers) = (BTreeMap::<_, Cost>::new(), Vec::new());
        let mut left_out = None;
        for worker in &snapshot.instances {
            let mut costliest = (0.0, None);
            for node in worker.nodes.iter().filter(|node| node.calls > 0) {
                if evaluator.doubt_of(worker, node).is_some() {
                    left_out = Some(node.name.clone());
                    continue;
                }
                let whole = evaluator.variable(Variable::BusyTime, Subject::Node(worker, node));
                let seconds = evaluator
                    .usual_busy_time(worker, node)
                    .or(whole)
                    .unwrap_or(0.0);
                let usual = evaluator.usual_call(node).unwrap_or(0.0);
                let watched = stalls.filter(|_| node.measured() < node.calls);
                let watched =
                    watched.and_then(|stalls| Tail::from_watch(stalls, worker, node, usual));
                let tail = watched.unwrap_or_else(|| {
                    let beyond = whole.map_or(0.0, |whole| whole - seconds);
                    Tail::from_samples(node, beyond, usual, header.ticks_per_second)
                });
                let cost = nodes.entry(node.name.clone()).or_default();
                cost.name = node.name.clone();
                cost.device = header.devices.get(&node.name).cloned();
                cost.calls += node.calls;
                cost.packets += node.packets;
                cost.seconds += seconds;
                cost.tail_seconds += tail.seconds;
                cost.has_many_slow_calls |= tail.has_many_slow_calls;
                if seconds > costliest.0 {
                    costliest = (seconds, Some(node.name.clone()));
                }
            }
            let time = evaluator.worker_time(worker);
            workers.push(Worker {
                totals: worker.clone(),
                costliest: costliest.1,
                capacity: evaluator.capacity(header, worker, time.as_ref()),
                time: time.unwrap_or_default(),
            });
        }
        let mut nodes: Vec<_> = nodes.into_values().collect();
        assign_tails(&mut nodes);
        let total: f64 = nodes.iter().map(|node| node.seconds).sum();
        for node in &mut nodes {
            node.share = node.seconds / total.max(f64::MIN_POSITIVE);
        }
        nodes.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Ok(Self {
            nodes,
            workers,
            seconds: header.seconds,
            left_out,
        })
    }

    /// The nodes that cost enough to matter, and were called often enough to judge.
    pub fn suspects(&self) -> impl Iterator<Item = &Cost> {
        let costly = self.nodes.iter().filter(|node| node.share >= LEAST_SHARE);
        costly.filter(|node| node.calls >= FEW_SAMPLES && node.packets > 0)
    }

    /// Whether it has workers, and none of them has made a dispatch.
    pub fn is_silent(&self) -> bool {
        let mut workers = self.workers.iter();
        !self.workers.is_empty() && workers.all(|worker| worker.totals.nodes.is_empty())
    }

    pub fn has_enough_calls(&self) -> bool {
        (self.nodes.first()).is_some_and(|node| node.calls >= FEW_SAMPLES)
    }

    /// The workers that handle packets. Some hosts report a few of their timers' jobs as packets.
    pub fn packet_workers(&self) -> impl Iterator<Item = &Worker> {
        let packets = self.workers.iter().map(|worker| worker.totals.packets());
        let least = packets.max().unwrap_or(0) / 10_000;
        (self.workers.iter()).filter(move |worker| worker.totals.packets() > least)
    }

    /// The seconds beyond the usual that no node accounts for by itself.
    pub fn outlying_seconds(&self) -> f64 {
        let others = self.nodes.iter().filter(|node| !node.owns_tail);
        others.map(|node| node.tail_seconds).sum()
    }

    pub fn table(&self) -> String {
        let count = self.packet_workers().count();
        let shares = Option::<Vec<_>>::from_iter(self.packet_workers().map(Worker::busy));
        let busy = match shares.filter(|_| count > 0) {
            Some(shares) => format!(
                ", {:.0}% busy",
                100.0 * shares.iter().sum::<f64>() / count as f64
            ),
            None => String::new(),
        };
        let mut out = format!(
            "Nodes by their share of the workers' busy time ({count} worker{}{busy}, {:.1} s)\n\n",
            if count == 1 { "" } else { "s" },
            self.seconds,
        );
        let shown = || self.nodes.iter().take(MOST_ROWS);
        let widths = shown().map(|node| printable(&node.name).chars().count());
        let width = widths.max().unwrap_or(0).clamp(4, 48);
        let _ = writeln!(
            out,
            "  {:width$}  % Time   ns/Packet  Packets/Call       Calls",
            "Node"
        );
        for node in shown() {
            let cost = match node.packets {
                0 => "-".into(),
                _ => format!("{:.1}", node.ns_per_packet()),
            };
            let device = node.device.as_deref().map(printable);
            let row = format!(
                "  {:width$} {:7.1} {cost:>11} {:13.1} {:11}  {}{}",
                printable(&node.name),
                100.0 * node.share,
                node.batch(),
                node.calls,
                device.map_or(String::new(), |device| format!("({device}) ")),
                "#".repeat((20.0 * node.share).round() as usize),
            );
            let _ = writeln!(out, "{}", row.trim_end());
        }
        if self.nodes.len() > MOST_ROWS {
            let rest = &self.nodes[MOST_ROWS..];
            let share: f64 = rest.iter().map(|node| 100.0 * node.share).sum();
            let _ = writeln!(out, "  and {} more, with {share:.1}% in all", rest.len());
        }
        if let Some(node) = self.left_out.as_deref().map(printable) {
            let _ = writeln!(
                out,
                "  {node} is left out where its work cannot be told from its waiting"
            );
        }
        let counted: f64 = self.nodes.iter().map(|node| node.seconds).sum();
        let left_out = self.outlying_seconds();
        self.write_workers(&mut out);
        if left_out > 0.1 * counted {
            let _ = writeln!(
                out,
                "\nOutlying calls took {:.0}% of the time in nodes, and are cut to a normal length above.",
                100.0 * left_out / (left_out + counted)
            );
        }
        if self.nodes.first().is_some_and(Cost::has_short_calls) {
            out += "\nCalls this short overlap in the core, so a node's time may show in the next one.\n";
        }
        out
    }

    /// The busiest first.
    fn write_workers(&self, out: &mut String) {
        let mut workers: Vec<_> = self.workers.iter().collect();
        let rank = |worker: &Worker| {
            (worker.load().or(worker.busy())).unwrap_or(f64::from(u8::from(worker.is_unseen())))
        };
        workers.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
        out.push('\n');
        for worker in workers.iter().take(MOST_WORKERS) {
            let Worker { totals, time, .. } = worker;
            let rate = worker
                .capacity
                .packets_per_second
                .filter(|&rate| rate > 0.0);
            let rate = rate.map_or(String::new(), |rate| format!("; {}", packet_rate(rate)));
            let _ = writeln!(out, "  {totals}: {}{rate}", time.summary());
            if let Some(load) = worker.capacity.summary() {
                let _ = writeln!(out, "    It is at {load}");
            }
            for queue in totals.queues_to_others() {
                let _ = writeln!(out, "    It {}", queue.summary(self.seconds));
            }
        }
        if workers.len() > MOST_WORKERS {
            let _ = writeln!(out, "  and {} less busy", workers.len() - MOST_WORKERS);
        }
    }
}

/// Preemption strikes all nodes, roughly by their time. A tail far beyond that is the node's own.
fn assign_tails(nodes: &mut [Cost]) {
    let seconds: f64 = nodes.iter().map(|node| node.seconds).sum();
    let tails: f64 = nodes.iter().map(|node| node.tail_seconds).sum();
    for node in nodes {
        let (others, their_tails) = (seconds - node.seconds, tails - node.tail_seconds);
        node.owns_tail = node.has_many_slow_calls
            && node.tail_seconds > node.seconds
            && others > 0.25 * node.seconds
            && node.tail_seconds > SLOW_FACTOR * their_tails * (node.seconds / others).max(1.0);
        if node.owns_tail {
            node.seconds += node.tail_seconds;
        }
    }
}

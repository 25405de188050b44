//! Where the workers' time goes, from a run of `runtime`.
//!
//! A worker that is preempted for milliseconds books them to a call of microseconds. So each call
//! counts for no more than its node's [`cap`], unless the slow calls are that node's alone.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use perfmon_plugin::bundle::Variable;
use perfmon_plugin::internal::metrics::{
    Evaluator, FEW_SAMPLES, MUCH_PREEMPTED, Subject, WorkerTime,
};
use perfmon_plugin::internal::snapshot::{Histogram, Instance, Snapshot};
use perfmon_plugin::internal::text::printable;

/// A node with less of the time than this is not worth tuning.
const LEAST_SHARE: f64 = 0.1;
/// The core overlaps shorter calls with those that follow, so the clock cannot tell them apart.
const SHORT_CALL_NS: f64 = 500.0;
/// A call is slow if it takes this many times the cap.
const SLOW_FACTOR: f64 = 10.0;
const MOST_ROWS: usize = 20;
const MOST_WORKERS: usize = 16;

/// One node, over all workers.
#[derive(Default)]
pub struct Cost {
    pub name: Arc<str>,
    pub calls: u64,
    pub packets: u64,
    /// What it is ranked by.
    pub seconds: f64,
    /// Of all the nodes' `seconds`, from 0 to 1.
    pub share: f64,
    /// The time in its calls beyond the cap.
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
    /// The share of its wall time in calls that returned packets, with the hook around them.
    pub busy: f64,
    /// The node that takes most of its time.
    pub costliest: Option<Arc<str>>,
    pub time: WorkerTime,
}

impl Worker {
    /// A thread that only keeps timers or answers commands has none. Some hosts report a few of
    /// those jobs as packets.
    fn handles_packets(&self, most: u64) -> bool {
        self.packets() > most / 10_000
    }

    /// A packet passes many nodes, so these are those of the node that handled the most.
    pub fn packets(&self) -> u64 {
        (self.totals.nodes.iter().map(|node| node.packets).max()).unwrap_or(0)
    }
}

fn much_preempted(time: &WorkerTime) -> Option<f64> {
    time.preempted_percent()
        .filter(|&percent| percent >= MUCH_PREEMPTED)
}

pub struct Ranking {
    /// The costliest first.
    pub nodes: Vec<Cost>,
    pub workers: Vec<Worker>,
    pub seconds: f64,
}

impl Ranking {
    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let header = &snapshot.header;
        let plan = header.plans.first().context("the host's run has no plan")?;
        let [net, raw] = [false, true].map(|is_raw| Evaluator::new(header, plan, is_raw));
        let (mut nodes, mut workers) = (BTreeMap::<_, Cost>::new(), Vec::new());
        for worker in &snapshot.instances {
            let (mut busy, mut usual, mut costliest) = (0.0, 0.0, (0.0, None));
            for node in worker.nodes.iter().filter(|node| node.packets > 0) {
                let [whole, with_hook] = [&net, &raw].map(|evaluator| {
                    let seconds =
                        evaluator.variable(Variable::BusyTime, Subject::Node(worker, node));
                    seconds.unwrap_or(0.0)
                });
                let cap = cap(&node.times, header.ticks_per_second);
                let capped = capped_mean(&node.times, cap) / header.ticks_per_second;
                let capped = capped * node.calls as f64;
                let capped = (capped - (with_hook - whole)).min(whole).max(0.0);
                let cost = nodes.entry(node.name.clone()).or_default();
                cost.name = node.name.clone();
                cost.calls += node.calls;
                cost.packets += node.packets;
                cost.seconds += capped;
                cost.tail_seconds += whole - capped;
                cost.has_many_slow_calls |= has_many_slow_calls(&node.times, node.calls, cap);
                // The clock reads enclose about half of the hook.
                busy += with_hook + (with_hook - whole);
                usual += capped;
                if capped > costliest.0 {
                    costliest = (capped, Some(node.name.clone()));
                }
            }
            let time = net.worker_time(worker).unwrap_or_default();
            let mut seconds = worker.seconds;
            // Samples catch preemptions only by chance, so those are left out on both sides.
            if let Some(percent) = much_preempted(&time) {
                (busy, seconds) = (usual, seconds * (1.0 - percent / 100.0));
            }
            workers.push(Worker {
                totals: worker.clone(),
                busy: (busy / seconds.max(f64::MIN_POSITIVE)).min(1.0),
                costliest: costliest.1,
                time,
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
        })
    }

    /// The nodes that cost enough to matter, and were called often enough to judge.
    pub fn suspects(&self) -> impl Iterator<Item = &Cost> {
        (self.nodes.iter()).filter(|node| node.share >= LEAST_SHARE && node.calls >= FEW_SAMPLES)
    }

    pub fn has_enough_calls(&self) -> bool {
        (self.nodes.first()).is_some_and(|node| node.calls >= FEW_SAMPLES)
    }

    /// The workers that handle packets.
    pub fn packet_workers(&self) -> impl Iterator<Item = &Worker> {
        let most = self.workers.iter().map(Worker::packets).max().unwrap_or(0);
        (self.workers.iter()).filter(move |worker| worker.handles_packets(most))
    }

    /// The seconds beyond the caps that no node accounts for by itself.
    pub fn outlying_seconds(&self) -> f64 {
        let others = self.nodes.iter().filter(|node| !node.owns_tail);
        others.map(|node| node.tail_seconds).sum()
    }

    pub fn table(&self) -> String {
        let count = self.packet_workers().count();
        let shares = self
            .packet_workers()
            .map(|worker| match worker.time.percentages() {
                Some([busy, ..]) if much_preempted(&worker.time).is_none() => busy,
                _ => 100.0 * worker.busy,
            });
        // An empty `sum` is -0.
        let busy = shares.fold(0.0, |sum, busy| sum + busy);
        let mut out = format!(
            "Nodes by their share of the workers' busy time ({count} worker{}, {:.0}% busy, {:.1} s)\n\n",
            if count == 1 { "" } else { "s" },
            busy / count.max(1) as f64,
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
            let row = format!(
                "  {:width$} {:7.1} {:11.1} {:13.1} {:11}  {}",
                printable(&node.name),
                100.0 * node.share,
                node.ns_per_packet(),
                node.batch(),
                node.calls,
                "#".repeat((20.0 * node.share).round() as usize),
            );
            let _ = writeln!(out, "{}", row.trim_end());
        }
        if self.nodes.len() > MOST_ROWS {
            let rest = &self.nodes[MOST_ROWS..];
            let share: f64 = rest.iter().map(|node| 100.0 * node.share).sum();
            let _ = writeln!(out, "  and {} more, with {share:.1}% in all", rest.len());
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
        workers.sort_by(|a, b| b.busy.total_cmp(&a.busy));
        out.push('\n');
        for Worker { totals, time, .. } in workers.iter().take(MOST_WORKERS) {
            let _ = writeln!(out, "  {totals}: {}", time.summary());
        }
        if workers.len() > MOST_WORKERS {
            let _ = writeln!(out, "  and {} less busy", workers.len() - MOST_WORKERS);
        }
    }
}

/// The longest normal call, in ticks: the 99th percentile, unless the calls are so long that more
/// of them are preempted. That adds far more than 100 µs.
fn cap(times: &Histogram, ticks_per_second: f64) -> f64 {
    let [p90, p99] = [0.9, 0.99].map(|share| times.quantile(share).unwrap_or(0.0));
    p99.min(2.0 * p90 + 100e-6 * ticks_per_second)
}

fn capped_mean(times: &Histogram, cap: f64) -> f64 {
    const SLICES: u32 = 500;
    let middles = (0..SLICES).map(|slice| (f64::from(slice) + 0.5) / f64::from(SLICES));
    let sum: f64 = middles
        .filter_map(|at| Some(times.quantile(at)?.min(cap)))
        .sum();
    sum / f64::from(SLICES)
}

fn has_many_slow_calls(times: &Histogram, calls: u64, cap: f64) -> bool {
    let least_of_the_slowest = times.quantile((1.0 - FEW_SAMPLES as f64 / calls as f64).max(0.0));
    least_of_the_slowest.is_some_and(|ticks| ticks > SLOW_FACTOR * cap)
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

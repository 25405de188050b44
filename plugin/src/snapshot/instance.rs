//! The totals of one worker, CPU, socket or uncore box.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Node;
use super::node::is_zero;
use super::rounds::{QueueUse, Role, Rounds};
use super::sign::Sign;
use crate::memory::Size;
use crate::text::printable;

/// A packet passes one node up to this many times, as it does through tunnels in tunnels.
const MOST_PASSES: u64 = 8;

/// What the kernel counted for one group on one thread, CPU or box.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// The plan's group.
    pub group: usize,
    /// Tells an instance's CPUs or boxes apart.
    pub unit: u32,
    /// How long it wanted to count.
    pub enabled_ns: u64,
    /// How long it did.
    pub running_ns: u64,
    /// Whether the kernel would not give the counts.
    pub is_lost: bool,
    /// For each of the group's events.
    pub counts: Vec<u64>,
}

impl Reading {
    pub(crate) fn is_of_the_same(&self, other: &Self) -> bool {
        (self.group, self.unit) == (other.group, other.unit)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.combine(other, Sign::Plus);
    }

    fn combine(&mut self, other: &Self, sign: Sign) {
        sign.whole(&mut self.enabled_ns, other.enabled_ns);
        sign.whole(&mut self.running_ns, other.running_ns);
        self.is_lost |= other.is_lost;
        for (count, &other) in self.counts.iter_mut().zip(&other.counts) {
            sign.whole(count, other);
        }
    }
}

/// Wrong calls of the hook, which has no way to return an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Misuse {
    /// Begins with an id that was never registered.
    pub unknown_nodes: u64,
    /// Begins that another begin followed.
    pub unfinished: u64,
    /// Ends with no begin.
    pub stray_ends: u64,
}

impl Misuse {
    pub(crate) fn add(&mut self, other: &Self) {
        self.combine(other, Sign::Plus);
    }

    fn combine(&mut self, other: &Self, sign: Sign) {
        sign.whole(&mut self.unknown_nodes, other.unknown_nodes);
        sign.whole(&mut self.unfinished, other.unfinished);
        sign.whole(&mut self.stray_ends, other.stray_ends);
    }
}

/// Where a worker runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Place {
    /// The CPU that it last ran on.
    pub cpu: u32,
    /// Whether it may run on no other.
    pub is_pinned: bool,
    /// That CPU's NUMA node.
    pub numa_node: Option<u32>,
    /// The other hardware threads of that core.
    pub smt_siblings: Vec<u32>,
}

/// How a worker's time divides, once an evaluator has worked that out.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TimeShares {
    /// From 0 to 1, or why that is not known.
    pub busy: Result<f64, Arc<str>>,
    /// The share that each second of a node's busy time stands for.
    pub of_a_second: f64,
}

/// The totals of one worker, CPU, socket or uncore box.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Instance {
    /// For a worker, as the host gave it. It may hold any character.
    pub name: String,
    /// A worker's number.
    pub index: Option<u32>,
    /// Whether it is a worker or a sum of workers.
    pub is_worker: bool,
    /// Whether it is a thread that makes no dispatches, so that its work cannot be told from waiting.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_no_hook: bool,
    /// Which of the header's plans it follows.
    pub plan: usize,
    /// How long it took part.
    pub seconds: f64,
    /// Where a worker runs.
    pub place: Option<Place>,
    /// Why its counters are missing.
    pub problem: Option<String>,
    /// Wrong calls of its hook.
    pub misuse: Misuse,
    /// Its time in the hook.
    pub overhead_ticks: f64,
    /// The part of that which went on dispatches that were not measured.
    #[serde(default)]
    pub unmeasured_ticks: f64,
    /// How long a worker was ready to run but had no CPU, if the clock was read and the kernel says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preempted_seconds: Option<f64>,
    /// How long it had a CPU, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
    /// How often it gave its CPU up, likewise.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub sleeps: u64,
    /// The part of its `seconds` before a thread that was added first called the hook.
    #[serde(default, skip_serializing_if = "is_no_time")]
    pub seconds_before_hook: f64,
    /// Its time by rounds, if its host tells of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rounds: Option<Rounds>,
    /// The queues that it feeds and drains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<QueueUse>,
    #[serde(skip)]
    pub(crate) time_shares: Option<TimeShares>,
    /// The nodes that it dispatched.
    pub nodes: Vec<Node>,
    /// Those instead, on their way to a client or a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) packed_nodes: Option<String>,
    #[serde(skip)]
    pub(crate) packed_count: usize,
    /// Tells a worker's row from an earlier one of its name and number, which is now in `detached`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) row: u64,
    /// The counts of a thread or system bundle.
    pub readings: Vec<Reading>,
    /// Set if an evaluator has summed its nodes and dropped them: where it keeps those sums.
    #[serde(skip)]
    pub(crate) node_sums: Option<usize>,
    /// What [`Self::packets_in`] gave before that.
    #[serde(skip)]
    pub(crate) kept_packets_in: Option<u64>,
}

fn is_no_time(seconds: &f64) -> bool {
    *seconds == 0.0
}

impl Instance {
    /// Its time, without what a thread did before its first dispatch.
    pub fn dispatching_seconds(&self) -> f64 {
        (self.seconds - self.seconds_before_hook).max(0.0)
    }

    /// A packet passes many nodes, so these are those of the node that handled the most.
    pub fn packets(&self) -> u64 {
        (self.nodes.iter().map(|node| node.packets).max()).unwrap_or(0)
    }

    /// Those that came in by these nodes. A worker that others hand nearly all its packets to has
    /// those of its busiest node.
    pub fn packets_in(&self, inputs: &BTreeSet<Arc<str>>) -> u64 {
        if let Some(packets) = self.kept_packets_in {
            return packets;
        }
        self.packets_by_inputs(inputs)
            .unwrap_or_else(|| self.packets())
    }

    /// The same, but None for such a worker.
    pub fn packets_by_inputs(&self, inputs: &BTreeSet<Arc<str>>) -> Option<u64> {
        let entered = self.nodes.iter().filter(|node| inputs.contains(&node.name));
        let entered = entered.fold(0, |sum: u64, node| sum.saturating_add(node.packets));
        (entered > self.packets() / MOST_PASSES).then_some(entered)
    }

    /// The share of its time for which it had a CPU or did not want one. The kernel counts its waits
    /// for one. A hypervisor's turns only show in a thread that never sleeps, as time that is missing.
    pub fn available_share(&self) -> f64 {
        let Some(on_cpu) = self.cpu_seconds.filter(|&seconds| seconds > 0.0) else {
            return 1.0;
        };
        let lost = match self.sleeps {
            0 => self.seconds - on_cpu,
            _ => self.preempted_seconds.unwrap_or(0.0),
        };
        (1.0 - lost / self.seconds).clamp((on_cpu / self.seconds).min(1.0), 1.0)
    }

    /// Those for each second. A thread without nodes has those of the queues that it alone drains,
    /// or else feeds.
    pub fn packets_per_second(&self, inputs: &BTreeSet<Arc<str>>, run_seconds: f64) -> Option<f64> {
        let through = |role| {
            let mut queues = (self.queues.iter())
                .filter(|queue| queue.role == role)
                .peekable();
            queues.peek()?;
            let own = queues.map(|queue| (queue.threads == 1).then_some(queue.packets as f64));
            Some(own.sum::<Option<f64>>())
        };
        // A queue is counted from the start of the run, even if its thread is found later.
        let (packets, seconds) = match self.has_no_hook {
            true => (
                through(Role::Consumer).or_else(|| through(Role::Producer))??,
                run_seconds,
            ),
            false => (self.packets_in(inputs) as f64, self.dispatching_seconds()),
        };
        (self.is_worker && seconds > 0.0).then(|| packets / seconds)
    }

    /// The queues that had packets, but for those that it both feeds and drains.
    pub fn queues_to_others(&self) -> impl Iterator<Item = &QueueUse> {
        let is_shared = |queue: &&QueueUse| {
            let mut ends = self.queues.iter().filter(|end| end.name == queue.name);
            queue.threads > 1 || ends.all(|end| end.role == queue.role)
        };
        (self.queues.iter().filter(|queue| queue.packets > 0)).filter(is_shared)
    }

    /// Whether both stand for the same worker, CPU, socket or box.
    pub fn is_the_same_as(&self, other: &Self) -> bool {
        (self.index, self.is_worker, self.plan) == (other.index, other.is_worker, other.plan)
            && self.name == other.name
    }

    /// What [`Self::is_the_same_as`] compares.
    #[doc(hidden)]
    pub fn key(&self) -> (String, Option<u32>, bool, usize) {
        (self.name.clone(), self.index, self.is_worker, self.plan)
    }

    /// Makes it a part of the row that workers share once there are too many for one each.
    #[doc(hidden)]
    pub fn into_detached(mut self) -> Self {
        (self.name, self.index, self.place, self.row) = ("detached".into(), None, None, 0);
        self
    }

    /// Adds the totals of another stretch of time.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, Sign::Plus);
    }

    /// Takes away the totals that it had earlier.
    pub fn subtract(&mut self, earlier: &Self) {
        self.combine(earlier, Sign::Minus);
    }

    /// Adds another worker.
    pub(crate) fn merge(&mut self, mut other: Self) {
        other.nodes.iter_mut().for_each(Node::prepare_to_merge);
        let nodes = std::mem::take(&mut other.nodes);
        (other.rounds, other.queues) = (None, Vec::new());
        self.add(&other);
        self.combine_nodes(nodes.into_iter().map(Cow::Owned), Sign::Plus);
    }

    /// Of a copy.
    pub(crate) fn size(&self) -> Size {
        let reading = |r: &Reading| Size::of_list(&r.counts) + Size::new(size_of_val(r), 0);
        // The constant is for its place, and for its lists' own blocks.
        Size::new(2 * size_of::<Self>() + 64, 3)
            + Size::of_texts([&self.name].into_iter().chain(&self.problem))
            + Size::of_list(&self.queues)
            + self.readings.iter().map(reading).sum()
            + self.nodes.iter().map(Node::size).sum()
    }

    pub(crate) fn add_nodes(&mut self, nodes: Vec<Node>) {
        if self.nodes.is_empty() {
            self.nodes = nodes;
        } else {
            self.combine_nodes(nodes.into_iter().map(Cow::Owned), Sign::Plus);
        }
    }

    fn combine(&mut self, other: &Self, sign: Sign) {
        sign.real(&mut self.seconds, other.seconds);
        sign.real(&mut self.overhead_ticks, other.overhead_ticks);
        sign.real(&mut self.unmeasured_ticks, other.unmeasured_ticks);
        if let Some(seconds) = other.preempted_seconds {
            sign.real(self.preempted_seconds.get_or_insert(0.0), seconds);
        }
        if let Some(seconds) = other.cpu_seconds {
            sign.real(self.cpu_seconds.get_or_insert(0.0), seconds);
        }
        sign.whole(&mut self.sleeps, other.sleeps);
        sign.real(&mut self.seconds_before_hook, other.seconds_before_hook);
        if let Some(rounds) = &other.rounds {
            self.rounds.get_or_insert_default().combine(rounds, sign);
        }
        for queue in &other.queues {
            queue.combine_into(&mut self.queues, sign);
        }
        self.misuse.combine(&other.misuse, sign);
        self.combine_nodes(other.nodes.iter().map(Cow::Borrowed), sign);
        for reading in &other.readings {
            let own = self.readings.iter_mut().find(|r| r.is_of_the_same(reading));
            match (own, sign) {
                (Some(own), _) => own.combine(reading, sign),
                (None, Sign::Plus) => self.readings.push(reading.clone()),
                (None, Sign::Minus) => {}
            }
        }
    }

    fn combine_nodes<'a>(&mut self, others: impl Iterator<Item = Cow<'a, Node>>, sign: Sign) {
        // Two snapshots of a worker mostly have the same nodes in the same order.
        let (known, mut places) = (self.nodes.len(), None::<HashMap<_, usize>>);
        for (guess, other) in others.enumerate() {
            let place = match self.nodes.get(guess) {
                Some(own) if own.name == other.name => Some(guess),
                _ => {
                    let names = self.nodes[..known].iter().map(|node| node.name.clone());
                    let places = places.get_or_insert_with(|| names.zip(0..).collect());
                    places.get(&other.name).copied()
                }
            };
            match (place, sign) {
                (Some(place), _) => self.nodes[place].combine(&other, sign),
                (None, Sign::Plus) => self.nodes.push(other.into_owned()),
                (None, Sign::Minus) => {}
            }
        }
        // A large recording has the times of a node's calls in a later interval than the calls.
        (self.nodes)
            .retain(|node| node.calls > 0 || node.empty_polls > 0 || !node.times.is_empty());
    }
}

impl fmt::Display for Instance {
    /// As VPP names a thread: `name (index)`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", printable(&self.name))?;
        self.index.map_or(Ok(()), |index| write!(f, " ({index})"))
    }
}

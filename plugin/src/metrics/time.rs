//! Where a worker's wall time goes.

use std::sync::Arc;

use super::source::Source;
use super::{Evaluator, FEW_SAMPLES, Subject};
use crate::bundle::Variable;
use crate::snapshot::Instance;

/// If more of a worker's dispatches than this are of nodes without a time, its shares are unknown.
const MOST_UNTIMED: f64 = 0.01;
/// If more of its time than this rests on few samples, they are rough.
const MOST_ROUGH: f64 = 0.05;
/// One long sample can make the shares pass the whole. Beyond this many times that, they say nothing.
const MOST_OF_THE_WHOLE: f64 = 1.25;
/// A thread with under this part of the busiest one's packets only keeps timers or answers commands.
const LEAST_PACKETS: u64 = 10_000;
/// A worker that waits for a CPU for this percentage of its time is told of.
pub const MUCH_PREEMPTED: f64 = 20.0;

/// A worker's time, or a sum of workers'. All are seconds.
#[derive(Clone, Debug, Default)]
pub struct WorkerTime {
    wall: f64,
    busy: f64,
    empty_polls: f64,
    /// The part of those two that rests on few samples.
    rough: f64,
    preempted: Option<f64>,
    has_untimed_nodes: bool,
    pub(crate) has_no_hook: bool,
    /// Whether some dispatches were not timed.
    pub(crate) is_sampled: bool,
    /// Those of its busiest node.
    packets: u64,
    /// The highest percentage of any worker in it.
    pub(crate) most_preempted: f64,
    /// With its node.
    pub longest_empty_poll: Option<(f64, Arc<str>)>,
}

impl WorkerTime {
    /// The percentages in calls that returned packets, in empty polls, and between dispatches.
    /// The last is what is left, and so includes the hook's own time.
    pub fn percentages(&self) -> Option<[f64; 3]> {
        let [busy, empty] = [self.busy, self.empty_polls].map(|part| 100.0 * part / self.wall);
        let is_timed = !self.has_untimed_nodes && !self.has_no_hook;
        let is_known = is_timed && self.wall > 0.0 && busy + empty <= 100.0 * MOST_OF_THE_WHOLE;
        // A long sample stands for many dispatches, so estimates can pass the whole.
        let [busy, empty] = [busy, empty].map(|part| part * (100.0 / (busy + empty)).min(1.0));
        is_known.then_some([busy, empty, (100.0 - busy - empty).max(0.0)])
    }

    /// Whether they rest on few samples, or on a sample so long that they pass the whole.
    pub fn is_rough(&self) -> bool {
        self.rough > MOST_ROUGH * self.wall || self.busy + self.empty_polls > 1.02 * self.wall
    }

    /// The percentage for which it was ready to run, but had no CPU. That lies within the others.
    pub fn preempted_percent(&self) -> Option<f64> {
        let preempted = self.preempted.filter(|_| self.wall > 0.0)?;
        // The scheduler books a wait when it ends, so one may reach back before the start.
        Some((100.0 * preempted / self.wall).clamp(0.0, 100.0))
    }

    /// Of the workers that handle packets, or of all if none does.
    pub(crate) fn sum(mut all: Vec<Self>) -> Option<Self> {
        all.retain(|time| !time.has_no_hook);
        let most = all.iter().map(|time| time.packets).max()?;
        let mut sum = Self::default();
        for time in all {
            if most == 0 || time.packets > most / LEAST_PACKETS {
                sum.add(time);
            }
        }
        Some(sum)
    }

    fn add(&mut self, other: Self) {
        self.is_sampled |= other.is_sampled;
        self.most_preempted = self.most_preempted.max(other.most_preempted);
        self.wall += other.wall;
        self.busy += other.busy;
        self.empty_polls += other.empty_polls;
        self.rough += other.rough;
        self.preempted = (self.preempted.into_iter().chain(other.preempted)).reduce(|a, b| a + b);
        self.has_untimed_nodes |= other.has_untimed_nodes;
        if other.longest_empty_poll > self.longest_empty_poll {
            self.longest_empty_poll = other.longest_empty_poll;
        }
    }
}

impl Evaluator {
    /// None unless it is a worker whose dispatches were timed.
    #[doc(hidden)]
    pub fn worker_time(&self, worker: &Instance) -> Option<WorkerTime> {
        (self.has_clock && worker.is_worker).then_some(())?;
        let mut time = WorkerTime {
            wall: worker.seconds,
            preempted: worker.preempted_seconds,
            has_no_hook: worker.has_no_hook,
            ..WorkerTime::default()
        };
        let (clock, mut dispatches, mut untimed) = (Source::Variable(Variable::BusyTime), 0.0, 0.0);
        for node in &worker.nodes {
            let busy = (self.estimator).estimate(&clock, Subject::Node(worker, node), None);
            let polls = self.estimator.of_empty_polls(&clock, &self.plan, node);
            let parts = [
                (node.calls, busy.ok(), &mut time.busy),
                (node.empty_polls, polls, &mut time.empty_polls),
            ];
            for (count, estimate, total) in parts {
                dispatches += count as f64;
                let Some(part) = estimate else {
                    untimed += count as f64;
                    time.is_sampled |= count > 0;
                    continue;
                };
                time.is_sampled |= count > 0 && part.coverage < 1.0;
                *total += part.value;
                if !part.is_represented {
                    untimed += count as f64;
                    time.rough += part.value;
                } else if part.lacks_samples(FEW_SAMPLES) {
                    time.rough += part.value;
                }
            }
            let longest = self.estimator.longest_empty_poll(node);
            if longest > time.longest_empty_poll.as_ref().map(|known| known.0) {
                time.longest_empty_poll = longest.map(|seconds| (seconds, node.name.clone()));
            }
        }
        time.packets = worker
            .nodes
            .iter()
            .map(|node| node.packets)
            .max()
            .unwrap_or(0);
        time.most_preempted = time.preempted_percent().unwrap_or(0.0);
        time.has_untimed_nodes = untimed > MOST_UNTIMED * dispatches;
        Some(time)
    }
}

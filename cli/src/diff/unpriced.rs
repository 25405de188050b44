//! What a packet's cost leaves out, and so may hide a regression.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use perfmon_cli::recording::cost;
use perfmon_plugin::internal::metrics::Evaluator;
use perfmon_plugin::internal::snapshot::Snapshot;

use super::warnings::names;

/// Long calls are the likeliest to be dropped, so a node may lose no more of its samples than this.
const MOST_DROPPED: f64 = 0.01;
/// Empty polls matter if they take this share of B's time, and each takes this many times as long.
const MUCH_POLLING: f64 = 0.1;
const LONGER_POLL: f64 = 2.0;

/// Of all the recordings so far.
#[derive(Default)]
pub struct Unpriced {
    /// For each node and side: the seconds in its empty polls, and their number.
    polls: BTreeMap<Arc<str>, [(f64, f64); 2]>,
    /// Of each side's workers whose dispatches were timed.
    seconds: [f64; 2],
    dropping_nodes: BTreeSet<Arc<str>>,
    uncounted_workers: BTreeSet<Arc<str>>,
    unclear_workers: BTreeSet<Arc<str>>,
}

impl Unpriced {
    pub fn add(&mut self, side: usize, total: &Snapshot) {
        let plans = total.header.plans.iter();
        let evaluators =
            Vec::from_iter(plans.map(|plan| Evaluator::new(&total.header, plan, false)));
        for worker in &total.instances {
            let has_times = cost::has_times(&total.header.plans[worker.plan]);
            let clock = has_times.then(|| &evaluators[worker.plan]);
            self.seconds[side] += clock.map_or(0.0, |_| worker.seconds);
            if worker.problem.is_some() && worker.nodes.iter().any(|node| node.packets > 0) {
                self.uncounted_workers.insert(worker.name.as_str().into());
            }
            let evaluator = &evaluators[worker.plan];
            let has_ring =
                worker.has_no_hook && worker.queues.iter().any(|queue| queue.packets > 0);
            if has_ring
                || (worker.nodes.iter()).any(|node| evaluator.doubt_of(worker, node).is_some())
            {
                self.unclear_workers.insert(worker.name.as_str().into());
            }
            for node in &worker.nodes {
                let dropped = node.drops.total();
                if dropped > 1 && dropped as f64 > MOST_DROPPED * node.measured() as f64 {
                    self.dropping_nodes.insert(node.name.clone());
                }
                if let Some(polls) = clock.and_then(|it| it.empty_poll_progress(node).ok()) {
                    let sum = &mut self.polls.entry(node.name.clone()).or_default()[side];
                    *sum = (sum.0 + polls.value, sum.1 + node.empty_polls as f64);
                }
            }
        }
    }

    pub fn doubts(self) -> Vec<String> {
        let [seconds_a, seconds_b] = self.seconds;
        let polling = self.polls.into_iter().filter(|(_, [a, b])| {
            let is_longer = a.1 == 0.0 || b.0 / b.1 > LONGER_POLL * a.0 / a.1;
            seconds_a > 0.0 && b.0 > MUCH_POLLING * seconds_b && is_longer
        });
        let doubts = [
            (
                Vec::from_iter(polling.map(|(node, _)| node)),
                "its empty polls are new or much longer in B, and take over a tenth of the time. They \
                 are in no cost here; `perfmon report` shows them",
            ),
            (
                Vec::from_iter(self.dropping_nodes),
                "over 1% of its samples were dropped, so its cost may be too low",
            ),
            (
                Vec::from_iter(self.uncounted_workers),
                "this worker had no counters, and is left out",
            ),
            (
                Vec::from_iter(self.unclear_workers),
                "its work outside its bursts cannot be told from its waiting, and is in no cost here",
            ),
        ];
        let doubts = doubts.into_iter().filter(|it| !it.0.is_empty());
        (doubts.map(|(subjects, text)| format!("{}: {text}.", names(&subjects)))).collect()
    }
}

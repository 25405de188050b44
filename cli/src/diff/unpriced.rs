//! What a packet's cost leaves out, and so may hide a regression.

use std::collections::BTreeSet;
use std::sync::Arc;

use perfmon_plugin::internal::metrics::Evaluator;
use perfmon_plugin::internal::snapshot::Snapshot;

use super::warnings::names;

/// Long calls are the likeliest to be dropped, so a node may lose no more of its samples than this.
const MOST_DROPPED: f64 = 0.01;

/// Of all the recordings so far.
#[derive(Default)]
pub struct Unpriced {
    dropping_nodes: BTreeSet<Arc<str>>,
    uncounted_workers: BTreeSet<Arc<str>>,
    unclear_workers: BTreeSet<Arc<str>>,
}

impl Unpriced {
    pub fn add(&mut self, total: &Snapshot) {
        let plans = total.header.plans.iter();
        let evaluators =
            Vec::from_iter(plans.map(|plan| Evaluator::new(&total.header, plan, false)));
        for worker in &total.instances {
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
            }
        }
    }

    pub fn doubts(self) -> Vec<String> {
        let doubts = [
            (
                self.dropping_nodes,
                "over 1% of its samples were dropped, so its cost may be too low",
            ),
            (
                self.uncounted_workers,
                "this worker had no counters, and is left out",
            ),
            (
                self.unclear_workers,
                "its work outside its bursts cannot be told from its waiting, and is in no cost here",
            ),
        ];
        let doubts = doubts
            .into_iter()
            .filter(|(subjects, _)| !subjects.is_empty());
        Vec::from_iter(
            doubts.map(|(subjects, text)| format!("{}: {text}.", names(&Vec::from_iter(subjects)))),
        )
    }
}

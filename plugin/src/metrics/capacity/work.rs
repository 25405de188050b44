//! The time that a worker's packets take at its present load.

use crate::metrics::{Evaluator, WorkerTime};
use crate::snapshot::{Instance, Node};

/// A loop goes from one dispatch to the next within this many seconds. Any more is taken for work on packets.
const LOOP_STEP: f64 = 100e-9;

/// In seconds on a CPU.
pub(super) struct Work {
    pub seconds: f64,
    /// The part of that which may be waiting instead. Only a host that does not tell of its rounds has any.
    pub unexplained: f64,
    /// The most that can go on its loop, and on quiet inputs. Larger batches share that.
    pub most_in_loop: f64,
}

impl Work {
    /// `input` is the node that brings most of its packets.
    pub fn of(
        evaluator: &Evaluator,
        worker: &Instance,
        time: &WorkerTime,
        input: &Node,
    ) -> Option<Self> {
        let wall = worker.dispatching_seconds();
        let available = worker.available_share();
        let [busy, _, between] = time
            .percentages()?
            .map(|percent| percent / 100.0 * wall * available);
        let (mut calls, mut polls, mut quiet_polls, mut in_quiet_polls) = (0.0, 0.0, 0.0, 0.0);
        for node in &worker.nodes {
            calls += node.calls as f64;
            polls += node.empty_polls as f64;
            if node.name != input.name {
                let count = node.empty_polls.min(input.calls) as f64;
                quiet_polls += count;
                in_quiet_polls += count * evaluator.empty_poll_cost(None, node).unwrap_or(0.0);
            }
        }
        let most_in_loop = in_quiet_polls + LOOP_STEP * (calls + quiet_polls);
        if worker.rounds.is_some() {
            return Some(Self {
                seconds: busy,
                unexplained: 0.0,
                most_in_loop,
            });
        }
        let asleep =
            (worker.cpu_seconds).map_or(0.0, |on_cpu| (wall * available - on_cpu).max(0.0));
        let between = (between - asleep).max(0.0);
        let step = LOOP_STEP.min(between / (calls + polls));
        let unexplained = between - step * (calls + polls);
        let seconds = busy + in_quiet_polls + step * (calls + quiet_polls) + unexplained;
        Some(Self {
            seconds: seconds.min(wall * available),
            unexplained,
            most_in_loop,
        })
    }
}

//! A node's totals for counters that only grow, and so cannot carry a flag or take much back.

use super::estimate::Estimate;
use super::source::Source;
use super::{Evaluator, FEW_SAMPLES, Remark, Subject};
use crate::bundle::Variable;
use crate::snapshot::{Instance, Node};

/// The part of a total that the samples so far can vouch for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Events, or seconds.
    pub value: f64,
    /// The packets that it stands for.
    pub packets: f64,
    /// Whether more samples would hardly change it.
    pub is_final: bool,
}

impl Progress {
    fn of(estimate: Estimate, share: f64, packets: u64) -> Self {
        Self {
            value: estimate.value * share,
            packets: packets as f64 * share,
            is_final: !estimate.lacks_samples(FEW_SAMPLES),
        }
    }
}

impl Evaluator {
    /// Of the plan's event of this index, or with none, of the busy time. The error is whether
    /// more samples could give one.
    #[doc(hidden)]
    pub fn progress(
        &self,
        event: Option<usize>,
        worker: &Instance,
        node: &Node,
    ) -> Result<Progress, bool> {
        let source = match event {
            Some(event) => Source::event(&self.plan, event, |_| true),
            None => Source::Variable(Variable::BusyTime),
        };
        let estimate = (self.estimator).estimate(&source, Subject::Node(worker, node), None);
        let estimate = estimate.map_err(|why| why == Remark::NoSamples && node.calls > 0)?;
        // With a fixed N a first call could stand for very many. A budget soon takes another sample.
        if !estimate.is_represented && self.estimator.has_even_weights {
            return Err(true);
        }
        let mut share = 1.0 - node.uncounted_share();
        // Most were dropped, so something else had the counters for most of this time.
        if estimate.dropped > 0.5 {
            share *= 1.0 - estimate.dropped;
        }
        // A few samples of small batches would give a large batch far too high a cost.
        if estimate.lacks_samples(FEW_SAMPLES) {
            share *= (estimate.batch * node.calls as f64 / node.packets as f64).min(1.0);
        }
        Ok(Progress::of(estimate, share, node.packets))
    }

    /// The same for the time in empty polls.
    #[doc(hidden)]
    pub fn empty_poll_progress(&self, node: &Node) -> Result<Progress, bool> {
        let clock = Source::Variable(Variable::BusyTime);
        let estimate = self.estimator.of_empty_polls(&clock, &self.plan, node);
        let estimate = estimate.filter(|estimate| estimate.is_represented);
        Ok(Progress::of(estimate.ok_or(node.empty_polls > 0)?, 1.0, 0))
    }
}

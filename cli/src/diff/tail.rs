//! Finds a node whose long calls got longer while its typical call did not.

use perfmon_plugin::snapshot::{Histogram, Node};

use super::change::NEAR;
use super::runs::{Pair, Side};
use super::statistics::median;

/// Ten of these are beyond the 99th percentile.
const LEAST_CALLS: u64 = 1000;
/// On a shared machine p99 over p50 moves by half between runs of the same code.
const WORSE_TAIL: f64 = 2.0;
/// A median that rose by less than this is the same, within a bucket and the machine's drift.
const SAME_MEDIAN: f64 = 1.25;

/// The times of a node's calls, on all workers.
#[derive(Default)]
pub struct Times {
    histogram: Histogram,
    measured: u64,
}

/// In seconds.
#[derive(Clone, Copy)]
pub struct Percentiles {
    p50: f64,
    p99: f64,
}

impl Times {
    pub fn add(&mut self, node: &Node) {
        self.histogram.add(&node.times);
        self.measured = self.measured.saturating_add(node.measured());
    }

    /// None if the calls are too few, or were not timed.
    pub fn percentiles(self, ticks_per_second: f64) -> Option<Percentiles> {
        let [p50, p99] = [0.5, 0.99].map(|share| self.histogram.quantile(share));
        (self.measured >= LEAST_CALLS).then_some(Percentiles {
            p50: p50? / ticks_per_second,
            p99: p99? / ticks_per_second,
        })
    }
}

pub fn is_worse(pair: &Pair) -> bool {
    let rise = |of: &dyn Fn(&Side) -> Option<f64>| Some(of(&pair.sides[1])? / of(&pair.sides[0])?);
    let typical = |side: &Side, of: fn(Percentiles) -> f64| {
        let runs = side.runs.iter().flatten();
        median(runs.filter_map(|run| run.times.map(of)).collect())
    };
    rise(&Side::batch).is_some_and(|ratio| ratio.max(1.0 / ratio) <= NEAR)
        && rise(&|side| typical(side, |it| it.p50)).is_some_and(|rise| rise < SAME_MEDIAN)
        && rise(&|side| typical(side, |it| it.p99 / it.p50)).is_some_and(|rise| rise >= WORSE_TAIL)
}

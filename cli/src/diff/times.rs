//! A node's typical and long calls in one run.

use perfmon_plugin::internal::snapshot::{Histogram, Node};

/// Ten of these are beyond the 99th percentile.
const LEAST_CALLS: u64 = 1000;

/// The times of a node's calls, on all workers.
#[derive(Default)]
pub struct Times {
    histogram: Histogram,
    measured: u64,
}

/// In seconds.
#[derive(Clone, Copy)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
}

impl Times {
    pub fn add(&mut self, node: &Node) {
        self.histogram.add(&node.times);
        self.measured = self.measured.saturating_add(node.measured());
    }

    /// None if the calls are too few, or were not timed.
    pub fn percentiles(self, ticks_per_second: f64) -> Option<Percentiles> {
        if self.measured < LEAST_CALLS {
            return None;
        }
        let [p50, p99] = [0.5, 0.99].map(|share| self.histogram.quantile(share));
        Some(Percentiles {
            p50: p50? / ticks_per_second,
            p99: p99? / ticks_per_second,
        })
    }
}

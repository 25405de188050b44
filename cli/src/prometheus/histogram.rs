//! Each node's call times, over all workers so that the series stay few.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use perfmon_plugin::MAX_NODES;
use perfmon_plugin::internal::snapshot::Node;

use super::series::labels;

pub(super) const NAME: &str = "node_call_seconds";
pub(super) const HELP: &str = "The times of dispatches that returned packets, on all workers.";
/// In seconds.
const BOUNDS: [f64; 12] = [
    1e-6,
    2.5e-6,
    5e-6,
    1e-5,
    2.5e-5,
    5e-5,
    1e-4,
    2.5e-4,
    5e-4,
    1e-3,
    1e-2,
    f64::INFINITY,
];

#[derive(Default)]
pub(super) struct CallTimes(BTreeMap<Arc<str>, Histogram>);

#[derive(Default)]
struct Histogram {
    calls: [u64; BOUNDS.len()],
    seconds: f64,
}

impl CallTimes {
    /// Adds an interval's. Returns false if there is no room for the node.
    pub fn add(&mut self, node: &Node, ticks_per_second: f64) -> bool {
        if self.0.len() >= MAX_NODES && !self.0.contains_key(&node.name) {
            return false;
        }
        let own = self.0.entry(node.name.clone()).or_default();
        for (ticks, calls) in node.times.middles() {
            let seconds = ticks / ticks_per_second;
            let place = BOUNDS.partition_point(|&bound| bound < seconds);
            own.calls[place] = own.calls[place].saturating_add(calls);
            own.seconds += seconds * calls as f64;
        }
        true
    }

    pub fn write(&self, out: &mut String) {
        for (node, histogram) in &self.0 {
            let (node, mut count) = (("node", &**node), 0u64);
            for (bound, calls) in BOUNDS.iter().zip(histogram.calls) {
                count = count.saturating_add(calls);
                let labels = labels(&[node, ("le", &bound.to_string().replace("inf", "+Inf"))]);
                let _ = writeln!(out, "perfmon_{NAME}_bucket{labels} {count}");
            }
            let (labels, seconds) = (labels(&[node]), histogram.seconds);
            let _ = writeln!(out, "perfmon_{NAME}_sum{labels} {seconds}");
            let _ = writeln!(out, "perfmon_{NAME}_count{labels} {count}");
        }
    }
}

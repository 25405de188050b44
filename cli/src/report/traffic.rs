//! A recording's rate, load and loss over time.

use std::collections::HashMap;

use perfmon_plugin::internal::metrics::Capacity;
use perfmon_plugin::internal::report::capacity::Capacities;
use perfmon_plugin::internal::snapshot::Snapshot;

/// A step has few large batches, so its own estimate is only used if its range is within this ratio.
const CLEAR_RANGE: f64 = 1.5;

pub struct Step {
    /// Its start and its end, in seconds from the recording's start.
    pub span: [f64; 2],
    /// In packets a second.
    pub rate: f64,
    pub lost_rate: f64,
    /// In percent, for each of the recording's workers.
    pub loads: Vec<Option<f64>>,
}

/// `whole` are the capacities over all of `total`.
pub fn steps(steps: &[Snapshot], total: &Snapshot, whole: &Capacities) -> Vec<Step> {
    let mut end = 0.0;
    let steps = steps.iter().map(|step| {
        // A port's nodes may have come after the start.
        let mut step = step.clone();
        step.header.inputs = total.header.inputs.clone();
        step.header.batch_limits = total.header.batch_limits.clone();
        let (seconds, own) = (step.header.seconds.max(1e-9), Capacities::of(&step).workers);
        let own: HashMap<_, _> = own
            .iter()
            .map(|worker| ((&worker.worker, worker.index), &worker.capacity))
            .collect();
        let loads = whole
            .workers
            .iter()
            .map(|worker| load(own.get(&(&worker.worker, worker.index))?, &worker.capacity));
        end += seconds;
        Step {
            span: [end - seconds, end],
            rate: step.packets_in() as f64 / seconds,
            lost_rate: step.losses.lost.unwrap_or(0) as f64 / seconds,
            loads: loads.collect(),
        }
    });
    steps.collect()
}

fn load(step: &Capacity, whole: &Capacity) -> Option<f64> {
    let is_clear = step
        .capacity_range
        .is_some_and(|[least, most]| most < CLEAR_RANGE * least);
    let times_the_usual = step.packets_per_second? / whole.packets_per_second?;
    match whole.load_percent {
        Some(usual) if !is_clear && times_the_usual.is_finite() => {
            Some((times_the_usual * usual).min(100.0))
        }
        _ => step.load_percent,
    }
}

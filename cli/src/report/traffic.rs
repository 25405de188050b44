//! A recording's rate, load and loss over time.

use std::collections::HashMap;

use perfmon_plugin::internal::metrics::Capacity;
use perfmon_plugin::internal::report::capacity::Capacities;
use perfmon_plugin::internal::snapshot::Snapshot;

/// A step has few large batches, so its own estimate is only used if its range is within this ratio.
const CLEAR_RANGE: f64 = 1.5;
/// A worker that gets less of a CPU than this has its turns in some steps and not in others.
const STARVED: f64 = 0.8;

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
    let (mut end, usual_cpus) = (0.0, cpu_shares(total));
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
        let cpus = cpu_shares(&step);
        let loads = whole.workers.iter().map(|worker| {
            let key = (&worker.worker, worker.index);
            let own = own.get(&key)?;
            match usual_cpus
                .get(&key)
                .copied()
                .flatten()
                .filter(|&usual| usual < STARVED)
            {
                Some(usual) => starved_load(own, &worker.capacity, (*cpus.get(&key)?)? / usual),
                None => load(own, &worker.capacity),
            }
        });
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
    match step.packets_per_second.zip(whole.capacity) {
        Some((rate, capacity)) if !is_clear => Some((100.0 * rate / capacity).min(100.0)),
        _ => step.load_percent,
    }
}

/// Each worker's share of a CPU. None for one that never ran.
fn cpu_shares(snapshot: &Snapshot) -> HashMap<(&String, Option<u32>), Option<f64>> {
    let shares = snapshot.instances.iter().map(|worker| {
        let has_run = worker.cpu_seconds != Some(0.0);
        (
            (&worker.name, worker.index),
            has_run.then(|| worker.available_share()),
        )
    });
    shares.collect()
}

/// In a step in which it had so many times its usual share of a CPU.
fn starved_load(step: &Capacity, whole: &Capacity, times: f64) -> Option<f64> {
    Some((100.0 * step.packets_per_second? / (times * whole.capacity?)).min(100.0))
}

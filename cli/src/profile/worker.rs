//! One worker's samples so far, and what they stand for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use perfmon_cli::recording::profile::Sums;
use perfmon_plugin::internal::snapshot::samples::{Address, Sample, SampleTotals, WorkerSamples};

use super::unwind::Callers;

/// If this much of a clock's time has no samples, a note says so.
const MUCH_UNSAMPLED: f64 = 0.1;

/// What samples must have in common to be summed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub node: Option<Arc<str>>,
    pub address: Address,
    pub callers: Callers,
}

#[derive(Default)]
pub struct Worker {
    pub latest: WorkerSamples,
    /// Their `cost` is the kernel's periods.
    pub places: HashMap<Place, Sums>,
    /// With those of empty polls.
    pub samples: u64,
    periods: f64,
}

impl Worker {
    pub fn name(&self) -> &str {
        match self.latest.index {
            Some(_) => &self.latest.name,
            None => "(workers that left)",
        }
    }

    /// One that is not must not dilute the others' costs.
    pub fn is_sampled(&self) -> bool {
        self.latest.totals.frequency > 0 && self.latest.problem.is_none() && !self.was_too_brief()
    }

    /// Whether each of its stays ended before the first sample was due.
    fn was_too_brief(&self) -> bool {
        let totals = self.latest.totals;
        self.samples == 0 && totals.tail_ns > 0 && totals.tail_ns == totals.running_ns
    }

    pub fn add_sample(&mut self, place: Place, sample: &Sample) {
        let (is_poll, weight) = (u8::from(sample.is_empty_poll), sample.weight as f64);
        let cost = weight * f64::from(1 - is_poll);
        self.places.entry(place).or_default().add(Sums {
            samples: sample.count,
            empty_poll_samples: sample.count * u64::from(is_poll),
            cost,
            empty_poll_cost: weight - cost,
            variance: cost * cost / sample.count.max(1) as f64,
        });
        self.samples += sample.count;
        self.periods += weight;
    }

    pub fn add(&mut self, other: Self) {
        let (own, more) = (&mut self.latest.totals, other.latest.totals);
        *own = SampleTotals {
            count: own.count + more.count,
            enabled_ns: own.enabled_ns + more.enabled_ns,
            running_ns: own.running_ns + more.running_ns,
            tail_ns: own.tail_ns + more.tail_ns,
            lost: own.lost + more.lost,
            throttled: own.throttled + more.throttled,
            ..more
        };
        let mut packets = BTreeMap::from_iter(self.latest.packets.drain(..));
        for (node, more) in other.latest.packets {
            *packets.entry(node).or_default() += more;
        }
        self.latest.packets.extend(packets);
        for (place, sums) in other.places {
            self.places.entry(place).or_default().add(sums);
        }
        self.samples += other.samples;
        self.periods += other.periods;
    }

    /// With their costs scaled to all that happened.
    pub fn scaled_places(&self, is_clock: bool) -> impl Iterator<Item = (&Place, Sums)> {
        let totals = self.latest.totals;
        // The clock also counts in the kernel, where it takes no sample. Any other event
        // counts just what it samples, so its count makes up for every gap.
        let factor = if is_clock || totals.running_ns == 0 {
            let ticked = totals.running_ns.saturating_sub(totals.tail_ns);
            let with_tails = if ticked == 0 {
                1.0
            } else {
                totals.running_ns as f64 / ticked as f64
            };
            with_tails * (1.0 + totals.lost as f64 / self.samples.max(1) as f64)
        } else {
            let share = totals.running_ns as f64 / totals.enabled_ns as f64;
            totals.count as f64 / share / self.periods.max(1.0)
        };
        self.places
            .iter()
            .map(move |(place, sums)| (place, sums.scaled(factor)))
    }
}

pub fn doubts<'a>(
    workers: impl Iterator<Item = &'a Worker> + Clone,
    is_clock: bool,
) -> Vec<String> {
    let latest = workers.clone().map(|worker| &worker.latest);
    let problems = latest
        .clone()
        .filter_map(|worker| Some(format!("{}: {}.", worker.name, worker.problem.as_ref()?)));
    let mut notes = Vec::from_iter(problems);
    let sum = |of: fn(&SampleTotals) -> u64| {
        latest
            .clone()
            .map(|worker| of(&worker.totals) as f64)
            .sum::<f64>()
    };
    let running = sum(|totals| totals.running_ns);
    let share = running / sum(|totals| totals.enabled_ns);
    if share < 0.99 {
        notes.push(format!(
            "The event had a counter for {:.0}% of the time, and its costs are scaled up.",
            100.0 * share
        ));
    }
    let ticked = running - sum(|totals| totals.tail_ns);
    if ticked < (1.0 - MUCH_UNSAMPLED) * running && running > 1e8 {
        notes.push(format!(
            "Workers end so soon that {:.0}% of their time comes after their last sample, and is taken to be \
             like the rest. A higher `--rate` sees more of it.",
            100.0 * (1.0 - ticked / running)
        ));
    }
    let unsampled = 1.0 - workers.map(|worker| worker.periods).sum::<f64>() / ticked;
    if is_clock
        && unsampled > MUCH_UNSAMPLED
        && ticked > 1e8
        && sum(|totals| totals.lost + totals.throttled) == 0.0
    {
        notes.push(format!(
            "{:.0}% of the workers' CPU time has no samples, and is in no cost here: it went on the \
             kernel or a hypervisor. With privilege, `--event cpu-clock:uk` gives the kernel's \
             time to the lines that entered it.",
            100.0 * unsampled
        ));
    }
    notes
}

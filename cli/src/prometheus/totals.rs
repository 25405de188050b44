//! Counters that only grow.
//!
//! The host's totals can fall: at a `clear`, at a restart, when the hook's own cost is calibrated
//! again, and when an estimate from samples is revised. So each node is estimated in stretches, each
//! as long as it takes to get enough samples. If the open stretch's estimate falls, its counter
//! waits until the loss is made up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use perfmon_plugin::Error;
use perfmon_plugin::bundle::Kind;
use perfmon_plugin::internal::metrics::{Evaluator, Progress, Subject, WorkerTime};
use perfmon_plugin::internal::plan::Plan;
use perfmon_plugin::internal::snapshot::stalls::{Cause, Stalls};
use perfmon_plugin::internal::snapshot::{Header, Instance, Intervals, Node, Snapshot};

use super::departures::Departures;
use super::histogram::CallTimes;
use super::load::Window;
use super::losses::LossTotals;
use super::series::{self, Family};
use crate::recording::cost;

/// Far more than a Prometheus wants from one target.
pub const MAX_SERIES: usize = 1_000_000;
const EARLIER_WATCHES: usize = 8;
const STATES: [&str; 3] = ["busy", "empty_poll", "between"];
/// Shares that rest on more seconds than this would be slow to follow a change.
const LONGEST_UNDIVIDED: f64 = 60.0;

#[derive(Default)]
struct Counter {
    /// The highest that `estimate` has been.
    value: f64,
    estimate: f64,
    /// The kind of run that last added to it.
    run: Arc<str>,
    /// None if it is no worker's.
    worker: Option<Arc<str>>,
}

#[derive(Default)]
pub struct Totals {
    departures: Departures,
    intervals: Intervals,
    /// By the text of their labels, so that two workers of one name share a series.
    counters: BTreeMap<(Family, String), Counter>,
    /// For each worker, the open stretches of its nodes.
    stretches: HashMap<(String, Option<u32>, bool, usize), Stretches>,
    /// The run that those are of.
    run_id: u64,
    /// The bundle and type of the latest run.
    run: Arc<str>,
    call_times: CallTimes,
    /// Whether the latest run has those.
    has_call_times: bool,
    /// The watch at the last look.
    pub(super) stalls: Stalls,
    /// The last looks at the watches before it. One comes back when a short one in its place has ended.
    earlier_watches: Vec<Stalls>,
    pub losses: LossTotals,
    /// The latest estimates, by the text of each worker's labels.
    pub(super) capacities: BTreeMap<String, f64>,
    /// The counts that found no room.
    pub refused: u64,
}

/// What a worker's nodes have counted since each last had enough samples.
#[derive(Default)]
struct Stretches {
    totals: Instance,
    /// What has been added to the counters for each node, in the order of [`Meter::progress`].
    added: HashMap<Arc<str>, Vec<Progress>>,
    /// All that it has counted since it last had enough samples to divide its time.
    undivided: Instance,
    window: Window,
}

/// Evaluates the instances of one plan.
struct Meter {
    evaluator: Evaluator,
    events: Vec<String>,
    has_times: bool,
    counts_in_nodes: bool,
}

impl Meter {
    fn new(header: &Header, plan: &Arc<Plan>) -> Self {
        let mut events: Vec<String> = Vec::new();
        for (index, event) in plan.events.iter().enumerate() {
            events.push(match events.contains(&event.name) {
                true => format!("{}#{index}", event.name),
                false => event.name.clone(),
            });
        }
        Self {
            evaluator: Evaluator::new(header, plan, false),
            events,
            has_times: cost::has_times(plan),
            counts_in_nodes: header.kind == Kind::Node,
        }
    }

    /// Of a node's busy time, and of each event. An error is whether more
    /// samples could give one.
    fn progress(&self, worker: &Instance, node: &Node) -> Vec<Result<Progress, bool>> {
        let mut all = vec![Err(false)];
        if self.has_times {
            all[0] = self.evaluator.progress(None, worker, node);
        }
        let events = (0..self.events.len()).filter(|_| self.counts_in_nodes);
        all.extend(events.map(|event| self.evaluator.progress(Some(event), worker, node)));
        all
    }

    /// The events that were counted, with their totals.
    fn totals<'a>(&'a self, subject: Subject<'a>) -> impl Iterator<Item = (&'a str, f64)> {
        let events = self.events.iter().enumerate();
        events.filter_map(move |(at, name)| Some((&**name, self.evaluator.total(at, subject)?)))
    }
}

impl Totals {
    pub fn update(&mut self, now: Snapshot) -> Result<(), Error> {
        let Snapshot {
            header, instances, ..
        } = self.intervals.up_to(now)?;
        let run = format!("{} {}", header.bundle, header.kind).into();
        self.has_call_times &= std::mem::replace(&mut self.run, run) == self.run;
        let meters: Vec<_> = (header.plans.iter().map(|plan| Meter::new(&header, plan))).collect();
        let mut earlier = std::mem::take(&mut self.stretches);
        if std::mem::replace(&mut self.run_id, header.run) != header.run {
            earlier.clear();
        }
        self.capacities.clear();
        for instance in &instances {
            if instance.is_worker && !self.departures.note(&instance.name, instance.seconds > 0.0) {
                continue;
            }
            if let Some(meter) = meters.get(instance.plan) {
                let mut stretches = earlier.remove(&instance.key()).unwrap_or_default();
                self.add_counts(instance, &header);
                self.add_estimates(instance, &mut stretches, meter);
                self.add_time(instance, &mut stretches.undivided, meter);
                self.add_load(instance, &mut stretches.window, meter, &header);
                self.add_whole(instance, meter, &header);
                self.stretches.insert(instance.key(), stretches);
            }
        }
        Ok(())
    }

    /// None if there is no watch, or no host.
    pub fn update_stalls(&mut self, now: Option<Stalls>) {
        let Some(now) = now else {
            return self.stalls.is_on = false;
        };
        let mut new = now.clone();
        let last = std::mem::replace(&mut self.stalls, now);
        self.earlier_watches.insert(0, last);
        let same = self
            .earlier_watches
            .extract_if(.., |earlier| earlier.watch == new.watch);
        if let Some(earlier) = same.last() {
            new.subtract(&earlier);
        }
        self.earlier_watches.truncate(EARLIER_WATCHES);
        // Prometheus sees no increase in a series that begins above 0, so these begin at once.
        for it in &new.workers {
            if !self.departures.note(&it.worker, !it.has_left) {
                continue;
            }
            let causes = Cause::ALL
                .iter()
                .filter(|it| !new.hidden_causes.contains(it));
            let causes = causes.map(|cause| (cause.name(), 0));
            for (cause, count) in causes.chain([("unexamined", it.unexamined())]) {
                let labels = [("worker", &*it.worker), ("cause", cause)];
                self.add(Family::WorkerStalls, &labels, count as f64);
            }
        }
        for sum in &new.sums {
            self.departures.note(&sum.worker, true);
            let (worker, cause) = (("worker", &*sum.worker), ("cause", sum.cause.name()));
            let labels = [worker, ("node", sum.node.as_deref().unwrap_or("")), cause];
            self.add(Family::Stalls, &labels, sum.stalls as f64);
            self.add(Family::StallSeconds, &labels, sum.microseconds / 1e6);
            if let Some(lost) = sum.lost {
                self.add(Family::StallPackets, &labels, lost as f64);
            }
            self.add(Family::WorkerStalls, &[worker, cause], sum.stalls as f64);
        }
    }

    pub fn is_watching(&self) -> bool {
        self.stalls.is_on
    }

    /// Drops the series of workers that have left. For after a look that shows who is there.
    pub fn forget_departed(&mut self, now: Instant) {
        let expired = self.departures.expire(now);
        if !expired.is_empty() {
            let is_kept = |counter: &Counter| {
                counter
                    .worker
                    .as_ref()
                    .is_none_or(|name| !expired.contains(name))
            };
            self.counters.retain(|_, counter| is_kept(counter));
        }
    }

    pub(super) fn call_times(&self) -> Option<&CallTimes> {
        self.has_call_times.then_some(&self.call_times)
    }

    /// The series that this kind of run counts. Another bundle's events are not at a standstill:
    /// they are unknown.
    pub(super) fn counters(&self) -> impl Iterator<Item = (Family, &str, f64)> {
        let current = (self.counters.iter()).filter(|((family, _), counter)| match family {
            Family::Stalls | Family::StallSeconds | Family::StallPackets | Family::WorkerStalls => {
                self.stalls.is_on
            }
            _ => counter.run == self.run,
        });
        current.map(|((family, labels), counter)| (*family, labels.as_str(), counter.value))
    }

    fn add_counts(&mut self, worker: &Instance, header: &Header) {
        for node in &worker.nodes {
            let labels = [("worker", &*worker.name), ("node", &*node.name)];
            self.add(Family::Calls, &labels, node.calls as f64);
            self.add(Family::Packets, &labels, node.packets as f64);
            self.add(Family::EmptyPolls, &labels, node.empty_polls as f64);
            self.add(Family::Drops, &labels, node.drops.total() as f64);
            if !node.times.is_empty() {
                self.has_call_times = true;
                self.refused += u64::from(!self.call_times.add(node, header.ticks_per_second));
            }
        }
    }

    fn add_estimates(&mut self, worker: &Instance, stretches: &mut Stretches, meter: &Meter) {
        let Stretches { totals, added, .. } = stretches;
        totals.add(worker);
        let all = Vec::from_iter(totals.nodes.iter().map(|node| meter.progress(worker, node)));
        // A long sample may stand for more time than has passed. The rest of it waits, and so do its
        // packets, so that a packet's cost stays what it is.
        let new_time = totals.nodes.iter().zip(&all).map(|(node, now)| {
            let before = added.get(&node.name).map_or(0.0, |before| before[0].value);
            now[0].map_or(0.0, |now| (now.value - before).max(0.0))
        });
        let share_of_time = (worker.seconds / new_time.sum::<f64>()).min(1.0);
        let mut all = all.into_iter();
        totals.nodes.retain(|node| {
            let now = all.next().unwrap_or_default();
            let before = added.entry(node.name.clone()).or_default();
            before.resize(now.len(), Progress::default());
            let labels = [("worker", &*worker.name), ("node", &*node.name)];
            for (place, (now, before)) in now.iter().zip(before).enumerate() {
                let Ok(now) = *now else { continue };
                let share = if place == 0 && now.value > before.value {
                    share_of_time
                } else {
                    1.0
                };
                let value = share * (now.value - before.value);
                let packets = share * (now.packets - before.packets);
                (before.value, before.packets) = (before.value + value, before.packets + packets);
                if place == 0 {
                    self.add(Family::BusySeconds, &labels, value);
                    self.add(Family::TimedPackets, &labels, packets);
                } else {
                    let labels = [labels[0], labels[1], ("event", &meter.events[place - 1])];
                    self.add(Family::NodeEvents, &labels, value);
                    self.add(Family::EventPackets, &labels, packets);
                }
            }
            let is_open =
                (now.iter()).any(|now| now.map_or_else(|may_come| may_come, |now| !now.is_final));
            if !is_open {
                added.remove(&node.name);
            }
            is_open
        });
    }

    /// Divides the new time by the shares that the table would show, so the states never pass it.
    fn add_time(&mut self, worker: &Instance, undivided: &mut Instance, meter: &Meter) {
        undivided.add(worker);
        (undivided.is_worker, undivided.has_no_hook) = (worker.is_worker, worker.has_no_hook);
        let time = meter.evaluator.worker_time(undivided);
        let shares = time.as_ref().and_then(WorkerTime::percentages);
        for (state, percent) in STATES.into_iter().zip(shares.into_iter().flatten()) {
            let labels = [("worker", &*worker.name), ("state", state)];
            self.add(
                Family::WorkerTime,
                &labels,
                percent / 100.0 * worker.seconds,
            );
        }
        let needs_more =
            time.is_some_and(|time| time.doubt.is_none() && (shares.is_none() || time.is_rough()));
        if !needs_more || undivided.seconds > LONGEST_UNDIVIDED {
            *undivided = Instance::default();
        }
    }

    fn add_load(&mut self, worker: &Instance, window: &mut Window, meter: &Meter, header: &Header) {
        let Some(rate) = worker.packets_per_second(&header.inputs, header.seconds) else {
            return;
        };
        let (labels, seconds) = ([("worker", &*worker.name)], worker.dispatching_seconds());
        self.add(Family::WorkerPackets, &labels, (rate * seconds).round());
        if !header.reads_clock {
            return;
        }
        let estimate = window.capacity(worker, header, &meter.evaluator);
        let load = (estimate.capacity.map(|capacity| (rate / capacity).min(1.0)))
            .or(estimate.load_percent.map(|percent| percent / 100.0));
        if let Some(load) = load {
            self.add(Family::WorkerLoad, &labels, load * seconds);
            self.add(Family::WorkerLoadKnown, &labels, seconds);
        }
        if let Some(capacity) = estimate.capacity {
            *self.capacities.entry(series::labels(&labels)).or_default() += capacity;
        }
    }

    fn add_whole(&mut self, instance: &Instance, meter: &Meter, header: &Header) {
        let (family, label) = match instance.is_worker {
            true => (Family::WorkerEvents, ("worker", &*instance.name)),
            false => (Family::SystemEvents, ("unit", &*instance.name)),
        };
        if instance.is_worker {
            self.add(Family::WorkerSeconds, &[label], instance.seconds);
        }
        if let Some(seconds) = instance.preempted_seconds {
            self.add(Family::WorkerPreempted, &[label], seconds);
        }
        if header.kind != Kind::Node {
            for (event, total) in meter.totals(Subject::Whole(std::slice::from_ref(instance))) {
                self.add(family, &[label, ("event", event)], total);
            }
        }
    }

    fn add(&mut self, family: Family, labels: &[(&str, &str)], amount: f64) {
        let key = (family, series::labels(labels));
        if self.counters.len() >= MAX_SERIES && !self.counters.contains_key(&key) {
            self.refused += 1;
            return;
        }
        let worker = labels.iter().find(|(label, _)| *label == "worker");
        let counter = self.counters.entry(key).or_insert_with(|| Counter {
            worker: worker.map(|&(_, name)| name.into()),
            ..Counter::default()
        });
        counter.estimate += if amount.is_finite() { amount } else { 0.0 };
        counter.value = counter.value.max(counter.estimate);
        counter.run = self.run.clone();
    }
}

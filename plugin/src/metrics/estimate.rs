//! The value of an event or a variable for a whole row, from the part of it that was counted.

use std::collections::{BTreeMap, BTreeSet};

use super::doubt::Doubt;
use super::source::Source;
use super::zero::ZeroRules;
use super::{Remark, Subject};
use crate::bundle::{Kind, Variable};
use crate::plan::Plan;
use crate::snapshot::{Header, Histogram, Instance, Node, Part, Sampling, stand_for};

/// A system call that runs cold takes several times what its calibration did, so a count that
/// includes it means little unless it is this many times the hook's own.
const SWAMPED: f64 = 30.0;
/// A sum of workers has no value if those that lost all their samples had more of its packets.
const MOST_LOST: f64 = 0.05;

#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub value: f64,
    pub coverage: f64,
    /// As many as they are worth, if their weights differ between workers.
    pub samples: u64,
    /// Their mean batch.
    pub batch: f64,
    /// Whether they can stand for the dispatches that were not measured.
    pub is_represented: bool,
    /// The share of the samples that were dropped.
    pub dropped: f64,
    /// The share of the packets that are of a worker or a time with no sample.
    pub extrapolated: f64,
    /// The most that the width of a histogram's bucket can put it off by.
    pub bucket_error: f64,
    /// Whether it came out below zero, and was raised to it.
    pub was_raised: bool,
    /// Whether it includes the hook's system calls, and is not much more than those.
    pub is_swamped: bool,
    /// Whether it is an event whose counters never moved, not even for the hook's own work.
    pub is_zero: bool,
}

impl Estimate {
    pub fn exact(value: f64) -> Self {
        Self {
            value,
            coverage: 1.0,
            samples: u64::MAX,
            batch: 0.0,
            is_represented: true,
            dropped: 0.0,
            extrapolated: 0.0,
            bucket_error: 0.0,
            was_raised: false,
            is_swamped: false,
            is_zero: false,
        }
    }

    /// A result is as doubtful as its weakest input.
    pub fn weaken_to(&mut self, input: &Self) {
        self.coverage = self.coverage.min(input.coverage);
        self.samples = self.samples.min(input.samples);
        self.is_represented &= input.is_represented;
        self.dropped = self.dropped.max(input.dropped);
        self.extrapolated = self.extrapolated.max(input.extrapolated);
        self.was_raised |= input.was_raised;
        self.is_swamped |= input.is_swamped;
    }

    /// Whether some dispatches were not measured, and too few others were to stand for them.
    pub fn lacks_samples(&self, needed: u64) -> bool {
        self.coverage < 1.0 && (self.samples < needed || !self.is_represented)
    }
}

/// Some of a node's calls.
#[derive(Clone, Copy)]
pub(super) struct Point {
    /// Their mean size.
    pub batch: f64,
    /// For a call.
    pub seconds: f64,
    pub samples: u64,
    /// Those that the samples stand for.
    pub packets: f64,
}

impl Point {
    /// For a packet.
    pub fn cost(&self) -> f64 {
        self.seconds / self.batch
    }
}

/// Tallies, summed for one of their counts.
#[derive(Default)]
struct Pool {
    samples: u64,
    packets: f64,
    weight: f64,
    weighted_packets: f64,
    count: f64,
    own: f64,
    /// A bit for each group that is in it.
    groups: u128,
}

pub(super) struct Estimator {
    pub kind: Kind,
    pub has_even_weights: bool,
    seconds: f64,
    pub ticks_per_second: f64,
    is_raw: bool,
    reads_by_call: bool,
    includes_kernel: bool,
    zeros: ZeroRules,
    /// For each instance whose nodes were dropped: its empty polls, and its busy time.
    node_sums: Vec<[Result<Estimate, Remark>; 2]>,
}

impl Estimator {
    pub fn new(header: &Header, zeros: ZeroRules, is_raw: bool) -> Self {
        Self {
            kind: header.kind,
            has_even_weights: matches!(header.sampling, Some(Sampling::Every(_)))
                && !header.has_mixed_sampling,
            seconds: header.seconds,
            ticks_per_second: header.ticks_per_second,
            is_raw,
            reads_by_call: header.method().makes_system_calls(),
            includes_kernel: header.includes_kernel,
            zeros,
            node_sums: Vec::new(),
        }
    }

    /// Keeps of an instance's nodes only what a row for the whole of it needs.
    pub fn drop_nodes(&mut self, instance: &mut Instance) {
        let variables = [Variable::EmptyPolls, Variable::BusyTime];
        let sums = variables.map(|variable| self.sum_of_nodes(variable, instance));
        instance.node_sums = Some(self.node_sums.len());
        self.node_sums.push(sums);
        let busiest = busiest(instance).map(|node| Node {
            tallies: Vec::new(),
            times: Histogram::default(),
            name: node.name.clone(),
            ..*node
        });
        instance.nodes = busiest.into_iter().collect();
    }

    fn sum_of_nodes(&self, variable: Variable, instance: &Instance) -> Result<Estimate, Remark> {
        if let Some(kept) = instance.node_sums {
            return self.node_sums[kept][usize::from(variable == Variable::BusyTime)].clone();
        }
        let mut sum = Estimate::exact(0.0);
        for node in &instance.nodes {
            let part = self.of_node(&Source::Variable(variable), instance, node, None)?;
            sum.coverage = sum.coverage.min(part.coverage);
            sum.value += part.value;
        }
        Ok(sum)
    }

    /// `left_out` is a replicate to do without.
    #[inline]
    pub fn estimate(
        &self,
        source: &Source,
        subject: Subject,
        left_out: Option<u8>,
    ) -> Result<Estimate, Remark> {
        let estimate = self.as_counted(source, subject, left_out)?;
        // A rare event may well be 0 without one replicate.
        if estimate.is_zero && left_out.is_none() {
            let is_zero = |other: &Source| self.stood_still(other, subject) == Some(true);
            if !self
                .zeros
                .is_credible(source, self.was_busy(subject), is_zero)
            {
                return Err(Remark::Filtered);
            }
        }
        Ok(estimate)
    }

    /// Whether an event's counters ran for this row and never moved. None if they did not run.
    pub fn stood_still(&self, source: &Source, subject: Subject) -> Option<bool> {
        match self.as_counted(source, subject, None) {
            Ok(estimate) => Some(estimate.is_zero),
            Err(remark) => (remark == Remark::Stuck).then_some(true),
        }
    }

    /// Whether the row's code is known to have run. A CPU at least runs the reads of its counters.
    fn was_busy(&self, subject: Subject) -> bool {
        match subject {
            Subject::Whole(all) if self.kind == Kind::Thread => {
                all.iter().filter_map(busiest).any(|node| node.calls > 0)
            }
            _ => true,
        }
    }

    #[inline]
    fn as_counted(
        &self,
        source: &Source,
        subject: Subject,
        left_out: Option<u8>,
    ) -> Result<Estimate, Remark> {
        match (source, subject) {
            (Source::Variable(Variable::DurationTime), _) => Ok(Estimate::exact(self.seconds)),
            (_, Subject::Node(instance, node)) => self.of_node(source, instance, node, left_out),
            (Source::Variable(variable), Subject::Whole(all)) => self.of_whole(*variable, all),
            (
                Source::Event {
                    places,
                    always_advances,
                    ..
                },
                Subject::Whole(all),
            ) => {
                let estimate = self.counted_by_kernel(places, all)?;
                let calls: u64 = all.iter().filter_map(busiest).map(|node| node.calls).sum();
                match *always_advances && estimate.value < calls as f64 {
                    true => Err(Remark::Stuck),
                    false => Ok(Estimate {
                        is_zero: estimate.value == 0.0,
                        ..estimate
                    }),
                }
            }
        }
    }

    fn pool(&self, source: &Source, node: &Node, is_wanted: impl Fn(Part) -> bool) -> Pool {
        let mut pool = Pool::default();
        for tally in node.tallies.iter().filter(|tally| is_wanted(tally.part)) {
            let place = source.place_in(tally);
            let Some((count, own)) = place.and_then(|p| tally.counts.get(p).zip(tally.own.get(p)))
            else {
                continue;
            };
            pool.samples = pool.samples.saturating_add(tally.samples);
            pool.packets += tally.packets as f64;
            pool.weight += tally.weight;
            pool.weighted_packets += tally.weighted_packets;
            pool.count += count;
            pool.groups |= 1 << (tally.group % u128::BITS as usize);
            pool.own += if self.is_raw { 0.0 } else { *own };
        }
        pool
    }

    #[inline]
    fn of_node(
        &self,
        source: &Source,
        instance: &Instance,
        node: &Node,
        left_out: Option<u8>,
    ) -> Result<Estimate, Remark> {
        let variable = match source {
            Source::Variable(variable) if !variable.needs_clock() => {
                return Ok(Estimate::exact(match variable {
                    Variable::Calls => node.calls as f64,
                    Variable::Packets => node.packets as f64,
                    Variable::EmptyPolls => node.empty_polls as f64,
                    Variable::WorkerTime => instance.seconds,
                    _ => 1.0,
                }));
            }
            Source::Variable(Variable::BusyShare) => {
                let clock = Source::Variable(Variable::BusyTime);
                let mut time = self.of_node(&clock, instance, node, left_out)?;
                let shares = instance.time_shares.as_ref();
                time.value *= shares.map_or(1.0 / instance.seconds, |shares| shares.of_a_second);
                return Ok(time);
            }
            _ if node.is_in_doubt => {
                return Err(unavailable(
                    "one of its threads cannot tell its work from its waiting",
                ));
            }
            _ if let Some(doubt) = Doubt::of_node(instance, node, self.ticks_per_second) => {
                return Err(unavailable(&doubt.text()));
            }
            Source::Variable(Variable::BusyTime) if node.calls == 0 => {
                return Ok(Estimate::exact(0.0));
            }
            Source::Variable(variable) => Some(*variable),
            Source::Event { .. } => None,
        };
        let is_kept = |part| matches!(part, Part::Replicate(number) if Some(number) != left_out);
        let pool = self.pool(source, node, is_kept);
        // Some nodes work without packets, and their samples then stand for calls.
        let (all, seen, seen_weighted) = match node.packets {
            0 => (node.calls as f64, pool.samples as f64, pool.weight),
            packets => (packets as f64, pool.packets, pool.weighted_packets),
        };
        if pool.samples == 0 || seen_weighted <= 0.0 {
            return Err(instance
                .problem
                .as_deref()
                .map_or(Remark::NoSamples, unavailable));
        }
        if matches!(
            source,
            Source::Event {
                always_advances: true,
                ..
            }
        ) && pool.count < pool.weight
        {
            return Err(Remark::Stuck);
        }
        if (node.merged).is_some_and(|merged| merged.lost > MOST_LOST * all) {
            return Err(Remark::WorkerNotCounted);
        }
        let less_own = |time: Option<(f64, f64)>| {
            time.map(|(ticks, error)| (ticks - pool.own / pool.weight, error))
        };
        let net = match variable {
            Some(Variable::CallTimeP50) => less_own(node.times.quantile_and_error(0.5)),
            Some(Variable::CallTimeP99) => less_own(node.times.quantile_and_error(0.99)),
            Some(Variable::CallTimeMax) => less_own(Some((node.times.longest as f64, 0.0))),
            _ => Some(((pool.count - pool.own) * (all / seen_weighted), 0.0)),
        };
        let (net, bucket_error) = net.ok_or(Remark::NoSamples)?;
        let unit = variable.map_or(1.0, |_| self.ticks_per_second);
        // The doubts are those of the whole, so a bound need not work them out for each part.
        if left_out.is_some() {
            return Ok(Estimate::exact(net.max(0.0) / unit));
        }
        let coverage = (seen / all).min(1.0);
        // In a sum, each group's samples have been scaled to the packets of the workers that have any.
        let scaled = seen_weighted / f64::from(pool.groups.count_ones()) / all;
        let unsampled = node.merged.map_or(0.0, |_| 1.0 - scaled.max(coverage));
        let sees_reads = self.reads_by_call
            && matches!(source, Source::Event { sees_kernel, .. } if *sees_kernel || self.includes_kernel);
        Ok(Estimate {
            value: net.max(0.0) / unit,
            coverage,
            samples: (pool.samples as f64 * node.sample_worth()).round() as u64,
            batch: pool.weighted_packets / pool.weight,
            is_represented: coverage >= 1.0
                || node.is_represented() && unsampled - node.uncounted_share() < 0.5,
            dropped: node.dropped_share(),
            extrapolated: unsampled.max(node.uncounted_share()),
            bucket_error: bucket_error / unit,
            was_raised: net < 0.0 && pool.own > 0.0,
            is_swamped: sees_reads && pool.own > 0.0 && pool.count < SWAMPED * pool.own,
            is_zero: variable.is_none() && pool.count == 0.0,
        })
    }

    /// The total of all of a node's empty polls.
    pub fn of_empty_polls(&self, source: &Source, plan: &Plan, node: &Node) -> Option<Estimate> {
        let tally = node.tallies.first()?;
        let events = match self.kind {
            Kind::Node => plan.groups.get(tally.group).map_or(0, Vec::len),
            _ => 0,
        };
        let unit = match source {
            Source::Variable(_) if tally.counts.len() > events => self.ticks_per_second,
            Source::Variable(_) => return None,
            Source::Event { .. } => 1.0,
        };
        let polls = |source: &Source| self.pool(source, node, |part| part == Part::Empty);
        let is_zero = |source: &Source| {
            let pool = polls(source);
            pool.samples > 0 && pool.count == 0.0
        };
        let is_counted = !is_zero(source) || self.zeros.is_credible(source, true, is_zero);
        let pool = polls(source);
        let all = node.empty_polls as f64;
        let sampled = all - node.uncounted_polls as f64 - node.drops.total() as f64;
        (pool.weight > 0.0 && is_counted).then(|| Estimate {
            coverage: (pool.samples as f64 / all).min(1.0),
            samples: pool.samples,
            is_represented: stand_for(pool.samples, pool.weight, sampled),
            ..Estimate::exact((pool.count - pool.own).max(0.0) / pool.weight / unit * all)
        })
    }

    /// The mean batch and the seconds of these calls, if any was timed.
    pub fn point(&self, node: &Node, is_wanted: impl Fn(Part) -> bool) -> Option<Point> {
        let calls = self.pool(&Source::Variable(Variable::BusyTime), node, is_wanted);
        (calls.weight > 0.0 && calls.weighted_packets > 0.0).then(|| Point {
            batch: calls.weighted_packets / calls.weight,
            seconds: (calls.count - calls.own).max(0.0) / calls.weight / self.ticks_per_second,
            samples: calls.samples,
            packets: calls.weighted_packets,
        })
    }

    /// The seconds of the hook's own that are in a sample of this node's calls.
    pub fn own_time_of_a_call(&self, node: &Node) -> f64 {
        let clock = Source::Variable(Variable::BusyTime);
        let calls = self.pool(&clock, node, |part| matches!(part, Part::Replicate(_)));
        calls.own / calls.weight.max(1.0) / self.ticks_per_second
    }

    /// In seconds.
    pub fn longest_empty_poll(&self, node: &Node) -> Option<f64> {
        let clock = Source::Variable(Variable::BusyTime);
        let polls = self.pool(&clock, node, |part| part == Part::Empty);
        let net = node.longest_empty_poll as f64 - polls.own / polls.weight;
        (net > 0.0).then(|| net / self.ticks_per_second)
    }

    fn of_whole(&self, variable: Variable, all: &[Instance]) -> Result<Estimate, Remark> {
        let mut total = Estimate::exact(0.0);
        for instance in all {
            total.value += match variable {
                Variable::Units => {
                    let units = instance.readings.iter().map(|reading| reading.unit);
                    units.collect::<BTreeSet<_>>().len() as f64
                }
                _ if !instance.is_worker || variable.needs_histogram() => {
                    return Err(Remark::NotForThisRow);
                }
                Variable::WorkerTime => instance.seconds,
                Variable::BusyShare => {
                    let shares = instance.time_shares.as_ref().ok_or(Remark::NoSamples)?;
                    let seconds: f64 = all.iter().map(|instance| instance.seconds).sum();
                    shares.busy.clone().map_err(Remark::Unavailable)? * instance.seconds / seconds
                }
                // It adds no packets to a sum, but nothing tells its work from its waiting.
                _ if instance.has_no_hook && (all.len() == 1 || variable.needs_clock()) => {
                    return Err(unavailable(
                        "not counted: the thread does not call the hook",
                    ));
                }
                Variable::Calls => busiest(instance).map_or(0.0, |node| node.calls as f64),
                Variable::Packets => busiest(instance).map_or(0.0, |node| node.packets as f64),
                _ => {
                    let sum = self.sum_of_nodes(variable, instance)?;
                    total.coverage = total.coverage.min(sum.coverage);
                    sum.value
                }
            };
        }
        Ok(total)
    }

    /// Scales each thread, CPU or box by its own running time, and sums them.
    fn counted_by_kernel(
        &self,
        places: &[Option<usize>],
        all: &[Instance],
    ) -> Result<Estimate, Remark> {
        let mut total = Estimate::exact(0.0);
        for instance in all {
            if instance.is_worker && self.kind == Kind::System {
                return Err(Remark::NotForThisRow);
            }
            // For each unit: the count, and the time running and enabled.
            let mut units = BTreeMap::<u32, [f64; 3]>::new();
            for reading in &instance.readings {
                let place = places.get(reading.group).copied().flatten();
                let Some(&count) = place.and_then(|place| reading.counts.get(place)) else {
                    continue;
                };
                if reading.is_lost {
                    return Err(unavailable(
                        "not counted: the kernel would not give its counts",
                    ));
                }
                let [sum, running, enabled] = units.entry(reading.unit).or_default();
                *sum += count as f64;
                *running += reading.running_ns as f64;
                *enabled = enabled.max(reading.enabled_ns as f64);
            }
            let seen = share_with_counters(instance);
            if units.is_empty() || seen <= 0.0 {
                let otherwise = if seen < 1.0 {
                    Remark::NeverRan
                } else {
                    Remark::NotForThisRow
                };
                return Err(instance.problem.as_deref().map_or(otherwise, unavailable));
            }
            total.extrapolated = total.extrapolated.max(1.0 - seen);
            for [count, running, enabled] in units.into_values() {
                // A thread's times only advance while it runs, so one that slept counted 0.
                if enabled == 0.0 && self.kind == Kind::Thread {
                    continue;
                }
                if running == 0.0 {
                    return Err(Remark::NeverRan);
                }
                let whole = match self.kind {
                    Kind::System => self.seconds * 1e9,
                    _ => enabled,
                };
                total.value += count * (whole / running) / seen;
                // Both of a group's times stand still while its CPU is offline.
                total.coverage = total.coverage.min(seen * running / enabled.max(whole));
            }
        }
        Ok(total)
    }
}

/// The share of a thread's packets that its counters saw; or with no packets, of its polls.
fn share_with_counters(instance: &Instance) -> f64 {
    let nodes = || instance.nodes.iter();
    let (missed, all) = match busiest(instance).filter(|node| node.packets > 0) {
        Some(node) => (node.uncounted_packets as f64, node.packets as f64),
        None => (
            nodes().map(|node| node.uncounted_polls as f64).sum(),
            nodes().map(|node| node.empty_polls as f64).sum(),
        ),
    };
    1.0 - missed / all.max(1.0)
}

fn unavailable(reason: &str) -> Remark {
    Remark::Unavailable(reason.into())
}

/// A packet passes many nodes, so a thread's packets are those of the node that handled the most.
fn busiest(instance: &Instance) -> Option<&Node> {
    // Of equals, the first: usually the input node.
    instance.nodes.iter().rev().max_by_key(|node| node.packets)
}

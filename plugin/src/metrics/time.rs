//! Where a worker's wall time goes. Every view takes its busy share from here.

use std::sync::Arc;

use super::doubt::{Doubt, share_of_busy_bursts};
use super::source::Source;
use super::{Evaluator, FEW_SAMPLES, Subject};
use crate::bundle::Variable;
use crate::snapshot::{Instance, Node, Rounds, TimeShares};

/// If more of a worker's dispatches than this are of nodes without a time, its shares are unknown.
const MOST_UNTIMED: f64 = 0.01;
/// If more of its time than this rests on few samples, they are rough.
const MOST_ROUGH: f64 = 0.05;
/// One long sample can make its calls pass the whole. Beyond this many times that, they say nothing.
const MOST_OF_THE_WHOLE: f64 = 1.25;
/// A thread with under this part of the busiest one's packets only keeps timers or answers commands.
const LEAST_PACKETS: u64 = 10_000;
/// Samples catch preemptions only by chance. From this share of the time on, that would show.
const SKEWING_PREEMPTION: f64 = 0.1;
/// A worker that hardly polls in vain is saturated. Of its hook's time, at most this many times its
/// polling is taken for time to spare.
const MOST_FREED: f64 = 3.0;
/// A worker that waits for a CPU for this percentage of its time is told of.
pub const MUCH_PREEMPTED: f64 = 20.0;

/// A worker's time, or a sum of workers'. All are seconds.
#[derive(Clone, Debug, Default)]
pub struct WorkerTime {
    wall: f64,
    /// These two never pass the wall time together.
    busy: f64,
    empty_polls: f64,
    /// The part of the busy time that is in its nodes' calls, and what the samples make that.
    in_calls: f64,
    sampled_calls: f64,
    is_known: bool,
    has_short_calls: bool,
    is_rough: bool,
    is_overstated: bool,
    preempted: Option<f64>,
    /// Why its work cannot be told from its waiting.
    pub doubt: Option<Doubt>,
    has_no_hook: bool,
    /// Whether a long dispatch may have gone unseen.
    pub(crate) is_sampled: bool,
    /// Those of its busiest node.
    packets: u64,
    /// The highest percentage of any worker in it.
    pub(crate) most_preempted: f64,
    /// With its node.
    pub longest_empty_poll: Option<(f64, Arc<str>)>,
}

impl WorkerTime {
    /// The percentages that it was busy, in empty polls, and elsewhere.
    pub fn percentages(&self) -> Option<[f64; 3]> {
        let [busy, empty] = [self.busy, self.empty_polls].map(|part| 100.0 * part / self.wall);
        let is_known = self.is_known && self.wall > 0.0;
        is_known.then_some([busy.min(100.0), empty, (100.0 - busy - empty).max(0.0)])
    }

    /// The percentage in its nodes' calls. A host's loop around them is busy time too.
    pub fn in_calls_percent(&self) -> Option<f64> {
        (self.percentages()).map(|_| 100.0 * self.in_calls / self.wall)
    }

    /// Whether its nodes' samples add up to far more than its host has told. A sample finds the
    /// caches and the branch history colder than other calls do.
    pub(crate) fn is_overstated(&self) -> bool {
        self.is_overstated
    }

    /// Whether they rest on few samples, or on a sample so long that they pass the whole.
    pub fn is_rough(&self) -> bool {
        self.is_rough
    }

    /// The percentage for which it was ready to run, but had no CPU. That lies within the others.
    pub fn preempted_percent(&self) -> Option<f64> {
        let preempted = self.preempted.filter(|_| self.wall > 0.0)?;
        // The scheduler books a wait when it ends, so one may reach back before the start.
        Some((100.0 * preempted / self.wall).clamp(0.0, 100.0))
    }

    /// The reason, for when it has no percentages.
    pub(crate) fn why_unknown(&self) -> String {
        match &self.doubt {
            Some(doubt) => doubt.text(),
            None if self.has_short_calls => "its calls are too short to divide its time by their \
                samples: `perfmon_worker_busy` in its loop would show the shares"
                .into(),
            None => "too few of its dispatches were timed to divide its time".into(),
        }
    }

    /// What `busy_share` needs.
    pub(crate) fn shares(&self) -> TimeShares {
        let busy = self.percentages().map(|[busy, ..]| busy / 100.0);
        TimeShares {
            busy: busy.ok_or_else(|| self.why_unknown().into()),
            of_a_second: match self.sampled_calls > 0.0 {
                true => self.in_calls / self.sampled_calls / self.wall,
                false => 1.0 / self.wall,
            },
        }
    }

    /// Of the workers that handle packets, or of all if none does.
    pub(crate) fn sum(mut all: Vec<Self>) -> Option<Self> {
        all.retain(|time| !time.has_no_hook);
        let most = all.iter().map(|time| time.packets).max()?;
        let mut sum = Self {
            is_known: true,
            ..Self::default()
        };
        for time in all {
            if most == 0 || time.packets > most / LEAST_PACKETS {
                sum.add(time);
            }
        }
        Some(sum)
    }

    fn add(&mut self, other: Self) {
        self.is_sampled |= other.is_sampled;
        self.is_known &= other.is_known;
        self.has_short_calls |= other.has_short_calls;
        self.is_rough |= other.is_rough;
        self.is_overstated |= other.is_overstated;
        self.most_preempted = self.most_preempted.max(other.most_preempted);
        self.wall += other.wall;
        self.busy += other.busy;
        self.empty_polls += other.empty_polls;
        self.in_calls += other.in_calls;
        self.sampled_calls += other.sampled_calls;
        self.preempted = (self.preempted.into_iter().chain(other.preempted)).reduce(|a, b| a + b);
        self.doubt = self.doubt.take().or(other.doubt);
        if other.longest_empty_poll > self.longest_empty_poll {
            self.longest_empty_poll = other.longest_empty_poll;
        }
    }

    /// From the host's account of its rounds.
    fn divide_by_rounds(&mut self, rounds: &Rounds, seen: &Sampled, ticks_per_second: f64) {
        let told = (rounds.busy_ticks as f64 / ticks_per_second).min(self.wall);
        let polling = match &rounds.guess {
            // A wait for a CPU is in no poll's time.
            Some(guess) => {
                let preempted = self.preempted.unwrap_or(0.0) * (1.0 - told / self.wall);
                guess.waiting_ticks as f64 / ticks_per_second + preempted
            }
            None => seen.empty_polls + seen.hook_in_polls,
        };
        let polling = polling.min(self.wall - told);
        // Without the hook a worker that has time to spare would have more, and any other would
        // handle more packets.
        let without_hook = (told - seen.hook_in_calls).max(seen.calls.min(told));
        let freed = (told - without_hook).min(MOST_FREED * polling);
        (self.busy, self.empty_polls) = (told - freed, polling + freed);
        self.in_calls = self.busy * (seen.calls / without_hook.max(f64::MIN_POSITIVE)).min(1.0);
        self.is_known = true;
        self.is_overstated = told > MOST_ROUGH * self.wall && seen.calls > MOST_OF_THE_WHOLE * told;
    }

    /// From the samples alone.
    fn divide_by_samples(&mut self, seen: &Sampled) {
        let polling = seen.empty_polls + seen.hook_in_polls;
        // As above. What is not freed is taken out of the time that is divided.
        let freed = seen.hook_in_calls.min(polling);
        let mut whole = (self.wall - (seen.hook_in_calls - freed)).max(seen.calls.min(self.wall));
        let (mut busy, mut empty) = (seen.calls, polling + freed);
        let preempted = self.preempted.unwrap_or(0.0);
        let usual_calls = seen.usual_calls.filter(|_| preempted < whole);
        if let Some(usual) = usual_calls.filter(|_| preempted > SKEWING_PREEMPTION * self.wall) {
            empty *= 1.0 - preempted / whole;
            whole -= preempted;
            busy = usual.min(whole);
            empty = empty.min(whole - busy);
        }
        // A call overlaps the hook's readings, so its time is unsure by about theirs. That does not
        // matter to the share of a worker that hardly polls in vain.
        self.has_short_calls = seen.in_readings.min(polling) > MOST_ROUGH * self.wall;
        self.is_known =
            !seen.has_untimed_nodes && !self.has_short_calls && busy <= MOST_OF_THE_WHOLE * whole;
        self.is_rough = seen.rough > MOST_ROUGH * self.wall || busy > 1.02 * whole;
        self.is_sampled = seen.is_partial;
        // A sample overstates a short dispatch, so what passes the whole is charged by their number.
        let excess = (busy + empty - whole).max(0.0);
        let busy = (busy - excess * seen.share_of_calls).clamp(0.0, whole);
        let scale = self.wall / whole.max(f64::MIN_POSITIVE);
        (self.busy, self.empty_polls) = (busy * scale, empty.min(whole - busy) * scale);
        self.in_calls = self.busy;
    }
}

/// What a worker's samples say of all its nodes, in seconds.
#[derive(Default)]
struct Sampled {
    calls: f64,
    /// The same with each call cut to its node's usual length. None if that is not known or needed.
    usual_calls: Option<f64>,
    empty_polls: f64,
    /// The part of the calls and polls that rests on few samples.
    rough: f64,
    /// What the hook's readings would take, if every call were measured.
    in_readings: f64,
    hook_in_calls: f64,
    hook_in_polls: f64,
    /// Of all dispatches, by number.
    share_of_calls: f64,
    has_untimed_nodes: bool,
    is_partial: bool,
}

impl Evaluator {
    /// None unless it is a worker whose dispatches were timed.
    #[doc(hidden)]
    pub fn worker_time(&self, worker: &Instance) -> Option<WorkerTime> {
        if !self.has_clock || !worker.is_worker {
            return None;
        }
        let (seen, rate) = (self.sampled(worker), self.estimator.ticks_per_second);
        let longest_polls = worker
            .nodes
            .iter()
            .filter_map(|node| Some((self.estimator.longest_empty_poll(node)?, node.name.clone())));
        let mut time = WorkerTime {
            wall: worker.dispatching_seconds(),
            sampled_calls: seen.calls,
            preempted: worker.preempted_seconds,
            doubt: Doubt::of(worker, rate),
            has_no_hook: worker.has_no_hook,
            packets: worker.packets(),
            longest_empty_poll: longest_polls.max_by(|a, b| a.0.total_cmp(&b.0)),
            ..WorkerTime::default()
        };
        time.most_preempted = time.preempted_percent().unwrap_or(0.0);
        match &worker.rounds {
            _ if time.doubt.is_some() || time.wall <= 0.0 => {
                time.in_calls = seen.calls.min(time.wall);
            }
            Some(rounds) => time.divide_by_rounds(rounds, &seen, rate),
            None => time.divide_by_samples(&seen),
        }
        Some(time)
    }

    /// A node's busy time with each call cut to the longest that is usual for it. A worker that is
    /// preempted for milliseconds books them to a call of microseconds.
    #[doc(hidden)]
    pub fn usual_busy_time(&self, worker: &Instance, node: &Node) -> Option<f64> {
        let whole = self.variable(Variable::BusyTime, Subject::Node(worker, node))?;
        let (cap, rate) = (self.usual_call(node)?, self.estimator.ticks_per_second);
        let (mut beyond, mut calls) = (0.0, 0.0);
        for (ticks, count) in node.times.middles() {
            beyond += (ticks / rate - cap).max(0.0) * count as f64;
            calls += count as f64;
        }
        if beyond == 0.0 {
            return Some(whole);
        }
        // Long calls are known only to their bucket, so taking them from the whole would be rough.
        let cut = node.times.middles();
        let cut = cut.map(|(ticks, count)| (ticks / rate).min(cap) * count as f64);
        let each = cut.sum::<f64>() / calls - self.estimator.own_time_of_a_call(node);
        Some((each * node.calls as f64).min(whole).max(0.0))
    }

    /// The seconds of a node's longest usual call: the 99th percentile, unless its calls are so
    /// long that more of them are preempted. That adds far more than 100 µs.
    #[doc(hidden)]
    pub fn usual_call(&self, node: &Node) -> Option<f64> {
        let seconds = |share| Some(node.times.quantile(share)? / self.estimator.ticks_per_second);
        Some(seconds(0.99)?.min(2.0 * seconds(0.9)? + 100e-6))
    }

    /// Why a node's cost is withheld on this worker, if it is.
    #[doc(hidden)]
    pub fn doubt_of(&self, worker: &Instance, node: &Node) -> Option<Doubt> {
        Doubt::of_node(worker, node, self.estimator.ticks_per_second)
    }

    fn sampled(&self, worker: &Instance) -> Sampled {
        let (clock, mut seen) = (Source::Variable(Variable::BusyTime), Sampled::default());
        let (mut calls, mut dispatches, mut untimed) = (0.0, 0.0, 0.0);
        let (mut usual, mut misses_calls) = (0.0, false);
        for node in &worker.nodes {
            let busy = (self.estimator).estimate(&clock, Subject::Node(worker, node), None);
            let polls = self.estimator.of_empty_polls(&clock, &self.plan, node);
            if let Ok(busy) = &busy {
                let is_cut = busy.coverage < 1.0 && !node.times.is_empty();
                let cut = is_cut.then(|| self.usual_busy_time(worker, node)).flatten();
                usual += cut.unwrap_or(busy.value);
                misses_calls |= is_cut;
            }
            calls += node.calls as f64;
            seen.in_readings += node.calls as f64 * self.estimator.own_time_of_a_call(node);
            let parts = [
                (node.calls, busy.ok(), &mut seen.calls),
                (node.empty_polls, polls, &mut seen.empty_polls),
            ];
            for (count, estimate, total) in parts {
                dispatches += count as f64;
                let Some(part) = estimate else {
                    untimed += count as f64;
                    seen.is_partial |= count > 0;
                    continue;
                };
                seen.is_partial |= count > 0 && part.coverage < 1.0;
                *total += part.value;
                if !part.is_represented {
                    untimed += count as f64;
                    seen.rough += part.value;
                } else if part.lacks_samples(FEW_SAMPLES) {
                    seen.rough += part.value;
                }
            }
        }
        // The hook's time is an estimate too, and the rougher one.
        let room = (worker.dispatching_seconds() - seen.calls - seen.empty_polls).max(0.0);
        let hook = worker.overhead_ticks / self.estimator.ticks_per_second;
        seen.share_of_calls = calls / f64::max(dispatches, 1.0);
        let (hook, share_in_calls) = match share_of_busy_bursts(worker) {
            Some(share) => (hook, share),
            None => (hook.min(room), seen.share_of_calls),
        };
        seen.hook_in_calls = hook * share_in_calls;
        seen.hook_in_polls = hook - seen.hook_in_calls;
        seen.usual_calls = misses_calls.then_some(usual);
        seen.has_untimed_nodes = untimed > MOST_UNTIMED * dispatches;
        seen
    }
}

//! Chooses each node's N, and keeps the budget.
//!
//! Each dispatch of a node is measured with chance 1/N, whatever came before, so no pattern in the
//! traffic can fall into step. A sample counts N times, so N may change without biasing anything.
//! A node is *reviewed* when its allowance of dispatches runs out, or when the budget has shifted.

use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::gaps;
use super::slot::{NEW, Slot, UNDECIDED};
use super::sums::MAX_UNCHECKED;
use super::table::NodeStatsTable;
use crate::snapshot::Sampling;

/// Each review is a checkpoint of the node's calls and packets, so they cannot be further apart.
pub(super) const LARGEST_ALLOWANCE: i64 = MAX_UNCHECKED as i64 - 1;
/// A sample also costs what cannot be timed: a drained pipeline, and caches and branch history that
/// the nodes must win back. So the timed part aims well below the budget.
const AIM: f64 = 0.6;
/// Under a budget, a node's allowance is its dispatches of about this long.
const REVIEW_MILLISECONDS: f64 = 6.0;
/// Its allowance is never for longer than this, times the number of busy nodes. Only a review can
/// find that a debt has been paid, so a passing one would otherwise stop all samples for seconds.
const LONGEST_MILLISECONDS: f64 = 24.0;
/// Debt doubles the time between samples up to this many times.
const MAX_DOUBLINGS: f64 = 16.0;
/// The budget of up to this long can be saved. Without that, a worker that mostly sleeps would run
/// into debt within each burst of work, and hardly measure the calls at its end.
const SAVED_MILLISECONDS: f64 = 20.0;

/// The ticks from one time to another. The clocks of two CPUs may differ, so it may be 0.
pub(super) fn between(earlier: u64, later: u64) -> f64 {
    (later.wrapping_sub(earlier) as i64).max(0) as f64
}

/// Under a budget, each busy node gets the same number of samples a second, and each rare node all
/// of its own. Times are in ticks.
#[derive(Default)]
pub(super) struct Sampler {
    /// The N of `every N`. Without one there is a budget.
    every: Option<u32>,
    /// The share of time to spend.
    share: f64,
    millisecond: f64,
    /// What a sample takes, lately.
    pub cost: f64,
    /// Time spent beyond the share. Below 0 it is what has been saved.
    debt: f64,
    last_settled: u64,
    /// The time from one sample of a busy node to the next, and that when all were last reviewed.
    interval: f64,
    announced_interval: f64,
    /// Nodes with long gaps, which would go unmeasured for long if they slowed down.
    watched: ArrayVec<u32, 64>,
}

impl Sampler {
    pub fn new(sampling: Sampling, ticks_per_second: f64, now: u64) -> Self {
        let (every, share) = match sampling {
            Sampling::Every(mean) => (Some(mean), 1.0),
            Sampling::Budget(percent) => (None, AIM * percent / 100.0),
        };
        Self {
            every,
            share,
            millisecond: ticks_per_second / 1e3,
            last_settled: now,
            ..Self::default()
        }
    }

    pub fn has_budget(&self) -> bool {
        self.every.is_none()
    }

    /// The share of time that rotating between groups may take.
    pub fn share_for_rotation(&self) -> f64 {
        (self.share / 3.0).min(0.01)
    }

    pub fn charge(&mut self, ticks: f64) {
        self.debt += ticks;
    }

    /// The debt that doubles the time between samples. The budget is settled at least once while
    /// this much is spent. With a steeper answer it would swing.
    fn doubling_debt(&self) -> f64 {
        ((3.0 * self.share).min(0.025) * self.millisecond).max(4.0 * self.cost)
    }

    /// Sets the time between samples by the debt. Returns whether every node should be reviewed.
    pub fn settle(&mut self, now: u64) -> bool {
        if !self.has_budget() {
            return false;
        }
        let elapsed = between(std::mem::replace(&mut self.last_settled, now), now);
        let doubling = self.doubling_debt();
        let most_saved = self.share * SAVED_MILLISECONDS * self.millisecond;
        self.debt = (self.debt - self.share * elapsed).clamp(-most_saved, MAX_DOUBLINGS * doubling);
        self.interval = self.cost / self.share * (self.debt.max(0.0) / doubling).exp2();
        let has_shifted = !(0.75..1.33).contains(&(self.interval / self.announced_interval));
        if has_shifted {
            self.announced_interval = self.interval;
        }
        has_shifted
    }

    /// Gives a node whose countdown has run out a new N and allowance. Returns whether to measure
    /// this dispatch, and if so leaves its weight in the slot.
    pub fn review(&mut self, slot: &Slot, node: u32, now: u64, random: &mut fastrand::Rng) -> bool {
        let (mean, allowance) = match self.every {
            Some(mean) => (mean, LARGEST_ALLOWANCE),
            None => self.follow_rate(slot, node, now),
        };
        gaps::set_mean(slot, mean);
        slot.allowance.store(allowance, Relaxed);
        slot.granted.store(allowance, Relaxed);
        match slot.key.load(Relaxed) {
            NEW => slot.weight.store(1, Relaxed),
            UNDECIDED if random.u32(..mean) != 0 => return false,
            UNDECIDED => slot.weight.store(mean.into(), Relaxed),
            _ => {}
        }
        true
    }

    /// The node's N and allowance under a budget, from its rate over about the last millisecond.
    fn follow_rate(&mut self, slot: &Slot, node: u32, now: u64) -> (u32, i64) {
        let dispatches = (slot.granted.load(Relaxed) - slot.allowance.load(Relaxed)).max(1) as f64;
        let span = between(slot.last_review.load(Relaxed), now);
        let remembered = (self.millisecond - span).max(0.0);
        let earlier_rate = f64::from_bits(slot.rate.load(Relaxed));
        let rate = (earlier_rate * remembered + dispatches) / (remembered + span);
        slot.rate.store(rate.to_bits(), Relaxed);
        slot.last_review.store(now, Relaxed);
        let mean = ((rate * self.interval + 0.5) as u32).clamp(1, Sampling::MAX_EVERY);
        if mean > 1 && !self.watched.contains(&node) {
            let _ = self.watched.try_push(node);
        }
        // A review every few milliseconds notices a change of load, even if samples are expensive
        // and so far rarer. With many nodes the reviews are spaced further, to stay cheap.
        let n = f64::from(mean);
        let longest = LONGEST_MILLISECONDS * self.watched.len() as f64 * self.millisecond * rate;
        let spaced = (n * self.millisecond / 1e3 / self.cost).min(longest);
        let spaced = spaced.max((8.0 * n).min(64.0));
        let allowance = spaced.max(REVIEW_MILLISECONDS * self.millisecond * rate);
        let allowance = allowance.min(n * self.doubling_debt() / self.cost);
        (mean, (allowance as i64).min(LARGEST_ALLOWANCE))
    }

    /// Cuts short the gap of each node that has gone quiet, so that its next dispatch is reviewed.
    pub fn wake_quiet_nodes(&mut self, table: &NodeStatsTable, now: u64) {
        let long_ago = now.saturating_sub(((REVIEW_MILLISECONDS + 1.0) * self.millisecond) as u64);
        self.watched.retain(|&mut node| {
            let slot = table.slot(node);
            let is_quiet = slot.last_review.load(Relaxed) < long_ago;
            // A countdown below 0 is that of the dispatch under way.
            if let (true, unused @ 0..) = (is_quiet, slot.countdown.load(Relaxed)) {
                (slot.allowance).store(slot.allowance.load(Relaxed) + unused, Relaxed);
                slot.countdown.store(0, Relaxed);
                slot.key.store(UNDECIDED, Relaxed);
            }
            !is_quiet
        });
    }
}

#[cfg(test)]
mod tests {
    use super::super::slot::Layout;
    use super::*;

    /// A worker's only node takes 100 µs, and some slow upkeep has run up the largest debt.
    #[test]
    fn a_passing_debt_does_not_put_off_the_next_review() {
        let table = NodeStatsTable::new(Layout::new(vec![1], false, None, false), None, 8).unwrap();
        let (slot, now) = (table.slot(0), 1_000_000_000);
        let mut sampler = Sampler::new(Sampling::Budget(1.0), 1e9, now);
        sampler.cost = 3000.0;
        sampler.charge(1e6);
        sampler.settle(now);
        slot.last_review.store(now - 6_000_000, Relaxed);
        slot.granted.store(60, Relaxed);
        slot.allowance.store(0, Relaxed);
        let (mean, allowance) = sampler.follow_rate(slot, 0, now);
        assert!(mean > 1000, "{mean}");
        assert!((64..=300).contains(&allowance), "{allowance}");
    }

    /// Dispatches some nodes in turn, on a simulated clock with a tick a nanosecond.
    #[test]
    fn a_budget_follows_the_load_within_ten_milliseconds() {
        // A plain read, and one that traps to a hypervisor.
        for sample_ns in [200, 4000] {
            let layout = Layout::new(vec![1], false, None, false);
            let table = NodeStatsTable::new(layout, None, 8).unwrap();
            let (mut now, mut deadline, mut key) = (1_000_000_000, 0, 2);
            let mut sampler = Sampler::new(Sampling::Budget(1.0), 1e9, now);
            let mut random = fastrand::Rng::with_seed(1);
            sampler.cost = sample_ns as f64;
            for (nodes, node_ns) in [(7, 10_000), (7, 100), (7, 10_000), (1, 100), (7, 1000)] {
                let (settled, end, mut spent) = (now + 10_000_000, now + 50_000_000, 0);
                for node in (0..nodes).cycle() {
                    let (slot, mut cost) = (table.slot(node), 0);
                    if slot.countdown.fetch_sub(1, Relaxed) <= 0 {
                        let mut is_sample = true;
                        if slot.key.load(Relaxed) != key || now >= deadline {
                            key += u64::from(sampler.settle(now));
                            is_sample = sampler.review(slot, node, now, &mut random);
                            sampler.wake_quiet_nodes(&table, now);
                            slot.key.store(key, Relaxed);
                            (cost, deadline) = (100, now + 4_000_000);
                        }
                        cost += if is_sample { sample_ns } else { 0 };
                        gaps::draw(slot, random.u64(..));
                        sampler.charge(cost as f64);
                    }
                    spent += if now < settled { 0 } else { cost };
                    now += cost + node_ns;
                    if now >= end {
                        break;
                    }
                }
                let percent = spent as f64 / 400_000.0;
                let case = format!("{nodes} nodes of {node_ns} ns, samples of {sample_ns} ns");
                assert!((0.35..=0.8).contains(&percent), "{case}: {percent}%");
            }
        }
    }
}

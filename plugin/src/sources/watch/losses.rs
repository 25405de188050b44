//! Gives each stall the packets that were missed or refused while it lasted.
//!
//! The host's counters are read every few milliseconds, so a stall waits here for the readings after it.

use std::collections::VecDeque;
use std::ops::Range;

use super::store::Store;
use crate::clock::ticks_per_second;
use crate::snapshot::stalls::Stall;
use crate::workers::{Facts, Reading};

/// In seconds: for how long a queue may still overflow after a stall, and for how long that waits.
const AFTERMATH: f64 = 0.001;
const PATIENCE: f64 = 1.0;
/// Those of a minute and more.
const MOST_READINGS: usize = 16_384;
/// What is lost anyway is taken from up to so many periods, of the second number before a stall.
const STEADY_PERIODS: usize = 12;
const SEARCHED_PERIODS: usize = 48;
/// A stall has no part in a loss beside one that is this many times as long.
const OUTWEIGHED: u64 = 8;
/// Where more stalls than this wait, only long ones are worth comparing with the others.
const MOST_COMPARED: usize = 1024;

pub(super) struct Pending {
    pub row: usize,
    pub ticks: Range<u64>,
    pub stall: Stall,
    /// Whether it is an idle sleep, unless it has lost packets.
    pub may_be_idle: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    readings: VecDeque<Reading>,
    /// For each, what stalls have been given of the loss up to the next.
    given: VecDeque<f64>,
    pending: Vec<Pending>,
    /// The latest stalls, pending or not.
    latest: VecDeque<Range<u64>>,
    /// Whether packets can be missed with no count.
    has_uncounted_input: bool,
}

/// For which stalls not to wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Haste {
    None,
    /// Those that have one reading after them.
    Some,
    All,
}

fn length(ticks: &Range<u64>) -> u64 {
    ticks.end.saturating_sub(ticks.start)
}

/// The ticks of a period that a stall and its aftermath cover.
fn overlap(stall: &Range<u64>, period: &Range<u64>) -> u64 {
    length(&(stall.start.max(period.start)..(stall.end + in_ticks(AFTERMATH)).min(period.end)))
}

fn in_ticks(seconds: f64) -> u64 {
    (seconds * ticks_per_second()) as u64
}

impl Ledger {
    pub fn read(&mut self, facts: &Facts) {
        let last = self.readings.back().map_or(0, |reading| reading.ticks);
        self.readings.extend(facts.readings_after(last));
        self.given.resize(self.readings.len(), 0.0);
        let old = self.readings.len().saturating_sub(MOST_READINGS);
        self.readings.drain(..old);
        self.given.drain(..old);
        self.has_uncounted_input = facts.gauges().has_uncounted_input();
    }

    pub fn has_counters(&self) -> bool {
        !self.readings.is_empty()
    }

    pub fn add(&mut self, pending: Pending) {
        self.latest.truncate(MOST_COMPARED - 1);
        self.latest.push_front(pending.ticks.clone());
        self.pending.push(pending);
    }

    /// Stores those whose loss is known by now, or never will be.
    pub fn settle(&mut self, store: &mut Store, now: u64, haste: Haste) {
        let [aftermath, patience] = [AFTERMATH, PATIENCE].map(in_ticks);
        let is_storm = self.pending.len() > MOST_COMPARED;
        for mut pending in std::mem::take(&mut self.pending) {
            let end = pending.ticks.end;
            let is_wanted =
                self.has_counters() && (!is_storm || length(&pending.ticks) > aftermath);
            let is_known = match haste {
                Haste::None => self.first_after(end + aftermath) + 1 < self.readings.len(),
                Haste::Some => self.first_after(end) < self.readings.len(),
                Haste::All => true,
            };
            if is_wanted && !is_known && now < end + patience {
                self.pending.push(pending);
                continue;
            }
            if is_wanted && self.first_after(end) < self.readings.len() {
                pending.stall.lost = self.give_to(&pending.ticks);
            }
            match pending.may_be_idle && pending.stall.lost.unwrap_or(0) == 0 {
                true => store
                    .counts(pending.row)
                    .add_idle_sleep(pending.stall.microseconds),
                false => store.add(pending.row, pending.stall),
            }
        }
    }

    fn first_after(&self, tick: u64) -> usize {
        self.readings
            .partition_point(|reading| reading.ticks <= tick)
    }

    /// The ticks from a reading to the next, and the packets that were lost in them.
    fn period(&self, place: usize) -> Option<(Range<u64>, u64)> {
        let (from, to) = (self.readings.get(place)?, self.readings.get(place + 1)?);
        Some((
            from.ticks..to.ticks,
            to.overflowed.wrapping_sub(from.overflowed),
        ))
    }

    /// The packets a tick that are lost anyway, in the periods near these that have none of the
    /// `stalls`. That is none if a quarter of them has none. None if there is no such period.
    fn steady_rate(&self, periods: &Range<usize>, stalls: &[Range<u64>]) -> Option<f64> {
        let earlier = (periods.start.saturating_sub(SEARCHED_PERIODS)..periods.start).rev();
        let near = [periods.end]
            .into_iter()
            .chain(earlier)
            .filter_map(|place| self.period(place));
        let calm = near.filter(|(ticks, _)| stalls.iter().all(|stall| overlap(stall, ticks) == 0));
        let rates = calm.map(|(ticks, lost)| lost as f64 / length(&ticks).max(1) as f64);
        let mut rates = Vec::from_iter(rates.take(STEADY_PERIODS));
        rates.sort_by(f64::total_cmp);
        let is_steady = *rates.get(rates.len() / 4)? > 0.0;
        Some(if is_steady {
            rates[rates.len() / 2]
        } else {
            0.0
        })
    }

    /// A stall's packets in each period that it touches: what was lost there, less what is lost
    /// anyway at that time. The stalls in a period share it by their time.
    fn parts_of(&self, stall: &Range<u64>) -> Option<Vec<(usize, f64)>> {
        let first = self.first_after(stall.start).checked_sub(1)?;
        let last = self
            .first_after(stall.end + in_ticks(AFTERMATH))
            .min(self.readings.len() - 1);
        let (from, to) = (self.readings[first], self.readings[last]);
        let (window, all) = (
            from.ticks..to.ticks,
            to.overflowed.wrapping_sub(from.overflowed),
        );
        // What was refused would then be only the aftermath, and far too few.
        if self.has_uncounted_input && to.missed == from.missed {
            return None;
        } else if all == 0 {
            return Some(Vec::new());
        }
        let own = length(stall);
        let others = self
            .latest
            .iter()
            .filter(|other| length(other) >= own / OUTWEIGHED);
        let others = Vec::from_iter(others.cloned());
        let rivals = Vec::from_iter(others.iter().filter(|other| overlap(other, &window) > 0));
        if rivals.iter().any(|rival| length(rival) / OUTWEIGHED > own) {
            return None;
        }
        // Beside another loss, a short stall's own cannot be told.
        let stalled = rivals
            .iter()
            .map(|rival| overlap(rival, &window))
            .sum::<u64>();
        let is_short = 4 * stalled.max(own) < length(&window);
        let mut neighbours = [first.checked_sub(1), Some(last)]
            .into_iter()
            .filter_map(|place| self.period(place?));
        let is_beside_a_loss = neighbours.any(|(ticks, lost)| {
            lost > 0 && others.iter().all(|other| overlap(other, &ticks) == 0)
        });
        let steady = self.steady_rate(&(first..last), &others);
        // Where stalls never cease, nothing shows what is lost without them.
        if steady.is_none() && stalled.max(own) < length(&window) / 10 * 9 {
            return None;
        }
        if is_short && (is_beside_a_loss || steady != Some(0.0)) {
            return None;
        }
        let extra = all.saturating_sub((steady.unwrap_or(0.0) * length(&window) as f64) as u64);
        if extra < all / 2 {
            return None;
        }
        let parts = (first..last).map(|place| {
            let (ticks, lost) = self.period(place)?;
            let (lost, inside) = (
                lost as f64 * extra as f64 / all as f64,
                overlap(stall, &ticks),
            );
            let shared = rivals
                .iter()
                .map(|rival| overlap(rival, &ticks))
                .sum::<u64>();
            let part = lost * inside as f64 / shared.max(inside).max(1) as f64;
            // A stall that was stored before this one had ended may have taken it all.
            Some((place, part.min(lost - self.given[place]).max(0.0)))
        });
        parts.collect()
    }

    /// So far, for a stall that has not ended.
    pub fn lost_in(&self, stall: &Range<u64>) -> Option<u64> {
        let parts = self.parts_of(stall)?.into_iter();
        Some(parts.map(|(_, packets)| packets).sum::<f64>().round() as u64)
    }

    fn give_to(&mut self, stall: &Range<u64>) -> Option<u64> {
        let mut all = 0.0;
        for (place, packets) in self.parts_of(stall)? {
            self.given[place] += packets;
            all += packets;
        }
        Some(all.round() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stalls are in milliseconds. Readings come every 5, and `rate` gives each millisecond's loss.
    fn lost(stalls: &[Range<f64>], rate: impl Fn(u64) -> u64) -> Vec<Option<u64>> {
        let mut ledger = Ledger::default();
        let tick = |millisecond: f64| in_ticks(millisecond / 1e3);
        ledger.readings = VecDeque::from_iter((0..200).step_by(5).map(|now| Reading {
            ticks: tick(now as f64),
            missed: 0,
            overflowed: (0..now).map(&rate).sum(),
        }));
        ledger.latest = stalls
            .iter()
            .map(|stall| tick(stall.start)..tick(stall.end))
            .collect();
        ledger.given.resize(ledger.readings.len(), 0.0);
        let stalls = ledger.latest.clone();
        stalls.iter().map(|stall| ledger.give_to(stall)).collect()
    }

    #[test]
    fn a_long_stall_has_its_loss_and_its_neighbours_none_of_it() {
        let rate = |now| if (53..82).contains(&now) { 1000 } else { 0 };
        let stalls = [52.0..82.0, 20.2..20.4, 60.2..60.4, 83.0..83.2];
        assert_eq!(lost(&stalls, rate), [Some(29_000), Some(0), None, None]);
    }

    #[test]
    fn workers_at_one_barrier_share_the_loss() {
        let rate = |now| if (52..82).contains(&now) { 1000 } else { 0 };
        assert_eq!(lost(&[52.0..82.0, 52.0..82.0], rate), [Some(15_000); 2]);
    }

    #[test]
    fn stalls_that_come_often_have_all_their_loss() {
        for (period, length) in [(30, 5), (30, 2), (13, 5), (7, 5), (10, 10)] {
            let starts = Vec::from_iter((22..150).step_by(period as usize));
            let stalls = starts
                .iter()
                .map(|&start| start as f64..(start + length) as f64);
            // The host learns of each stall's loss at its end.
            let rate =
                |now: u64| 4000 * u64::from(starts.iter().any(|start| start + length == now));
            let sum: Option<u64> = lost(&Vec::from_iter(stalls), rate).into_iter().sum();
            assert!(
                sum.unwrap().abs_diff(4000 * starts.len() as u64) < 20,
                "{period} {length}: {sum:?}"
            );
        }
    }

    #[test]
    fn a_steady_loss_is_not_a_stalls() {
        let rate = |now| if (52..82).contains(&now) { 1000 } else { 200 };
        let [long, short] = lost(&[52.0..82.0, 121.0..121.2], rate)[..] else {
            unreachable!()
        };
        assert!(
            long.unwrap().abs_diff(24_000) < 10 && short.is_none(),
            "{long:?} {short:?}"
        );
        assert_eq!(lost(&[52.0..82.0, 90.0..99.0], |_| 1000), [None; 2]);
    }
}

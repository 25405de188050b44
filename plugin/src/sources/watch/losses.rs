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
const STEADY_READINGS: usize = 12;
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

fn in_ticks(seconds: f64) -> u64 {
    (seconds * ticks_per_second()) as u64
}

impl Ledger {
    pub fn read(&mut self, facts: &Facts) {
        let last = self.readings.back().map_or(0, |reading| reading.ticks);
        self.readings.extend(facts.readings_after(last));
        self.readings
            .drain(..self.readings.len().saturating_sub(MOST_READINGS));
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
                pending.stall.lost = self.lost_in(&pending.ticks);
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

    /// The packets a tick between a reading and the next.
    fn rate_after(&self, place: usize) -> Option<f64> {
        let (from, to) = (self.readings.get(place)?, self.readings.get(place + 1)?);
        Some(
            to.overflowed.wrapping_sub(from.overflowed) as f64
                / length(&(from.ticks..to.ticks)).max(1) as f64,
        )
    }

    /// The packets a tick that are lost anyway, around these readings. That is none if a quarter of
    /// the time has none, as between stalls that come often.
    fn steady_rate(&self, first: usize, last: usize) -> f64 {
        let places = (first.saturating_sub(STEADY_READINGS)..first).chain([last]);
        let mut rates = Vec::from_iter(places.filter_map(|place| self.rate_after(place)));
        rates.sort_by(f64::total_cmp);
        match rates.get(rates.len() / 4) {
            Some(&rate) if rate > 0.0 => rates[rates.len() / 2],
            _ => 0.0,
        }
    }

    /// What was lost between the readings around a stall, less what is lost anyway at that time.
    /// The stalls between those readings share it by their lengths.
    pub fn lost_in(&self, stall: &Range<u64>) -> Option<u64> {
        let first = self.first_after(stall.start).checked_sub(1)?;
        let last = self
            .first_after(stall.end + in_ticks(AFTERMATH))
            .min(self.readings.len() - 1);
        let (from, to) = (self.readings[first], self.readings[last]);
        let all = to.overflowed.wrapping_sub(from.overflowed);
        // What was refused would then be only the aftermath, and far too few.
        if self.has_uncounted_input && to.missed == from.missed {
            return None;
        } else if all == 0 {
            return Some(0);
        }
        let (own, window) = (length(stall), length(&(from.ticks..to.ticks)));
        let neighbours = [first.checked_sub(1), Some(last)].map(|place| self.rate_after(place?));
        // Beside another loss, a short stall's own cannot be told.
        if 4 * own < window && neighbours.into_iter().any(|rate| rate > Some(0.0)) {
            return None;
        }
        let extra = all.saturating_sub((self.steady_rate(first, last) * window as f64) as u64);
        if extra < all / 2 {
            return None;
        }
        let rivals = (self.latest.iter())
            .filter(|other| other.start < to.ticks && other.end + in_ticks(AFTERMATH) > from.ticks);
        let least = rivals.clone().map(length).fold(own, u64::max) / OUTWEIGHED;
        let rivals = rivals.filter(|other| length(other) >= least);
        let inside =
            rivals.map(|other| length(&(other.start.max(from.ticks)..other.end.min(to.ticks))));
        let share = own as f64 / inside.sum::<u64>().max(own).max(1) as f64;
        (own >= least).then_some((share * extra as f64).round() as u64)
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
        ledger
            .latest
            .iter()
            .map(|stall| ledger.lost_in(stall))
            .collect()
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

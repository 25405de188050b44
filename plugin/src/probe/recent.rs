//! Notices each dispatch, and each gap between two, that takes longer than a queue's threshold.
//!
//! The worker keeps its latest dispatches in the hook. At a stall it copies those around it to the
//! queue. If that is full, it only counts the stall.

use std::cell::Cell;

use super::slot::Outcome;
use super::stalls::{CONTEXT, Marks, RESERVE, StallLog, Timed};
use super::sums;

/// More than one round of any host's polls.
const RECENT: usize = 64;

/// A dispatch whose end was not read has an older dispatch's there, and lasted until the next began.
#[repr(transparent)]
struct Dispatches([Cell<Timed>; RECENT]);

impl Default for Dispatches {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Cell::default()))
    }
}

/// A worker's latest dispatches. They are numbered from 0. `ffi/vpp/traced.h` knows the first four fields.
#[derive(Default)]
#[repr(C)]
pub(super) struct Recent {
    /// The number of the last to begin, which wraps to 0 at the first.
    latest: Cell<u64>,
    latest_began: Cell<u64>,
    /// So long after that, the next begin or end is examined. It is 0 just after a stall.
    trigger: Cell<u64>,
    dispatches: Dispatches,
    /// The id of the queue, or 0.
    log: Cell<u64>,
    /// The numbers that follow the last that was examined, the last in the queue, and the last that
    /// is wanted there.
    examined: Cell<u64>,
    queued: Cell<u64>,
    wanted: Cell<u64>,
    /// What a stall must take to get into the queue's reserve.
    reserve_threshold: Cell<u64>,
    /// The numbers of the latest empty polls in a row: the first, and that after the last.
    empty_run: [Cell<u64>; 2],
    /// The most in a row since the last stall without packets, and the number that follows them.
    most_empty_polls: Cell<u64>,
    after_the_most: Cell<u64>,
    /// The numbers that follow the last two idle gaps.
    after_idle: [Cell<u64>; 2],
    /// A node whose long dispatches are no stalls just now.
    pub excused: Cell<Option<u32>>,
}

impl Recent {
    /// Starts afresh, unless the queue is the same as before. Returns whether it did.
    pub fn change_queue(&self, id: Option<u64>) -> bool {
        let id = id.unwrap_or(0);
        if self.log.replace(id) == id {
            return false;
        }
        self.latest.set(u64::MAX);
        let numbers = [&self.trigger, &self.examined, &self.queued, &self.wanted];
        numbers
            .into_iter()
            .chain(&self.after_idle)
            .for_each(|cell| cell.set(0));
        self.forget_empty_polls();
        true
    }

    fn next(&self) -> u64 {
        self.latest.get().wrapping_add(1)
    }

    /// The gap that is in progress is no stall.
    pub fn idle(&self) {
        self.after_idle[self.next() as usize % 2].set(self.next());
    }

    fn forget_empty_polls(&self) {
        self.empty_run.iter().for_each(|end| end.set(self.next()));
        self.most_empty_polls.set(0);
    }

    #[inline(always)]
    fn place(&self, number: u64) -> &Cell<Timed> {
        &self.dispatches.0[number as usize % RECENT]
    }

    /// One that has ended.
    fn at(&self, number: u64) -> Timed {
        let mut dispatch = self.place(number).get();
        if dispatch.ended < dispatch.began {
            dispatch.ended = self.place(number.wrapping_add(1)).get().began;
        }
        dispatch
    }

    /// Whether to [`Self::examine`] first, at a begin or an end.
    #[inline(always)]
    pub fn is_late(&self, now: u64) -> bool {
        now.wrapping_sub(self.latest_began.get()) >= self.trigger.get()
    }

    #[inline(always)]
    pub fn begin(&self, node: u32, began: u64) {
        self.latest_began.set(began);
        self.latest.update(|latest| latest.wrapping_add(1));
        (self.place(self.latest.get())).update(|open| Timed {
            node,
            began,
            ..open
        });
    }

    #[inline(always)]
    pub fn set_outcome(&self, outcome: Outcome) {
        let number = self.latest.get();
        self.place(number).update(|open| Timed { outcome, ..open });
        if outcome.is_empty_poll() {
            std::hint::cold_path();
            let ([first, after], next) = (&self.empty_run, number.wrapping_add(1));
            if after.replace(next) != number {
                first.set(number);
            }
            let polls = next.wrapping_sub(first.get());
            if polls > self.most_empty_polls.get() {
                self.most_empty_polls.set(polls);
                self.after_the_most.set(next);
            }
        }
    }

    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.place(self.latest.get()).get().ended >= self.latest_began.get()
    }

    #[inline(always)]
    pub fn end(&self, ended: u64) {
        (self.place(self.latest.get())).update(|open| Timed { ended, ..open });
    }

    /// Queues the latest dispatch, if it is at or just after a stall. It has ended by `now`, and
    /// `is_begin` says whether the next begins then.
    pub fn examine(&self, log: &StallLog, now: u64, is_begin: bool) {
        let (number, next) = (self.latest.get(), self.next());
        if !self.has_ended() {
            self.end(now);
        }
        if self.examined.replace(next) < next {
            self.examine_ended(log, number);
        }
        // A gap is queued with the dispatch after it, once that has ended.
        let is_after_gap = is_begin && self.gap_before(next, now) > log.threshold;
        let wants_next = is_after_gap || next < self.wanted.get();
        self.trigger.set(if wants_next { 0 } else { log.threshold });
    }

    /// The clock goes back if the thread moves to a CPU whose own is behind, and the gap is then 0.
    fn gap_before(&self, number: u64, began: u64) -> u64 {
        match number == 0 || self.after_idle[number as usize % 2].get() == number {
            true => 0,
            false => began.saturating_sub(self.at(number - 1).ended),
        }
    }

    fn examine_ended(&self, log: &StallLog, number: u64) {
        let latest = self.at(number);
        let gap = self.gap_before(number, latest.began);
        let length = latest.ended.saturating_sub(latest.began);
        let mut marks = Marks::empty();
        marks.set(Marks::LONG_GAP, gap > log.threshold);
        let is_excused = self.excused.get() == Some(latest.node);
        marks.set(Marks::LONG, length > log.threshold && !is_excused);
        if !marks.is_empty() {
            if marks.contains(Marks::LONG_GAP) || latest.outcome.is_empty_poll() {
                let polls_on =
                    self.most_empty_polls.get() > 0 && self.after_the_most.get() < number;
                marks.set(Marks::POLLS_ON, polls_on);
                self.forget_empty_polls();
            }
            self.queue_stall(log, number, marks, gap.max(length));
        } else if number < self.wanted.get() && number == self.queued.get() && log.room() > 0 {
            log.push(number, latest, self.round_before(number));
            self.queued.set(number + 1);
        }
    }

    fn queue_stall(&self, log: &StallLog, number: u64, marks: Marks, length: u64) {
        let (room, marks) = (log.room(), marks | self.round_before(number));
        let least = self.reserve_threshold.get();
        if room > RESERVE {
            self.reserve_threshold.set(length);
        } else if room > CONTEXT as u64 && length > least {
            self.reserve_threshold.set(least + least / 16 + 1);
        } else {
            let is_quiet = marks.contains(Marks::AFTER_AN_EMPTY_ROUND);
            let count = |is_quiet: bool, place: usize, mark| {
                let count = &log.unqueued[usize::from(is_quiet)][place];
                sums::add(count, marks.contains(mark).into());
            };
            count(is_quiet, 0, Marks::LONG_GAP);
            count(
                is_quiet && self.at(number).outcome.is_empty_poll(),
                1,
                Marks::LONG,
            );
            return;
        }
        for earlier in self.queued.get().max(number.saturating_sub(CONTEXT as u64))..number {
            log.push(earlier, self.at(earlier), Marks::empty());
        }
        log.push(number, self.at(number), marks);
        self.queued.set(number + 1);
        self.wanted.set(number + 1 + CONTEXT as u64);
    }

    fn round_before(&self, number: u64) -> Marks {
        let (node, oldest) = (
            self.at(number).node,
            number.saturating_sub(RECENT as u64 - 1),
        );
        for earlier in (oldest..number).rev().map(|number| self.at(number)) {
            if !earlier.outcome.is_empty_poll() {
                return Marks::empty();
            }
            if earlier.node == node {
                break;
            }
        }
        Marks::AFTER_AN_EMPTY_ROUND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_is_counted_exactly_and_its_worst_stall_is_queued() {
        let (log, recent) = (StallLog::new(100).unwrap(), Recent::default());
        recent.change_queue(Some(log.id));
        let mut random = fastrand::Rng::with_seed(1);
        let (mut now, mut truth, mut seen, mut longest) = (0, [0; 2], [0; 2], 0);
        let mut has_end = true;
        for number in 1..=300_000 {
            let [mut gap, mut length] = [(); 2].map(|()| random.u64(1..120));
            if !has_end {
                gap = 0;
            }
            if number == 199_999 {
                length = 5000;
            }
            truth[0] += u64::from(gap > 100 && number > 1);
            truth[1] += u64::from(length > 100);
            now += gap + length;
            if recent.is_late(now - length) {
                recent.examine(&log, now - length, true);
            }
            recent.begin(random.u32(..3), now - length);
            recent.set_outcome(Outcome::of(random.u32(..2)));
            // As with a host's clock, only some ends are read.
            has_end = random.bool() || number % 100_000 == 0;
            if has_end {
                recent.end(now);
            }
            if has_end && recent.is_late(now) {
                recent.examine(&log, now, false);
            }
            if number % 100_000 == 0 {
                log.drain(|queued| {
                    seen[0] += u64::from(queued.marks.contains(Marks::LONG_GAP));
                    seen[1] += u64::from(queued.marks.contains(Marks::LONG));
                    longest = longest.max(queued.dispatch.ended - queued.dispatch.began);
                });
            }
        }
        let [busy, quiet] = log.unqueued();
        assert!(busy[0].min(quiet[1]) > 1000);
        assert_eq!(
            [0, 1].map(|kind| seen[kind] + busy[kind] + quiet[kind]),
            truth
        );
        assert_eq!(longest, 5000);
    }
}

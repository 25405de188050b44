//! Notices each dispatch, and each gap between two, that takes longer than a queue's threshold.
//!
//! The worker keeps its latest dispatches in the hook. At a stall it copies those around it to the
//! queue. If that is full, it only counts the stall.

use std::sync::atomic::Ordering::Relaxed;

use super::ring::{RECENT, Ring, Word};
use super::slot::Outcome;
use super::stalls::{BARRIER, CONTEXT, Marks, RESERVE, StallLog};
use super::sums;
use super::usual::{COMPARED, KeptCalls};

/// A call stands out if it takes the threshold longer than this many times what is usual.
const TIMES_THE_USUAL: u64 = 2;
/// Until a watch has seen what is usual, only a call of this many thresholds does.
const THRESHOLDS_AT_FIRST: u64 = 50;

/// A worker's latest dispatches. They are numbered from 0. `ffi/vpp/traced.h` knows the first four fields.
#[derive(Default)]
#[repr(C)]
pub(super) struct Recent {
    /// The number of the last to begin, which wraps to 0 at the first.
    pub latest: Word,
    pub latest_began: Word,
    /// So long after that, the next begin or end is examined. It is 0 just after a stall.
    trigger: Word,
    pub ring: Ring,
    /// The id of the queue, or 0.
    pub log: Word,
    /// The numbers that follow the last that was examined, the last in the queue, and the last that
    /// is wanted there.
    examined: Word,
    queued: Word,
    wanted: Word,
    /// What a stall must take to get into the queue's reserve.
    reserve_threshold: Word,
    /// The numbers of the latest empty polls in a row: the first, and that after the last.
    empty_run: [Word; 2],
    /// Those before them.
    earlier_empty_polls: Word,
    /// The most in a row since the last stall without packets, and the number that follows them.
    most_empty_polls: Word,
    after_the_most: Word,
    /// The numbers that follow the last two idle gaps.
    after_idle: [Word; 2],
    /// The head of the kernel's ring at the last call that was usual.
    seen_head: Word,
    /// 0, or one more than a node whose long dispatches are no stalls just now.
    excused: Word,
    kept_calls: KeptCalls,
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
        self.earlier_empty_polls.set(0);
        self.kept_calls.forget();
        true
    }

    fn next(&self) -> u64 {
        self.latest.get().wrapping_add(1)
    }

    /// What is in progress is no stall. Any thread may say so.
    pub fn idle(&self) {
        self.after_idle[self.next() as usize % 2].set(self.next());
    }

    pub fn excuse(&self, node: Option<u32>) {
        self.excused.set(node.map_or(0, |node| u64::from(node) + 1));
    }

    /// Whether the host has said that the gap before this dispatch is for want of work.
    pub fn is_after_idle(&self, number: u64) -> bool {
        self.after_idle[number as usize % 2].get() == number
    }

    /// Whether it has said so of this dispatch.
    pub fn is_excused(&self, number: u64) -> bool {
        let node = self.ring.entry(number).node.load(Relaxed);
        self.excused.get() == u64::from(node) + 1 || self.is_after_idle(number.wrapping_add(1))
    }

    /// For [`Marks::POLLS_ON`].
    pub fn polls_on(&self, number: u64) -> bool {
        self.most_empty_polls.get() > 0 && self.after_the_most.get() < number
    }

    fn empty_polls(&self) -> u64 {
        let [first, after] = self.empty_run.each_ref().map(Word::get);
        self.earlier_empty_polls
            .get()
            .wrapping_add(after.wrapping_sub(first))
    }

    fn calls_before_latest(&self) -> u64 {
        let is_call = !self.ring.at(self.latest.get()).outcome.is_empty_poll();
        self.next()
            .saturating_sub(self.empty_polls() + u64::from(is_call))
    }

    fn forget_empty_polls(&self) {
        self.earlier_empty_polls.set(self.empty_polls());
        self.empty_run.iter().for_each(|end| end.set(self.next()));
        self.most_empty_polls.set(0);
    }

    /// Whether to [`Self::examine`] first, at a begin or an end.
    #[inline(always)]
    pub fn is_late(&self, now: u64) -> bool {
        now.wrapping_sub(self.latest_began.get()) >= self.trigger.get()
    }

    #[inline(always)]
    pub fn begin(&self, node: u32, began: u64) {
        self.latest_began.set(began);
        let number = self.next();
        self.latest.set(number);
        self.ring.entry(number).node.store(node, Relaxed);
        self.ring.entry(number).began.set(began);
    }

    #[inline(always)]
    pub fn set_outcome(&self, outcome: Outcome) {
        let number = self.latest.get();
        self.ring.entry(number).outcome.set(outcome.0);
        if outcome.is_empty_poll() {
            std::hint::cold_path();
            let ([first, after], next) = (&self.empty_run, number.wrapping_add(1));
            if after.get() != number {
                self.earlier_empty_polls.set(self.empty_polls());
                first.set(number);
            }
            after.set(next);
            let polls = next.wrapping_sub(first.get());
            // `examine` then keeps the calls, before the polls push them out of the ring.
            if polls == RECENT / 2 {
                self.trigger.set(0);
            }
            if polls > self.most_empty_polls.get() {
                self.most_empty_polls.set(polls);
                self.after_the_most.set(next);
            }
        }
    }

    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.ring.entry(self.latest.get()).ended.get() >= self.latest_began.get()
    }

    #[inline(always)]
    pub fn end(&self, ended: u64) {
        self.ring.entry(self.latest.get()).ended.set(ended);
    }

    /// Queues the latest dispatch, if it is at or just after a stall. It has ended by `now`, and
    /// `is_begin` says whether the next begins then.
    pub fn examine(&self, log: &StallLog, now: u64, is_begin: bool) {
        let (number, next) = (self.latest.get(), self.next());
        if !self.has_ended() {
            self.end(now);
        }
        if self.examined.replace(next) < next {
            (self.kept_calls).keep(&self.ring, number, self.calls_before_latest());
            self.examine_ended(log, number);
        }
        // A gap is queued with the dispatch after it, once that has ended.
        let is_after_gap = is_begin && self.gap_before(next, now) > log.threshold;
        let wants_next = is_after_gap || next < self.wanted.get();
        self.trigger.set(if wants_next { 0 } else { log.threshold });
    }

    /// The clock goes back if the thread moves to a CPU whose own is behind, and the gap is then 0.
    fn gap_before(&self, number: u64, began: u64) -> u64 {
        match number == 0 || self.is_after_idle(number) {
            true => 0,
            false => began.saturating_sub(self.ring.at(number - 1).ended),
        }
    }

    fn examine_ended(&self, log: &StallLog, number: u64) {
        let latest = self.ring.at(number);
        let gap = self.gap_before(number, latest.began);
        let length = latest.ended.saturating_sub(latest.began);
        let mut marks = Marks::empty();
        marks.set(Marks::LONG_GAP, gap > log.threshold);
        if length > log.threshold && !self.is_excused(number) {
            let is_usual = log.is_relative && self.is_usual(number, length, log.threshold);
            if !is_usual {
                marks |= Marks::LONG;
            } else if self.has_new_records(log) && log.room() > RESERVE {
                marks |= Marks::LONG | Marks::USUAL;
            }
        }
        if !marks.is_empty() {
            if marks.contains(Marks::LONG_GAP) || latest.outcome.is_empty_poll() {
                marks.set(Marks::POLLS_ON, self.polls_on(number));
                self.forget_empty_polls();
            }
            self.queue_stall(log, number, marks, gap.max(length));
        } else if number < self.wanted.get() && number == self.queued.get() && log.room() > 0 {
            log.push(number, latest, self.round_before(number));
            self.queued.set(number + 1);
        }
    }

    /// For the latest dispatch, which has taken longer than the threshold.
    fn is_usual(&self, number: u64, length: u64, threshold: u64) -> bool {
        let latest = self.ring.at(number);
        if latest.node == BARRIER {
            return false;
        }
        let is_among_the_first =
            !latest.outcome.is_empty_poll() && self.calls_before_latest() < COMPARED as u64;
        let usual = self.kept_calls.usual_length(&self.ring, number);
        is_among_the_first && length < THRESHOLDS_AT_FIRST * threshold
            || length - threshold <= usual.saturating_mul(TIMES_THE_USUAL)
    }

    fn has_new_records(&self, log: &StallLog) -> bool {
        let head = log.records.as_ref().map_or(0, |ring| ring.head());
        self.seen_head.replace(head) != head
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
                is_quiet && self.ring.at(number).outcome.is_empty_poll(),
                1,
                Marks::LONG,
            );
            return;
        }
        for earlier in self.queued.get().max(number.saturating_sub(CONTEXT as u64))..number {
            log.push(earlier, self.ring.at(earlier), Marks::empty());
        }
        log.push(number, self.ring.at(number), marks);
        self.queued.set(number + 1);
        self.wanted.set(number + 1 + CONTEXT as u64);
    }

    fn round_before(&self, number: u64) -> Marks {
        match self.ring.follows_an_empty_round(number) {
            true => Marks::AFTER_AN_EMPTY_ROUND,
            false => Marks::empty(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each dispatch is its length and its packets. Returns the numbers of those that are stalls.
    fn stalls_among(dispatches: &[(u64, u32)]) -> Vec<u64> {
        let (log, recent) = (StallLog::new(100, true, None).unwrap(), Recent::default());
        recent.change_queue(Some(log.id));
        let mut now = 1;
        for &(length, packets) in dispatches {
            recent.begin(0, now);
            recent.set_outcome(Outcome::of(packets));
            now += length;
            recent.end(now);
            if recent.is_late(now) {
                recent.examine(&log, now, false);
            }
        }
        let mut long = Vec::new();
        log.drain(|queued| {
            long.extend(queued.marks.contains(Marks::LONG).then_some(queued.number))
        });
        long
    }

    #[test]
    fn by_default_a_call_must_stand_out_from_its_nodes_others() {
        let calls = [
            (256, 256),
            (260, 256),
            (5000, 256),
            (300, 256),
            (4, 4),
            (900, 4),
        ];
        assert_eq!(
            stalls_among(&[&[(4, 4); 100][..], &calls].concat()),
            [102, 105]
        );
    }

    #[test]
    fn a_calls_long_part_is_usual_beside_its_short_ones_and_across_empty_polls() {
        for polls in [0, 5, 20, 31, 40, 500] {
            let round = [vec![(400, 32), (1, 32), (1, 32)], vec![(1, 0); polls]].concat();
            let stalls = stalls_among(&[round.repeat(40), vec![(2000, 32)]].concat());
            assert_eq!(stalls, [40 * round.len() as u64], "{polls}");
        }
    }

    #[test]
    fn a_rare_full_batch_at_the_pace_of_the_small_ones_is_usual() {
        let small = [vec![(10, 1)], vec![(1, 0); 200]].concat();
        let round = [small.repeat(100), vec![(320, 32)]].concat();
        assert_eq!(stalls_among(&round.repeat(5)), [0; 0]);
    }

    #[test]
    fn stalls_that_come_again_and_again_or_in_runs_do_not_become_usual() {
        let calm = [vec![(1, 32); 80], vec![(1, 0); 100], vec![(1, 32); 40]].concat();
        let round = [calm, [(400, 32), (1, 32), (1, 32)].repeat(10)].concat();
        assert_eq!(stalls_among(&round.repeat(10)).len(), 100);
        for polls in [0, 3, 25, 40] {
            let calm = [vec![(1, 1)], vec![(1, 0); polls]].concat().repeat(100);
            let round = [calm, vec![(400, 1)]].concat();
            assert_eq!(stalls_among(&round.repeat(30)).len(), 30, "{polls}");
        }
    }

    #[test]
    fn a_storm_is_counted_exactly_and_its_worst_stall_is_queued() {
        let (log, recent) = (StallLog::new(100, false, None).unwrap(), Recent::default());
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

//! Notices each dispatch, and each gap between two, that takes longer than a watch's threshold.
//!
//! The worker keeps its latest dispatches in the hook. At a stall it copies those around it to a
//! queue, which a thread of ours reads. If that is full, it only counts the stall.

use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::utils::CachePadded;

use super::slot::Outcome;
use super::sums;
use crate::sys::memory::Words;

/// The dispatches that are kept on each side of a stall.
pub(crate) const CONTEXT: usize = 5;
/// More than one round of any host's polls.
const RECENT: usize = 64;
/// A tenth of a second of 10,000 stalls a second, and 320 KiB.
const QUEUE: u64 = 8192;
/// This last part of the queue is only for stalls that are ever longer.
const RESERVE: u64 = QUEUE / 4;
const WORDS: usize = 5;

/// A dispatch, in ticks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timed {
    pub began: u64,
    pub ended: u64,
    pub outcome: Outcome,
    pub node: u32,
}

bitflags::bitflags! {
    /// What the worker saw of a dispatch.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Marks: u8 {
        /// The gap before it is a stall.
        const LONG_GAP = 1;
        /// It is one itself.
        const LONG = 2;
        /// No dispatch has had packets since this node's last one began.
        const AFTER_AN_EMPTY_ROUND = 4;
        /// Since its last stall without packets, the worker has made as many empty polls in a row
        /// as led up to this one, and did not stop then.
        const POLLS_ON = 8;
    }
}

/// A dispatch at or near a stall.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Queued {
    /// Its place among all the worker's dispatches in this watch.
    pub number: u64,
    pub dispatch: Timed,
    pub marks: Marks,
}

/// One worker's queue in one watch.
pub(crate) struct StallLog {
    /// Differs from every other log's.
    pub(super) id: u64,
    threshold: u64,
    queue: Words,
    written: CachePadded<AtomicU64>,
    read: AtomicU64,
    /// The stalls that found no room: of a worker with packets and without, gaps and dispatches.
    unqueued: [[AtomicU64; 2]; 2],
    is_closed: AtomicBool,
}

impl StallLog {
    /// `threshold` is in ticks.
    pub fn new(threshold: u64) -> io::Result<Self> {
        static LOGS: AtomicU64 = AtomicU64::new(1);
        Ok(Self {
            id: LOGS.fetch_add(1, Relaxed),
            threshold,
            queue: Words::zeroed(QUEUE as usize * WORDS)?,
            written: CachePadded::default(),
            read: AtomicU64::new(0),
            unqueued: Default::default(),
            is_closed: AtomicBool::new(false),
        })
    }

    /// Tells its reader to take what is left, and let go.
    pub fn close(&self) {
        self.is_closed.store(true, Release);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    pub fn unqueued(&self) -> [[u64; 2]; 2] {
        (self.unqueued.each_ref()).map(|counts| counts.each_ref().map(|count| count.load(Relaxed)))
    }

    fn entry(&self, place: u64) -> &[AtomicU64] {
        &self.queue[(place % QUEUE) as usize * WORDS..][..WORDS]
    }

    fn room(&self) -> u64 {
        QUEUE - (self.written.load(Relaxed) - self.read.load(Acquire))
    }

    fn push(&self, number: u64, dispatch: Timed, marks: Marks) {
        let place = self.written.load(Relaxed);
        let values = [
            number << 8 | u64::from(marks.bits()),
            dispatch.began,
            dispatch.ended,
            dispatch.outcome.0,
            dispatch.node.into(),
        ];
        for (word, value) in self.entry(place).iter().zip(values) {
            word.store(value, Relaxed);
        }
        self.written.store(place + 1, Release);
    }

    /// Gives each new dispatch, and returns how full the queue was. One thread at a time may do so.
    pub fn drain(&self, mut take: impl FnMut(Queued)) -> f64 {
        let unread = self.read.load(Relaxed)..self.written.load(Acquire);
        for place in unread.clone() {
            let [first, began, ended, outcome, node] =
                std::array::from_fn(|word| self.entry(place)[word].load(Relaxed));
            take(Queued {
                number: first >> 8,
                dispatch: Timed {
                    began,
                    ended,
                    outcome: Outcome(outcome),
                    node: node as u32,
                },
                marks: Marks::from_bits_truncate(first as u8),
            });
        }
        self.read.store(unread.end, Release);
        (unread.end - unread.start) as f64 / QUEUE as f64
    }
}

/// A worker's latest dispatches.
#[derive(Default)]
#[repr(C)]
pub(super) struct Recent {
    /// The dispatches that have finished, which is the number of the next.
    count: Cell<u64>,
    last_end: Cell<u64>,
    /// A gap and a dispatch that together take this long are looked at. It is 0 after a stall.
    trigger: Cell<u64>,
    /// The id of the queue, or 0.
    log: Cell<u64>,
    /// The numbers that follow the last dispatch in the queue, and the last that is wanted there.
    queued: Cell<u64>,
    wanted: Cell<u64>,
    /// What a stall must take to get into the queue's reserve.
    reserve_threshold: Cell<u64>,
    /// The numbers of the latest empty polls in a row: the first, and that after the last.
    empty_run: [Cell<u64>; 2],
    /// The most in a row since the last stall without packets, and the number that follows them.
    most_empty_polls: Cell<u64>,
    after_the_most: Cell<u64>,
    /// The count that the dispatch after the latest idle gap brings.
    after_idle: Cell<u64>,
    /// In two halves, since only arrays of up to 32 have a default.
    dispatches: [[Cell<Timed>; RECENT / 2]; 2],
}

impl Recent {
    /// Starts afresh, unless the queue is the same as before. Returns whether it did.
    pub fn change_queue(&self, id: Option<u64>, now: u64) -> bool {
        let id = id.unwrap_or(0);
        if self.log.replace(id) == id {
            return false;
        }
        for cell in [
            &self.count,
            &self.trigger,
            &self.queued,
            &self.wanted,
            &self.after_idle,
        ] {
            cell.set(0);
        }
        self.forget_empty_polls();
        self.begin(0, now);
        true
    }

    /// The gap that is in progress is no stall.
    pub fn idle(&self) {
        self.after_idle.set(self.count.get().wrapping_add(1));
    }

    fn forget_empty_polls(&self) {
        self.empty_run
            .iter()
            .for_each(|end| end.set(self.count.get()));
        self.most_empty_polls.set(0);
    }

    #[inline(always)]
    fn place(&self, number: u64) -> &Cell<Timed> {
        &self.dispatches.as_flattened()[number as usize % RECENT]
    }

    fn at(&self, number: u64) -> Timed {
        self.place(number).get()
    }

    #[inline(always)]
    pub fn begin(&self, node: u32, began: u64) {
        (self.place(self.count.get())).update(|open| Timed {
            node,
            began,
            ..open
        });
    }

    #[inline(always)]
    pub fn set_outcome(&self, outcome: Outcome) {
        let number = self.count.get();
        self.place(number).update(|open| Timed { outcome, ..open });
        if outcome.is_empty_poll() {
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

    /// Returns whether to [`Self::examine`] the dispatch.
    #[inline(always)]
    pub fn finish(&self, ended: u64) -> bool {
        let number = self.count.replace(self.count.get().wrapping_add(1));
        self.place(number).update(|open| Timed { ended, ..open });
        ended.wrapping_sub(self.last_end.replace(ended)) >= self.trigger.get()
    }

    /// Queues the latest dispatch, if it is at or just after a stall.
    pub fn examine(&self, log: &StallLog) {
        let number = self.count.get().wrapping_sub(1);
        let latest = self.at(number);
        // The clock goes back if the thread moves to a CPU whose own is behind.
        let ticks = |from: u64, to: u64| to.saturating_sub(from);
        let is_idle = self.after_idle.get() == self.count.get();
        let gap = match number == 0 || is_idle {
            true => 0,
            false => ticks(self.at(number - 1).ended, latest.began),
        };
        let length = ticks(latest.began, latest.ended);
        let mut marks = Marks::empty();
        marks.set(Marks::LONG_GAP, gap > log.threshold);
        marks.set(Marks::LONG, length > log.threshold);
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
        let wants_next = self.count.get() < self.wanted.get();
        self.trigger.set(if wants_next { 0 } else { log.threshold });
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
        recent.change_queue(Some(log.id), 0);
        let mut random = fastrand::Rng::with_seed(1);
        let (mut now, mut truth, mut seen, mut longest) = (0, [0; 2], [0; 2], 0);
        for number in 1..=300_000 {
            let [gap, mut length] = [(); 2].map(|()| random.u64(..120));
            if number == 199_999 {
                length = 5000;
            }
            truth[0] += u64::from(gap > 100 && number > 1);
            truth[1] += u64::from(length > 100);
            now += gap + length;
            recent.begin(random.u32(..3), now - length);
            recent.set_outcome(Outcome::of(random.u32(..2)));
            if recent.finish(now) {
                recent.examine(&log);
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

//! Tells a worker's sleeps for want of work from its stalls.

use super::pause::Pause;
use super::timeline::Timeline;
use crate::probe::Marks;
use crate::snapshot::stalls::Cause;

/// A worker that wakes for each interrupt makes no more dispatches than this between two sleeps.
const FEW_DISPATCHES: u64 = 64;
/// One that a packet has woken finds no more than this many.
const FEW_PACKETS: u32 = 4;
/// A sleep is unlike another that it is this many times as long as.
const UNLIKE: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Stall,
    Idle,
    /// Packets were waiting after it, and some may have found no room.
    IdleUnlessLost,
    /// Its next sleep will tell.
    Undecided,
}

#[derive(Default)]
pub(super) struct Idleness {
    /// Without those, a sleep would not be seen.
    has_records: bool,
    /// The numbers of the last long sleep, among the dispatches and among all sleeps.
    last_sleep: (u64, u64),
    /// Whether it has had idle sleeps after rounds with packets, and after rounds without.
    has_slept: [bool; 2],
}

impl Idleness {
    pub fn new(has_records: bool) -> Self {
        Self {
            has_records,
            ..Self::default()
        }
    }

    /// Whether it came at a point where a worker would sleep for want of work.
    pub fn is_in_place(&self, pause: &Pause) -> bool {
        let (queued, is_quiet) = (pause.queued(), pause.is_quiet());
        // A busy poller has empty rounds all the time, so a sleep after one says nothing.
        let polls_on = queued.marks.contains(Marks::POLLS_ON);
        let is_idle = match pause.evidence.cause {
            Cause::Slept => {
                let sleep = pause.chief.sleep;
                let sleeps = sleep.number.saturating_sub(self.last_sleep.1).max(1);
                let is_woken_often =
                    queued.number.saturating_sub(self.last_sleep.0) <= FEW_DISPATCHES * sleeps;
                // Where it seemed to poll on, it may have had sleeps under the threshold.
                is_quiet && (!polls_on || sleeps > 1 || sleep.was_mostly_asleep)
                    || sleep.was_mostly_asleep && is_woken_often
            }
            Cause::Unexplained => {
                is_quiet && !polls_on && (!self.has_records || pause.evidence.is_incomplete)
            }
            _ => false,
        };
        is_idle && (pause.is_gap || queued.dispatch.outcome.is_empty_poll())
    }

    /// Whether it follows a round with packets, as none of the worker's idle sleeps has.
    pub fn breaks_its_habit(&self, pause: &Pause) -> bool {
        !pause.is_quiet() && self.has_slept == [false, true]
    }

    /// `threshold` and `now` are in nanoseconds.
    pub fn judge(&self, pause: &Pause, timeline: &Timeline, threshold: u64, now: u64) -> Verdict {
        if !self.is_in_place(pause) {
            return Verdict::Stall;
        }
        let (length, backlog) = (pause.nanoseconds(), pause.backlog());
        let is_unlike =
            (pause.chief.sleep.usual).is_some_and(|usual| length > UNLIKE * usual + threshold);
        match (is_unlike, backlog) {
            (false, 0) => Verdict::Idle,
            (false, _) | (true, 1..=FEW_PACKETS) => Verdict::IdleUnlessLost,
            // No packet has woken it. It may have taken to longer sleeps.
            (true, 0) => match timeline.sleep_after(pause.time.end) {
                Some(next) if length > UNLIKE * next => Verdict::Stall,
                None if now < pause.time.end + length.min(100 * threshold) => Verdict::Undecided,
                _ => Verdict::Idle,
            },
            (true, _) => Verdict::Stall,
        }
    }

    pub fn remember(&mut self, pause: &Pause, verdict: Verdict) {
        if pause.evidence.cause == Cause::Slept {
            self.last_sleep = (pause.queued().number, pause.chief.sleep.number);
            self.has_slept[usize::from(pause.is_quiet())] |= verdict != Verdict::Stall;
        }
    }
}

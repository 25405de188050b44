//! Where a worker is, as another thread sees it. A stall that never ends is found in no other way.

use std::sync::atomic::Ordering::Relaxed;

use super::attachment::HookMemory;
use super::slot::Outcome;
use super::stalls::{BARRIER, CONTEXT, Marks, Queued, SEVERAL, StallLog, Timed};

#[derive(Clone)]
pub(crate) struct Progress(pub(super) HookMemory);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Position {
    /// It has said that it waits for work, or has never called the hook.
    Waiting,
    /// In the dispatch of this number, or the gap after it.
    At(u64),
    /// It has not been heard of since the watch began, and may have nothing to do.
    Silent,
    /// The same, though its loop would have told of each round.
    Overdue,
}

impl Progress {
    pub fn excuse(&self) {
        self.0.recent().idle();
    }

    pub fn position(&self, log: &StallLog) -> Position {
        let (recent, habits) = (self.0.recent(), self.0.habits());
        if recent.log.get() == log.id {
            let latest = recent.latest.get();
            let is_waiting = match recent.has_ended() {
                true => recent.is_after_idle(latest.wrapping_add(1)),
                false => recent.is_excused(latest),
            };
            return if is_waiting {
                Position::Waiting
            } else {
                Position::At(latest)
            };
        }
        if habits.has_rounds.load(Relaxed) || habits.is_at_barrier.load(Relaxed) {
            Position::Overdue
        } else if habits.is_attached.load(Relaxed) && !habits.waits.load(Relaxed) {
            Position::Silent
        } else {
            Position::Waiting
        }
    }

    /// What the worker would queue if it went on at `now`, with the stall last. It has stood still
    /// since `since` at least.
    pub fn unfinished(&self, position: Position, since: u64, now: u64) -> Vec<Queued> {
        let Position::At(latest) = position else {
            let is_at_barrier = self.0.habits().is_at_barrier.load(Relaxed);
            let dispatch = Timed {
                began: since,
                ended: now,
                outcome: Outcome::new(0, true),
                node: if is_at_barrier { BARRIER } else { SEVERAL },
            };
            return vec![Queued {
                number: 0,
                dispatch,
                marks: Marks::LONG,
            }];
        };
        let recent = self.0.recent();
        let queued = |number| Queued {
            number,
            dispatch: recent.ring.at(number),
            marks: Marks::empty(),
        };
        let (mut last, mut is_quiet) = (queued(latest), recent.ring.follows_an_empty_round(latest));
        if recent.has_ended() {
            is_quiet &= last.dispatch.outcome.is_empty_poll();
            (last.number, last.marks) = (latest + 1, Marks::LONG_GAP);
            last.dispatch.began = now;
        } else {
            if last.dispatch.node == SEVERAL {
                last.dispatch.node = self.0.current_span().node().unwrap_or(SEVERAL);
            }
            // It is taken to be like its node's last.
            let before =
                (recent.ring.before(latest)).find(|other| other.node == last.dispatch.node);
            last.dispatch.outcome = before.map_or(Outcome::new(0, true), |before| before.outcome);
            last.marks = Marks::LONG;
        }
        last.dispatch.ended = now;
        last.marks.set(Marks::AFTER_AN_EMPTY_ROUND, is_quiet);
        last.marks
            .set(Marks::POLLS_ON, recent.polls_on(last.number));
        let before = last.number.saturating_sub(CONTEXT as u64)..last.number;
        before.map(queued).chain([last]).collect()
    }
}

//! The stacks of one worker's latest faults, sleeps and spins.

use std::collections::VecDeque;
use std::ops::Range;

use crate::counters::{CopiedStack, Traced};
use crate::sys::perf::TIMER_NANOSECONDS;

const MOST_KEPT: usize = 128;
/// Faults of one instruction share a stack while they are fewer nanoseconds apart.
const NEAR: u64 = 20_000;
/// Instructions within so many bytes are taken to be of one loop.
pub(super) const LOOP_BYTES: u64 = 256;

struct Kept {
    code: u64,
    /// For how long the worker was there.
    time: Range<u64>,
    stack: CopiedStack,
}

#[derive(Default)]
pub(super) struct Stacks {
    kept: VecDeque<Kept>,
    /// Whether the worker is still in the fault or the sleep of the latest.
    is_in_latest: bool,
}

impl Stacks {
    pub fn add(&mut self, now: u64, traced: &Traced, stack: &dyn Fn() -> Option<CopiedStack>) {
        let (code, time) = match *traced {
            Traced::FaultBegan { code, .. } | Traced::LeavesAt(code) => (code, now..now),
            Traced::RunsAt(code) => (code, now..now + TIMER_NANOSECONDS),
            Traced::FaultEnded { .. } | Traced::GotCpu => return self.end_latest(now),
            Traced::LeftCpu { is_preempted: true } => return self.is_in_latest = false,
            _ => return,
        };
        self.is_in_latest = time.is_empty();
        let is_continued = |latest: &Kept| latest.code == code && now < latest.time.end + NEAR;
        if matches!(traced, Traced::FaultBegan { .. }) && self.kept.back().is_some_and(is_continued)
        {
            return;
        }
        let Some(stack) = stack() else {
            return self.is_in_latest = false;
        };
        if self.kept.len() == MOST_KEPT {
            // A long one may yet be a stall's, unless it is from long before the others.
            let worth = |kept: &Kept| {
                (kept.time.end - kept.time.start) as f64
                    / now.saturating_sub(kept.time.end).max(1) as f64
            };
            let least = (0..MOST_KEPT - 1)
                .min_by(|&a, &b| worth(&self.kept[a]).total_cmp(&worth(&self.kept[b])));
            self.kept.remove(least.unwrap_or(0));
        }
        self.kept.push_back(Kept { code, time, stack });
    }

    fn end_latest(&mut self, now: u64) {
        if let Some(latest) = self.kept.back_mut().filter(|_| self.is_in_latest) {
            latest.time.end = latest.time.end.max(now);
        }
        self.is_in_latest = false;
    }

    /// That of its longest stay at this code that began in this time.
    pub fn find(&self, code: u64, time: &Range<u64>) -> Option<CopiedStack> {
        let is_there = |kept: &&Kept| {
            kept.code / LOOP_BYTES == code / LOOP_BYTES && time.contains(&kept.time.start)
        };
        let longest = self
            .kept
            .iter()
            .filter(is_there)
            .max_by_key(|kept| kept.time.end - kept.time.start)?;
        Some(longest.stack.clone())
    }
}

//! Puts one worker's queued dispatches together with the kernel's records, and so makes its stalls.

use std::sync::Arc;

use super::clocks::Clocks;
use super::idleness::{Idleness, Verdict};
use super::losses::{Ledger, Pending};
use super::mappings::Made;
use super::pause::{Namer, Pause};
use super::stacks::Stacks;
use super::standstill::{Standstill, blocked_at};
use super::store::Store;
use super::timeline::Timeline;
use crate::counters::{ThreadTrace, Traced};
use crate::probe::{CONTEXT, Marks, Position, Queued, StallLog};
use crate::snapshot::stalls::{Cause, Stall};
use crate::workers::WorkerInfo;

/// The nanoseconds for which a stall may wait for the dispatches after it.
const PATIENCE: u64 = 10_000_000;

pub(super) struct WatchedWorker {
    pub info: WorkerInfo,
    pub log: Arc<StallLog>,
    /// Its place in the store, from its first examination on.
    row: Option<usize>,
    trace: Option<ThreadTrace>,
    timeline: Timeline,
    made: Made,
    stacks: Stacks,
    /// Those from `examined` on are new. The others are there to be shown beside them.
    dispatches: Vec<Queued>,
    examined: usize,
    unqueued: [[u64; 2]; 2],
    idleness: Idleness,
    standstill: Standstill,
    /// Whether most of its latest long pauses were idle sleeps.
    is_idling: bool,
}

/// What all workers' examinations share.
pub(super) struct Examination<'a> {
    pub namer: Namer<'a>,
    /// In nanoseconds.
    pub threshold: u64,
    pub store: &'a mut Store,
    pub ledger: &'a mut Ledger,
}

impl WatchedWorker {
    pub fn new(info: WorkerInfo, log: Arc<StallLog>, trace: Option<ThreadTrace>) -> Self {
        Self {
            info,
            log,
            row: None,
            idleness: Idleness::new(trace.is_some()),
            trace,
            timeline: Timeline::new(Clocks::now().raw),
            made: Made::default(),
            stacks: Stacks::default(),
            dispatches: Vec::new(),
            examined: 0,
            unqueued: [[0; 2]; 2],
            standstill: Standstill::new(),
            is_idling: false,
        }
    }

    pub fn row(&self) -> Option<usize> {
        self.row
    }

    /// Returns how full the fuller of its queue and its ring was. The queue comes first, so that
    /// every stall in it has all its records.
    pub fn drain(&mut self) -> f64 {
        let queue = self.log.drain(|queued| self.dispatches.push(queued));
        let ring = self.trace.as_ref().map_or(0.0, |trace| {
            trace.drain(|time, traced, stack| match traced {
                Traced::Mapped(range, name) => self.made.add(time, range, &name),
                traced => {
                    self.stacks.add(time, &traced, stack);
                    self.timeline.add(time, traced);
                }
            })
        });
        if ring >= 1.0 {
            let faults = self.trace.as_ref().and_then(ThreadTrace::faults);
            self.timeline.lose_until(Clocks::now().raw, faults);
        }
        queue.max(ring)
    }

    /// Stores its new stalls. Unless it is to take all, the latest may wait for what follows them.
    pub fn examine(&mut self, with: &mut Examination, takes_all: bool) {
        let info = &self.info;
        let row = *(self.row).get_or_insert_with(|| with.store.row_for(&info.name, info.index));
        let (clocks, mut stalls, mut sleeps) = (with.namer.clocks, 0, 0);
        while let Some(&Queued {
            dispatch, marks, ..
        }) = self.dispatches.get(self.examined)
        {
            let is_young = clocks.raw < clocks.raw_of(dispatch.ended) + PATIENCE;
            if !takes_all && is_young && self.examined + CONTEXT >= self.dispatches.len() {
                break;
            }
            let pauses = (marks & (Marks::LONG_GAP | Marks::LONG))
                .iter()
                .map(|mark| {
                    let (place, is_gap) = (
                        (&self.dispatches[..], self.examined),
                        mark == Marks::LONG_GAP,
                    );
                    let pause = Pause::new(place, is_gap, &self.timeline, clocks, with.threshold);
                    let verdict =
                        self.idleness
                            .judge(&pause, &self.timeline, with.threshold, clocks.raw);
                    (pause, verdict)
                });
            let pauses = arrayvec::ArrayVec::<_, 2>::from_iter(pauses);
            if !takes_all
                && pauses
                    .iter()
                    .any(|(_, verdict)| *verdict == Verdict::Undecided)
            {
                break;
            }
            for (pause, verdict) in pauses {
                if pause.is_usual(with.threshold) {
                    continue;
                }
                self.idleness.remember(&pause, verdict);
                let may_be_idle = verdict != Verdict::Stall;
                *(if may_be_idle {
                    &mut sleeps
                } else {
                    &mut stalls
                }) += 1;
                if !may_be_idle || verdict == Verdict::IdleUnlessLost && with.ledger.has_counters()
                {
                    with.ledger.add(Pending {
                        row,
                        stall: pause.stall(&self.made, &self.stacks, &mut with.namer),
                        ticks: pause.ticks,
                        may_be_idle,
                    });
                } else {
                    with.store
                        .counts(row)
                        .add_idle_sleep(pause.nanoseconds() as f64 / 1e3);
                }
            }
            self.examined += 1;
        }
        let done = self.examined.saturating_sub(CONTEXT);
        self.dispatches.drain(..done);
        self.examined -= done;

        if stalls + sleeps > 0 {
            self.is_idling = sleeps > stalls;
        }
        let (now, counts) = (self.log.unqueued(), with.store.counts(row));
        let before = std::mem::replace(&mut self.unqueued, now);
        for quiet in 0..2 {
            let [gaps, dispatches] = [0, 1].map(|kind| now[quiet][kind] - before[quiet][kind]);
            if quiet == 1 && self.is_idling {
                counts.idle_sleeps += gaps + dispatches;
            } else {
                counts.unexamined_gaps += gaps;
                counts.unexamined_dispatches += dispatches;
            }
        }
    }

    /// Stores the stall that it is stuck in, if any.
    pub fn look_for_a_hang(&mut self, with: &mut Examination) {
        let position = self.info.progress.position(&self.log);
        let is_still =
            (self.standstill).look(position, self.info.tid, with.namer.clocks, with.threshold);
        let stuck = is_still.then(|| self.stuck_in(position, with)).flatten();
        // It may have gone on while it was read.
        let stuck = stuck.filter(|_| self.info.progress.position(&self.log) == position);
        if let Some(row) = self.row {
            with.store.set_stuck(row, stuck);
        }
    }

    fn stuck_in(&self, position: Position, with: &mut Examination) -> Option<Stall> {
        let (tid, clocks) = (self.info.tid, with.namer.clocks);
        let dispatches =
            (self.info.progress).unfinished(position, self.standstill.since.ticks, clocks.ticks);
        let place = dispatches.len() - 1;
        let is_gap = dispatches[place].marks.contains(Marks::LONG_GAP);
        let mut pause = Pause::new(
            (&dispatches, place),
            is_gap,
            &self.timeline,
            clocks,
            with.threshold,
        );
        let lost = with
            .ledger
            .has_counters()
            .then(|| with.ledger.lost_in(&pause.ticks))
            .flatten();
        if pause.evidence.cause != Cause::Barrier && !self.standstill.spins(tid, clocks) {
            pause.chief = self.timeline.off_cpu(clocks.raw).unwrap_or_default();
            if pause.chief.cause != Cause::Preempted {
                pause.chief.cause = Cause::Slept;
                pause.chief.code = blocked_at(tid).unwrap_or(pause.chief.code);
            }
            pause.evidence.cause = pause.chief.cause;
            if pause.chief.cause == Cause::Slept && !self.is_blocked(position, &pause, lost) {
                return None;
            }
        }
        let mut stall = pause.stall(&self.made, &self.stacks, &mut with.namer);
        stall.after.clear();
        (stall.is_over, stall.packets, stall.lost) = (false, None, lost);
        Some(stall)
    }

    /// Whether a worker that has slept for long does so for another reason than want of work.
    fn is_blocked(&self, position: Position, pause: &Pause, lost: Option<u64>) -> bool {
        match position {
            Position::Waiting | Position::Silent => false,
            Position::Overdue => true,
            Position::At(_)
                if !pause.is_gap && !pause.queued().dispatch.outcome.is_empty_poll() =>
            {
                true
            }
            Position::At(_) => {
                let is_idle =
                    self.idleness.is_in_place(pause) && !self.idleness.breaks_its_habit(pause);
                self.standstill.was_steady() && (!is_idle || lost > Some(0))
            }
        }
    }
}

//! Puts one worker's queued dispatches together with the kernel's records, and so makes its stalls.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::clocks::Clocks;
use super::mappings::{Made, Mappings};
use super::store::Store;
use super::timeline::{Evidence, Span, Timeline};
use crate::counters::{ThreadTrace, Traced};
use crate::probe::{CONTEXT, Marks, Queued, StallLog};
use crate::snapshot::stalls::{Cause, Code, Dispatch, KernelEvent, Stall};
use crate::sources::modules::Modules;
use crate::workers::WorkerInfo;

/// The nanoseconds for which a stall may wait for the dispatches after it.
const PATIENCE: u64 = 10_000_000;
const MOST_EVENTS: usize = 16;
/// A worker that wakes for each interrupt makes no more dispatches than this between two sleeps.
const FEW_DISPATCHES: u64 = 64;

pub(super) struct WatchedWorker {
    pub info: WorkerInfo,
    pub log: Arc<StallLog>,
    /// Its place in the store, from its first examination on.
    row: Option<usize>,
    trace: Option<ThreadTrace>,
    timeline: Timeline,
    made: Made,
    /// Those from `examined` on are new. The others are there to be shown beside them.
    dispatches: Vec<Queued>,
    examined: usize,
    unqueued: [[u64; 2]; 2],
    /// The numbers of the last long sleep, among the dispatches and among all sleeps.
    last_sleep: (u64, u64),
    /// Whether most of its latest long pauses were idle sleeps.
    is_idling: bool,
}

/// What all workers' examinations share.
pub(super) struct Examination<'a> {
    pub clocks: Clocks,
    /// In nanoseconds.
    pub threshold: u64,
    pub names: &'a [Arc<str>],
    pub store: &'a mut Store,
    pub mappings: &'a mut Mappings,
    pub modules: &'a mut Modules,
    pub has_fresh_modules: bool,
}

/// The microseconds for which a worker slept for want of work.
struct IdleSleep(f64);

fn microseconds(nanoseconds: i64) -> f64 {
    nanoseconds as f64 / 1e3
}

impl WatchedWorker {
    pub fn new(info: WorkerInfo, log: Arc<StallLog>, trace: Option<ThreadTrace>) -> Self {
        Self {
            info,
            log,
            row: None,
            trace,
            timeline: Timeline::new(Clocks::now().raw),
            made: Made::default(),
            dispatches: Vec::new(),
            examined: 0,
            unqueued: [[0; 2]; 2],
            last_sleep: (0, 0),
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
            trace.drain(|time, traced| match traced {
                Traced::Mapped(range, name) => self.made.add(time, range, &name),
                traced => self.timeline.add(time, traced),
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
        let (mut stalls, mut sleeps) = (0, 0);
        while let Some(&Queued {
            dispatch, marks, ..
        }) = self.dispatches.get(self.examined)
        {
            let is_young = with.clocks.raw < with.clocks.raw_of(dispatch.ended) + PATIENCE;
            if !takes_all && is_young && self.examined + CONTEXT >= self.dispatches.len() {
                break;
            }
            for mark in marks & (Marks::LONG_GAP | Marks::LONG) {
                match self.stall(mark == Marks::LONG_GAP, with) {
                    Ok(stall) => {
                        with.store.add(row, stall);
                        stalls += 1;
                    }
                    Err(IdleSleep(length)) => {
                        with.store.counts(row).add_idle_sleep(length);
                        sleeps += 1;
                    }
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

    /// The dispatches at these distances from the one in hand, as far as they were queued.
    fn near(&self, distances: Range<isize>) -> impl Iterator<Item = &Queued> {
        distances.filter_map(|distance| {
            let number =
                (self.dispatches[self.examined].number).checked_add_signed(distance as i64);
            let found = (self.dispatches).get(self.examined.checked_add_signed(distance)?);
            found.filter(|dispatch| Some(dispatch.number) == number)
        })
    }

    /// Whether the dispatch in hand, or the gap before it, was a sleep for want of work.
    fn is_idle_sleep(&self, is_gap: bool, evidence: &Evidence, chief: &Span) -> bool {
        let Queued {
            number,
            dispatch,
            marks,
        } = self.dispatches[self.examined];
        let mut next = self.near(0..if is_gap { 1 } else { 2 });
        let is_quiet = next.any(|dispatch| dispatch.marks.contains(Marks::AFTER_AN_EMPTY_ROUND));
        // A busy poller has empty rounds all the time, so a sleep after one says nothing.
        let polls_on = marks.contains(Marks::POLLS_ON);
        let is_idle = match evidence.cause {
            Cause::Slept => {
                let (sleep, was_mostly_asleep) = chief.sleep;
                let sleeps = sleep.saturating_sub(self.last_sleep.1).max(1);
                let is_woken_often = number - self.last_sleep.0 <= FEW_DISPATCHES * sleeps;
                // Where it seemed to poll on, it may have had sleeps under the threshold.
                is_quiet && (!polls_on || sleeps > 1 || was_mostly_asleep)
                    || was_mostly_asleep && is_woken_often
            }
            // A sleep would not have been seen.
            Cause::Unexplained => {
                is_quiet && !polls_on && (self.trace.is_none() || evidence.is_incomplete)
            }
            _ => false,
        };
        is_idle && (is_gap || dispatch.outcome.is_empty_poll())
    }

    /// The dispatch in hand, or the gap before it.
    fn stall(&mut self, is_gap: bool, with: &mut Examination) -> Result<Stall, IdleSleep> {
        let (
            Queued {
                number, dispatch, ..
            },
            clocks,
        ) = (self.dispatches[self.examined], with.clocks);
        let ticks = match self.near(-1..0).next().filter(|_| is_gap) {
            Some(before) => before.dispatch.ended..dispatch.began,
            None => dispatch.began..dispatch.ended,
        };
        let start = clocks.raw_of(ticks.start);
        let time = start..clocks.raw_of(ticks.end).max(start);
        let mut evidence = self.timeline.explain(&time, with.threshold);
        let chief = evidence.chief().cloned().unwrap_or_default();

        let since_start = |raw: u64| microseconds(raw.wrapping_sub(start) as i64);
        let is_idle = self.is_idle_sleep(is_gap, &evidence, &chief);
        if evidence.cause == Cause::Slept {
            self.last_sleep = (number, chief.sleep.0);
        }
        if is_idle {
            return Err(IdleSleep(since_start(time.end)));
        }

        let name = |node: u32| with.names.get(node as usize).cloned().unwrap_or("?".into());
        let shown = |Queued { dispatch: it, .. }: &Queued| Dispatch {
            node: name(it.node),
            packets: it.outcome.packets(),
            start: since_start(clocks.raw_of(it.began)),
            microseconds: microseconds(
                clocks
                    .raw_of(it.ended)
                    .saturating_sub(clocks.raw_of(it.began)) as i64,
            ),
        };
        let (context, next) = (CONTEXT as isize, isize::from(!is_gap));
        let faults = (evidence.spans.iter()).filter(|span| span.cause == Cause::PageFaults);
        let address = (evidence.cause == Cause::PageFaults).then_some(chief.address);
        let unix_microseconds = clocks.unix_microseconds_of(start);
        let wall = UNIX_EPOCH + Duration::from_micros(unix_microseconds);
        let parts = std::mem::take(&mut evidence.parts).into_iter();
        Ok(Stall {
            time: humantime::format_rfc3339_micros(wall).to_string(),
            unix_microseconds,
            dispatches_before: number,
            node: (!is_gap).then(|| name(dispatch.node)),
            packets: (!is_gap).then_some(dispatch.outcome.packets()),
            microseconds: since_start(time.end),
            cause: evidence.cause,
            before: self.near(-context..0).map(shown).collect(),
            after: self.near(next..next + context).map(shown).collect(),
            faults: faults.clone().map(|span| span.count).sum(),
            major_faults: faults.map(|span| span.major_faults).sum(),
            mapping: address.and_then(|address| {
                (self.made.find(chief.time.start, address)).or_else(|| with.mappings.find(address))
            }),
            address,
            code: with.code(&chief),
            by: chief.by,
            parts: (parts.map(|(cause, time)| (cause, microseconds(time as i64)))).collect(),
            is_incomplete: evidence.is_incomplete,
            events: events(&evidence, since_start),
            ..Stall::default()
        })
    }
}

impl Examination<'_> {
    fn code(&mut self, span: &Span) -> Option<Code> {
        if span.code == 0 {
            return None;
        }
        if !std::mem::replace(&mut self.has_fresh_modules, true) {
            self.modules.refresh();
        }
        let (module, offset) = self.modules.find(span.code)?;
        Some(Code {
            module: module.clone(),
            offset,
            place: None,
        })
    }
}

/// The longest, in order of time. Faults that follow each other make one.
fn events(evidence: &Evidence, since_start: impl Fn(u64) -> f64) -> Vec<KernelEvent> {
    let are_faults = |a: &&Span, b: &&Span| [a.cause, b.cause] == [Cause::PageFaults; 2];
    let runs = evidence.spans.chunk_by(are_faults).map(|run| {
        let time = run[0].time.start..run[run.len() - 1].time.end;
        KernelEvent {
            cause: run[0].cause,
            by: run[0].by.clone(),
            count: run.iter().map(|span| span.count).sum(),
            start: since_start(time.start),
            microseconds: microseconds(time.end.saturating_sub(time.start) as i64),
        }
    });
    let mut events: Vec<_> = runs.collect();
    events.sort_by(|a, b| b.microseconds.total_cmp(&a.microseconds));
    events.truncate(MOST_EVENTS);
    events.sort_by(|a, b| a.start.total_cmp(&b.start));
    events.shrink_to_fit();
    events
}

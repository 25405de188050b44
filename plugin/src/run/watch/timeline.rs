//! Turns the kernel's records of a worker into spans of time, and those into a stall's cause.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use crate::counters::Traced;
use crate::snapshot::stalls::Cause;

/// More than a full ring has.
const MOST_SPANS: usize = 4096;
/// The most that entering and leaving the kernel is taken to add to a fault, in nanoseconds.
const FAULT_ENTRY: u64 = 1000;
/// If records were lost, those of this many nanoseconds are enough to judge by.
const ENOUGH_SEEN: u64 = 500_000;
/// The nanoseconds over which a worker's share of sleep is taken.
const SLEEP_MEMORY: f64 = 1e9;

/// A fault, an interrupt or a time off the CPU.
#[derive(Clone, Default)]
pub(super) struct Span {
    pub cause: Cause,
    /// In nanoseconds.
    pub time: Range<u64>,
    /// Its length less that of the spans inside it.
    own: u64,
    pub by: Option<Arc<str>>,
    /// The instruction that faulted or slept, or 0.
    pub code: u64,
    /// What a fault touched.
    pub address: u64,
    pub is_major: bool,
    /// For a sleep: which it is, and whether the worker had lately slept more than it had run.
    pub sleep: (u64, bool),
}

/// What the records say of a stall.
pub(super) struct Evidence<'a> {
    pub cause: Cause,
    pub parts: BTreeMap<Cause, u64>,
    pub spans: Vec<&'a Span>,
    pub is_incomplete: bool,
}

/// One worker's latest spans.
#[derive(Default)]
pub(super) struct Timeline {
    /// In the order of their ends.
    spans: VecDeque<Span>,
    /// Those that have not ended. The next switch fills in `leaving`.
    fault: Option<Span>,
    leaving: Span,
    off_cpu: Option<Span>,
    interrupt: Option<(Span, u32)>,
    /// The latest times whose records are lost, and the time up to which all are.
    unseen: VecDeque<Range<u64>>,
    forgotten: u64,
    latest: u64,
    sleeps: Sleeps,
}

/// Running sums, in which the older past counts for less.
#[derive(Default)]
struct Sleeps {
    count: u64,
    until: u64,
    asleep: f64,
    all: f64,
}

impl Sleeps {
    /// Adds one, and returns whether the worker had mostly slept before it.
    fn add(&mut self, time: &Range<u64>) -> bool {
        self.pass(time.start, 0.0);
        let was_mostly_asleep = 2.0 * self.asleep > self.all;
        self.pass(time.end, 1.0);
        self.count += 1;
        was_mostly_asleep
    }

    fn pass(&mut self, until: u64, asleep: f64) {
        let time = until.saturating_sub(std::mem::replace(&mut self.until, until));
        let kept = (-(time as f64) / SLEEP_MEMORY).exp();
        self.asleep = self.asleep * kept + asleep * (1.0 - kept);
        self.all = self.all * kept + (1.0 - kept);
    }
}

impl Timeline {
    /// The records begin at `now`.
    pub fn new(now: u64) -> Self {
        let mut timeline = Self::default();
        (timeline.latest, timeline.sleeps.until) = (now, now);
        timeline
    }

    pub fn add(&mut self, now: u64, traced: Traced) {
        let begin = |cause| Span {
            cause,
            time: now..now,
            ..Span::default()
        };
        match traced {
            Traced::FaultBegan { address, code } => {
                let span = begin(Cause::PageFaults);
                self.fault = Some(Span {
                    address,
                    code,
                    ..span
                });
            }
            Traced::FaultEnded { is_major } => {
                if let Some(span) = self.fault.take() {
                    self.end_fault(Span { is_major, ..span }, now);
                }
            }
            Traced::LeavesAt(code) => self.leaving.code = code,
            Traced::NextTask(name) => self.leaving.by = Some(name),
            Traced::LeftCpu { is_preempted } => {
                let Span { by, code, .. } = std::mem::take(&mut self.leaving);
                let mut span = begin(Cause::Slept);
                match is_preempted {
                    true => (span.cause, span.by) = (Cause::Preempted, by),
                    false => span.code = code,
                }
                (self.off_cpu, self.interrupt) = (Some(span), None);
            }
            Traced::GotCpu => match self.off_cpu.take() {
                Some(mut span) => {
                    if span.cause == Cause::Slept {
                        span.sleep = (self.sleeps.count, self.sleeps.add(&(span.time.start..now)));
                    }
                    self.end(span, now);
                }
                // It was off its CPU when the records began.
                None if self.spans.is_empty() => _ = self.sleeps.add(&(self.latest..now)),
                None => {}
            },
            Traced::InterruptBegan(name) => {
                let mut span = begin(Cause::Interrupt);
                span.by = Some(name);
                self.interrupt.get_or_insert((span, 0)).1 += 1;
            }
            Traced::InterruptEnded => match self.interrupt.take() {
                Some((span, 1)) => self.end(span, now),
                other => self.interrupt = other.map(|(span, depth)| (span, depth - 1)),
            },
            Traced::Mapped(..) => {}
        }
        self.latest = now;
    }

    /// Records from the latest one until `now` may be lost.
    pub fn lose_until(&mut self, now: u64) {
        self.unseen.push_back(self.latest..now);
        if self.unseen.len() > MOST_SPANS / 16 {
            let oldest = self.unseen.pop_front().unwrap_or_default();
            self.forgotten = self.forgotten.max(oldest.end);
        }
        (self.fault, self.off_cpu, self.interrupt) = (None, None, None);
        (self.leaving, self.latest) = (Span::default(), now);
    }

    fn end(&mut self, mut span: Span, now: u64) {
        span.time.end = now.max(span.time.start);
        span.own = span.time.end - span.time.start;
        self.push(span);
    }

    /// A sleep within a fault is a wait for its page, and so is a part of it.
    fn end_fault(&mut self, mut span: Span, now: u64) {
        let before = (self.spans.iter()).rposition(|it| it.time.start < span.time.start);
        let mut inner = self.spans.split_off(before.map_or(0, |place| place + 1));
        inner.retain(|it| it.cause != Cause::Slept);
        span.time.end = now.max(span.time.start);
        let others = inner.iter().map(|it| it.own).sum();
        span.own = (span.time.end - span.time.start).saturating_sub(others);
        span.own += span.own.min(FAULT_ENTRY);
        self.spans.append(&mut inner);
        self.push(span);
    }

    fn push(&mut self, span: Span) {
        self.spans.push_back(span);
        if self.spans.len() >= MOST_SPANS {
            let oldest = self.spans.pop_front().unwrap_or_default();
            self.forgotten = self.forgotten.max(oldest.time.end);
        }
    }

    /// A cause must take half of a stall; or a quarter, if it would have been none without that.
    pub fn explain(&self, stall: &Range<u64>, threshold: u64) -> Evidence<'_> {
        let first = (self.spans).partition_point(|it| it.time.end < stall.start);
        // The worker reads its clock outside any span, so each is wholly in a stall or not at all.
        let spans = self.spans.range(first..).map_while(|it| {
            let middle = it.time.start.midpoint(it.time.end);
            (middle < stall.end).then_some((middle >= stall.start).then_some(it))
        });
        let spans: Vec<_> = spans.flatten().collect();
        let length = stall.end - stall.start;
        let known = stall.start.max(self.forgotten)..stall.end;
        let overlap = |it: &Range<u64>| (it.start.max(known.start)..it.end.min(known.end)).count();
        let lost: usize = self.unseen.iter().map(overlap).sum();
        let seen = overlap(&known).saturating_sub(lost) as u64;

        let mut parts = BTreeMap::<_, u64>::new();
        for span in &spans {
            *parts.entry(span.cause).or_default() += span.own;
        }
        parts.values_mut().for_each(|it| *it = length.min(*it));
        let largest = parts.iter().max_by_key(|it| it.1).filter(|&(_, &part)| {
            let is_most = 2 * part >= seen && seen >= ENOUGH_SEEN.min(length / 2);
            is_most || 2 * part >= length || 4 * part >= length && length - part <= threshold
        });
        Evidence {
            cause: largest.map_or(Cause::Unexplained, |(&cause, _)| cause),
            parts,
            spans,
            is_incomplete: seen < length,
        }
    }
}

impl Evidence<'_> {
    /// The span that stands for the cause: the middle one of faults, and else the longest.
    pub fn chief(&self) -> Option<&Span> {
        let mut own = (self.spans.iter().copied()).filter(|it| it.cause == self.cause);
        match self.cause {
            Cause::PageFaults => own.nth(own.clone().count() / 2),
            _ => own.max_by_key(|it| it.own),
        }
    }
}

//! Turns the kernel's records of a worker into spans of time, and those into a stall's cause.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::sleeps::{Sleep, Sleeps};
use crate::counters::Traced;
use crate::snapshot::stalls::Cause;
use crate::sys::perf::TIMER_NANOSECONDS;

/// More than a full ring has.
const MOST_SPANS: usize = 4096;
/// The most that entering and leaving the kernel is taken to add to a fault, in nanoseconds.
const FAULT_ENTRY: u64 = 1000;
/// Old faults that are fewer nanoseconds apart are kept as one span.
const NEAR: u64 = 20_000;
/// The most old spans, and the most times whose records are lost.
const MOST_OLD: usize = 256;
/// The timer's records of the last few seconds.
const MOST_PLACES: usize = 2048;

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
    /// It is 1, except for old faults.
    pub count: u32,
    pub major_faults: u32,
    pub sleep: Sleep,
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
    /// Those before them, for the sake of a stall that has more.
    old: VecDeque<Span>,
    /// Those that have not ended. The next switch fills in `leaving`.
    fault: Option<Span>,
    leaving: Span,
    off_cpu: Option<Span>,
    interrupt: Option<(Span, u32)>,
    /// The latest times whose records are lost, each with the kernel's count of its faults.
    unseen: VecDeque<(Range<u64>, u64)>,
    /// Before this time, spans may be missing or joined.
    forgotten: u64,
    faults: u64,
    latest: u64,
    sleeps: Sleeps,
    /// When the timer found it running, and where.
    places: VecDeque<(u64, u64)>,
}

impl Timeline {
    /// The records begin at `now`.
    pub fn new(now: u64) -> Self {
        Self {
            latest: now,
            sleeps: Sleeps::new(now),
            ..Self::default()
        }
    }

    pub fn add(&mut self, now: u64, traced: Traced) {
        let begin = |cause| Span {
            cause,
            time: now..now,
            count: 1,
            ..Span::default()
        };
        match traced {
            Traced::FaultBegan { address, code } => {
                let span = begin(Cause::PageFaults);
                self.faults += 1;
                self.fault = Some(Span {
                    address,
                    code,
                    ..span
                });
            }
            Traced::FaultEnded { is_major } => {
                if let Some(mut span) = self.fault.take() {
                    span.major_faults = is_major.into();
                    self.end_fault(span, now);
                }
            }
            Traced::RunsAt(code) => {
                self.places.truncate(MOST_PLACES - 1);
                self.places.push_front((now, code));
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
                        span.sleep = self.sleeps.add(&(span.time.start..now));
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

    /// Records from the latest one until `now` may be lost. `faults` is the kernel's count of all.
    pub fn lose_until(&mut self, now: u64, faults: Option<u64>) {
        let lost = faults.unwrap_or(0).saturating_sub(self.faults);
        self.faults += lost;
        self.unseen.push_back((self.latest..now, lost));
        if self.unseen.len() > MOST_OLD {
            let (oldest, _) = self.unseen.pop_front().unwrap_or_default();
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
        let before = (self.spans.iter()).rposition(|other| other.time.start < span.time.start);
        let mut inner = self.spans.split_off(before.map_or(0, |place| place + 1));
        inner.retain(|other| other.cause != Cause::Slept);
        span.time.end = now.max(span.time.start);
        let others = inner.iter().map(|other| other.own).sum();
        span.own = (span.time.end - span.time.start).saturating_sub(others);
        span.own += span.own.min(FAULT_ENTRY);
        self.spans.append(&mut inner);
        self.push(span);
    }

    fn push(&mut self, span: Span) {
        self.spans.push_back(span);
        if self.spans.len() < MOST_SPANS {
            return;
        }
        let span = self.spans.pop_front().unwrap_or_default();
        self.forgotten = self.forgotten.max(span.time.end);
        let is_continued = |last: &&mut Span| {
            [last.cause, span.cause] == [Cause::PageFaults; 2]
                && span.time.start < last.time.end + NEAR
        };
        if let Some(last) = self.old.back_mut().filter(is_continued) {
            (last.time.end, last.own) = (span.time.end, last.own + span.own);
            last.count = last.count.saturating_add(1);
            last.major_faults = last.major_faults.saturating_add(span.major_faults);
            return;
        }
        self.old.push_back(span);
        if self.old.len() > MOST_OLD {
            // A long one may yet be most of a stall.
            let shortest = (0..MOST_OLD / 2).min_by_key(|&place| self.old[place].own);
            self.old.remove(shortest.unwrap_or(0));
        }
    }

    /// Its time off the CPU so far, if it is off.
    pub fn off_cpu(&self, now: u64) -> Option<Span> {
        let mut span = self.off_cpu.clone()?;
        span.time.end = now.max(span.time.start);
        span.sleep = self.sleeps.clone().add(&span.time);
        Some(span)
    }

    /// The length of the first sleep that began after this time and has ended.
    pub fn sleep_after(&self, time: u64) -> Option<u64> {
        let first = self.spans.partition_point(|span| span.time.end <= time);
        let mut later = self.spans.range(first..);
        later
            .find(|span| span.cause == Cause::Slept)
            .map(|span| span.own)
    }

    /// Where it ran in this time. There are none if the timer was silent for most of that, as when
    /// a hypervisor has stopped the whole CPU.
    pub fn places(&self, time: &Range<u64>) -> Vec<u64> {
        let first = self.places.partition_point(|(when, _)| *when > time.end);
        let inside = self
            .places
            .range(first..)
            .take_while(|(when, _)| *when >= time.start);
        let mut places = Vec::from_iter(inside.map(|&(_, code)| code));
        let due = ((time.end - time.start) / TIMER_NANOSECONDS).min(MOST_PLACES as u64);
        // In a shorter time the timer fires only by chance, or because a hypervisor has held it back.
        if due == 0 {
            return Vec::new();
        }
        if 2 * (places.len() as u64) < due {
            places.clear();
        }
        places
    }

    /// A cause must take a quarter of a stall, and more than any other. With the others it must take
    /// half, unless there would have been no stall without it.
    pub fn explain(&self, stall: &Range<u64>, threshold: u64) -> Evidence<'_> {
        let first = (self.spans).partition_point(|span| span.time.end < stall.start);
        // The worker reads its clock outside any span, so each is wholly in a stall or not at all.
        let spans = self.spans.range(first..).map_while(|span| {
            let middle = span.time.start.midpoint(span.time.end);
            (middle < stall.end).then_some((middle >= stall.start).then_some(span))
        });
        let is_old = stall.start < self.forgotten;
        let overlap = |time: &Range<u64>| {
            time.end
                .min(stall.end)
                .saturating_sub(time.start.max(stall.start))
        };
        let is_inside =
            |span: &&Span| 10 * overlap(&span.time) > 9 * (span.time.end - span.time.start);
        let old = self.old.iter().take_while(|_| is_old).filter(is_inside);
        let spans: Vec<_> = old.chain(spans.flatten()).collect();

        let mut parts = BTreeMap::<_, u64>::new();
        for span in &spans {
            *parts.entry(span.cause).or_default() += span.own;
        }
        let unseen = self.unseen.iter().filter(|gap| overlap(&gap.0) > 0);
        // Faults whose records are lost were still counted, and took as long as the others.
        if let Some(part) = parts.get_mut(&Cause::PageFaults) {
            let faults = spans.iter().filter(|span| span.cause == Cause::PageFaults);
            let each = *part / faults.map(|span| u64::from(span.count)).sum::<u64>();
            let lost = (unseen.clone()).map(|gap| overlap(&gap.0).min(gap.1.saturating_mul(each)));
            *part += lost.sum::<u64>();
        }
        let length = stall.end - stall.start;
        parts
            .values_mut()
            .for_each(|part| *part = length.min(*part));
        let all: u64 = parts.values().sum();
        let largest = parts
            .iter()
            .max_by_key(|part| part.1)
            .filter(|&(_, &part)| {
                4 * part >= length && (2 * all >= length || length - part <= threshold)
            });
        Evidence {
            cause: largest.map_or(Cause::Unexplained, |(&cause, _)| cause),
            parts,
            spans,
            is_incomplete: is_old || unseen.count() > 0,
        }
    }
}

impl Evidence<'_> {
    /// The span that stands for the cause: the middle one of faults, and else the longest.
    pub fn chief(&self) -> Option<&Span> {
        let mut own = (self.spans.iter().copied()).filter(|span| span.cause == self.cause);
        match self.cause {
            Cause::PageFaults => own.nth(own.clone().count() / 2),
            _ => own.max_by_key(|span| span.own),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each takes a microsecond in the kernel's records, and another to come and go.
    fn fault(timeline: &mut Timeline, now: &mut u64, count: u64) {
        for _ in 0..count {
            let (address, code) = (4096, 1);
            timeline.add(*now, Traced::FaultBegan { address, code });
            timeline.add(*now + 1000, Traced::FaultEnded { is_major: false });
            *now += 2000;
        }
    }

    fn sleep(timeline: &mut Timeline, now: &mut u64, length: u64) {
        let is_preempted = false;
        timeline.add(*now, Traced::LeftCpu { is_preempted });
        *now += length;
        timeline.add(*now, Traced::GotCpu);
    }

    #[test]
    fn many_faults_do_not_push_out_the_sleep_before_them() {
        for (length, cause) in [(500_000_000, Cause::Slept), (5_000_000, Cause::PageFaults)] {
            let (mut timeline, mut now) = (Timeline::new(0), 0);
            sleep(&mut timeline, &mut now, length);
            fault(&mut timeline, &mut now, 30_000);
            let evidence = timeline.explain(&(0..now), 100_000);
            assert_eq!(evidence.cause, cause);
            let parts = [(Cause::PageFaults, 60_000_000), (Cause::Slept, length)];
            assert_eq!(evidence.parts, parts.into());
        }
    }

    #[test]
    fn time_without_records_goes_to_faults_only_as_far_as_the_kernel_counted_them() {
        for (lost, cause) in [(100, Cause::Unexplained), (14_000, Cause::PageFaults)] {
            let (mut timeline, mut now) = (Timeline::new(0), 0);
            fault(&mut timeline, &mut now, 1000);
            timeline.lose_until(30_000_000, Some(1000 + lost));
            let evidence = timeline.explain(&(0..30_000_000), 100_000);
            assert_eq!((evidence.cause, evidence.is_incomplete), (cause, true));
        }
    }

    #[test]
    fn a_stall_of_two_causes_has_the_larger() {
        let (mut timeline, mut now) = (Timeline::new(0), 0);
        fault(&mut timeline, &mut now, 1000);
        sleep(&mut timeline, &mut now, 2_100_000);
        assert_eq!(timeline.explain(&(0..5_000_000), 0).cause, Cause::Slept);
        let longer = timeline.explain(&(0..9_000_000), 0);
        assert_eq!(longer.cause, Cause::Unexplained);
    }
}

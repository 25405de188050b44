//! A long dispatch or gap with the dispatches around it, and the stall that it makes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::clocks::Clocks;
use super::mappings::{Made, Mappings};
use super::stacks::{LOOP_BYTES, Stacks};
use super::timeline::{Evidence, Span, Timeline};
use crate::probe::{BARRIER, CONTEXT, Marks, Queued};
use crate::snapshot::samples::is_runtime;
use crate::snapshot::stalls::{Cause, Code, Dispatch, KernelEvent, Stall, UNKNOWN_NODE};
use crate::sources::modules::{Look, Modules};
use crate::workers::Facts;

const MOST_EVENTS: usize = 16;

/// What it takes to name things.
pub(super) struct Namer<'a> {
    pub clocks: Clocks,
    pub names: &'a [Arc<str>],
    pub facts: &'a Facts,
    pub mappings: &'a mut Mappings,
    pub modules: &'a mut Modules,
    /// The look at those before this examination's, once it has needed one.
    pub earlier_look: Option<Look>,
}

pub(super) struct Pause<'a> {
    dispatches: &'a [Queued],
    place: usize,
    /// Whether it is the gap before that dispatch.
    pub is_gap: bool,
    pub ticks: Range<u64>,
    /// The same in the nanoseconds of the kernel's records.
    pub time: Range<u64>,
    pub evidence: Evidence<'a>,
    /// What stands for its cause.
    pub chief: Span,
    timeline: &'a Timeline,
}

fn microseconds(nanoseconds: i64) -> f64 {
    nanoseconds as f64 / 1e3
}

/// The dispatches at these distances from one, as far as they were queued.
fn near(
    dispatches: &[Queued],
    place: usize,
    distances: Range<isize>,
) -> impl Iterator<Item = &Queued> {
    distances.filter_map(move |distance| {
        let number = dispatches[place].number.checked_add_signed(distance as i64);
        let found = dispatches.get(place.checked_add_signed(distance)?);
        found.filter(|dispatch| Some(dispatch.number) == number)
    })
}

impl<'a> Pause<'a> {
    /// `threshold` is in nanoseconds.
    pub fn new(
        (dispatches, place): (&'a [Queued], usize),
        is_gap: bool,
        timeline: &'a Timeline,
        clocks: Clocks,
        threshold: u64,
    ) -> Self {
        let dispatch = dispatches[place].dispatch;
        let ticks = match near(dispatches, place, -1..0).next().filter(|_| is_gap) {
            Some(before) => before.dispatch.ended..dispatch.began,
            None => dispatch.began..dispatch.ended,
        };
        let start = clocks.raw_of(ticks.start);
        let time = start..clocks.raw_of(ticks.end).max(start);
        let mut evidence = timeline.explain(&time, threshold);
        // Whatever else befell it there, it could not have gone on.
        if !is_gap && dispatch.node == BARRIER {
            evidence.cause = Cause::Barrier;
            evidence.parts = [(Cause::Barrier, time.end - time.start)].into();
        }
        Self {
            dispatches,
            place,
            is_gap,
            ticks,
            time,
            chief: evidence.chief().cloned().unwrap_or_default(),
            evidence,
            timeline,
        }
    }

    pub fn queued(&self) -> Queued {
        self.dispatches[self.place]
    }

    pub fn nanoseconds(&self) -> u64 {
        self.time.end - self.time.start
    }

    /// Whether it took what its node's calls do, and the kernel had less than the threshold of that.
    pub fn is_usual(&self, threshold: u64) -> bool {
        let in_kernel: u64 = self.evidence.parts.values().sum();
        let is_unexplained = self.evidence.cause == Cause::Unexplained || in_kernel <= threshold;
        !self.is_gap && self.queued().marks.contains(Marks::USUAL) && is_unexplained
    }

    /// Whether it came after a round without packets, or ended one.
    pub fn is_quiet(&self) -> bool {
        let mut next = near(
            self.dispatches,
            self.place,
            0..if self.is_gap { 1 } else { 2 },
        );
        next.any(|queued| queued.marks.contains(Marks::AFTER_AN_EMPTY_ROUND))
    }

    fn after(&self) -> impl Iterator<Item = &Queued> {
        let first = isize::from(!self.is_gap);
        near(self.dispatches, self.place, first..first + CONTEXT as isize)
    }

    /// The largest batch that was waiting at its end.
    pub fn backlog(&self) -> u32 {
        let own = self.queued().number;
        let is_awake = |next: &&Queued| next.number == own || !next.marks.contains(Marks::LONG_GAP);
        let batches = self
            .after()
            .take_while(is_awake)
            .map(|next| next.dispatch.outcome.packets());
        batches.max().unwrap_or(0)
    }

    pub fn stall(&self, made: &Made, stacks: &Stacks, namer: &mut Namer) -> Stall {
        let (
            Queued {
                number, dispatch, ..
            },
            clocks,
        ) = (self.queued(), namer.clocks);
        let (evidence, chief, cause) = (&self.evidence, &self.chief, self.evidence.cause);
        let since_start = |raw: u64| microseconds(raw.wrapping_sub(self.time.start) as i64);
        let names = namer.names;
        let name = |node: u32| match names.get(node as usize) {
            Some(name) => name.clone(),
            None if node == BARRIER => "(barrier)".into(),
            None => UNKNOWN_NODE.into(),
        };
        let shown = |Queued { dispatch, .. }: &Queued| {
            let (began, ended) = (clocks.raw_of(dispatch.began), clocks.raw_of(dispatch.ended));
            Dispatch {
                node: name(dispatch.node),
                packets: dispatch.outcome.packets(),
                start: since_start(began),
                microseconds: microseconds(ended.saturating_sub(began) as i64),
            }
        };
        let faults = (evidence.spans.iter()).filter(|span| span.cause == Cause::PageFaults);
        let address = (cause == Cause::PageFaults).then_some(chief.address);
        let unix_microseconds = clocks.unix_microseconds_of(self.time.start);
        let wall = UNIX_EPOCH + Duration::from_micros(unix_microseconds);
        let is_in_node = !self.is_gap && cause != Cause::Barrier;
        let parts = evidence.parts.iter();
        let code = match cause {
            Cause::Unexplained => busiest_code(&self.timeline.places(&self.time)),
            _ => Some(chief.code).filter(|&code| code != 0),
        };
        Stall {
            time: humantime::format_rfc3339_micros(wall).to_string(),
            unix_microseconds,
            dispatches_before: number,
            node: is_in_node.then(|| name(dispatch.node)),
            packets: is_in_node.then_some(dispatch.outcome.packets()),
            microseconds: since_start(self.time.end),
            cause,
            is_over: true,
            before: near(self.dispatches, self.place, -(CONTEXT as isize)..0)
                .map(shown)
                .collect(),
            after: self.after().map(shown).collect(),
            faults: faults.clone().map(|span| span.count).sum(),
            major_faults: faults.map(|span| span.major_faults).sum(),
            mapping: address.and_then(|address| {
                (made.find(chief.time.start, address)).or_else(|| namer.mappings.find(address))
            }),
            address,
            code: code.and_then(|code| namer.code(code, stacks, &self.time)),
            by: match cause {
                Cause::Barrier => namer.facts.barrier_during(&self.ticks),
                _ => chief.by.clone(),
            },
            parts: parts
                .map(|(&cause, &time)| (cause, microseconds(time as i64)))
                .collect(),
            is_incomplete: evidence.is_incomplete,
            events: events(evidence, since_start),
            ..Stall::default()
        }
    }
}

impl Namer<'_> {
    fn code(&mut self, address: u64, stacks: &Stacks, time: &Range<u64>) -> Option<Code> {
        let since = *self
            .earlier_look
            .get_or_insert_with(|| self.modules.refresh() - 1);
        let find = |address| self.modules.find(address, since);
        let found = find(address)?;
        let module = self.modules.module(found.module()?);
        let stack = stacks
            .find(address, time)
            .filter(|_| is_runtime(&module.path));
        let stack = stack.map(|stack| stack.with_files(find));
        Some(Code {
            module: module.clone(),
            offset: found.offset(),
            place: None,
            stack: stack.map(|stack| (self.modules.files(stack.modules()), stack).into()),
        })
    }
}

/// An instruction of the loop that has most of these addresses.
fn busiest_code(addresses: &[u64]) -> Option<u64> {
    let mut loops = BTreeMap::<_, Vec<_>>::new();
    for &address in addresses {
        loops.entry(address / LOOP_BYTES).or_default().push(address);
    }
    let mut busiest = loops.into_values().max_by_key(Vec::len)?;
    busiest.sort_unstable();
    Some(busiest[busiest.len() / 2])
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

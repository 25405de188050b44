//! Sees both ends of every dispatch, while a source needs to know more than their number.
//!
//! At each end it compares one word, to learn whether the kernel has written a record. Only for a
//! queue of stalls does it need the time too, and it takes that from the host where it can.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::habits::Habits;
use super::meter::Meter;
use super::recent::Recent;
use super::slot::Outcome;
use super::spans::Span;
use super::stalls::BARRIER;
use super::stretches::Stretches;
use crate::sys::cpu::ticks;

/// Stands in for a ring's head where there is no ring, or more than one.
static ZERO: AtomicU64 = AtomicU64::new(0);

/// What is done at both ends of each dispatch, besides counting it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracing {
    /// Nothing.
    Off,
    /// Tying the kernel's records to it.
    Spans,
    /// That, and timing it.
    Times,
}

/// Where the times of dispatches come from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u16)]
enum Timing {
    #[default]
    Off,
    /// The host's clock gives each begin. A dispatch lasts until the next, or the round's end.
    Hosts,
    /// The tracer reads the clock at each begin and end.
    Own,
}

/// For the meter's owner only, except for the atomics. It is laid out as in `ffi/vpp/traced.h`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Tracer {
    /// The marks are up to date while the word at `head` is `seen`. The meter's config keeps it mapped.
    head: Cell<Option<NonNull<AtomicU64>>>,
    seen: Cell<u64>,
    pub span: AtomicU32,
    timing: Cell<Timing>,
    has_rings: Cell<u16>,
    hosts_clock: Cell<Option<NonNull<u64>>>,
    pub recent: Recent,
    /// The state that the hook would be in, were the open dispatch not traced.
    pub untraced_state: Cell<isize>,
    stretches: Stretches,
    pub habits: Habits,
    /// During a profile, where the host's latest call to end a dispatch returns to.
    pub dispatcher: AtomicU64,
}

impl Tracer {
    /// Takes up the config that the meter has just been given. No dispatch is open.
    pub fn load(&self, meter: &Meter) {
        let last_span = Span(self.span.swap(Span::GAP.0, Release));
        self.head.set(Some(NonNull::from(&ZERO)));
        self.mark(meter, last_span);
        self.stretches.load(None);
        let queue = meter.with_config(|config| {
            self.stretches.load(config.needs.stalls.as_deref());
            if let [only] = &config.needs.spans[..] {
                self.head.set(Some(NonNull::from(only.ring.head_word())));
            }
            self.has_rings.set(config.needs.spans.len().min(1) as u16);
            config.needs.stalls.as_ref().map(|log| log.id)
        });
        let queue = queue.flatten();
        if self.recent.change_queue(queue) {
            self.timing.set(queue.map_or(Timing::Off, |_| Timing::Own));
        }
    }

    #[inline(always)]
    fn has_new_records(&self) -> bool {
        // SAFETY: the owner has loaded a config, which set it.
        let head = unsafe { self.head.get().unwrap_unchecked().as_ref() };
        head.load(Relaxed) != self.seen.get()
    }

    /// Ends one dispatch and begins another, if there is nothing to tell and `may_go_on` agrees.
    /// Otherwise it notes nothing, and returns false.
    #[inline(always)]
    pub fn try_switch(
        &self,
        tracing: Tracing,
        outcome: Outcome,
        node: u32,
        may_go_on: impl Fn() -> bool,
    ) -> bool {
        if self.has_new_records() || self.is_timing() != (tracing == Tracing::Times) {
            return false;
        }
        if tracing == Tracing::Times && self.stretches.is_under_way() {
            if !self.stretches.try_skip(node, may_go_on) {
                return false;
            }
        } else if tracing == Tracing::Times {
            let now = ticks();
            if self.recent.is_late(now) || !may_go_on() {
                return false;
            }
            self.recent.set_outcome(outcome);
            self.stretches.begin(&self.recent, node, now);
        } else if !may_go_on() {
            return false;
        }
        self.span.store(node, Release);
        true
    }

    /// Only the begin, under the same rules.
    #[inline(always)]
    pub fn try_begin(&self, node: u32, may_go_on: impl Fn() -> bool) -> bool {
        let now = self.now();
        if self.has_new_records() || now.is_some_and(|now| self.recent.is_late(now)) || !may_go_on()
        {
            return false;
        }
        if let Some(now) = now {
            self.recent.begin(node, now);
        }
        self.span.store(node, Release);
        true
    }

    /// Only the end, of a call with packets.
    #[inline(always)]
    pub fn try_end(&self, outcome: Outcome) -> bool {
        if self.has_new_records() {
            return false;
        }
        if self.timing.get() == Timing::Own {
            let now = ticks();
            if self.recent.is_late(now) {
                return false;
            }
            self.stretches.end_in_time();
            self.recent.end(now);
        }
        self.recent.set_outcome(outcome);
        self.span.store(Span::GAP.0, Release);
        true
    }

    /// Ends the span in progress, and begins `next`.
    #[inline(always)]
    pub fn enter(&self, meter: &Meter, next: Span, was_empty_poll: bool) {
        if self.has_new_records() {
            self.mark(meter, Span(self.span.load(Relaxed)).idle_if(was_empty_poll));
        }
        self.span.store(next.0, Release);
    }

    #[cold]
    #[inline(never)]
    extern "C" fn mark(&self, meter: &Meter, span: Span) {
        let seen = meter.with_config(|config| {
            let dispatcher = self.dispatcher.load(Relaxed);
            let heads = config
                .needs
                .spans
                .iter()
                .map(|log| log.end_span(span, dispatcher));
            // With several rings it differs from `ZERO`, so that each end comes here.
            heads.reduce(|_, _| 1)
        });
        self.seen.set(seen.flatten().unwrap_or(0));
    }

    /// Notes when a dispatch begins, if that is needed.
    #[inline(always)]
    pub fn time_begin(&self, meter: &Meter, node: u32) {
        if let Some(now) = self.now() {
            if self.recent.is_late(now) {
                self.examine(meter, now, true);
            }
            self.recent.begin(node, now);
        }
    }

    #[inline(always)]
    pub fn time_end(&self, meter: &Meter, outcome: Outcome) {
        self.recent.set_outcome(outcome);
        if self.timing.get() == Timing::Own {
            self.stretches.end(&self.recent);
            self.note_end(meter, ticks());
        }
    }

    #[inline(always)]
    fn now(&self) -> Option<u64> {
        if self.timing.get() == Timing::Off {
            None
        } else if self.timing.get() == Timing::Hosts {
            // SAFETY: the timing is the host's only after `begin_round` was given a clock.
            Some(unsafe { self.hosts_clock.get().unwrap_unchecked().read() })
        } else {
            Some(ticks())
        }
    }

    #[inline(always)]
    fn note_end(&self, meter: &Meter, now: u64) {
        self.recent.end(now);
        if self.recent.is_late(now) {
            self.examine(meter, now, false);
        }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn examine(&self, meter: &Meter, now: u64, is_begin: bool) {
        meter.with_config(|config| {
            if let Some(log) = &config.needs.stalls {
                self.recent.examine(log, now, is_begin);
            }
        });
    }

    pub fn tracing(&self) -> Tracing {
        match (self.is_timing(), self.has_rings.get()) {
            (true, _) => Tracing::Times,
            (false, 0) => Tracing::Off,
            (false, _) => Tracing::Spans,
        }
    }

    #[inline(always)]
    pub fn is_timing(&self) -> bool {
        self.timing.get() != Timing::Off
    }

    /// For a tracer that is timing.
    ///
    /// # Safety
    /// `clock` stays readable until the next round, or else while the worker is attached.
    #[inline(always)]
    pub unsafe fn begin_round(&self, meter: &Meter, last_end: u64, clock: Option<NonNull<u64>>) {
        self.hosts_clock.set(clock);
        self.timing
            .set(clock.map_or(Timing::Own, |_| Timing::Hosts));
        if !self.recent.has_ended() {
            self.note_end(meter, last_end);
        }
    }

    /// At a begin that does upkeep first. The host has read its clock already, so that clock would
    /// put the upkeep in the node.
    pub fn leave_hosts_clock(&self, meter: &Meter) {
        if self.timing.get() != Timing::Hosts {
            return;
        }
        if let Some(now) = self.now()
            && !self.recent.has_ended()
        {
            self.note_end(meter, now);
        }
        self.timing.set(Timing::Own);
    }

    pub fn excuse(&self, node: Option<u32>) {
        self.habits.waits.fetch_or(node.is_some(), Relaxed);
        self.recent.excuse(node);
    }

    /// The gap in progress is for want of work.
    pub fn idle(&self, meter: &Meter) {
        if self.is_timing() && !self.recent.has_ended() {
            self.note_end(meter, ticks());
        }
        self.recent.idle();
        self.habits.waits.store(true, Relaxed);
    }

    /// The wait counts as a dispatch, so that it is apart from any sleep before it.
    pub fn enter_barrier(&self, meter: &Meter) {
        self.habits.is_at_barrier.store(true, Relaxed);
        if self.is_timing() {
            let now = ticks();
            if self.recent.is_late(now) {
                self.examine(meter, now, true);
            }
            self.recent.begin(BARRIER, now);
            self.recent.set_outcome(Outcome::new(0, true));
        }
    }

    pub fn leave_barrier(&self, meter: &Meter) {
        self.habits.is_at_barrier.store(false, Relaxed);
        let latest = self.recent.ring.at(self.recent.latest.get());
        if self.is_timing() && latest.node == BARRIER && !self.recent.has_ended() {
            self.note_end(meter, ticks());
        }
    }
}

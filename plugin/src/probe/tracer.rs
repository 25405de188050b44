//! Sees both ends of every dispatch, while a source needs to know more than their number.
//!
//! At each end it compares one word, to learn whether the kernel has written a record. Only for a
//! queue of stalls does it need the time too, and it takes that from the host where it can.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::meter::Meter;
use super::slot::Outcome;
use super::spans::Span;
use super::stalls::Recent;
use crate::sys::cpu::ticks;

/// Stands in for a ring's head where there is no ring, or more than one.
static ZERO: AtomicU64 = AtomicU64::new(0);

/// Where the times of dispatches come from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
enum Timing {
    #[default]
    Off,
    /// The tracer reads the clock at each begin and end.
    Own,
    /// The host's clock gives each begin, and none has come in this round.
    HostsFirst,
    /// The same after one has. That dispatch lasts until the next begin, or the end of the round.
    Hosts,
}

/// For the meter's owner only, except for `span`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Tracer {
    /// The marks are up to date while the word at `head` is `seen`. The meter's config keeps it mapped.
    head: Cell<Option<NonNull<AtomicU64>>>,
    seen: Cell<u64>,
    pub span: AtomicU32,
    timing: Cell<Timing>,
    hosts_clock: Cell<Option<NonNull<u64>>>,
    recent: Recent,
}

impl Tracer {
    /// Takes up the config that the meter has just been given. No dispatch is open.
    pub fn load(&self, meter: &Meter) {
        let last_span = Span(self.span.swap(Span::GAP.0, Release));
        self.head.set(Some(NonNull::from(&ZERO)));
        self.mark(meter, last_span);
        let queue = meter.with_config(|config| {
            if let [only] = &config.needs.spans[..] {
                self.head.set(Some(NonNull::from(only.ring.head_word())));
            }
            config.needs.stalls.as_ref().map(|log| log.id)
        });
        let queue = queue.flatten();
        if self.recent.change_queue(queue, ticks()) {
            self.timing.set(queue.map_or(Timing::Off, |_| Timing::Own));
        }
    }

    /// Ends the span in progress, and begins `next`.
    #[inline(always)]
    pub fn enter(&self, meter: &Meter, next: Span, was_empty_poll: bool) {
        // SAFETY: the owner has loaded a config, which set it.
        let head = unsafe { self.head.get().unwrap_unchecked().as_ref() };
        if head.load(Relaxed) != self.seen.get() {
            self.mark(meter, Span(self.span.load(Relaxed)).idle_if(was_empty_poll));
        }
        self.span.store(next.0, Release);
    }

    #[cold]
    #[inline(never)]
    extern "C" fn mark(&self, meter: &Meter, span: Span) {
        let seen = meter.with_config(|config| {
            let heads = config.needs.spans.iter().map(|log| log.end_span(span));
            // With several rings it differs from `ZERO`, so that each end comes here.
            heads.reduce(|_, _| 1)
        });
        self.seen.set(seen.flatten().unwrap_or(0));
    }

    /// Notes when a dispatch begins, if that is needed.
    #[inline(always)]
    pub fn time_begin(&self, meter: &Meter, node: u32) {
        let timing = self.timing.get();
        if timing == Timing::Off {
            return;
        }
        let now = if timing == Timing::Hosts {
            let now = self.hosts_time();
            self.finish(meter, now);
            now
        } else if timing == Timing::HostsFirst {
            self.timing.set(Timing::Hosts);
            self.hosts_time()
        } else {
            ticks()
        };
        self.recent.begin(node, now);
    }

    #[inline(always)]
    pub fn time_end(&self, meter: &Meter, outcome: Outcome) {
        let timing = self.timing.get();
        if timing == Timing::Off {
            return;
        }
        self.recent.set_outcome(outcome);
        if timing == Timing::Own {
            self.finish(meter, ticks());
        }
    }

    /// An end and a begin with no gap between them, which need only one look at the clock.
    #[inline(always)]
    pub fn time_switch(&self, meter: &Meter, outcome: Outcome, node: u32) {
        if self.timing.get() != Timing::Off {
            let now = ticks();
            self.recent.set_outcome(outcome);
            self.finish(meter, now);
            self.recent.begin(node, now);
        }
    }

    /// Returns whether dispatches are timed.
    ///
    /// # Safety
    /// `clock` stays readable until the next round, or else while the worker is attached.
    #[inline(always)]
    pub unsafe fn begin_round(
        &self,
        meter: &Meter,
        last_end: u64,
        clock: Option<NonNull<u64>>,
    ) -> bool {
        match self.timing.get() {
            Timing::Off => return false,
            Timing::Hosts => self.finish(meter, last_end),
            Timing::Own | Timing::HostsFirst => {}
        }
        self.hosts_clock.set(clock);
        self.timing.set(match clock {
            Some(_) => Timing::HostsFirst,
            None => Timing::Own,
        });
        true
    }

    /// The gap in progress is for want of work.
    pub fn idle(&self, meter: &Meter) {
        if self.timing.get() == Timing::Hosts {
            self.finish(meter, ticks());
            self.timing.set(Timing::HostsFirst);
        }
        self.recent.idle();
    }

    #[inline(always)]
    fn hosts_time(&self) -> u64 {
        // SAFETY: the timing is the host's only after `begin_round` was given a clock.
        unsafe { self.hosts_clock.get().unwrap_unchecked().read() }
    }

    #[inline(always)]
    fn finish(&self, meter: &Meter, ended: u64) {
        if self.recent.finish(ended) {
            self.examine(meter);
        }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn examine(&self, meter: &Meter) {
        meter.with_config(|config| {
            if let Some(log) = &config.needs.stalls {
                self.recent.examine(log);
            }
        });
    }
}

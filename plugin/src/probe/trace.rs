//! Sees the begin and the end of every dispatch, while a profile or a watch needs that.
//!
//! A host's inline path only calls the library when a slot's countdown runs out. So the hook is
//! given *proxy* slots, whose countdowns always have. These routines then do the inline path's work
//! on the real slot, and pass its samples on to the measuring routine.

use std::sync::atomic::Ordering::Relaxed;

use super::branch;
use super::hook::{Argument, Hook, NodeFunction, Routines, Traced};
use super::mailbox::{READY, TRACING};
use super::samples::Span;
use super::slot::Slot;
use super::stalls::{BUSY, Timed};
use crate::sys::cpu::ticks;

/// For a config with these kinds of trace, if it has any.
pub(super) fn routines(kinds: [bool; 2]) -> Option<Routines> {
    match kinds {
        [false, false] => None,
        [true, false] => Some(Tracer::<true, false>::ROUTINES),
        [false, true] => Some(Tracer::<false, true>::ROUTINES),
        [true, true] => Some(Tracer::<true, true>::ROUTINES),
    }
}

struct Tracer<const PROFILES: bool, const WATCHES: bool>;

#[inline(always)]
fn enter_span(hook: &Hook, next: Span, was_empty_poll: bool) {
    if hook.meter.is_own() {
        (hook.meter).with_config(|config| {
            for log in &config.traces.samples {
                log.enter(next, was_empty_poll);
            }
        });
    }
}

#[cold]
#[inline(never)]
extern "C" fn examine(hook: &Hook) {
    if hook.meter.is_own() {
        (hook.meter).with_config(|it| {
            it.traces
                .stalls
                .iter()
                .for_each(|it| hook.recent.examine(it))
        });
    }
}

impl<const PROFILES: bool, const WATCHES: bool> Tracer<PROFILES, WATCHES> {
    const ROUTINES: Routines = (Self::begin, Self::end, Self::call);

    /// Returns the time, if it is needed.
    #[inline(always)]
    fn enter(hook: &Hook, node: u32) -> u64 {
        if PROFILES {
            enter_span(hook, Span::call(node), false);
        }
        if WATCHES { ticks() } else { 0 }
    }

    #[inline(always)]
    fn leave(hook: &Hook, began: u64, node: u32, packets: u32) {
        let dispatch = Timed {
            began,
            ended: if WATCHES { ticks() } else { 0 },
            node,
            packets,
        };
        if PROFILES {
            enter_span(hook, Span::BETWEEN, dispatch.is_empty_poll());
        }
        if WATCHES && hook.recent.add(dispatch) {
            examine(hook);
        }
    }

    unsafe extern "C" fn begin(hook: &Hook, slot: &Slot) {
        let mut traced = Traced::default();
        // Calibration comes with a real slot, and so measures this very code.
        let (real, is_due) = slot.proxied().map_or((slot, true), |(real, node)| {
            (traced.began, traced.node) = (Self::enter(hook, node), node);
            traced.has_node = true;
            (real, branch::runs_out(&real.countdown))
        });
        traced.open = real.address() as isize;
        hook.traced.set(traced);
        if is_due {
            // SAFETY: passed on from the caller.
            return unsafe { Self::begin_sample(hook, real) };
        }
        hook.signals.open.store(TRACING, Relaxed);
    }

    #[inline(never)]
    unsafe extern "C" fn begin_sample(hook: &Hook, real: &Slot) {
        if let Some((begin, ..)) = hook.measuring.get() {
            // It may take a sample of nothing first, which comes through here too.
            let traced = hook.traced.get();
            // SAFETY: it is the installed routine.
            unsafe { begin(hook, real) };
            let open = hook.signals.open.load(Relaxed);
            hook.traced.set(Traced { open, ..traced });
        }
        hook.signals.open.store(TRACING, Relaxed);
    }

    unsafe extern "C" fn end(hook: &Hook, open: isize, packets: u32) {
        let traced = hook.traced.get();
        if open != TRACING || traced.open <= READY || hook.meter.is_busy.get() {
            // SAFETY: passed on from the caller.
            return unsafe { Self::end_otherwise(hook, open, packets) };
        }
        // SAFETY: `begin` left a slot there.
        unsafe { Slot::at(traced.open as usize) }.count(packets);
        hook.signals.open.store(READY, Relaxed);
        if traced.has_node {
            Self::leave(hook, traced.began, traced.node, packets);
        }
    }

    /// For a sample, an end with no begin, or a dispatch that is busy whatever its packets.
    #[inline(never)]
    unsafe extern "C" fn end_otherwise(hook: &Hook, open: isize, packets: u32) {
        let traced = match open {
            TRACING => hook.traced.get(),
            _ => Traced {
                open,
                ..Traced::default()
            },
        };
        match hook.measuring.get() {
            // SAFETY: it is the installed routine, and this is what its begin left.
            Some((_, end, _)) if traced.open <= READY => unsafe { end(hook, traced.open, packets) },
            None => {}
            Some(_) => {
                // SAFETY: `begin` left a slot there.
                unsafe { Slot::at(traced.open as usize) }.count_busy(packets);
                hook.signals.open.store(READY, Relaxed);
            }
        }
        if traced.has_node {
            let busy = if hook.meter.is_busy.get() { BUSY } else { 0 };
            Self::leave(hook, traced.began, traced.node | busy, packets);
        }
    }

    unsafe extern "C-unwind" fn call(
        a: Argument,
        b: Argument,
        c: Argument,
        hook: &Hook,
        slot: &Slot,
        function: NodeFunction,
    ) -> usize {
        // SAFETY: the host vouches for its node.
        unsafe {
            let Some((real, node)) = slot.proxied() else {
                return call_sample(a, b, c, hook, slot, function);
            };
            let began = Self::enter(hook, node);
            let packets = if branch::runs_out(&real.countdown) {
                call_sample(a, b, c, hook, real, function)
            } else {
                let packets = function(a, b, c);
                real.count(packets as u32);
                packets
            };
            Self::leave(hook, began, node, packets as u32);
            packets
        }
    }
}

#[inline(never)]
unsafe extern "C-unwind" fn call_sample(
    a: Argument,
    b: Argument,
    c: Argument,
    hook: &Hook,
    real: &Slot,
    function: NodeFunction,
) -> usize {
    // SAFETY: it is the installed routine, and the host vouches for its node.
    unsafe {
        match hook.measuring.get() {
            Some((.., call)) => call(a, b, c, hook, real, function),
            None => function(a, b, c),
        }
    }
}

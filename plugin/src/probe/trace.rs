//! Sees the begin and the end of every dispatch, while a profile or a watch needs that.
//!
//! A host's inline path only calls the library when a slot's countdown runs out. So the hook is
//! given *proxy* slots, whose countdowns always have. These routines then do the inline path's work
//! on the real slot, and pass its samples on to the measuring routine.
//!
//! A profile's span lies inside that routine's two readings, so that their time is no node's.
//! Calibration takes the same path, so the readings in turn leave out the span's bookkeeping.

use std::sync::atomic::Ordering::Relaxed;

use super::branch;
use super::hook::{Argument, Hook, NodeFunction, Routines};
use super::mailbox::{READY, TRACING, TRACING_A_SAMPLE};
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

#[inline(always)]
fn leave_span(hook: &Hook, was_empty_poll: bool) {
    enter_span(hook, Span::between(was_empty_poll), was_empty_poll);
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

    /// The time, if it is needed.
    #[inline(always)]
    fn now() -> u64 {
        if WATCHES { ticks() } else { 0 }
    }

    #[inline(always)]
    fn enter(hook: &Hook, span: Span) {
        if PROFILES {
            enter_span(hook, span, false);
        }
    }

    #[inline(always)]
    fn leave(hook: &Hook, began: u64, node: u32, packets: u32) {
        let dispatch = Timed {
            began,
            ended: Self::now(),
            node,
            packets,
        };
        if PROFILES {
            leave_span(hook, dispatch.is_empty_poll());
        }
        if WATCHES && hook.recent.add(dispatch) {
            examine(hook);
        }
    }

    unsafe extern "C" fn begin(hook: &Hook, slot: &Slot) {
        // Calibration comes with a real slot, and so measures the same code as a sample runs.
        let Some((real, node)) = slot.proxied() else {
            // SAFETY: passed on from the caller.
            return unsafe { Self::begin_sample(hook, slot, 0, false) };
        };
        hook.traced.node.set(node);
        hook.traced.began.set(Self::now());
        if branch::runs_out(&real.countdown) {
            // SAFETY: likewise.
            return unsafe { Self::begin_sample(hook, real, node, true) };
        }
        hook.traced.open.set(real.address() as isize);
        hook.signals.open.store(TRACING, Relaxed);
        Self::enter(hook, Span::call(node));
    }

    unsafe extern "C" fn end(hook: &Hook, open: isize, packets: u32) {
        let traced = &hook.traced;
        if open != TRACING || packets == 0 && hook.meter.is_busy.get() {
            // SAFETY: passed on from the caller.
            return unsafe { Self::end_otherwise(hook, open, packets) };
        }
        // SAFETY: `begin` left a slot there, and nothing else writes that word.
        unsafe { Slot::at(traced.open.get() as usize) }.count(packets);
        hook.signals.open.store(READY, Relaxed);
        Self::leave(hook, traced.began.get(), traced.node.get(), packets);
    }

    /// For a sample, an end with no begin, or a dispatch that is busy though it has no packets.
    #[inline(never)]
    unsafe extern "C" fn end_otherwise(hook: &Hook, open: isize, packets: u32) {
        let (traced, is_busy) = (&hook.traced, hook.meter.is_busy.get());
        let (open, has_node) = match open {
            TRACING => (traced.open.get(), true),
            TRACING_A_SAMPLE => traced.sample.get(),
            _ => (open, false),
        };
        if PROFILES {
            leave_span(hook, packets == 0 && !is_busy);
        }
        match hook.measuring.get() {
            // SAFETY: it is the installed routine, and this is what its begin left.
            Some((_, end, _)) if open <= READY => unsafe { end(hook, open, packets) },
            None => {}
            Some(_) => {
                // SAFETY: `begin` left a slot there.
                let slot = unsafe { Slot::at(open as usize) };
                match is_busy {
                    true => slot.count_busy(packets),
                    false => slot.count(packets),
                }
                hook.signals.open.store(READY, Relaxed);
            }
        }
        if has_node {
            let node = traced.node.get() | if is_busy { BUSY } else { 0 };
            Self::leave(hook, traced.began.get(), node, packets);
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
                return Self::call_sample(a, b, c, hook, slot, function, Span::between(false));
            };
            let began = Self::now();
            let packets = if branch::runs_out(&real.countdown) {
                Self::call_sample(a, b, c, hook, real, function, Span::call(node))
            } else {
                Self::enter(hook, Span::call(node));
                let packets = function(a, b, c);
                real.count(packets as u32);
                packets
            };
            Self::leave(hook, began, node, packets as u32);
            packets
        }
    }

    #[inline(never)]
    unsafe extern "C" fn begin_sample(hook: &Hook, real: &Slot, node: u32, has_node: bool) {
        let span = [Span::between(false), Span::call(node)][usize::from(has_node)];
        if let Some((begin, ..)) = hook.measuring.get() {
            // SAFETY: it is the installed routine.
            unsafe { begin(hook, real) };
            (hook.traced.sample).set((hook.signals.open.load(Relaxed), has_node));
            hook.signals.open.store(TRACING_A_SAMPLE, Relaxed);
            Self::enter(hook, span);
        }
    }

    #[inline(never)]
    unsafe fn call_sample(
        a: Argument,
        b: Argument,
        c: Argument,
        hook: &Hook,
        real: &Slot,
        function: NodeFunction,
        span: Span,
    ) -> usize {
        let spanned = Spanned {
            a,
            hook,
            function,
            span,
        };
        let (a, function) = match PROFILES {
            true => (
                (&raw const spanned) as Argument,
                call_in_span as NodeFunction,
            ),
            false => (a, function),
        };
        // SAFETY: it is the installed routine, the host vouches for its node, and `spanned`
        // outlives the call.
        unsafe {
            match hook.measuring.get() {
                Some((.., call)) => call(a, b, c, hook, real, function),
                None => function(a, b, c),
            }
        }
    }
}

/// A node's function with its first argument, and the span that it is to run in.
struct Spanned<'a> {
    a: Argument,
    hook: &'a Hook,
    function: NodeFunction,
    span: Span,
}

unsafe extern "C-unwind" fn call_in_span(spanned: Argument, b: Argument, c: Argument) -> usize {
    // SAFETY: `call_sample` passes one, and the host vouches for its node.
    unsafe {
        let it = &*spanned.cast::<Spanned>();
        enter_span(it.hook, it.span, false);
        let packets = (it.function)(it.a, b, c);
        leave_span(it.hook, packets as u32 == 0);
        packets
    }
}

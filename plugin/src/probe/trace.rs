//! Sees the begin and the end of every dispatch, while a profile needs that.
//!
//! A host's inline path only calls the library when a slot's countdown runs out. So the hook is
//! given *proxy* slots, whose countdowns always have. These routines then do the inline path's work
//! on the real slot, and pass its samples on to the measuring routine.

use std::sync::atomic::Ordering::Relaxed;

use super::branch;
use super::hook::{Argument, Hook, NodeFunction, Routines};
use super::mailbox::{READY, TRACING};
use super::samples::Span;
use super::slot::Slot;

pub(super) const ROUTINES: Routines = (begin, end, call);

#[inline(always)]
fn enter(hook: &Hook, next: Span, was_empty_poll: bool) {
    if hook.meter.is_own() {
        (hook.meter).with_config(|config| {
            for log in &config.sample_logs {
                log.enter(next, was_empty_poll);
            }
        });
    }
}

/// Begins a proxy's span. Returns the real slot, and whether its countdown has run out.
#[inline(always)]
fn enter_node<'a>(hook: &Hook, slot: &'a Slot) -> (&'a Slot, bool) {
    match slot.proxied() {
        Some((real, node)) => {
            enter(hook, Span::call(node), false);
            (real, branch::runs_out(&real.countdown))
        }
        // Calibration comes with a real slot, and so measures this very code.
        None => (slot, true),
    }
}

unsafe extern "C" fn begin(hook: &Hook, slot: &Slot) {
    let (real, is_due) = enter_node(hook, slot);
    let open = match hook.measuring.get() {
        Some((begin, ..)) if is_due => {
            // SAFETY: it is the installed routine.
            unsafe { begin(hook, real) };
            hook.signals.open.load(Relaxed)
        }
        _ => real.address() as isize,
    };
    hook.traced.set((open, !std::ptr::eq(real, slot)));
    hook.signals.open.store(TRACING, Relaxed);
}

unsafe extern "C" fn end(hook: &Hook, open: isize, packets: u32) {
    let (open, has_span) = match open {
        TRACING => hook.traced.get(),
        _ => (open, false),
    };
    match hook.measuring.get() {
        // SAFETY: it is the installed routine, and this is what its begin left.
        Some((_, end, _)) if open <= READY => unsafe { end(hook, open, packets) },
        None => {}
        Some(_) => {
            // SAFETY: `begin` left a slot there.
            let slot = unsafe { Slot::at(open as usize) };
            match hook.meter.is_busy.get() {
                true => slot.count_busy(packets),
                false => slot.count(packets),
            }
            hook.signals.open.store(READY, Relaxed);
        }
    }
    if has_span {
        enter(
            hook,
            Span::BETWEEN,
            hook.meter.is_empty_poll(packets.into()),
        );
    }
}

unsafe extern "C-unwind" fn call(
    a: Argument,
    b: Argument,
    c: Argument,
    hook: &Hook,
    slot: &Slot,
    node: NodeFunction,
) -> usize {
    let (real, is_due) = enter_node(hook, slot);
    // SAFETY: it is the installed routine, and the host vouches for its node.
    let packets = unsafe {
        match hook.measuring.get() {
            Some((.., call)) if is_due => call(a, b, c, hook, real, node),
            _ => {
                let packets = node(a, b, c);
                real.count(packets as u32);
                packets
            }
        }
    };
    if !std::ptr::eq(real, slot) {
        enter(hook, Span::BETWEEN, packets as u32 == 0);
    }
    packets
}

//! Measures a dispatch of nothing, to find what the hook itself counts and costs.

use std::hint::black_box;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::hook::{Argument, Hook, NodeFunction};
use super::mailbox::State;
use super::slot::{MAX_VALUES, Slot, WEIGHTS};
use super::spans::Span;
use crate::clock::ticks;
use crate::snapshot::Part;

/// How a host dispatches. The hook's own counts differ between the two.
#[derive(Clone, Copy, Default)]
pub(super) enum Form {
    #[default]
    BeginAndEnd,
    Call,
}

/// Takes a sample of nothing in the scratch slot, with the routine that is installed. Returns its
/// whole time, and its counts unless it was dropped. For the owner, between two dispatches.
pub(super) fn measure_nothing(hook: &Hook, form: Form) -> Option<(u64, [u64; MAX_VALUES])> {
    let meter = &hook.meter;
    meter.with_config(|config| {
        let (table, kind) = (&config.table, meter.kind.get());
        let (scratch, slot) = (table.capacity, table.slot(table.capacity));
        (slot.sums).store(table.words(scratch).as_ptr().expose_provenance(), Relaxed);
        slot.key.store(meter.key(), Relaxed);
        slot.weight.store(1, Relaxed);
        slot.allowance.store(1, Relaxed);
        // An empty poll is always added to the same sums.
        let before = table.read(scratch, kind, Part::Empty);
        let before = before.map_or([0; _], |(_, values)| values);
        let (deadline, samples) = (meter.deadline.replace(u64::MAX), meter.samples.get());
        let started = ticks();
        empty_dispatch(hook, slot, form, config.needs.is_traced());
        let time = ticks().wrapping_sub(started);
        meter.deadline.set(deadline);
        meter.samples.set(samples);
        meter.failure.set(None);
        let (_, after) = table.read(scratch, kind, Part::Empty)?;
        let mut counts = [0; MAX_VALUES];
        for (count, value) in counts.iter_mut().zip(WEIGHTS..MAX_VALUES) {
            *count = after[value].wrapping_sub(before[value]);
        }
        (after[0] != before[0]).then_some((time, counts))
    })?
}

/// Between t0 and t1 this runs just what a host's dispatch of an empty node would.
#[inline(never)]
fn empty_dispatch(hook: &Hook, slot: &Slot, form: Form, is_traced: bool) {
    extern "C-unwind" fn empty_node(_: Argument, _: Argument, _: Argument) -> usize {
        0
    }
    let end = black_box(Hook::end_unless_null as extern "C" fn(Option<&Hook>, u32));
    let (node, null) = (black_box(empty_node as NodeFunction), null_mut());
    // SAFETY: these are the installed routine's, and this is the owner.
    unsafe {
        match (form, is_traced) {
            (Form::BeginAndEnd, false) => {
                hook.begin.get()(hook, slot);
                end(Some(hook), 0);
            }
            (Form::BeginAndEnd, true) => {
                hook.begin_traced_sample(slot, Span::GAP);
                end(Some(hook), 0);
            }
            (Form::Call, false) => _ = hook.call.get()(null, null, null, hook, slot, node),
            (Form::Call, true) => {
                Hook::call_traced_sample(null, null, null, hook, slot, node, Span::GAP);
            }
        }
    }
    // Keeps the last call from becoming a jump after an epilogue, which would be counted.
    black_box(());
}

/// The time of the inline path for a dispatch that is not measured, on this machine.
pub(super) fn unmeasured_ticks() -> f64 {
    const DISPATCHES: u32 = 256;
    static TICKS: OnceLock<f64> = OnceLock::new();
    *TICKS.get_or_init(|| {
        let (hook, slot) = (Hook::default(), Slot::default());
        // With that countdown it calls nothing.
        slot.countdown.store(i64::MAX, Relaxed);
        hook.slots.store(slot.address(), Relaxed);
        hook.signals.limit.store(1, Relaxed);
        hook.signals.set(State::Ready);
        let tries = (0..8).map(|_| {
            let started = ticks();
            for _ in 0..DISPATCHES {
                black_box(&hook).begin(black_box(0));
                black_box(&hook).end(black_box(1));
            }
            ticks().wrapping_sub(started)
        });
        tries.min().unwrap_or(0) as f64 / f64::from(DISPATCHES)
    })
}

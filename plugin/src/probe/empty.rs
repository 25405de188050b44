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
        let (given, is_busy) = (hook.given.load(Relaxed), hook.is_busy.load(Relaxed));
        hook.given.store(0, Relaxed);
        hook.is_busy.store(false, Relaxed);
        let started = ticks();
        empty_dispatch(hook, slot, form, config.needs.is_traced());
        let time = ticks().wrapping_sub(started);
        hook.given.store(given, Relaxed);
        hook.is_busy.store(is_busy, Relaxed);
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

/// What the hook adds to a dispatch that is not measured, in ticks, on this machine.
pub(super) fn unmeasured_ticks(form: Form) -> f64 {
    static TICKS: [OnceLock<f64>; 2] = [const { OnceLock::new() }; 2];
    *TICKS[form as usize].get_or_init(|| time_unmeasured(form))
}

/// With several nodes in turn, as in a host, a dispatch does not wait for the last one's sums.
const NODES: u32 = 8;

/// Stands for an adapter, which is called in a node's place and must find the hook and the node's id.
struct Wrapper<'a> {
    hook: &'a Hook,
    ids: [u32; NODES as usize],
    node: NodeFunction,
}

/// # Safety
/// The node takes any arguments, and each id is below the hook's limit.
impl Wrapper<'_> {
    unsafe fn begin_and_end(&self, index: u32) -> usize {
        self.hook.begin(self.ids[index as usize]);
        // SAFETY: passed on from the caller.
        let packets = unsafe { (self.node)(null_mut(), null_mut(), null_mut()) };
        self.hook.end(packets as u32);
        packets
    }

    unsafe fn call(&self, index: u32) -> usize {
        // SAFETY: passed on from the caller.
        unsafe {
            let slot = self.hook.slot(self.ids[index as usize]);
            self.hook.call_in(slot, self.node, [null_mut(); 3])
        }
    }
}

fn time_unmeasured(form: Form) -> f64 {
    const DISPATCHES: u32 = 512;
    let (hook, slots) = (Hook::default(), <[Slot; NODES as usize]>::default());
    // With these countdowns it calls nothing.
    slots
        .iter()
        .for_each(|slot| slot.countdown.store(i64::MAX, Relaxed));
    hook.slots.store(slots[0].address(), Relaxed);
    hook.signals.limit.store(NODES, Relaxed);
    hook.signals.set(State::Ready);
    let time = |dispatch: &dyn Fn(u32)| {
        let tries = (0..16).map(|_| {
            let started = ticks();
            (0..DISPATCHES).for_each(|number| black_box(dispatch)(number % NODES));
            ticks().wrapping_sub(started)
        });
        tries.min().unwrap_or(0) as f64 / f64::from(DISPATCHES)
    };
    extern "C-unwind" fn busy_node(_: Argument, _: Argument, _: Argument) -> usize {
        1
    }
    let (node, null) = (black_box(busy_node as NodeFunction), null_mut());
    let wrapper = Wrapper {
        hook: &hook,
        ids: std::array::from_fn(|index| index as u32),
        node,
    };
    let wrapped = black_box(match form {
        Form::BeginAndEnd => Wrapper::begin_and_end,
        Form::Call => Wrapper::call,
    } as unsafe fn(_, u32) -> usize);
    // SAFETY: that node does nothing, and each id is below the limit.
    let (bare, hooked) = unsafe {
        (
            time(&|_| _ = node(null, null, null)),
            time(&|index| _ = wrapped(&wrapper, index)),
        )
    };
    (hooked - bare).max(0.0)
}

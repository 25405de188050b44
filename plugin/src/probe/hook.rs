//! The part of a worker that `perfmon.h` knows, and the path of a dispatch that is not measured.
//!
//! This file, `parts` and the header's inline path are the only places that count a dispatch.

use std::cell::Cell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, compiler_fence};

use super::branch::{self, Next};
use super::mailbox::{Signals, State};
use super::meter::{Counts, Meter};
use super::slot::{Outcome, Slot};
use super::spans::Span;
use super::suspended::SuspendedSample;
use super::tracer::{Tracer, Tracing};
use crate::counters::DropReason;

/// One of a node's arguments, which the hook only passes on.
pub(super) type Argument = *mut c_void;
/// A node that the hook calls itself. It returns its packets.
pub(super) type NodeFunction = unsafe extern "C-unwind" fn(Argument, Argument, Argument) -> usize;

/// Begins a dispatch whose countdown has run out.
pub(super) type Begin = unsafe extern "C" fn(&Hook, &Slot);
/// Ends a dispatch that is being measured or traced, or that never began.
pub(super) type End = unsafe extern "C" fn(&Hook, state: isize, packets: u32);
/// Does both, and calls the node between them.
pub(super) type Call =
    unsafe extern "C-unwind" fn(Argument, Argument, Argument, &Hook, &Slot, NodeFunction) -> usize;

/// A part's counts and its time.
pub(super) type PartReading = Result<(Counts, u64), DropReason>;

/// The measuring routine's steps one by one, for a sample that comes in several parts.
pub(super) struct PartRoutine {
    pub start: unsafe fn(&Meter) -> Option<()>,
    pub stop: unsafe fn(&Meter, &Slot) -> PartReading,
    pub record: unsafe fn(&Hook, &Slot, packets: u64, counts: &[u64], time: u64),
}

/// A function that the owner may replace while a thread that wrongly shares its handle calls it.
#[repr(transparent)]
pub(super) struct Entry<F>(AtomicPtr<()>, PhantomData<F>);

impl<F> Default for Entry<F> {
    fn default() -> Self {
        Self(AtomicPtr::default(), PhantomData)
    }
}

impl<F: Copy> Entry<F> {
    pub fn set(&self, function: F) {
        const { assert!(size_of::<F>() == size_of::<*mut ()>()) };
        // SAFETY: `F` is a pointer to a function.
        (self.0).store(unsafe { std::mem::transmute_copy(&function) }, Relaxed);
    }

    /// # Safety
    /// It has been set, as it has in any hook that is not idle.
    #[inline(always)]
    pub unsafe fn get(&self) -> F {
        // SAFETY: `set` stored an `F`.
        unsafe { std::mem::transmute_copy(&self.0.load(Relaxed)) }
    }
}

/// A worker as the C ABI sees it. The fields up to `call` are laid out as in `perfmon.h`, and the
/// next five as in `ffi/vpp/traced.h`.
///
/// All zeros is an idle hook, which is what the child of a fork finds. Its memory is never unmapped
/// nor given to another worker, so a stale pointer to it is harmless.
///
/// Rust keeps it on one thread. C may not, so a field that is not atomic is touched only once the
/// caller is known to be the owner.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Hook {
    pub(super) signals: Signals,
    pub(super) slots: AtomicUsize,
    pub(super) stride: AtomicUsize,
    /// Takes a begin that the inline path cannot. Returns the slot to go on with, or 0 if there is
    /// no more to do.
    pub(super) find_slot: Entry<extern "C" fn(&Hook, node: u32) -> usize>,
    pub(super) begin: Entry<Begin>,
    pub(super) end: Entry<End>,
    pub(super) call: Entry<Call>,
    /// The packets that the next call is given, or 0 if its packets are those that it returns.
    pub(super) given: AtomicU32,
    /// The dispatch that is ending is no empty poll, whatever its packets.
    pub(super) is_busy: AtomicBool,
    /// Since the host last told of its rounds, it has polled a node that never says what it did.
    pub(super) has_silent_poll: AtomicBool,
    /// Ends a traced call that VPP's wrapper has begun. Returns its packets.
    pub(super) end_call: Entry<extern "C" fn(&Hook, Option<&Slot>, usize) -> usize>,
    pub(super) tracer: Tracer,
    /// Does the upkeep that a sample needs first. Returns whether to take the sample.
    pub(super) prepare: Entry<fn(&Hook, &Slot) -> bool>,
    pub(super) note_stray_end: Entry<fn(&Hook)>,
    /// What those work on. It is null while a thread does so, and after a detach.
    pub(super) rest: AtomicPtr<()>,
    /// The measuring routine's end. It is `end` too, unless dispatches are traced.
    pub(super) sample_end: Entry<End>,
    pub(super) meter: Meter,
    /// The measuring routine's, if it is armed.
    pub(super) part_routine: Cell<Option<&'static PartRoutine>>,
    pub(super) parts: SuspendedSample,
}

// The VPP plugin relies on these.
const _: () = assert!(size_of::<Slot>() == 256 && size_of::<Hook>() <= 4096);

impl Hook {
    /// The start of a dispatch.
    #[inline(always)]
    pub fn begin(&self, node: u32) {
        let slot = match branch::at_begin(&self.signals, node) {
            Next::Nothing => return,
            // SAFETY: the node is below the limit.
            Next::Inline => unsafe { self.slot(node) },
            Next::Call if self.may_begin_traced(node) => return self.begin_traced(node),
            // SAFETY: the hook is not idle, and that function returns a slot or 0.
            Next::Call => unsafe {
                match self.find_slot.get()(self, node) {
                    0 => return,
                    address => Slot::at(address),
                }
            },
        };
        self.begin_in(slot);
    }

    #[inline(always)]
    fn begin_in(&self, slot: &Slot) {
        if branch::runs_out(&slot.countdown) {
            // SAFETY: a hook that has a slot is not idle.
            return unsafe { self.begin.get()(self, slot) };
        }
        self.signals.set(State::Counting(slot.address()));
    }

    /// The end of a dispatch.
    #[inline(always)]
    pub fn end(&self, packets: u32) {
        compiler_fence(SeqCst);
        // SAFETY: that is the hook's state, and `end` is set unless the hook is idle.
        unsafe {
            let state = self.signals.state.load(Relaxed);
            self.end_from(state, packets, false, &self.end);
        }
    }

    /// The way to a sample's end must not depend on the packets, since calibration has none.
    ///
    /// # Safety
    /// A begin has left this state, or the hook is in it.
    #[inline(always)]
    unsafe fn end_from(&self, state: isize, packets: u32, is_busy: bool, end: &Entry<End>) {
        match branch::at_end(state) {
            Next::Nothing => {}
            Next::Inline => {
                // SAFETY: the state is `Counting`.
                unsafe { Slot::at(state as usize) }.count(Outcome::new(packets, is_busy));
                self.signals.set(State::Ready);
            }
            // SAFETY: the hook is not idle.
            Next::Call => unsafe { end.get()(self, state, packets) },
        }
    }

    /// None unless this thread owns it, and something runs.
    pub fn tracing(&self) -> Option<Tracing> {
        (self.meter.is_own() && !self.is_idle()).then(|| self.tracer.tracing())
    }

    /// [`Self::end`] for a dispatch that may have done work though it had no packets.
    #[inline(always)]
    pub fn end_with(&self, outcome: Outcome) {
        let (packets, is_busy) = (outcome.packets(), !outcome.is_empty_poll());
        self.is_busy.store(is_busy, Relaxed);
        let state = self.signals.state.load(Relaxed);
        // SAFETY: as in `end`.
        unsafe { self.end_from(state, packets, is_busy, &self.end) };
        self.is_busy.store(false, Relaxed);
    }

    /// A whole dispatch in a slot. If it is not measured, the hook's state stays as it is meanwhile.
    ///
    /// # Safety
    /// The hook is not idle, and the call is sound.
    #[inline(always)]
    pub(super) unsafe fn call_in(
        &self,
        slot: &Slot,
        function: NodeFunction,
        [a, b, c]: [Argument; 3],
    ) -> usize {
        // SAFETY: passed on from the caller.
        unsafe {
            if branch::runs_out(&slot.countdown) {
                return self.call.get()(a, b, c, self, slot, function);
            }
            self.count_call(slot, function(a, b, c))
        }
    }

    #[inline(always)]
    pub(super) fn is_empty_poll(&self, packets: u64) -> bool {
        packets == 0 && {
            std::hint::cold_path();
            !self.is_busy.load(Relaxed)
        }
    }

    #[inline(always)]
    pub(super) fn outcome(&self, packets: u32) -> Outcome {
        Outcome::new(packets, !self.is_empty_poll(packets.into()))
    }

    /// The packets of a call that has returned this.
    #[inline(always)]
    pub(super) fn packets_of(&self, returned: usize) -> u32 {
        let given = self.given.load(Relaxed);
        std::hint::select_unpredictable(given != 0, given, returned as u32)
    }

    #[inline(always)]
    pub(super) fn count_call(&self, slot: &Slot, returned: usize) -> usize {
        slot.count(self.outcome(self.packets_of(returned)));
        returned
    }

    /// # Safety
    /// The node is below one of the two limits, which are at most the table's capacity.
    #[inline(always)]
    pub(super) unsafe fn slot(&self, node: u32) -> &'static Slot {
        // SAFETY: passed on from the caller.
        unsafe { Slot::at(self.slots.load(Relaxed) + node as usize * size_of::<Slot>()) }
    }

    /// Forgets the open dispatch and any suspended sample.
    pub fn cancel(&self) {
        if self.meter.is_own() {
            self.parts.slot.set(0);
        }
        if self.is_in_dispatch() {
            self.signals.set(State::Ready);
        }
    }

    /// Tells a watch that the gap in progress is for want of work.
    pub fn excuse_gap(&self) {
        if self.meter.is_own() {
            self.tracer.idle(&self.meter);
        }
    }

    /// Tells it that the worker begins to wait at a barrier.
    pub fn enter_barrier(&self) {
        if self.meter.is_own() {
            self.tracer.enter_barrier(&self.meter);
        }
    }

    /// And that it goes on.
    pub fn leave_barrier(&self) {
        if self.meter.is_own() {
            self.tracer.leave_barrier(&self.meter);
        }
    }

    /// Whether nothing runs, as far as the worker has learnt.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.signals.is(State::Idle)
    }

    pub(super) fn is_in_dispatch(&self) -> bool {
        let between = [State::Idle, State::Ready, State::Woken];
        !between
            .map(State::word)
            .contains(&self.signals.state.load(Relaxed))
    }

    /// [`Self::end`] as the library exports it. Calibration measures this very code.
    #[inline(always)]
    pub extern "C" fn end_unless_null(hook: Option<&Self>, packets: u32) {
        if let Some(hook) = hook {
            hook.end(packets);
        }
    }
}

/// The same paths with the tracer around them. Only the owner's dispatches are traced.
///
/// A span lies inside a sample's two readings, so that their time is no node's. Calibration takes
/// the same path, so the readings in turn leave out the span's bookkeeping.
impl Hook {
    #[inline(always)]
    pub(super) fn is_traced(&self, node: u32) -> bool {
        node < self.signals.traced_limit.load(Relaxed) && self.meter.is_own()
    }

    #[inline(always)]
    pub(super) fn may_begin_traced(&self, node: u32) -> bool {
        self.is_traced(node) && self.signals.is(State::Ready)
    }

    /// For the owner, and a node that has a slot.
    #[inline(never)]
    pub(super) extern "C" fn begin_traced(&self, node: u32) {
        // SAFETY: each caller has checked the node.
        let slot = unsafe { self.slot(node) };
        if !(self.tracer).try_begin(node, || !branch::runs_out(&slot.countdown)) {
            return self.begin_traced_slowly(slot, node);
        }
        self.tracer.untraced_state.set(slot.address() as isize);
        self.signals.set(State::Traced);
    }

    #[cold]
    #[inline(never)]
    extern "C" fn begin_traced_slowly(&self, slot: &Slot, node: u32) {
        self.tracer.time_begin(&self.meter, node);
        if branch::runs_out(&slot.countdown) {
            return self.begin_traced_sample(slot, Span(node));
        }
        self.open_span(slot.address() as isize, Span(node));
    }

    #[inline(never)]
    pub(super) extern "C" fn begin_traced_sample(&self, slot: &Slot, span: Span) {
        // SAFETY: a hook that has a slot is not idle.
        unsafe { self.begin.get()(self, slot) };
        self.open_span(self.signals.state.load(Relaxed), span);
    }

    #[inline(always)]
    pub(super) fn open_span(&self, untraced_state: isize, span: Span) {
        self.tracer.untraced_state.set(untraced_state);
        self.signals.set(State::Traced);
        self.tracer.enter(&self.meter, span, false);
    }

    /// Stands in `end` while dispatches are traced.
    pub(super) unsafe extern "C" fn end_traced(&self, state: isize, packets: u32) {
        if state != State::Traced.word() || !self.meter.is_own() {
            // SAFETY: passed on from the caller.
            return unsafe { self.sample_end.get()(self, state, packets) };
        }
        let untraced = self.tracer.untraced_state.get();
        let is_usual = untraced > State::Ready.word() && packets != 0;
        if !is_usual || !self.tracer.try_end(Outcome::of(packets)) {
            return self.end_traced_slowly(packets);
        }
        // SAFETY: the untraced state is `Counting`.
        unsafe { Slot::at(untraced as usize) }.count(Outcome::of(packets));
        self.signals.set(State::Ready);
    }

    #[cold]
    #[inline(never)]
    extern "C" fn end_traced_slowly(&self, packets: u32) {
        let (meter, outcome) = (&self.meter, self.outcome(packets));
        let (untraced, is_busy) = (self.tracer.untraced_state.get(), !outcome.is_empty_poll());
        // A sample that only calibrates has no node.
        let has_node = self.tracer.span.load(Relaxed) != Span::GAP.0;
        self.leave_span(outcome);
        // SAFETY: `open_span` kept what a begin had left.
        unsafe { self.end_from(untraced, packets, is_busy, &self.sample_end) };
        if has_node {
            self.tracer.time_end(meter, outcome);
        }
    }

    #[inline(always)]
    pub(super) fn leave_span(&self, outcome: Outcome) {
        let is_empty_poll = outcome.is_empty_poll();
        (self.tracer).enter(&self.meter, Span::GAP.idle_if(is_empty_poll), is_empty_poll);
    }

    /// # Safety
    /// This is the owner, the node has a slot, and the call is sound.
    #[inline(never)]
    pub(super) unsafe extern "C-unwind" fn call_traced(
        a: Argument,
        b: Argument,
        c: Argument,
        hook: &Self,
        node: u32,
        function: NodeFunction,
    ) -> usize {
        hook.tracer.time_begin(&hook.meter, node);
        // SAFETY: passed on from the caller.
        unsafe {
            let slot = hook.slot(node);
            if branch::runs_out(&slot.countdown) {
                return Self::call_traced_sample(a, b, c, hook, slot, function, Span(node));
            }
            hook.tracer.enter(&hook.meter, Span(node), false);
            hook.end_traced_call(Some(slot), function(a, b, c))
        }
    }

    /// For the owner. With no slot, the call had packets and has been counted.
    pub(super) extern "C" fn end_traced_call(&self, slot: Option<&Slot>, returned: usize) -> usize {
        // In the child of a fork that the node made, the hook has been wiped.
        if self.is_idle() {
            return returned;
        }
        let is_busy = slot.is_none() || self.is_busy.load(Relaxed);
        let outcome = Outcome::new(self.packets_of(returned), is_busy);
        self.leave_span(outcome);
        if let Some(slot) = slot {
            slot.count(outcome);
            self.tracer.time_end(&self.meter, outcome);
        }
        returned
    }

    /// # Safety
    /// This is the owner, and the call is sound.
    #[inline(never)]
    pub(super) unsafe fn call_traced_sample(
        a: Argument,
        b: Argument,
        c: Argument,
        hook: &Self,
        slot: &Slot,
        function: NodeFunction,
        span: Span,
    ) -> usize {
        hook.begin_traced_sample(slot, span);
        // SAFETY: passed on from the caller.
        let packets = unsafe { function(a, b, c) };
        hook.end(hook.packets_of(packets));
        packets
    }
}

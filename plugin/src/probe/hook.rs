//! The part of a worker that `perfmon.h` knows, and the inline path that the header repeats.

use std::cell::Cell;
use std::ffi::c_void;
use std::hint::black_box;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, compiler_fence};
use std::sync::{LazyLock, OnceLock};

use super::branch::{self, Next};
use super::mailbox::{IDLE, READY, Signals, WOKEN};
use super::meter::Meter;
use super::slot::Slot;
use super::stalls::Recent;
use crate::clock::ticks;

/// One of a node's arguments, which the hook only passes on.
pub(super) type Argument = *mut c_void;
/// A node that the hook calls itself. It returns its packets.
pub(super) type NodeFunction = unsafe extern "C-unwind" fn(Argument, Argument, Argument) -> usize;

/// Begins a dispatch whose countdown has run out.
pub(super) type Begin = unsafe extern "C" fn(&Hook, &Slot);
/// Ends a dispatch that is being measured, or that never began.
pub(super) type End = unsafe extern "C" fn(&Hook, open: isize, packets: u32);
/// Does both, and calls the node between them.
pub(super) type Call =
    unsafe extern "C-unwind" fn(Argument, Argument, Argument, &Hook, &Slot, NodeFunction) -> usize;

pub(super) type Routines = (Begin, End, Call);

/// Does the upkeep that a sample needs first. Returns whether to take the sample.
type Prepare = fn(&Hook, &Slot) -> bool;

/// Routines as three words, each of which may be 0.
#[derive(Default)]
pub(super) struct Measuring(Cell<Option<Begin>>, Cell<Option<End>>, Cell<Option<Call>>);

impl Measuring {
    #[inline(always)]
    pub fn get(&self) -> Option<Routines> {
        Some((self.0.get()?, self.1.get()?, self.2.get()?))
    }

    pub fn set(&self, (begin, end, call): Routines) {
        self.0.set(Some(begin));
        self.1.set(Some(end));
        self.2.set(Some(call));
    }
}

/// The open dispatch, while `open` says that it is traced.
#[derive(Default)]
pub(super) struct Traced {
    /// Its slot, if it is not measured.
    pub open: Cell<isize>,
    /// Otherwise what `open` would say, and whether it has a node or only calibrates.
    pub sample: Cell<(isize, bool)>,
    pub began: Cell<u64>,
    pub node: Cell<u32>,
}

/// A worker as the C ABI sees it. The fields up to `call` are laid out as in `perfmon.h`.
///
/// All zeros is an idle hook, which is what the child of a fork finds. Its memory is never unmapped
/// nor given to another worker, so a stale pointer to it is harmless.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Hook {
    pub(super) signals: Signals,
    pub(super) slots: Cell<usize>,
    pub(super) stride: Cell<usize>,
    /// Takes a dispatch that the inline path cannot: a config is waiting, or something is amiss.
    /// Returns the slot to go on with, or 0.
    pub(super) find_slot: Cell<Option<extern "C" fn(&Hook, node: u32) -> usize>>,
    pub(super) begin: Cell<Option<Begin>>,
    pub(super) end: Cell<Option<End>>,
    pub(super) call: Cell<Option<Call>>,
    pub(super) meter: Meter,
    /// The measuring routine. It is the three above, unless those trace every dispatch.
    pub(super) measuring: Measuring,
    pub(super) traced: Traced,
    /// The ways from the measuring routine to the rest of the worker.
    pub(super) prepare: Cell<Option<Prepare>>,
    pub(super) note_stray_end: Cell<Option<fn(&Hook)>>,
    /// What those two work on. It is null while a thread does so, and after a detach.
    pub(super) state: AtomicPtr<()>,
    pub(super) recent: Recent,
}

// SAFETY: commands only use `signals`. A thread that wrongly dispatches on another's hook leaves
// the meter alone, and every value that it can find in the other fields is safe to use.
unsafe impl Sync for Hook {}

/// A node's slot, for an adapter that counts unmeasured dispatches with no begin and no end.
#[derive(Clone, Copy)]
pub struct Counts(&'static Slot);

impl Counts {
    /// Stands for a slot that is not there. It is always due, and so is never written.
    pub fn none() -> Self {
        static NONE: LazyLock<Slot> = LazyLock::new(Slot::default);
        Self(&NONE)
    }

    /// Whether the next dispatch must go through [`Hook::begin`].
    #[inline(always)]
    pub fn is_due(self) -> bool {
        self.0.countdown.load(Relaxed) <= 0
    }

    /// Counts a dispatch that was not due and did work, even if it had no packets.
    #[inline(always)]
    pub fn add_call(self, packets: u32) {
        self.count_down();
        self.0.count_busy(packets);
    }

    /// Counts one that did none.
    #[inline]
    pub fn add_empty_poll(self) {
        self.count_down();
        self.0.count(0);
    }

    #[inline(always)]
    fn count_down(self) {
        let countdown = &self.0.countdown;
        countdown.store(countdown.load(Relaxed) - 1, Relaxed);
    }
}

impl Hook {
    /// The start of a dispatch.
    ///
    /// # Safety
    /// No other thread may use this hook meanwhile.
    #[inline(always)]
    pub unsafe fn begin(&self, node: u32) {
        let address = match branch::at_begin(&self.signals, node) {
            Next::Nothing => return,
            Next::Inline => self.slots.get() + node as usize * self.stride.get(),
            // SAFETY: a hook that is not idle has all its functions.
            Next::Call => match unsafe { self.find_slot.get().unwrap_unchecked()(self, node) } {
                0 => return,
                address => address,
            },
        };
        // SAFETY: the limit is at most the table's capacity.
        let slot = unsafe { Slot::at(address) };
        if branch::runs_out(&slot.countdown) {
            // SAFETY: a hook that has a table has all its functions.
            return unsafe { self.begin.get().unwrap_unchecked()(self, slot) };
        }
        self.signals.open.store(address as isize, Relaxed);
    }

    /// The end of a dispatch.
    ///
    /// # Safety
    /// No other thread may use this hook meanwhile.
    #[inline(always)]
    pub unsafe fn end(&self, packets: u32) {
        compiler_fence(SeqCst);
        let open = self.signals.open.load(Relaxed);
        match branch::at_end(open) {
            Next::Nothing => {}
            Next::Inline => {
                // SAFETY: `begin` left a slot here.
                unsafe { Slot::at(open as usize) }.count(packets);
                self.signals.open.store(READY, Relaxed);
            }
            // SAFETY: a hook that is not idle has all its functions, and `open` is its own.
            Next::Call => unsafe { self.end.get().unwrap_unchecked()(self, open, packets) },
        }
    }

    /// The node's counts, if a run has them and no command waits.
    #[inline]
    pub fn counts(&self, node: u32) -> Counts {
        if node >= self.signals.limit.load(Relaxed) {
            return Counts::none();
        }
        // SAFETY: the limit is at most the table's capacity.
        Counts(unsafe { Slot::at(self.slots.get() + node as usize * self.stride.get()) })
    }

    /// Changes when a `begin` has taken up another table, and so other [`Counts`].
    #[inline]
    pub fn table(&self) -> usize {
        self.slots.get()
    }

    /// Whether the next dispatch must go through [`Self::begin`].
    #[inline(always)]
    pub fn needs_begin(&self) -> bool {
        self.signals.limit.load(Relaxed) == 0
    }

    /// The end of a dispatch that did work, and so is no empty poll even if it has no packets.
    ///
    /// # Safety
    /// Only the thread that attached may call it.
    #[inline(always)]
    pub unsafe fn end_busy(&self, packets: u32) {
        compiler_fence(SeqCst);
        let open = self.signals.open.load(Relaxed);
        match branch::at_end(open) {
            Next::Nothing => {}
            Next::Inline => {
                // SAFETY: `begin` left a slot here.
                unsafe { Slot::at(open as usize) }.count_busy(packets);
                self.signals.open.store(READY, Relaxed);
            }
            Next::Call => {
                self.meter.is_busy.set(true);
                // SAFETY: as in `end`.
                unsafe { self.end.get().unwrap_unchecked()(self, open, packets) };
                self.meter.is_busy.set(false);
            }
        }
    }

    /// Forgets the open dispatch, if there is one. For the thread that attached.
    pub fn cancel(&self) {
        if self.is_in_dispatch() {
            self.signals.open.store(READY, Relaxed);
        }
    }

    /// Tells a watch that the gap in progress is for want of work.
    pub fn excuse_gap(&self) {
        if self.meter.is_own() {
            self.recent.idle();
        }
    }

    /// Whether no bundle runs, as far as the worker has learnt.
    pub fn is_idle(&self) -> bool {
        self.signals.open.load(Relaxed) == IDLE
    }

    pub(super) fn is_in_dispatch(&self) -> bool {
        !matches!(self.signals.open.load(Relaxed), IDLE | READY | WOKEN)
    }

    /// [`Self::end`] as the library exports it. Calibration measures this very code.
    ///
    /// # Safety
    /// As for [`Self::end`].
    #[inline(always)]
    pub unsafe extern "C" fn end_unless_null(hook: Option<&Self>, packets: u32) {
        if let Some(hook) = hook {
            // SAFETY: passed on from the caller.
            unsafe { hook.end(packets) }
        }
    }
}

/// The time of the inline path for a dispatch that is not measured, on this machine.
pub(super) fn unmeasured_ticks() -> f64 {
    const DISPATCHES: u32 = 256;
    static TICKS: OnceLock<f64> = OnceLock::new();
    *TICKS.get_or_init(|| {
        let (hook, slot) = (Hook::default(), Slot::default());
        slot.countdown.store(i64::MAX, Relaxed);
        hook.slots.set(slot.address());
        hook.signals.limit.store(1, Relaxed);
        hook.signals.open.store(READY, Relaxed);
        let tries = (0..8).map(|_| {
            let started = ticks();
            for _ in 0..DISPATCHES {
                // SAFETY: the hook is this thread's, and with that countdown it calls nothing.
                unsafe {
                    black_box(&hook).begin(black_box(0));
                    black_box(&hook).end(black_box(1));
                }
            }
            ticks().wrapping_sub(started)
        });
        tries.min().unwrap_or(0) as f64 / f64::from(DISPATCHES)
    })
}

//! A hook's life: attaching, taking up configs, and what the inline path calls when it cannot go on.

use std::io;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence, fence};

use super::config::{HeldConfig, WorkerConfig};
use super::empty::Form;
use super::hook::{Argument, Hook, NodeFunction};
use super::mailbox::{IDLE, Mailbox, WOKEN};
use super::slot::{NEW, Slot, UNDECIDED};
use super::table::Log;
use super::upkeep::Upkeep;
use super::{branch, measure, sums};
use crate::sys::memory::Unique;

/// A hook's memory, which keeps its contents while any clone of this lives.
#[derive(Clone)]
pub(super) struct SharedHook(Unique);

impl SharedHook {
    pub fn new() -> io::Result<Self> {
        Unique::zeroed(size_of::<Hook>()).map(Self)
    }

    fn get(&self) -> &'static Hook {
        // SAFETY: the memory is aligned and never unmapped, and all zeros is a valid hook.
        unsafe { &*std::ptr::with_exposed_provenance(self.0.address()) }
    }
}

impl std::ops::Deref for SharedHook {
    type Target = Hook;

    #[inline(always)]
    fn deref(&self) -> &Hook {
        self.get()
    }
}

/// The rest of a worker. One thread at a time has it.
///
/// A thread that did not attach may take up a config too, so that its calls and packets count. It
/// never measures, and the meter keeps the owner's config alive until the owner itself moves on.
struct State {
    mailbox: Arc<Mailbox<Option<WorkerConfig>>>,
    config: HeldConfig,
    upkeep: Upkeep,
}

impl State {
    /// Runs `work`, unless another thread has the state or the worker is gone. A panic ends the
    /// measurement, not the dataplane.
    #[inline(always)]
    fn with<T>(hook: &Hook, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let pointer = hook.state.swap(null_mut(), Acquire);
        // SAFETY: it is null or the attachment's box, which the swap has made this thread's.
        let state = unsafe { pointer.cast::<Self>().as_mut() }?;
        let result = catch_unwind(AssertUnwindSafe(|| work(state)));
        if result.is_err() {
            state.note(|log| &log.faults);
            state.config = None;
            state.as_owner(hook);
            // The next dispatch finds no config, or a new one.
            hook.signals.limit.store(0, Relaxed);
            hook.signals.open.store(WOKEN, Relaxed);
        }
        hook.state.store(pointer, Release);
        result.ok()?
    }

    fn note(&self, counter: fn(&Log) -> &AtomicU64) {
        if let Some(config) = WorkerConfig::of(&self.config) {
            sums::add(counter(&config.table.log), 1);
        }
    }

    /// Takes any waiting config, and leaves the hook ready or idle.
    fn collect(&mut self, hook: &Hook) {
        self.mailbox.collect(&hook.signals, |new| {
            self.config = new.or(self.config.take());
            let config = WorkerConfig::of(&self.config)?;
            hook.slots
                .set(config.table.entry(0, hook.meter.is_own()).address());
            fence(Release);
            Some(config.node_limit())
        });
    }

    /// Brings the meter up to date, if this thread owns it.
    #[inline(always)]
    fn as_owner(&mut self, hook: &Hook) -> Option<(&WorkerConfig, &mut Upkeep)> {
        hook.meter.is_own().then_some(())?;
        if !hook.meter.holds(&self.config) {
            measure::load(hook, self.config.clone());
            measure::arm(hook);
            self.upkeep.restart(WorkerConfig::of(&self.config)?);
        }
        Some((WorkerConfig::of(&self.config)?, &mut self.upkeep))
    }
}

fn find_slot(hook: &Hook, node: u32, form: Form) -> Option<usize> {
    State::with(hook, |state| {
        if hook.is_in_dispatch() {
            state.note(|log| &log.unfinished);
        }
        state.collect(hook);
        if let Some((config, upkeep)) = state.as_owner(hook) {
            upkeep.form = form;
            upkeep.between_dispatches(hook, config);
        }
        let config = WorkerConfig::of(&state.config)?;
        if node < config.node_limit() {
            return Some(config.table.entry(node, hook.meter.is_own()).address());
        }
        // An unknown node is counted in the scratch slot, and never measured.
        state.note(|log| &log.unknown_nodes);
        let scratch = config.table.slot(config.table.capacity);
        scratch.countdown.store(1, Relaxed);
        Some(scratch.address())
    })
}

extern "C" fn find_slot_for_begin(hook: &Hook, node: u32) -> usize {
    find_slot(hook, node, Form::BeginAndEnd).unwrap_or(0)
}

fn prepare(hook: &Hook, slot: &Slot) -> bool {
    let is_sample = State::with(hook, |state| {
        let config = WorkerConfig::of(&state.config)?;
        let node = config.table.node_of(slot)?;
        slot.unmeasured().checkpoint();
        // Another thread would read its own CPU's counters, or fault.
        if !hook.meter.is_own() && (config.has_counters || config.sampling.is_some()) {
            state.note(|log| &log.wrong_thread);
        }
        if !hook.meter.is_own() {
            let _ = slot.key.compare_exchange(NEW, UNDECIDED, Relaxed, Relaxed);
        }
        let (config, upkeep) = state.as_owner(hook)?;
        Some(upkeep.prepare(hook, config, node))
    });
    is_sample == Some(true)
}

fn note_stray_end(hook: &Hook) {
    State::with(hook, |state| {
        state.note(|log| &log.stray_ends);
        Some(())
    });
}

impl Hook {
    /// Takes up a waiting config now, if no dispatch is open.
    ///
    /// # Safety
    /// No other thread may use this hook meanwhile.
    pub unsafe fn sync(&self) {
        State::with(self, |state| {
            (!self.is_in_dispatch()).then(|| state.collect(self))?;
            let (config, upkeep) = state.as_owner(self)?;
            upkeep.ask_for_time(self, config);
            Some(())
        });
    }

    /// A whole dispatch: calls `function` with the three arguments, and returns its packets.
    /// If it is not measured, the hook is left as it is meanwhile.
    ///
    /// # Safety
    /// No other thread may use this hook meanwhile, and the call must be sound.
    #[inline(always)]
    pub unsafe fn call(
        &self,
        node: u32,
        function: NodeFunction,
        [a, b, c]: [Argument; 3],
    ) -> usize {
        let address = match self.signals.open.load(Relaxed) {
            IDLE => None,
            _ if node < self.signals.limit.load(Relaxed) => {
                Some(self.slots.get() + node as usize * self.stride.get())
            }
            _ => find_slot(self, node, Form::Call),
        };
        // SAFETY: the address is a slot's, a hook that has one has all its functions, and the
        // caller vouches for the node.
        unsafe {
            let Some(slot) = address.map(|address| Slot::at(address)) else {
                return function(a, b, c);
            };
            if branch::runs_out(&slot.countdown) {
                return self.call.get().unwrap_unchecked()(a, b, c, self, slot, function);
            }
            let packets = function(a, b, c);
            slot.count(packets as u32);
            packets
        }
    }
}

/// Owns the state behind a hook. It stays on the thread that attached.
pub(crate) struct Attachment(SharedHook, PhantomData<*const ()>);

impl Attachment {
    pub(super) fn new(hook: SharedHook, mailbox: Arc<Mailbox<Option<WorkerConfig>>>) -> Self {
        let state = Box::new(State {
            mailbox,
            config: None,
            upkeep: Upkeep::new(),
        });
        hook.meter.claim();
        measure::load(&hook, None);
        hook.stride.set(size_of::<Slot>());
        hook.find_slot.set(Some(find_slot_for_begin));
        hook.prepare.set(Some(prepare));
        hook.note_stray_end.set(Some(note_stray_end));
        hook.state.store(Box::into_raw(state).cast(), Release);
        Self(hook, PhantomData)
    }

    pub fn hook(&self) -> &'static Hook {
        self.0.get()
    }

    #[inline(always)]
    pub fn begin(&self, node: u32) {
        // SAFETY: an attachment is neither `Send` nor `Sync`.
        unsafe { self.0.begin(node) };
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    pub fn end(&self, packets: u32) {
        // SAFETY: as in `begin`.
        unsafe { self.0.end(packets) }
    }

    pub fn sync(&self) {
        // SAFETY: as in `begin`.
        unsafe { self.0.sync() }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let hook = &*self.0;
        // In the child of a fork the hook is wiped, and what it held is the parent's.
        if !hook.meter.is_own() {
            return;
        }
        let state = loop {
            match hook.state.swap(null_mut(), Acquire) {
                state if state.is_null() => std::thread::yield_now(),
                state => break state,
            }
        };
        hook.signals.limit.store(0, Relaxed);
        hook.signals.open.store(IDLE, Relaxed);
        measure::load(hook, None);
        hook.meter.disown();
        // SAFETY: it is the box from `new`, and no other thread can get it now.
        drop(unsafe { Box::from_raw(state.cast::<State>()) });
    }
}

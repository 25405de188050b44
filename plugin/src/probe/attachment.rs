//! A hook's life: attaching, taking up configs, and what the inline path calls when it cannot go on.

use std::io;
use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::config::{HeldConfig, WorkerConfig};
use super::empty::Form;
use super::habits::Habits;
use super::hook::{Argument, Hook, NodeFunction};
use super::mailbox::{Mailbox, Signals, State};
use super::recent::Recent;
use super::slot::{NEW, Slot, UNDECIDED};
use super::spans::CurrentSpan;
use super::table::Log;
use super::upkeep::Upkeep;
use super::{measure, sums};
use crate::sys::memory::Unique;

/// A hook's memory, which keeps its contents while any clone of this lives.
#[derive(Clone)]
pub(super) struct HookMemory(Unique);

impl HookMemory {
    /// Only the thread that has the hook's attachment may use more than its atomics.
    fn hook(&self) -> &'static Hook {
        // SAFETY: the memory is aligned and never unmapped, and all zeros is a valid hook.
        unsafe { &*std::ptr::with_exposed_provenance(self.0.address()) }
    }

    pub fn signals(&self) -> &Signals {
        &self.hook().signals
    }

    pub fn recent(&self) -> &Recent {
        &self.hook().tracer.recent
    }

    pub fn habits(&self) -> &Habits {
        &self.hook().tracer.habits
    }

    pub fn current_span(&self) -> CurrentSpan {
        // SAFETY: that field is an atomic.
        CurrentSpan(unsafe { self.0.word_at(offset_of!(Hook, tracer.span)) })
    }
}

/// The rest of a worker. One thread at a time has it.
///
/// A thread that did not attach may take up a config too, so that its calls and packets count. It
/// never measures, and the meter keeps the owner's config alive until the owner itself moves on.
struct Rest {
    mailbox: Arc<Mailbox<Option<WorkerConfig>>>,
    config: HeldConfig,
    upkeep: Upkeep,
}

impl Rest {
    /// Runs `work`, unless another thread has the rest or the worker is gone. A panic ends the
    /// measurement, not the dataplane.
    #[inline(always)]
    fn with<T>(hook: &Hook, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let pointer = hook.rest.swap(null_mut(), Acquire);
        // SAFETY: it is null or the attachment's box, which the swap has made this thread's.
        let rest = unsafe { pointer.cast::<Self>().as_mut() }?;
        let result = catch_unwind(AssertUnwindSafe(|| work(rest)));
        if result.is_err() {
            rest.note(|log| &log.faults);
            rest.config = None;
            rest.as_owner(hook);
            // The next dispatch finds no config, or a new one.
            hook.signals.divert();
            hook.signals.set(State::Woken);
        }
        hook.rest.store(pointer, Release);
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
            hook.slots.store(config.table.slot(0).address(), Relaxed);
            fence(Release);
            Some(config.limit())
        });
    }

    /// Brings the meter up to date, if this thread owns it.
    #[inline(always)]
    fn as_owner(&mut self, hook: &Hook) -> Option<(&WorkerConfig, &mut Upkeep)> {
        if !hook.meter.is_own() {
            return None;
        }
        if !hook.meter.holds(&self.config) {
            measure::load(hook, self.config.clone());
            measure::arm(hook);
            self.upkeep.restart(WorkerConfig::of(&self.config)?);
        }
        Some((WorkerConfig::of(&self.config)?, &mut self.upkeep))
    }
}

/// How a dispatch goes on from the slow way.
enum Route {
    Plain(&'static Slot),
    Traced,
}

/// The slow way: for a waiting config, upkeep, an unknown node, or a begin with no end before it.
fn find_route(hook: &Hook, node: u32, form: Form) -> Option<Route> {
    Rest::with(hook, |rest| {
        if hook.is_in_dispatch() {
            rest.note(|log| &log.unfinished);
        }
        rest.collect(hook);
        if let Some((config, upkeep)) = rest.as_owner(hook) {
            hook.tracer.leave_hosts_clock(&hook.meter);
            upkeep.form = form;
            (config.table.log.calls_nodes).store(form as u64, Relaxed);
            upkeep.between_dispatches(hook, config);
        }
        let config = WorkerConfig::of(&rest.config)?;
        let (limit, scratch) = (config.limit(), config.table.capacity);
        if node >= limit.nodes {
            // An unknown node is counted in the scratch slot, and never measured.
            rest.note(|log| &log.unknown_nodes);
            config.table.slot(scratch).countdown.store(1, Relaxed);
        } else if limit.is_traced && hook.meter.is_own() {
            return Some(Route::Traced);
        }
        let slot = config
            .table
            .slot(if node < limit.nodes { node } else { scratch });
        // SAFETY: it is a slot's address.
        Some(Route::Plain(unsafe { Slot::at(slot.address()) }))
    })
}

extern "C" fn find_slot(hook: &Hook, node: u32) -> usize {
    let route = match hook.may_begin_traced(node) {
        true => Some(Route::Traced),
        false => find_route(hook, node, Form::BeginAndEnd),
    };
    match route {
        Some(Route::Plain(slot)) => return slot.address(),
        Some(Route::Traced) => hook.begin_traced(node),
        None => {}
    }
    0
}

fn prepare(hook: &Hook, slot: &Slot) -> bool {
    let is_sample = Rest::with(hook, |rest| {
        let config = WorkerConfig::of(&rest.config)?;
        let node = config.table.node_of(slot)?;
        slot.unmeasured().checkpoint();
        if !hook.meter.is_own() {
            // Another thread would read its own CPU's counters, or fault.
            if config.has_events || config.needs.sampling.is_some() {
                rest.note(|log| &log.wrong_thread);
            }
            let _ = slot.key.compare_exchange(NEW, UNDECIDED, Relaxed, Relaxed);
        }
        let (config, upkeep) = rest.as_owner(hook)?;
        Some(upkeep.prepare(hook, config, node))
    });
    is_sample == Some(true)
}

fn note_stray_end(hook: &Hook) {
    Rest::with(hook, |rest| {
        rest.note(|log| &log.stray_ends);
        Some(())
    });
}

impl Hook {
    /// Takes up a waiting config now, if no dispatch is open.
    pub fn sync(&self) {
        Rest::with(self, |rest| {
            if self.is_in_dispatch() {
                return None;
            }
            rest.collect(self);
            let (config, upkeep) = rest.as_owner(self)?;
            upkeep.ask_for_time(self, config);
            Some(())
        });
    }

    /// A whole dispatch: calls `function` with the three arguments, and returns its packets.
    ///
    /// # Safety
    /// The call must be sound.
    #[inline(always)]
    pub unsafe fn call(
        &self,
        node: u32,
        function: NodeFunction,
        [a, b, c]: [Argument; 3],
    ) -> usize {
        // SAFETY: the caller vouches for the call, and each branch has checked the rest.
        unsafe {
            match self.is_traced(node) {
                true => Self::call_traced(a, b, c, self, node, function),
                false => Self::call_untraced(a, b, c, self, node, function),
            }
        }
    }

    /// Apart from `call`, so that a traced dispatch saves no registers for this one.
    #[inline(never)]
    unsafe extern "C-unwind" fn call_untraced(
        a: Argument,
        b: Argument,
        c: Argument,
        hook: &Self,
        node: u32,
        function: NodeFunction,
    ) -> usize {
        // SAFETY: the caller vouches for the call. Only a hook that is not idle has a route, and
        // only its owner a traced one.
        unsafe {
            let route = match node < hook.signals.limit.load(Relaxed) {
                true => Some(Route::Plain(hook.slot(node))),
                false if hook.is_idle() => None,
                false => find_route(hook, node, Form::Call),
            };
            match route {
                Some(Route::Plain(slot)) => hook.call_in(slot, function, [a, b, c]),
                Some(Route::Traced) => Self::call_traced(a, b, c, hook, node, function),
                None => function(a, b, c),
            }
        }
    }

    /// A round of the host's loop begins, and the last one's dispatches were over at `last_end`.
    /// At each of its begins, `clock` has the time of that begin. Returns whether times are needed.
    ///
    /// # Safety
    /// `clock` stays readable until the next round, or else while the worker is attached.
    #[inline(always)]
    pub unsafe fn begin_round(&self, last_end: u64, clock: Option<NonNull<u64>>) -> bool {
        if self.signals.traced_limit.load(Relaxed) == 0 {
            self.sync();
            self.tracer.habits.has_rounds.store(true, Relaxed);
        }
        let is_timing = self.meter.is_own() && self.tracer.is_timing();
        if is_timing {
            // SAFETY: passed on from the caller.
            unsafe { self.tracer.begin_round(&self.meter, last_end, clock) };
        }
        is_timing
    }
}

/// A whole hook that no thread owns yet. Making one takes system calls, and claiming it none.
pub(crate) struct Unclaimed {
    memory: HookMemory,
    /// The heap's blocks that the hook owns. A leak checker does not look in the hook's mapping.
    _blocks: [usize; 2],
}

impl Unclaimed {
    pub(super) fn new(mailbox: Arc<Mailbox<Option<WorkerConfig>>>) -> io::Result<Self> {
        let memory = HookMemory(Unique::zeroed(size_of::<Hook>())?);
        let rest = Box::into_raw(Box::new(Rest {
            mailbox,
            config: None,
            upkeep: Upkeep::new(),
        }));
        let hook = memory.hook();
        let _blocks = [hook.meter.equip(), rest.addr()];
        measure::load(hook, None);
        hook.stride.store(size_of::<Slot>(), Relaxed);
        hook.find_slot.set(find_slot);
        hook.end_call.set(Hook::end_traced_call);
        hook.prepare.set(prepare);
        hook.note_stray_end.set(note_stray_end);
        hook.rest.store(rest.cast(), Release);
        Ok(Self { memory, _blocks })
    }

    pub(super) fn memory(&self) -> HookMemory {
        self.memory.clone()
    }

    /// Makes it the calling thread's.
    pub fn claim(self) -> Attachment {
        let hook = self.memory.hook();
        hook.meter.claim();
        hook.tracer.habits.is_attached.store(true, Relaxed);
        Attachment { hook, _all: self }
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        let hook = self.memory.hook();
        // In the child of a fork the hook is wiped, and what it held is the parent's.
        if hook.stride.load(Relaxed) == 0 {
            return;
        }
        let rest = loop {
            match hook.rest.swap(null_mut(), Acquire) {
                rest if rest.is_null() => std::thread::yield_now(),
                rest => break rest,
            }
        };
        hook.signals.divert();
        hook.signals.set(State::Idle);
        measure::load(hook, None);
        hook.meter.disown();
        // SAFETY: it is the box from `new`, and no other thread can get it now.
        drop(unsafe { Box::from_raw(rest.cast::<Rest>()) });
    }
}

/// A hook that its thread has claimed. The reference keeps it on that thread.
pub(crate) struct Attachment {
    pub hook: &'static Hook,
    _all: Unclaimed,
}

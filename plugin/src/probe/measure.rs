//! The one routine that measures a dispatch, specialised by its reader and its style.
//!
//! It only reads, checks and records. When anything else is needed it hands the dispatch to the
//! hook's `prepare`, and starts again.

use std::hint::black_box;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::config::{HeldConfig, WorkerConfig};
use super::gaps;
use super::hook::{Argument, Begin, Call, End, Hook, NodeFunction, PartReading, PartRoutine};
use super::mailbox::State;
use super::meter::{Cached, Counts, Meter, Reader, Uncached};
use super::slot::{
    FAST_EVENTS, FIRST_BUCKET, LONGEST_CALL, LONGEST_POLL, MAX_VALUES, SampleKind, Slot, WEIGHTS,
    part_words, place_of,
};
use super::sums::{self, Measured};
use crate::counters::{DropReason, Group};
use crate::snapshot::{Part, batch_class};
use crate::sys::cpu::{self, ticks};

/// Every dispatch, with no fence, weight or deadline. It reads the clock if it has no events.
const PLAIN: u8 = 0;
/// Weighted samples of counters. The pipeline is drained before t0 and t1, so that loads in flight
/// are charged to their own node.
const WEIGHTED: u8 = 1;
/// The same with the clock too, inside the counters' span. The meter says whether to drain.
const CLOCKED: u8 = 2;

type Entries = (Begin, End, Call, Option<&'static PartRoutine>);

struct Routine<R, const STYLE: u8>(PhantomData<R>);

/// Each function's safety rests on [`arm`] having installed this routine for the hook's meter.
impl<R: Reader, const STYLE: u8> Routine<R, STYLE> {
    const READS_CLOCK: bool = STYLE == CLOCKED || !R::HAS_EVENTS;
    const ENTRIES: Entries = (Self::begin, Self::end, Self::call, Some(&Self::PARTS));
    const PARTS: PartRoutine = PartRoutine {
        start: Self::read_start,
        stop: Self::stop_part,
        record: Self::record,
    };

    #[inline(always)]
    fn drain(meter: &Meter) {
        if STYLE == WEIGHTED || (STYLE == CLOCKED && meter.is_fenced.get()) {
            cpu::drain();
        }
    }

    /// Takes t0, unless the dispatch needs to be prepared.
    #[inline(always)]
    unsafe fn start(hook: &Hook, slot: &Slot, state: State) -> Option<()> {
        let meter = &hook.meter;
        let is_ready = match STYLE {
            // These sums are in the slot itself, so any slot will do.
            PLAIN if R::HAS_EVENTS => meter.is_own(),
            PLAIN => meter.has_key(slot),
            _ => meter.has_key(slot) && ticks() < meter.deadline.get(),
        };
        if !is_ready {
            return None;
        }
        hook.signals.set(state);
        if state == State::Measuring {
            meter.slot.set(slot.address());
        }
        // SAFETY: this is the owner, and the meter is armed.
        unsafe { Self::read_start(meter) }
    }

    #[inline(always)]
    unsafe fn read_start(meter: &Meter) -> Option<()> {
        Self::drain(meter);
        // SAFETY: passed on from the caller.
        unsafe { R::start(meter) }?;
        if Self::READS_CLOCK {
            meter.began.set(ticks());
        }
        Some(())
    }

    /// The clock's part of t1.
    #[inline(always)]
    fn read_time(meter: &Meter) -> u64 {
        Self::drain(meter);
        match Self::READS_CLOCK {
            true => ticks().wrapping_sub(meter.began.get()),
            false => 0,
        }
    }

    unsafe fn stop_part(meter: &Meter, slot: &Slot) -> PartReading {
        let time = Self::read_time(meter);
        // SAFETY: as in `start`.
        let counts = match unsafe { R::stop(meter) } {
            Some(counts) if time as i64 >= 0 => counts.as_ref().iter().copied().collect(),
            _ => (meter.with_config(|config| carry(meter, config, slot, time)))
                .unwrap_or(Err(DropReason::Unreadable))?,
        };
        Ok((counts, time))
    }

    /// Takes t1, and records the sample. `start` has succeeded for this slot. It passes on what
    /// the node has `returned`, so that its caller can jump here.
    #[inline(always)]
    unsafe fn stop(hook: &Hook, slot: &Slot, packets: u64, returned: usize) -> usize {
        let meter = &hook.meter;
        let time = Self::read_time(meter);
        // SAFETY: as in `start`, which also checked the slot.
        unsafe {
            match R::stop(meter) {
                // The clock goes back if the thread moves to a CPU whose own is behind.
                Some(counts) if time as i64 >= 0 => {
                    Self::record(hook, slot, packets, counts.as_ref(), time)
                }
                _ => return Self::recover(hook, slot, packets, time, returned),
            }
        }
        returned
    }

    #[inline(always)]
    unsafe fn record(hook: &Hook, slot: &Slot, packets: u64, counts: &[u64], time: u64) {
        let meter = &hook.meter;
        let words = |start: usize, count| {
            let words = std::ptr::with_exposed_provenance::<AtomicU64>(slot.sums.load(Relaxed));
            // SAFETY: the slot had the key, so these are its node's words in the loaded config's
            // table. Each caller stays within that table's layout.
            unsafe { std::slice::from_raw_parts(words.add(start), count) }
        };
        let has_histogram = || Self::READS_CLOCK && meter.histogram.get().buckets != 0;
        let note_longest = |word| {
            let longest = &words(word, 1)[0];
            if time > longest.load(Relaxed) {
                longest.store(time, Relaxed);
            }
        };
        let add_time = |weight| {
            if has_histogram() {
                let bucket = meter.histogram.get().bucket_of(time);
                sums::add(&words(FIRST_BUCKET + bucket, 1)[0], weight);
                note_longest(LONGEST_CALL);
            }
        };
        let add_poll_time = || has_histogram().then(|| note_longest(LONGEST_POLL));
        if STYLE == PLAIN {
            let values = if R::HAS_EVENTS { counts } else { &[time] };
            if hook.is_empty_poll(packets) {
                slot.plain(Part::Empty).record(0, values);
                add_poll_time();
                // Keeps the two branches from being merged, which would lengthen both.
                black_box(());
            } else {
                slot.plain(Part::Replicate(0)).record(packets, values);
                add_time(1);
            }
            return hook.signals.set(State::Ready);
        }

        let (weight, random) = (slot.weight.load(Relaxed), meter.random());
        let replicate = meter.replicate_start(random);
        gaps::draw(slot, random);
        let mut values = [0; MAX_VALUES];
        (values[0], values[1]) = (weight, weight * packets);
        for (value, count) in values[WEIGHTS..].iter_mut().zip(counts) {
            *value = count.wrapping_mul(weight);
        }
        values[WEIGHTS + counts.len()] = time.wrapping_mul(weight);
        let values = &values[..WEIGHTS + counts.len() + usize::from(Self::READS_CLOCK)];
        let size = part_words(counts.len());
        let sums = |part| Measured(words(meter.group_start.get() + place_of(part) * size, size));
        if hook.is_empty_poll(packets) {
            sums(Part::Empty).record(0, values);
            add_poll_time();
        } else {
            Measured(words(replicate, size)).record(packets, values);
            if meter.has_batch_sizes.get() {
                sums(Part::Batch(batch_class(packets as u32))).record(packets, values);
            }
            add_time(weight);
        }
        meter.samples.update(|samples| samples + 1);
        hook.signals.set(State::Ready);
    }

    /// Carries a sample across a change of the pages, as a preemption makes, or else drops it.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn recover(
        hook: &Hook,
        slot: &Slot,
        packets: u64,
        time: u64,
        returned: usize,
    ) -> usize {
        let meter = &hook.meter;
        meter.with_config(|config| {
            match carry(meter, config, slot, time) {
                // SAFETY: passed on from the caller, and there is a count for each event.
                Ok(counts) => unsafe { Self::record(hook, slot, packets, &counts, time) },
                Err(reason) => {
                    slot.count(hook.outcome(packets as u32));
                    drop_sample(meter, config, slot, reason);
                }
            }
        });
        hook.signals.set(State::Ready);
        returned
    }

    unsafe extern "C" fn begin(hook: &Hook, slot: &Slot) {
        // SAFETY: passed on from the caller.
        unsafe {
            if Self::start(hook, slot, State::Measuring).is_none() {
                prepare_and_begin(hook, slot);
            }
        }
    }

    unsafe extern "C" fn end(hook: &Hook, state: isize, packets: u32) {
        if state != State::Measuring.word() || !hook.meter.is_own() {
            return end_without_begin(hook, state, packets);
        }
        // SAFETY: only the owner's `begin` leaves that state, and with it the slot.
        unsafe {
            Self::stop(
                hook,
                Slot::at(hook.meter.slot.get()),
                cpu::opaque(packets.into()),
                0,
            )
        };
    }

    unsafe extern "C-unwind" fn call(
        a: Argument,
        b: Argument,
        c: Argument,
        hook: &Hook,
        slot: &Slot,
        node: NodeFunction,
    ) -> usize {
        // SAFETY: the host vouches for its node. Whatever changes the meter also changes the state,
        // which no command writes while it is not idle.
        unsafe {
            if Self::start(hook, slot, State::Calling).is_none() {
                return prepare_and_call(a, b, c, hook, slot, node);
            }
            let returned = node(a, b, c);
            if !hook.signals.is(State::Calling) {
                return end_interrupted_call(hook, slot, returned);
            }
            Self::stop(
                hook,
                slot,
                cpu::opaque(hook.packets_of(returned).into()),
                returned,
            )
        }
    }
}

/// The counts of a sample whose t1 has failed, if its pages' offsets can give them.
#[inline(always)]
fn carry(
    meter: &Meter,
    config: &WorkerConfig,
    slot: &Slot,
    time: u64,
) -> Result<Counts, DropReason> {
    let mut counts = match meter.failure.take() {
        Some(reason) => Err(reason),
        None if (time as i64) < 0 => Err(DropReason::Moved),
        None => meter.carry(config),
    }?;
    // A sample in the scratch slot is there to find what carrying adds.
    if config.table.node_of(slot).is_some() {
        (config.table.calibration).deduct_carrying(meter.kind.get(), &mut counts)?;
    }
    Ok(counts)
}

/// Gives up a sample, and sets the countdown to the next.
pub(super) fn drop_sample(meter: &Meter, config: &WorkerConfig, slot: &Slot, reason: DropReason) {
    // A stop in mid-dispatch is no fault of the PMU.
    if !config.is_halted() {
        sums::add(&slot.drops[reason as usize], 1);
    }
    slot.unmeasured().checkpoint();
    gaps::draw(slot, meter.random());
    meter.samples.update(|samples| samples + 1);
}

#[cold]
#[inline(never)]
unsafe extern "C" fn prepare_and_begin(hook: &Hook, slot: &Slot) {
    // SAFETY: the hook is not idle. The last call is a jump, so it adds nothing to the counts.
    unsafe {
        if hook.prepare.get()(hook, slot) {
            return hook.begin.get()(hook, slot);
        }
    }
    hook.signals.set(State::Counting(slot.address()));
}

#[cold]
#[inline(never)]
unsafe extern "C-unwind" fn prepare_and_call(
    a: Argument,
    b: Argument,
    c: Argument,
    hook: &Hook,
    slot: &Slot,
    node: NodeFunction,
) -> usize {
    // SAFETY: the hook is not idle, and the host vouches for its node.
    unsafe {
        if hook.prepare.get()(hook, slot) {
            return hook.call.get()(a, b, c, hook, slot, node);
        }
        hook.signals.set(State::Ready);
        hook.count_call(slot, node(a, b, c))
    }
}

#[cold]
#[inline(never)]
extern "C" fn end_without_begin(hook: &Hook, state: isize, _packets: u32) {
    if state != State::Woken.word() && !hook.is_idle() {
        // SAFETY: the hook is not idle.
        unsafe { hook.note_stray_end.get()(hook) };
    }
}

/// The node dispatched another, or detached its worker, or forked.
#[cold]
#[inline(never)]
extern "C" fn end_interrupted_call(hook: &Hook, slot: &Slot, returned: usize) -> usize {
    end_without_begin(hook, State::Ready.word(), 0);
    hook.count_call(slot, returned)
}

fn install(hook: &Hook, (begin, end, call, parts): Entries) {
    let traced_end = hook.meter.with_config(|config| -> Option<End> {
        if !config.needs.spans.is_empty() {
            return Some(super::dispatcher::note_and_end);
        }
        config.needs.is_traced().then_some(Hook::end_traced)
    });
    hook.begin.set(begin);
    hook.call.set(call);
    hook.part_routine.set(parts);
    hook.sample_end.set(end);
    hook.end.set(traced_end.flatten().unwrap_or(end));
}

/// While the meter is not armed, every sample has to be prepared.
const UNARMED: Entries = (prepare_and_begin, end_without_begin, prepare_and_call, None);

/// Gives the meter another config. For its owner, between two dispatches.
pub(super) fn load(hook: &Hook, config: HeldConfig) {
    hook.meter.load(config);
    hook.parts.slot.set(0);
    hook.tracer.load(&hook.meter);
    install(hook, UNARMED);
}

/// The routine in a style for a number of cached counters, if it is one of those listed.
macro_rules! specialised {
    ($events:expr, $style:expr, $($n:literal)*) => {
        match $events {
            $(Some($n) => Some(Routine::<Cached<$n, { $style == CLOCKED }>, $style>::ENTRIES),)*
            _ => None,
        }
    };
}

/// Arms the meter for the group that has its turn, and installs the routine for it. Fails if
/// nothing is to be read, or the group is off the PMU. For the owner, between two dispatches.
pub(super) fn arm(hook: &Hook) -> Option<SampleKind> {
    install(hook, UNARMED);
    let (kind, entries) = hook.meter.with_config(|config| {
        let (layout, rotation) = (&config.table.layout, config.rotation());
        let is_unfenced = config.needs.is_unfenced();
        let index = rotation.map_or(0, |rotation| rotation.current());
        let group = rotation.map(|rotation| rotation.group(index));
        // The sums in the table must be those of this very group.
        let width = group.map_or(0, Group::len) + usize::from(layout.has_clock);
        if config.needs.sampling.is_none() || layout.widths.get(index) != Some(&width) {
            return None;
        }
        let events = group.map_or(Some(0), Meter::cached_events);
        let is_hybrid = rotation.is_some_and(|rotation| rotation.reads.are_hybrid);
        let is_simple = events == Some(0) || !(layout.has_clock || is_hybrid);
        if is_simple && is_unfenced {
            const { assert!(FAST_EVENTS == 6) };
            if let Some(entries) = specialised!(events, PLAIN, 0 1 2 3 4 5 6) {
                return Some((SampleKind::Plain, entries));
            }
        }
        config.table.log.weighted.store(1, Relaxed);
        let entries = if is_simple && !layout.has_clock && !is_unfenced {
            specialised!(events, WEIGHTED, 1 2 3 4 5 6 7 8 9 10 11 12)
        } else {
            specialised!(events, CLOCKED, 0 1 2 3 4 5 6 7 8 9 10 11 12)
        };
        let entries = entries.unwrap_or(Routine::<Uncached, CLOCKED>::ENTRIES);
        Some((SampleKind::Weighted(index), entries))
    })??;
    hook.meter.arm(kind)?;
    install(hook, entries);
    Some(kind)
}

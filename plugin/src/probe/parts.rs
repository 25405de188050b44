//! Dispatches that follow each other with no gap, and a call that comes in several parts.
//!
//! A program without nodes works on its packets between its bursts. All the stretches that belong
//! to one batch are one call, which is counted as it begins and sampled as a whole:
//!
//! ```text
//!   | burst | begin_call … suspend | burst | resume … suspend | burst | finish_call
//! ```

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use super::hook::{Hook, PartRoutine};
use super::mailbox::State;
use super::measure;
use super::meter::Counts;
use super::slot::{Outcome, SampleKind, Slot};
use super::spans::Span;
use super::tracer::Tracing;
use super::{branch, sums};
use crate::counters::DropReason;
use crate::sys::cpu::rare_path;

/// What follows the dispatch that ends.
#[derive(Clone, Copy)]
pub enum Switch {
    /// A part ends, and a dispatch of another node begins.
    Suspend,
    /// A dispatch ends, and the call in parts goes on.
    Resume,
    /// A dispatch ends, and a new call in parts begins with its packets.
    BeginCall,
}

impl Hook {
    /// Switches to `node`, if nothing is measured and the hook's tracing is this constant. It calls
    /// nothing, so its caller need save no register. If it returns false, it has ended nothing.
    ///
    /// # Safety
    /// The caller is the thread that attached, and no sample is suspended.
    #[inline(always)]
    pub unsafe fn try_switch(
        &self,
        tracing: Tracing,
        switch: Switch,
        ended: Outcome,
        node: u32,
    ) -> bool {
        compiler_fence(SeqCst);
        let (state, limit) = match tracing {
            Tracing::Off => (self.signals.state.load(Relaxed), &self.signals.limit),
            _ if !self.signals.is(State::Traced) => return false,
            _ => (self.tracer.untraced_state.get(), &self.signals.traced_limit),
        };
        if node >= limit.load(Relaxed) {
            return false;
        }
        if state <= State::Ready.word() {
            rare_path();
            return false;
        }
        // SAFETY: the state is `Counting`, and the node is below a limit.
        let (last, next) = unsafe { (Slot::at(state as usize), self.slot(node)) };
        // A countdown that has run out stays so for the begin that follows.
        let is_unmeasured =
            || matches!(switch, Switch::Resume) || !branch::runs_out(&next.countdown);
        if tracing == Tracing::Off {
            if !is_unmeasured() {
                return false;
            }
            self.signals.set(State::Counting(next.address()));
        } else {
            if !(self.tracer).try_switch(tracing, ended, node, is_unmeasured) {
                rare_path();
                return false;
            }
            self.tracer.untraced_state.set(next.address() as isize);
        }
        if !matches!(switch, Switch::Suspend) {
            last.count(ended);
        }
        if matches!(switch, Switch::BeginCall) {
            next.count(ended);
        }
        true
    }

    /// Counts a call of the one node that has calls in parts. That is the dispatch that is open, or
    /// else the next of that node. It ends with [`Self::suspend`], never with an `end`.
    pub fn count_call_in_parts(&self, node: u32, packets: u32) {
        self.with_slot(node, |slot| {
            slot.count(Outcome::new(packets, true));
            // Where every call is measured, no upkeep comes to do this.
            slot.unmeasured().checkpoint();
            self.parts.packets.set(packets.into());
        });
    }

    /// Begins the first part of a call that has been counted.
    pub fn begin_call(&self, node: u32, outcome: Outcome) {
        self.begin(node);
        let is_sparse = || self.meter.is_own() && self.meter.kind.get() != SampleKind::Plain;
        if self.dispatch_state() == State::Measuring.word() && is_sparse() {
            // The way to a part's end is long, and cold when samples are rare. A part that is
            // thrown away warms it.
            self.suspend(outcome);
            self.parts.has_part.set(false);
            self.resume(node);
        }
    }

    /// That of the open dispatch, traced or not.
    fn dispatch_state(&self) -> isize {
        match self.signals.is(State::Traced) && self.meter.is_own() {
            true => self.tracer.untraced_state.get(),
            false => self.signals.state.load(Relaxed),
        }
    }

    /// Gives the latest such call more packets.
    pub fn add_packets(&self, node: u32, packets: u32) {
        self.with_slot(node, |slot| {
            sums::add(slot.unmeasured().packed, packets.into());
            self.parts.packets.update(|all| all + u64::from(packets));
        });
    }

    /// Ends a part. A profile and a watch take it for a dispatch that came to `outcome`.
    #[inline(never)]
    pub fn suspend(&self, outcome: Outcome) {
        if !self.meter.is_own() || !self.is_in_dispatch() {
            return;
        }
        let (state, is_traced) = (self.dispatch_state(), self.signals.is(State::Traced));
        if is_traced {
            self.leave_span(outcome);
        }
        if state == State::Measuring.word() {
            self.end_measured_part();
        }
        self.signals.set(State::Ready);
        if is_traced {
            self.tracer.time_end(&self.meter, outcome);
        }
    }

    /// Ends a part that turned out to be an empty poll, and leaves it out of the call.
    pub fn discard_part(&self, node: u32) {
        if !self.meter.is_own() || !self.is_in_dispatch() {
            return;
        }
        let (outcome, is_traced) = (Outcome::of(0), self.signals.is(State::Traced));
        if is_traced {
            self.leave_span(outcome);
            self.tracer.time_end(&self.meter, outcome);
        }
        self.signals.set(State::Ready);
        self.with_slot(node, |slot| slot.count(outcome));
        if self.has_suspended_sample() {
            self.meter.samples.update(|samples| samples + 1);
        }
    }

    /// Begins a further part of the node's latest call.
    #[inline(never)]
    pub fn resume(&self, node: u32) {
        let found = self.with_slot(node, Slot::address);
        let Some(address) = found.filter(|_| self.signals.is(State::Ready)) else {
            return;
        };
        let is_traced = self.meter.with_config(|config| config.needs.is_traced()) == Some(true);
        if is_traced {
            self.tracer.time_begin(&self.meter, node);
        }
        let state = match self.parts.slot.get() == address && self.begin_measured_part() {
            true => State::Measuring,
            false => State::Counting(address),
        };
        match is_traced {
            true => self.open_span(state.word(), Span(node)),
            false => self.signals.set(state),
        }
    }

    /// Records the sample of the call in parts, if it has one. No dispatch is open.
    pub fn finish_call(&self) {
        if !self.has_suspended_sample() {
            return;
        }
        let parts = &self.parts;
        let Some(routine) = self.routine_for_parts().filter(|_| parts.has_part.get()) else {
            return self.drop_parts(DropReason::OffPmu);
        };
        let counts = Counts::from_iter(parts.counts[..parts.events.get()].iter().map(Cell::get));
        self.is_busy.store(true, Relaxed);
        // SAFETY: the slot is of the loaded config, and its sample of the kind that is armed.
        unsafe {
            let slot = Slot::at(parts.slot.take());
            (routine.record)(self, slot, parts.packets.get(), &counts, parts.time.get());
        }
        self.is_busy.store(false, Relaxed);
    }

    /// Whether a call in parts is being measured, and waits to be resumed or finished.
    #[inline(always)]
    pub fn has_suspended_sample(&self) -> bool {
        self.meter.is_own() && self.parts.slot.get() != 0
    }

    fn with_slot<T>(&self, node: u32, work: impl FnOnce(&Slot) -> T) -> Option<T> {
        if !self.meter.is_own() {
            return None;
        }
        self.meter.with_config(|config| {
            let log = &config.table.log;
            (node < config.table.capacity).then(|| {
                log.node_in_parts.store(u64::from(node) + 1, Relaxed);
                work(config.table.slot(node))
            })
        })?
    }

    /// The routine, if the meter is armed as it was for the earlier parts.
    fn routine_for_parts(&self) -> Option<&'static PartRoutine> {
        let is_same = self.meter.kind.get() == self.parts.kind.get();
        self.part_routine.get().filter(|_| is_same)
    }

    fn begin_measured_part(&self) -> bool {
        if !self.meter.is_armed() {
            measure::arm(self);
        }
        let Some(routine) = self.routine_for_parts() else {
            self.drop_parts(DropReason::OffPmu);
            return false;
        };
        self.meter.slot.set(self.parts.slot.get());
        // SAFETY: this is the owner, and the routine is installed.
        let has_begun = unsafe { (routine.start)(&self.meter) }.is_some();
        if !has_begun {
            self.drop_parts(self.meter.failure.take().unwrap_or(DropReason::Moved));
        }
        has_begun
    }

    fn end_measured_part(&self) {
        let (meter, parts) = (&self.meter, &self.parts);
        let Some(routine) = self.part_routine.get() else {
            return;
        };
        // SAFETY: only the owner's t0 leaves the hook measuring, and with it the slot.
        let read = unsafe { (routine.stop)(meter, Slot::at(meter.slot.get())) };
        let is_first = (parts.slot.replace(meter.slot.get()) == 0) | !parts.has_part.replace(true);
        let (mut counts, mut time) = match read {
            Ok(read) => read,
            Err(reason) => return self.drop_parts(reason),
        };
        if is_first {
            parts.kind.set(meter.kind.get());
            parts.events.set(counts.len());
            parts.time.set(0);
            parts.counts.iter().for_each(|count| count.set(0));
        } else {
            // A reader takes the hook's own counts from a sample once, so each further part's go here.
            meter.with_config(|config| {
                let calibration = &config.table.calibration;
                let values = counts.iter_mut().chain([&mut time]);
                for (value, own) in values.zip(calibration.own_counts(meter.kind.get())) {
                    *value = value.saturating_sub(own.round() as u64);
                }
                match meter.kind.get() {
                    SampleKind::Plain => {
                        let ticks = calibration.sample_ticks(SampleKind::Plain);
                        sums::add(&config.table.log.spent_ticks, ticks as u64);
                    }
                    SampleKind::Weighted(_) => meter.samples.update(|samples| samples + 1),
                }
            });
        }
        parts.time.update(|sum| sum + time);
        for (sum, count) in parts.counts.iter().zip(counts) {
            sum.update(|sum| sum.wrapping_add(count));
        }
    }

    fn drop_parts(&self, reason: DropReason) {
        // SAFETY: each caller has seen that there is a slot.
        let slot = unsafe { Slot::at(self.parts.slot.take()) };
        (self.meter).with_config(|config| measure::drop_sample(&self.meter, config, slot, reason));
    }
}

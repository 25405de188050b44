//! The general lane: a dispatch under sampling, rotation or system calls.
//!
//! It drains the pipeline before t0 and t1, so that loads in flight are charged to their own node.

use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::hook::Hook;
use super::mailbox::READY;
use super::sheet::{Lane, record_time, word};
use super::state::{Probe, Work};
use super::{Assignment, MAX_VALUES, sums};
use crate::clock::ticks;
use crate::counters::Distrust;
use crate::snapshot::{Part, REPLICATES, batch_class};
use crate::sys::cpu::drain;

/// What a visit costs outside its own time stamps: mostly mispredicted branches.
const UNSEEN_SECONDS: f64 = 30e-9;
pub(super) const SHORTEST_TURN_SECONDS: f64 = 500e-6;
const LONGEST_TURN_SECONDS: f64 = 20e-3;

impl Probe {
    /// The general path's start of a dispatch.
    #[inline(always)]
    pub fn sample(&mut self, hook: &Hook, address: usize, entered: u64) {
        let Some((assignment, work)) = self.working() else {
            return;
        };
        let slot = assignment.sheet.slot_at(address);
        slot.unmeasured().checkpoint();
        work.weight = match work.calibrating {
            Some(_) => 1,
            None => work.sampler.visit(&assignment.sheet, slot, entered),
        };
        if !work.is_on_own_thread(assignment) {
            work.weight = 0;
        }
        work.entered = entered;
        hook.signals.open.store(-(address as isize), Relaxed);
        if work.weight != 0 {
            drain();
        }
        let begun = match (work.weight, work.lane, &assignment.rotation) {
            (1.., Some(Lane::Group(group)), Some(rotation)) => {
                work.pair.begin(rotation.group(group)).map_err(Some)
            }
            (1.., Some(_), None) => Ok(()),
            _ => Err(None),
        };
        match begun {
            Ok(()) => work.began = ticks(),
            Err(reason) => {
                hook.signals.open.store(address as isize, Relaxed);
                if let Some(reason) = reason.filter(|_| !assignment.is_halted()) {
                    slot.count_drop(reason);
                    work.note_disturbance();
                }
                work.leave(
                    hook,
                    assignment,
                    ticks().wrapping_sub(entered),
                    reason.is_some(),
                );
            }
        }
    }

    /// The general path's end of a measured dispatch.
    #[inline(always)]
    pub fn finish(&mut self, hook: &Hook, address: usize, packets: u32, ended: u64) {
        let Some((assignment, work)) = self.working() else {
            return;
        };
        let Some(lane @ Lane::Group(group)) = work.lane else {
            return;
        };
        let mut values = ArrayVec::<u64, MAX_VALUES>::new();
        let mut outcome = assignment.rotation.as_ref().map_or(Ok(()), |rotation| {
            let group = rotation.group(group);
            (work.pair.end(group)).and_then(|()| work.pair.differences(group, &mut values))
        });
        hook.signals.open.store(READY, Relaxed);

        let (slot, layout) = (assignment.sheet.slot_at(address), &assignment.sheet.layout);
        let (time, went_back) = ended.overflowing_sub(work.began);
        if layout.has_clock {
            values.push(time);
            outcome = outcome.and(if went_back {
                Err(Distrust::Moved)
            } else {
                Ok(())
            });
        }
        match outcome {
            // A stop in mid-dispatch has cut the counts short, through no fault of the PMU.
            _ if assignment.is_halted() => slot.count_unmeasured(packets),
            Err(reason) => {
                slot.count_unmeasured(packets);
                slot.count_drop(reason);
                work.note_disturbance();
            }
            Ok(()) => {
                assignment.sheet.log.used_general_lane.store(true, Relaxed);
                values.extend([1, packets.into()]);
                values
                    .iter_mut()
                    .for_each(|v| *v = v.wrapping_mul(work.weight));
                let part = match packets {
                    0 => Part::Empty,
                    _ => Part::Replicate(work.replicate(assignment)),
                };
                slot.measured(lane, part).record(packets.into(), &values);
                if layout.has_batch_sizes && packets != 0 {
                    let part = Part::Batch(batch_class(packets));
                    slot.measured(lane, part).record(packets.into(), &values);
                }
                if layout.has_histogram && packets != 0 {
                    record_time(&slot.words[word::LONGEST..], time, work.weight);
                }
                work.note_success(hook, assignment, lane);
            }
        }
        let spent =
            (work.began.wrapping_sub(work.entered)).wrapping_add(ticks().wrapping_sub(ended));
        work.leave(hook, assignment, spent, true);
    }
}

impl Work {
    fn replicate(&mut self, assignment: &Assignment) -> u8 {
        match &assignment.rotation {
            _ if self.calibrating.is_some() => 0,
            Some(rotation) if rotation.has_several() => rotation.replicate(),
            _ => self.sampler.random().u8(..REPLICATES as u8),
        }
    }

    fn note_success(&mut self, hook: &Hook, assignment: &Assignment, lane: Lane) {
        if self.calibrating.is_some() {
            return;
        }
        self.ask_for_calibration(hook, assignment, lane);
        match (self.pair.was_calm(), self.unrest) {
            _ if !assignment.may_go_fast => {}
            (false, _) => self.note_disturbance(),
            (true, 0) => self.try_fast_lane(hook, assignment),
            (true, _) => self.unrest -= 1,
        }
    }

    /// Charges a visit's time, and rotates if that is due: no counts are pending at this point.
    fn leave(&mut self, hook: &Hook, assignment: &Assignment, spent: u64, is_sample: bool) {
        if self.calibrating.is_some() || self.lane.is_none() {
            return;
        }
        let spent = spent.saturating_add(assignment.ticks(UNSEEN_SECONDS));
        self.spend(assignment, spent, is_sample);
        let Some(rotation) = assignment.rotation.as_ref().filter(|r| r.has_several()) else {
            return;
        };
        let before = ticks();
        if !is_sample || !rotation.is_due(before) || self.needs_calibration(assignment) {
            return;
        }
        rotation.turn(self.sampler.random());
        self.enter_general_lane(hook, assignment);
        let cost = ticks().wrapping_sub(before);
        self.spend(assignment, cost, false);
        let [shortest, longest] =
            [SHORTEST_TURN_SECONDS, LONGEST_TURN_SECONDS].map(|s| s * assignment.ticks_per_second);
        self.turn_cost += 0.25 * (cost as f64 - self.turn_cost);
        let turn = (self.turn_cost / self.sampler.share_for_rotation()).clamp(shortest, longest);
        rotation.schedule(before + (turn * (0.5 + self.sampler.random().f64())) as u64);
    }

    pub fn spend(&mut self, assignment: &Assignment, ticks: u64, is_sample: bool) {
        // The clocks of two CPUs may differ, and a thread may move between them.
        let ticks = if (ticks as i64) < 0 { 0 } else { ticks };
        let ticks = self.sampler.spend(ticks, is_sample);
        sums::add(&assignment.sheet.log.spent_ticks, ticks);
    }
}

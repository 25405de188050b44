//! A worker's own state: its orders, its choice of lane, and the general path.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use arrayvec::ArrayVec;

use super::calibration::Calibrator;
use super::hook::Hook;
use super::mailbox::{IDLE, Mailbox, READY};
use super::sampler::Sampler;
use super::sheet::{Lane, record_time, word};
use super::{Assignment, MAX_VALUES, Order, entry, fast, sums};
use crate::clock::ticks;
use crate::counters::{Distrust, Pair};
use crate::snapshot::{Part, REPLICATES, Sampling, batch_class};
use crate::sys::thread;

/// The longest that calibration holds up one dispatch, unless a single pair takes longer.
const CALIBRATION_SECONDS: f64 = 8e-6;
/// What a visit costs outside its own time stamps: mostly mispredicted branches.
const UNSEEN_SECONDS: f64 = 30e-9;
const SHORTEST_TURN_SECONDS: f64 = 500e-6;
const LONGEST_TURN_SECONDS: f64 = 20e-3;
/// Undisturbed samples before the fast lane is tried again. Each failure of it doubles this.
const CALM: std::ops::Range<u32> = 256..1 << 20;

pub(super) struct Probe {
    mailbox: Arc<Mailbox<Order>>,
    /// The thread that attached, whose counters these are.
    owner: usize,
    order: Option<Arc<Order>>,
    work: Work,
}

/// What changes while an assignment is carried out.
struct Work {
    /// None if only calls and packets are counted.
    lane: Option<Lane>,
    sampler: Sampler,
    pair: Pair,
    /// Of the open dispatch: how many it stands for, and when the hook was entered and left.
    weight: u64,
    entered: u64,
    began: u64,
    calm: u32,
    calm_needed: u32,
    /// The ticks that a turn of the rotation takes, lately.
    turn_cost: f64,
    calibrator: Calibrator,
    /// While an empty dispatch is measured: its lane, and that lane's sums before it.
    calibrating: Option<(Lane, u64, [u64; MAX_VALUES])>,
}

impl Probe {
    pub fn new(mailbox: Arc<Mailbox<Order>>) -> Self {
        Self {
            mailbox,
            owner: thread::token(),
            order: None,
            work: Work {
                lane: None,
                sampler: Sampler::new(None, 0.0, 0),
                pair: Pair::default(),
                weight: 0,
                entered: 0,
                began: 0,
                calm: 0,
                calm_needed: CALM.start,
                turn_cost: 0.0,
                calibrator: Calibrator::default(),
                calibrating: None,
            },
        }
    }

    #[inline(always)]
    fn working(&mut self) -> Option<(&Assignment, &mut Work)> {
        Some((self.order.as_deref()?.as_ref()?, &mut self.work))
    }

    pub fn collect_orders(&mut self, hook: &Hook) {
        let Self {
            mailbox,
            owner,
            order,
            work,
        } = self;
        mailbox.collect(&hook.signals, |new| {
            if let Some(new) = new {
                entry::install_general(hook);
                if let Some(assignment) = &*new {
                    work.adopt(hook, assignment, *owner == thread::token());
                }
                *order = Some(new);
            }
            let assignment = order.as_deref()?.as_ref()?;
            // With a limit of 0 the next dispatch comes here too, and calibrates some more.
            Some(if work.needs_calibration(assignment) {
                0
            } else {
                assignment.node_limit()
            })
        });
    }

    /// Ends the measurement after a panic. A later order starts it again.
    pub fn give_up(&mut self, hook: &Hook) {
        if let Some((assignment, _)) = self.working() {
            sums::add(&assignment.sheet.log.faults, 1);
        }
        entry::install_general(hook);
        self.work.calibrating = None;
        self.order = None;
        // The next dispatch finds no order, or a new one, and only then goes idle.
        hook.signals.limit.store(0, Relaxed);
        if hook.signals.open.load(Relaxed) > IDLE || entry::is_in_dispatch(hook) {
            hook.signals.open.store(READY, Relaxed);
        }
    }

    pub fn note_unfinished(&mut self) {
        if let Some((assignment, _)) = self.working() {
            sums::add(&assignment.sheet.log.unfinished, 1);
        }
    }

    pub fn note_stray_end(&mut self) {
        if let Some((assignment, _)) = self.working() {
            sums::add(&assignment.sheet.log.stray_ends, 1);
        }
    }

    /// The address of a node's slot. An unknown node's dispatch is opened here, and leads nowhere.
    pub fn slot_of(&mut self, hook: &Hook, node: u32) -> Option<usize> {
        let (assignment, _) = self.working()?;
        let sheet = &assignment.sheet;
        if node < assignment.node_limit() {
            return Some(sheet.slot(node).address());
        }
        sums::add(&sheet.log.unknown_nodes, 1);
        (hook.signals.open).store(sheet.scratch().address() as isize, Relaxed);
        None
    }

    /// The scratch slot, if another empty dispatch is needed and there is time for it.
    pub fn before_calibration(&mut self, started: u64) -> Option<usize> {
        let (assignment, work) = self.working()?;
        let lane = work.lane?;
        let elapsed = ticks().wrapping_sub(started);
        let has_begun = work.calibrating.take().is_some();
        let is_late = has_begun && elapsed > assignment.ticks(CALIBRATION_SECONDS);
        if is_late || !work.needs_calibration(assignment) || work.calibrator.is_complete(lane) {
            if has_begun {
                work.calibrator.publish(&assignment.sheet.calibration);
                work.spend(assignment, elapsed, false);
            }
            return None;
        }
        let scratch = assignment.sheet.scratch();
        let mut sums = [0; MAX_VALUES];
        let seen = scratch.measured(lane, Part::Replicate(0)).read(&mut sums);
        work.calibrating = Some((lane, seen.samples, sums));
        Some(scratch.address())
    }

    pub fn after_calibration(&mut self, pair_ticks: u64) {
        let Some((assignment, work)) = self.working() else {
            return;
        };
        let Some((lane, samples, before)) = work.calibrating else {
            return;
        };
        let mut after = [0; MAX_VALUES];
        let sums = assignment
            .sheet
            .scratch()
            .measured(lane, Part::Replicate(0));
        if sums.read(&mut after).samples == samples {
            return work.calibrator.note_failure();
        }
        let counts = std::array::from_fn(|event| after[event].wrapping_sub(before[event]));
        work.calibrator.note(lane, counts, pair_ticks);
    }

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
        work.entered = entered;
        hook.signals.open.store(-(address as isize), Relaxed);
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
                    work.calm = 0;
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
                work.calm = 0;
            }
            Ok(()) => {
                values.extend([1, packets.into()]);
                values
                    .iter_mut()
                    .for_each(|v| *v = v.wrapping_mul(work.weight));
                let part = match packets {
                    0 => Part::Empty,
                    _ => Part::Replicate(work.replicate(assignment)),
                };
                slot.measured(lane, part).record(packets, &values);
                if layout.has_batch_sizes && packets != 0 {
                    let part = Part::Batch(batch_class(packets));
                    slot.measured(lane, part).record(packets, &values);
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

    /// The fast lane found the locks changed at the end of a dispatch.
    pub fn drop_fast_pair(&mut self, hook: &Hook, address: usize, packets: u32) {
        hook.signals.open.store(READY, Relaxed);
        if let Some((assignment, _)) = self.working() {
            let slot = assignment.sheet.slot_at(address);
            slot.count_unmeasured(packets);
            if !assignment.is_halted() {
                slot.count_drop(Distrust::Moved);
            }
        }
        self.leave_fast_lane(hook);
    }

    pub fn leave_fast_lane(&mut self, hook: &Hook) {
        if let Some((assignment, work)) = self.working() {
            work.calm_needed = (work.calm_needed * 2).min(CALM.end);
            work.enter_general_lane(hook, assignment);
        }
    }
}

impl Work {
    fn adopt(&mut self, hook: &Hook, assignment: &Assignment, is_own_thread: bool) {
        let sheet = &assignment.sheet;
        hook.slots.set(sheet.slot(0).address());
        hook.stride.set(sheet.stride());
        let can_read = is_own_thread || !assignment.has_counters;
        sums::add(&sheet.log.wrong_thread, u64::from(!can_read));
        let sampling = assignment.sampling.filter(|_| can_read);
        let now = ticks();
        self.sampler = Sampler::new(sampling, assignment.ticks_per_second, now);
        self.calibrator.restart();
        self.calm_needed = CALM.start;
        self.lane = None;
        if sampling.is_some() {
            self.enter_general_lane(hook, assignment);
            self.try_fast_lane(hook, assignment);
        }
        if let Some(rotation) = &assignment.rotation {
            rotation.schedule(now + assignment.ticks(SHORTEST_TURN_SECONDS));
        }
    }

    fn enter_general_lane(&mut self, hook: &Hook, assignment: &Assignment) {
        let group = assignment.rotation.as_ref().map_or(0, |r| r.current());
        entry::install_general(hook);
        self.enter(hook, assignment, Lane::Group(group));
    }

    fn try_fast_lane(&mut self, hook: &Hook, assignment: &Assignment) {
        let layout = &assignment.sheet.layout;
        let is_plain = assignment.sampling == Some(Sampling::Every(1)) && !layout.has_batch_sizes;
        let is_installed = is_plain
            && match &assignment.rotation {
                None => {
                    fast::install_clock(hook, layout.has_histogram);
                    true
                }
                Some(rotation) => {
                    let group = rotation.group(0);
                    let is_special = layout.has_clock || group.has_shares() || assignment.is_hybrid;
                    !is_special && !rotation.has_several() && fast::install_counters(hook, group)
                }
            };
        self.calm = 0;
        if is_installed {
            self.enter(hook, assignment, Lane::Fast);
        }
    }

    fn enter(&mut self, hook: &Hook, assignment: &Assignment, lane: Lane) {
        (self.lane, self.calm) = (Some(lane), 0);
        self.ask_for_calibration(hook, assignment, lane);
    }

    fn ask_for_calibration(&mut self, hook: &Hook, assignment: &Assignment, lane: Lane) {
        if !assignment.sheet.calibration.is_final(lane) {
            self.calibrator.encourage();
            hook.signals.limit.store(0, Relaxed);
        }
    }

    fn needs_calibration(&self, assignment: &Assignment) -> bool {
        let is_open = |lane| !assignment.sheet.calibration.is_final(lane);
        self.lane.is_some_and(is_open) && !self.calibrator.has_given_up()
    }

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
        self.calm = if self.pair.was_calm() {
            self.calm + 1
        } else {
            0
        };
        if self.calm >= self.calm_needed {
            self.try_fast_lane(hook, assignment);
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

    fn spend(&mut self, assignment: &Assignment, ticks: u64, is_sample: bool) {
        // The clocks of two CPUs may differ, and a thread may move between them.
        let ticks = if (ticks as i64) < 0 { 0 } else { ticks };
        let ticks = self.sampler.spend(ticks, is_sample);
        sums::add(&assignment.sheet.log.spent_ticks, ticks);
    }
}

impl Assignment {
    fn node_limit(&self) -> u32 {
        self.node_count.load(Acquire).min(self.sheet.capacity)
    }

    fn ticks(&self, seconds: f64) -> u64 {
        (seconds * self.ticks_per_second) as u64
    }

    fn is_halted(&self) -> bool {
        self.rotation.as_ref().is_some_and(|r| r.is_halted())
    }
}

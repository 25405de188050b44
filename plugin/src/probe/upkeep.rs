//! What a worker does now and then, not for each sample: budget, rotation and calibration.

use std::sync::atomic::Ordering::Relaxed;

use super::calibration::{Trial, Trials};
use super::config::WorkerConfig;
use super::empty::{Form, measure_nothing};
use super::hook::Hook;
use super::rotation::Rotation;
use super::sampler::{LARGEST_ALLOWANCE, Sampler, between};
use super::slot::{SampleKind, UNDECIDED};
use super::{gaps, measure, sums};
use crate::clock::ticks;
use crate::counters::DropReason;
use crate::snapshot::Sampling;

/// What an entry into the library costs outside its own time stamps: mostly mispredicted branches.
const UNSEEN_SECONDS: f64 = 30e-9;
/// The longest that calibration holds up one dispatch, unless a single trial takes longer.
const CALIBRATION_SECONDS: f64 = 8e-6;
/// The time from one deadline to the next.
const PERIOD_SECONDS: f64 = 4e-3;
/// Timing a sample costs one more, so there are at least this many between two timings.
const SAMPLES_A_TIMING: u64 = 8;
/// The countdown of a dispatch that has been prepared. If it comes back with that, t0 has failed.
const PREPARED: i64 = i64::MIN / 2;
/// How often a t0 or a calibration is tried in a row.
const ATTEMPTS: u32 = 4;

/// For the meter's owner only. Each method takes the config that the meter holds.
pub(super) struct Upkeep {
    pub form: Form,
    sampler: Sampler,
    random: fastrand::Rng,
    trials: Trials,
    failed_trials: u32,
    failed_starts: u32,
    /// The samples since one was last timed, and when that was.
    untimed_samples: u64,
    last_timing: u64,
    is_turn_due: bool,
    /// The ticks that a turn of the rotation takes, lately.
    turn_cost: f64,
}

impl Upkeep {
    pub fn new() -> Self {
        Self {
            form: Form::default(),
            sampler: Sampler::default(),
            random: fastrand::Rng::with_seed(ticks()),
            trials: Trials::default(),
            failed_trials: 0,
            failed_starts: 0,
            untimed_samples: 0,
            last_timing: 0,
            is_turn_due: false,
            turn_cost: 0.0,
        }
    }

    /// The meter has been given this config.
    pub fn restart(&mut self, config: &WorkerConfig) {
        let now = ticks();
        if let Some(sampling) = config.needs.sampling {
            self.sampler = Sampler::new(sampling, config.ticks_per_second, now);
        }
        (self.untimed_samples, self.last_timing) = (0, now);
        (self.failed_trials, self.is_turn_due) = (0, false);
    }

    /// For a dispatch whose countdown has run out, and which the routine could not start.
    /// Returns whether it should try again. If not, the dispatch goes unmeasured.
    pub fn prepare(&mut self, hook: &Hook, config: &WorkerConfig, node: u32) -> bool {
        let (meter, slot, now) = (&hook.meter, config.table.slot(node), ticks());
        if config.needs.sampling.is_none() {
            slot.key.store(UNDECIDED, Relaxed);
            slot.countdown.store(LARGEST_ALLOWANCE, Relaxed);
            return false;
        }
        let is_retry = slot.countdown.load(Relaxed) == PREPARED;
        self.failed_starts = if is_retry { self.failed_starts + 1 } else { 0 };
        let failure = meter.failure.take();
        let (was_armed, is_late) = (meter.is_armed(), now >= meter.deadline.get());
        let is_armed = was_armed || measure::arm(hook).is_some();
        if is_armed && (is_late || !was_armed) && !self.is_turn_due {
            self.failed_trials = 0;
        }
        let started = self.settle_budget(hook, config, now, is_armed && is_late);

        let was_longest_gap =
            slot.granted.load(Relaxed) == LARGEST_ALLOWANCE && slot.allowance.load(Relaxed) < 0;
        let is_due = meter.has_key(slot) || self.sampler.review(slot, node, now, &mut self.random);
        let words = config.table.words(node).as_ptr();
        slot.sums.store(words.expose_provenance(), Relaxed);
        slot.key.store(meter.key(), Relaxed);
        let failure = failure.or((!is_armed).then_some(DropReason::OffPmu));
        let failure = failure.or((self.failed_starts >= ATTEMPTS).then_some(DropReason::Moved));
        match failure {
            _ if !is_due => gaps::draw(slot, meter.random()),
            Some(reason) => measure::drop_sample(meter, config, slot, reason),
            None => slot.countdown.store(PREPARED, Relaxed),
        }

        // A turn disturbs the caches, so it comes just after a sample and not just before one.
        let next_turn = config.rotation().and_then(Rotation::next_turn);
        self.is_turn_due |= is_due && next_turn.is_some_and(|turn| turn <= now);
        if is_late {
            self.sampler.wake_quiet_nodes(&config.table, now);
            self.set_deadline(hook, config);
        }
        self.ask_for_time(hook, config);
        let spent = self.charge_since(config, started);
        // No N could have spared this visit. Debt for it would only starve the samples.
        if was_longest_gap && !is_due {
            self.sampler.charge(-spent);
            sums::add(&config.table.log.checkpoint_ticks, spent as i64 as u64);
        }
        is_due && failure.is_none()
    }

    /// Charges for the samples since the last call, and sometimes times one to know what they
    /// cost. Returns when the time that is not yet charged began.
    fn settle_budget(
        &mut self,
        hook: &Hook,
        config: &WorkerConfig,
        now: u64,
        may_time: bool,
    ) -> u64 {
        let unseen = UNSEEN_SECONDS * config.ticks_per_second;
        let (samples, mut started) = (hook.meter.samples.take(), now);
        self.untimed_samples += samples;
        if self.sampler.cost == 0.0 {
            self.take_calibrated_cost(hook, config);
        }
        if may_time && self.untimed_samples >= SAMPLES_A_TIMING {
            // A sample after skipped dispatches runs cold, as this one does. Where none is skipped
            // the routine stays warm, and a cold one would overstate its cost several times.
            if config.needs.sampling == Some(Sampling::Every(1)) {
                measure_nothing(hook, self.form);
            }
            let time = || Some(measure_nothing(hook, self.form)?.0 as f64 + unseen);
            let usual = self.sampler.cost;
            self.sampler.cost = match time() {
                Some(first) if first < 4.0 * usual => usual + (first - usual) / 4.0,
                // Either it was interrupted, or reads have become expensive. A second one tells.
                Some(first) => time().map_or(usual, |second| second.min(first).max(usual)),
                None => usual,
            };
            self.charge(config, self.sampler.cost);
            started = ticks();
        }
        self.charge(config, samples as i64 as f64 * self.sampler.cost);
        if self.sampler.settle(now) {
            hook.meter.change_key();
        }
        started
    }

    fn take_calibrated_cost(&mut self, hook: &Hook, config: &WorkerConfig) {
        let calibrated = config.table.calibration.sample_ticks(hook.meter.kind.get());
        self.sampler.cost = calibrated + UNSEEN_SECONDS * config.ticks_per_second;
    }

    fn set_deadline(&mut self, hook: &Hook, config: &WorkerConfig) {
        let now = ticks();
        let shortest = config.ticks(PERIOD_SECONDS);
        // Without a budget to keep, sparse samples can share their upkeep among many.
        let period = match self.sampler.has_budget() {
            true => shortest,
            false => now.saturating_sub(self.last_timing) * 128 / self.untimed_samples.max(1),
        };
        if self.untimed_samples >= SAMPLES_A_TIMING {
            (self.untimed_samples, self.last_timing) = (0, now);
        }
        let deadline = now + period.clamp(shortest, 12 * shortest);
        let next_turn = config.rotation().and_then(Rotation::next_turn);
        let next_turn = next_turn.filter(|_| !self.is_turn_due).unwrap_or(u64::MAX);
        hook.meter.deadline.set(deadline.min(next_turn));
    }

    /// Turns the rotation and calibrates, as far as either is due. No dispatch is open.
    pub fn between_dispatches(&mut self, hook: &Hook, config: &WorkerConfig) {
        let started = ticks();
        if let Some(rotation) = config.rotation() {
            // The parts of a sample must all be of one group.
            let is_free = !self.needs_calibration(hook, config) && !hook.has_suspended_sample();
            let is_turning = self.is_turn_due && is_free;
            if is_turning {
                rotation.turn(&mut self.random);
                measure::arm(hook);
                let cost = self.charge_since(config, started);
                self.turn_cost += (cost - self.turn_cost) / 4.0;
            }
            if is_turning || rotation.next_turn() == Some(0) {
                let length = self.turn_cost / self.sampler.share_for_rotation();
                rotation.schedule(started, length, config.ticks_per_second, &mut self.random);
                (self.is_turn_due, self.failed_trials) = (false, 0);
                let next_turn = rotation.next_turn().unwrap_or(u64::MAX);
                hook.meter
                    .deadline
                    .update(|deadline| deadline.min(next_turn));
            }
        }
        self.calibrate(hook, config);
        self.ask_for_time(hook, config);
    }

    /// If there is work for [`Self::between_dispatches`], has the next dispatch go there first.
    pub fn ask_for_time(&self, hook: &Hook, config: &WorkerConfig) {
        if self.is_turn_due || self.needs_calibration(hook, config) {
            hook.signals.divert();
        }
    }

    fn needs_calibration(&self, hook: &Hook, config: &WorkerConfig) -> bool {
        let is_final = || config.table.calibration.is_final(hook.meter.kind.get());
        config.needs.sampling.is_some() && self.failed_trials < ATTEMPTS && !is_final()
    }

    fn calibrate(&mut self, hook: &Hook, config: &WorkerConfig) {
        let started = ticks();
        while self.needs_calibration(hook, config) {
            match self.trial(hook) {
                Some((kind, trial)) => self.trials.add(&config.table.calibration, kind, trial),
                None => self.failed_trials += 1,
            }
            let is_late = ticks().wrapping_sub(started) > config.ticks(CALIBRATION_SECONDS);
            if is_late || !self.needs_calibration(hook, config) {
                self.take_calibrated_cost(hook, config);
                self.charge_since(config, started);
                break;
            }
        }
    }

    fn trial(&self, hook: &Hook) -> Option<(SampleKind, Trial)> {
        let kind = measure::arm(hook)?;
        let (ticks, usual) = measure_nothing(hook, self.form)?;
        let mut counts = [usual; 2];
        if hook.meter.feign_preemption() {
            let carried = measure_nothing(hook, self.form);
            measure::arm(hook);
            counts[1] = carried?.1;
        }
        Some((kind, Trial { ticks, counts }))
    }

    /// Charges the time since then, less what was probably a preemption, and returns it.
    fn charge_since(&mut self, config: &WorkerConfig, started: u64) -> f64 {
        let second = config.ticks_per_second;
        let longest = 16.0 * self.sampler.cost.max(5e-6 * second);
        let ticks = between(started, ticks()).min(longest) + UNSEEN_SECONDS * second;
        self.charge(config, ticks);
        ticks
    }

    fn charge(&mut self, config: &WorkerConfig, ticks: f64) {
        self.sampler.charge(ticks);
        sums::add(&config.table.log.spent_ticks, ticks as i64 as u64);
    }
}

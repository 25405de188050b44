//! A worker's own state: its orders, and its choice of lane.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::calibration::Calibrator;
use super::hook::Hook;
use super::mailbox::{Mailbox, READY};
use super::sampler::Sampler;
use super::sheet::Lane;
use super::{Assignment, MAX_VALUES, Order, entry, fast, sums};
use crate::clock::ticks;
use crate::counters::{Distrust, Pair};
use crate::sys::thread;

/// The fewest undisturbed samples before the fast lane is tried again.
const LEAST_CALM: u32 = 256;

pub(super) struct Probe {
    mailbox: Arc<Mailbox<Order>>,
    order: Option<Arc<Order>>,
    work: Work,
}

/// What changes while an assignment is carried out.
pub(super) struct Work {
    /// The thread that attached, whose counters these are.
    owner: usize,
    /// None if only calls and packets are counted.
    pub lane: Option<Lane>,
    pub sampler: Sampler,
    pub pair: Pair,
    /// Of the open dispatch: how many it stands for, and when the hook was entered and left.
    pub weight: u64,
    pub entered: u64,
    pub began: u64,
    /// The undisturbed samples to go until the fast lane is tried again.
    pub unrest: u32,
    /// The ticks that a turn of the rotation takes, lately.
    pub turn_cost: f64,
    pub calibrator: Calibrator,
    /// While an empty dispatch is measured: its lane, and that lane's sums before it.
    pub calibrating: Option<(Lane, u64, [u64; MAX_VALUES])>,
}

impl Probe {
    pub fn new(mailbox: Arc<Mailbox<Order>>) -> Self {
        Self {
            mailbox,
            order: None,
            work: Work {
                owner: thread::token(),
                lane: None,
                sampler: Sampler::new(None, 0.0, 0),
                pair: Pair::default(),
                weight: 0,
                entered: 0,
                began: 0,
                unrest: 0,
                turn_cost: 0.0,
                calibrator: Calibrator::default(),
                calibrating: None,
            },
        }
    }

    #[inline(always)]
    pub fn working(&mut self) -> Option<(&Assignment, &mut Work)> {
        Some((self.order.as_deref()?.as_ref()?, &mut self.work))
    }

    pub fn collect_orders(&mut self, hook: &Hook) {
        let Self {
            mailbox,
            order,
            work,
        } = self;
        mailbox.collect(&hook.signals, |new| {
            if let Some(new) = new {
                entry::install_general(hook);
                if let Some(assignment) = &*new {
                    work.adopt(hook, assignment);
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
        if entry::is_in_dispatch(hook) {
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
            work.note_disturbance();
            work.enter_general_lane(hook, assignment);
        }
    }
}

impl Work {
    fn adopt(&mut self, hook: &Hook, assignment: &Assignment) {
        let sheet = &assignment.sheet;
        hook.slots.set(sheet.slot(0).address());
        hook.stride.set(sheet.stride());
        let sampling = assignment.sampling;
        let now = ticks();
        self.sampler = Sampler::new(sampling, assignment.ticks_per_second, now);
        self.calibrator.restart();
        self.lane = None;
        if sampling.is_some() {
            self.enter_general_lane(hook, assignment);
            self.try_fast_lane(hook, assignment);
        }
        if let Some(rotation) = &assignment.rotation {
            rotation.schedule(now + assignment.ticks(super::general::SHORTEST_TURN_SECONDS));
        }
    }

    /// Another thread would read its own CPU's counters, or fault. That is noted for the report.
    #[inline]
    pub fn is_on_own_thread(&self, assignment: &Assignment) -> bool {
        let is_own = !assignment.has_counters || self.owner == thread::token();
        if !is_own {
            sums::add(&assignment.sheet.log.wrong_thread, 1);
        }
        is_own
    }

    /// Starts the wait for the fast lane afresh. Its length is random, so that a worker that sleeps
    /// between bursts does not lose the same node's sample each time that it wakes.
    pub fn note_disturbance(&mut self) {
        self.unrest = LEAST_CALM << self.sampler.random().u32(..7);
    }

    pub fn enter_general_lane(&mut self, hook: &Hook, assignment: &Assignment) {
        let group = assignment.rotation.as_ref().map_or(0, |r| r.current());
        entry::install_general(hook);
        self.enter(hook, assignment, Lane::Group(group));
    }

    pub fn try_fast_lane(&mut self, hook: &Hook, assignment: &Assignment) {
        let is_installed = assignment.may_go_fast
            && self.is_on_own_thread(assignment)
            && match &assignment.rotation {
                None => {
                    fast::install_clock(hook, assignment.sheet.layout.has_histogram);
                    true
                }
                Some(rotation) => fast::install_counters(hook, rotation.group(0)),
            };
        self.note_disturbance();
        if is_installed {
            self.enter(hook, assignment, Lane::Fast);
        }
    }

    fn enter(&mut self, hook: &Hook, assignment: &Assignment, lane: Lane) {
        self.lane = Some(lane);
        self.ask_for_calibration(hook, assignment, lane);
    }

    pub fn ask_for_calibration(&mut self, hook: &Hook, assignment: &Assignment, lane: Lane) {
        if !assignment.sheet.calibration.is_final(lane) {
            self.calibrator.encourage();
            hook.signals.limit.store(0, Relaxed);
        }
    }

    pub fn needs_calibration(&self, assignment: &Assignment) -> bool {
        let is_open = |lane| !assignment.sheet.calibration.is_final(lane);
        self.lane.is_some_and(is_open) && !self.calibrator.has_given_up()
    }
}

//! A worker's groups, of which one at a time is on the PMU.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::counters::{Failure, Group};
use crate::snapshot::REPLICATES;

const SHORTEST_TURN_SECONDS: f64 = 500e-6;
const LONGEST_TURN_SECONDS: f64 = 20e-3;

/// What it takes to read a worker's groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reads {
    pub need_system_calls: bool,
    /// They need system calls, or trap to a hypervisor.
    pub are_slow: bool,
    /// There are several kinds of core. A counter's number from one can fault on another.
    pub are_hybrid: bool,
}

/// Only the worker turns it. A command may halt it at any moment.
#[derive(Debug)]
pub(crate) struct Rotation {
    pub reads: Reads,
    groups: Vec<Group>,
    /// This round's order of groups.
    order: Vec<AtomicUsize>,
    /// Turns since the start.
    turns: AtomicUsize,
    /// In ticks; 0 until the worker has scheduled the first.
    next_turn: AtomicU64,
    is_halted: AtomicBool,
}

impl Rotation {
    /// Puts the first group on the PMU. There is at least one.
    pub fn start(groups: Vec<Group>, reads: Reads) -> Result<Self, Failure> {
        groups[0].enable()?;
        Ok(Self {
            order: (0..groups.len()).map(AtomicUsize::new).collect(),
            groups,
            reads,
            turns: AtomicUsize::new(0),
            next_turn: AtomicU64::new(0),
            is_halted: AtomicBool::new(false),
        })
    }

    /// Frees the counters for others, though the worker may hold on to the descriptors for a while.
    pub fn halt(&self) {
        self.is_halted.store(true, SeqCst);
        self.groups.iter().for_each(Group::disable);
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted.load(SeqCst)
    }

    /// The number of events in each group.
    pub fn sizes(&self) -> Vec<usize> {
        self.groups.iter().map(Group::len).collect()
    }

    pub fn has_several(&self) -> bool {
        self.groups.len() > 1
    }

    /// The index of the group that is on the PMU.
    pub fn current(&self) -> usize {
        self.order[self.turns.load(Relaxed) % self.groups.len()].load(Relaxed)
    }

    pub fn group(&self, index: usize) -> &Group {
        &self.groups[index]
    }

    /// Samples of one turn are alike if the traffic has phases, so a whole round is one replicate.
    pub fn replicate(&self) -> Option<u8> {
        let round = self.turns.load(Relaxed) / self.groups.len();
        self.has_several().then_some((round % REPLICATES) as u8)
    }

    /// When the next group is due, if there are several.
    pub fn next_turn(&self) -> Option<u64> {
        self.has_several().then(|| self.next_turn.load(Relaxed))
    }

    /// Gives the current group about `ticks` from `now`. The length is random, so that the turns
    /// cannot fall into step with the traffic.
    pub fn schedule(&self, now: u64, ticks: f64, second: f64, random: &mut fastrand::Rng) {
        let ticks = ticks.clamp(
            SHORTEST_TURN_SECONDS * second,
            LONGEST_TURN_SECONDS * second,
        );
        let next_turn = now + (ticks * (0.5 + random.f64())) as u64;
        self.next_turn.store(next_turn, Relaxed);
    }

    /// Moves on to the next group. Each round has a new order, so that no node keeps missing one.
    pub fn turn(&self, random: &mut fastrand::Rng) {
        let before = self.current();
        let turns = self.turns.load(Relaxed) + 1;
        let place = turns % self.groups.len();
        let drawn = &self.order[random.usize(place..self.groups.len())];
        let after = drawn.swap(self.order[place].load(Relaxed), Relaxed);
        self.order[place].store(after, Relaxed);
        self.turns.store(turns, Relaxed);
        if after == before {
            return;
        }
        self.groups[before].disable();
        // If this fails, the group's samples are dropped as off the PMU.
        let _ = self.groups[after].enable();
        if self.is_halted() {
            self.groups[after].disable();
        }
    }
}

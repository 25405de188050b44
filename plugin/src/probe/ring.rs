//! A worker's latest dispatches. Only the worker writes them, and the watch reads those of one that
//! has stopped.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::slot::Outcome;
use super::stalls::Timed;

/// More than one round of any host's polls.
pub(super) const RECENT: u64 = 64;

/// A `Cell` that another thread may read.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct Word(AtomicU64);

impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn replace(&self, value: u64) -> u64 {
        let old = self.get();
        self.set(value);
        old
    }
}

/// If its end was not read, it has an older dispatch's there, and lasted until the next began.
#[derive(Default)]
#[repr(C)]
pub(super) struct Entry {
    pub began: Word,
    pub ended: Word,
    pub outcome: Word,
    pub node: AtomicU32,
}

#[repr(transparent)]
pub(super) struct Ring([Entry; RECENT as usize]);

impl Default for Ring {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Entry::default()))
    }
}

impl Ring {
    #[inline(always)]
    pub fn entry(&self, number: u64) -> &Entry {
        &self.0[(number % RECENT) as usize]
    }

    /// One that has ended.
    pub fn at(&self, number: u64) -> Timed {
        let entry = self.entry(number);
        let (began, mut ended) = (entry.began.get(), entry.ended.get());
        if ended < began {
            ended = self.entry(number.wrapping_add(1)).began.get();
        }
        Timed {
            began,
            ended,
            outcome: Outcome(entry.outcome.get()),
            node: entry.node.load(Relaxed),
        }
    }

    /// Those that it still has from before this one, the latest first.
    pub fn before(&self, number: u64) -> impl Iterator<Item = Timed> {
        let earlier = number.saturating_sub(RECENT - 1)..number;
        earlier.rev().map(|number| self.at(number))
    }

    /// Whether no dispatch has had packets since this one's node last began.
    pub fn follows_an_empty_round(&self, number: u64) -> bool {
        let node = self.at(number).node;
        for earlier in self.before(number) {
            if !earlier.outcome.is_empty_poll() {
                return false;
            }
            if earlier.node == node {
                break;
            }
        }
        true
    }
}

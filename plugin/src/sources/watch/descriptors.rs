//! Shares out the descriptors that a watch may take. A worker with fewer is watched for fewer causes.

use crate::counters::{TracePlan, descriptors_to_spare};

/// A worker that comes during the watch leaves enough for this many more.
const NEWCOMERS: usize = 16;

pub(super) struct Descriptors {
    spare: usize,
    /// The workers that were there at the start, and have yet to take theirs.
    waiting: usize,
    /// The fewest that any worker has got.
    pub fewest: usize,
}

impl Descriptors {
    /// It leaves half of what is free to the host and to other runs.
    pub fn new(plan: &TracePlan, workers: usize) -> Self {
        Self {
            spare: descriptors_to_spare() / 2,
            waiting: workers,
            fewest: plan.events_within(usize::MAX),
        }
    }

    /// What one more worker would get.
    pub fn next_share(&self, plan: &TracePlan) -> usize {
        plan.events_within(match self.waiting {
            0 => self.spare.min(descriptors_to_spare()) / NEWCOMERS,
            waiting => self.spare / waiting,
        })
    }

    pub fn take(&mut self, plan: &TracePlan) -> usize {
        let taken = self.next_share(plan);
        self.waiting = self.waiting.saturating_sub(1);
        self.spare -= taken;
        self.fewest = self.fewest.min(taken);
        taken
    }

    pub fn give_back(&mut self, taken: usize) {
        self.spare += taken;
    }
}

//! The groups of thread and system bundles. The kernel rotates them, and commands read them.

use super::failure::Failure;
use super::group::{Group, GroupRead};
use crate::snapshot::Reading;

/// One row's groups, and what they counted before they were last closed.
#[derive(Default)]
pub(crate) struct Totals {
    open: Vec<Open>,
    banked: Vec<Reading>,
}

struct Open {
    group: Group,
    index: usize,
    unit: u32,
    zero: GroupRead,
}

impl Open {
    fn reading(&self) -> Reading {
        let mut now = GroupRead::default();
        let is_lost = self.group.read(&mut now).is_err();
        let counts = now.counts().iter().zip(self.zero.counts());
        let counts = counts.map(|(now, zero)| now.saturating_sub(*zero));
        Reading {
            group: self.index,
            unit: self.unit,
            enabled_ns: now.enabled().saturating_sub(self.zero.enabled()),
            running_ns: now.running().saturating_sub(self.zero.running()),
            is_lost,
            counts: counts.take(self.group.len()).collect(),
        }
    }
}

impl Totals {
    /// Adds the plan's group `index`, as opened on one CPU, box or thread.
    pub fn add(&mut self, group: Group, index: usize, unit: u32) {
        self.open.push(Open {
            group,
            index,
            unit,
            zero: GroupRead::default(),
        });
    }

    pub fn enable(&self) -> Result<(), Failure> {
        self.open.iter().try_for_each(|open| open.group.enable())
    }

    pub fn readings(&self) -> Vec<Reading> {
        let mut readings = self.banked.clone();
        for reading in self.open.iter().map(Open::reading) {
            match readings.iter_mut().find(|r| r.is_of_the_same(&reading)) {
                Some(earlier) => earlier.add(&reading),
                None => readings.push(reading),
            }
        }
        readings
    }

    /// Zeroes the totals without a reset, which would leave the times as they were.
    pub fn clear(&mut self) {
        self.banked.clear();
        for open in &mut self.open {
            let _ = open.group.read(&mut open.zero);
        }
    }

    /// Closes the groups. A forked child may hold their descriptors, so they are disabled first.
    pub fn discard(&mut self) {
        self.open.drain(..).for_each(|open| open.group.disable());
    }

    /// Ends the counting, and keeps the totals.
    pub fn close(&mut self) {
        self.banked = self.readings();
        self.discard();
    }
}

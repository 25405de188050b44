//! One node's totals on one worker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sign::Sign;
use super::{BUCKETS, Histogram};
use crate::memory::Size;
use crate::plan::Plan;

/// The samples are dealt into this many parts, whose spread gives the error bound.
pub const REPLICATES: usize = 8;
/// Batches of 1, 2, up to 4, up to 8 and so on to 256 packets, and larger ones.
pub const BATCH_CLASSES: usize = 10;

/// The class of a batch of this many packets.
pub fn batch_class(packets: u32) -> u8 {
    let doublings = u32::BITS - packets.saturating_sub(1).leading_zeros();
    doublings.min(BATCH_CLASSES as u32 - 1) as u8
}

/// Which of a node's measured dispatches a [`Tally`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// Those that returned no packet.
    Empty,
    /// A share of those that did. The replicates together hold each once.
    Replicate(u8),
    /// Those of one [`batch_class`], again. Only a run started with `sizes` has these.
    Batch(u8),
}

/// The sums of some measured dispatches. A sample counts for each dispatch that it stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// The group that was on the PMU.
    pub group: usize,
    /// Which dispatches.
    pub part: Part,
    /// The dispatches that were measured.
    pub samples: u64,
    /// Their packets.
    pub packets: u64,
    /// The dispatches that they stand for.
    pub weight: f64,
    /// The packets that they stand for.
    pub weighted_packets: f64,
    /// For each of the group's events, and last for the clock if the bundle uses it.
    pub counts: Vec<f64>,
    /// How much of each count is the hook's own.
    pub own: Vec<f64>,
}

impl Tally {
    fn combine(&mut self, other: &Self, sign: Sign) {
        sign.whole(&mut self.samples, other.samples);
        sign.whole(&mut self.packets, other.packets);
        sign.real(&mut self.weight, other.weight);
        sign.real(&mut self.weighted_packets, other.weighted_packets);
        let counts = self.counts.iter_mut().zip(&other.counts);
        for (total, &other) in counts.chain(self.own.iter_mut().zip(&other.own)) {
            sign.real(total, other);
        }
    }
}

/// Dispatches whose readings were thrown away. Their calls and packets still count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Drops {
    /// The kernel moved, reloaded or reset a counter, as it does when it preempts the worker.
    pub moved: u64,
    /// The group was off the PMU.
    pub off_pmu: u64,
    /// A system call failed.
    pub unreadable: u64,
}

impl Drops {
    /// For any reason.
    pub fn total(&self) -> u64 {
        (self.moved.saturating_add(self.off_pmu)).saturating_add(self.unreadable)
    }

    /// Adds another's.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, Sign::Plus);
    }

    fn combine(&mut self, other: &Self, sign: Sign) {
        sign.whole(&mut self.moved, other.moved);
        sign.whole(&mut self.off_pmu, other.off_pmu);
        sign.whole(&mut self.unreadable, other.unreadable);
    }
}

/// What a sum of workers must remember of them, in packets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Merged {
    /// Those of workers that lost all their samples.
    pub lost: f64,
    /// Each worker's, times the share of its samples that it dropped.
    pub(super) dropped: f64,
    /// For each worker that was sampled, their square over its samples.
    pub(super) squares: f64,
}

impl Merged {
    fn add(&mut self, other: &Self) {
        self.lost += other.lost;
        self.dropped += other.dropped;
        self.squares += other.squares;
    }
}

/// One node's totals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// As the host registered it. It may hold any character.
    pub name: Arc<str>,
    /// Dispatches that returned packets, exactly.
    pub calls: u64,
    /// Their packets, exactly.
    pub packets: u64,
    /// Dispatches that returned none, exactly.
    pub empty_polls: u64,
    /// Those of its packets that it handled while its thread had no counters.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uncounted_packets: u64,
    /// Likewise of its empty polls.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uncounted_polls: u64,
    /// Samples that were lost.
    pub drops: Drops,
    /// The samples.
    pub tallies: Vec<Tally>,
    /// The calls' times, if the bundle uses them.
    #[serde(default, skip_serializing_if = "Histogram::is_empty")]
    pub times: Histogram,
    /// The ticks of the longest empty poll that was measured, likewise. An interval only has them
    /// if they are the most so far.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) longest_empty_poll: u64,
    /// Set in a sum of workers, if one of them could not tell this node's work from its waiting.
    #[serde(skip)]
    pub(crate) is_in_doubt: bool,
    /// Set in a sum of workers.
    #[serde(skip)]
    pub(crate) merged: Option<Merged>,
}

pub(super) fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Node {
    pub(crate) fn add_tally(&mut self, tally: Tally) {
        match self.tally_like(&tally) {
            Some(own) => own.combine(&tally, Sign::Plus),
            None => self.push_tally(tally),
        }
    }

    /// Its tally of this group and part, which is made if need be with this many counts.
    pub(crate) fn tally(&mut self, group: usize, part: Part, counts: usize) -> &mut Tally {
        let place = (self.tallies.iter()).position(|it| (it.group, it.part) == (group, part));
        let place = place.unwrap_or_else(|| {
            self.push_tally(Tally {
                group,
                part,
                samples: 0,
                packets: 0,
                weight: 0.0,
                weighted_packets: 0.0,
                counts: vec![0.0; counts],
                own: vec![0.0; counts],
            });
            self.tallies.len() - 1
        });
        &mut self.tallies[place]
    }

    /// Leaves each group one replicate, number 0.
    pub(crate) fn sum_replicates(&mut self) {
        for mut tally in std::mem::take(&mut self.tallies) {
            if let Part::Replicate(number) = &mut tally.part {
                *number = 0;
            }
            self.add_tally(tally);
        }
    }

    fn push_tally(&mut self, tally: Tally) {
        // Tallies are most of a snapshot, and a list's own growth would leave up to 3/4 unused.
        if self.tallies.len() == self.tallies.capacity() {
            self.tallies.reserve_exact(2 + self.tallies.len() / 3);
        }
        self.tallies.push(tally);
    }

    /// Its place in a list that has grown by doubling, and in an index of that list.
    const PLACE: Size = Size::new(2 * size_of::<Self>() + 64, 0);

    pub(crate) fn size(&self) -> Size {
        let sums = |tally: &Tally| Size::of_list(&tally.counts) + Size::of_list(&tally.own);
        Self::PLACE
            + Size::block(self.tallies.capacity() * size_of::<Tally>())
            + self.tallies.iter().map(sums).sum()
            + Size::block(self.times.buckets.capacity() * size_of::<(u16, u64)>())
    }

    /// The most that [`Self::size`] can be under this plan.
    pub(crate) fn largest_size(plan: &Plan) -> Size {
        let tally = |events: usize| Size::new(2 * size_of::<Tally>() + 16 * events.max(3) + 16, 2);
        let groups: Size = plan.groups.iter().map(|group| tally(group.len())).sum();
        Self::PLACE
            + (groups + tally(0)) * (REPLICATES + BATCH_CLASSES + 1)
            + Size::new(2 * BUCKETS * size_of::<(u16, u64)>(), 4)
    }

    fn tally_like(&mut self, other: &Tally) -> Option<&mut Tally> {
        (self.tallies.iter_mut()).find(|own| own.group == other.group && own.part == other.part)
    }

    pub(super) fn combine(&mut self, other: &Self, sign: Sign) {
        sign.whole(&mut self.calls, other.calls);
        sign.whole(&mut self.packets, other.packets);
        sign.whole(&mut self.empty_polls, other.empty_polls);
        sign.whole(&mut self.uncounted_packets, other.uncounted_packets);
        sign.whole(&mut self.uncounted_polls, other.uncounted_polls);
        self.is_in_doubt |= other.is_in_doubt;
        self.drops.combine(&other.drops, sign);
        self.times.combine(&other.times, sign);
        if self.longest_empty_poll <= other.longest_empty_poll {
            self.longest_empty_poll = 0;
            sign.whole(&mut self.longest_empty_poll, other.longest_empty_poll);
        }
        if let Some((own, other)) = self.merged.as_mut().zip(other.merged) {
            own.add(&other);
        }
        for tally in &other.tallies {
            match (self.tally_like(tally), sign) {
                (Some(own), _) => own.combine(tally, sign),
                (None, Sign::Plus) => self.push_tally(tally.clone()),
                (None, Sign::Minus) => {}
            }
        }
        self.tallies.retain(|tally| tally.samples > 0);
    }
}

//! The packets that a host has lost, and how full its queues were. This is the JSON of
//! `show perfmon drops`, and recordings store it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sign::Sign;

/// Where on its way a packet was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DropKind {
    /// It was never received.
    Missed,
    /// A send had no room for it.
    Refused,
    /// A node dropped it.
    Dropped,
}

impl DropKind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Missed, Self::Refused, Self::Dropped];

    /// As in the JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Missed => "missed",
            Self::Refused => "refused",
            Self::Dropped => "dropped",
        }
    }
}

/// A host's drops and queues over some time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    /// The version of this JSON.
    pub format: u32,
    /// Changes whenever the totals start from zero again.
    pub run: u64,
    /// The time that it covers.
    pub seconds: f64,
    /// In all. None if none were counted, and some might have been lost unseen.
    pub lost: Option<u64>,
    /// Whether the host has any counter.
    pub has_counters: bool,
    /// The counters that have moved, with the most lost first.
    pub drops: Vec<DropCount>,
    /// Those that were looked at.
    pub queues: Vec<QueueLoad>,
    /// Where packets can be lost with no count.
    pub uncounted: Vec<Uncounted>,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// What one counter has counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DropCount {
    /// A port, a queue or a node.
    pub place: Arc<str>,
    /// Where on their way.
    pub kind: DropKind,
    /// Why.
    pub reason: Arc<str>,
    /// How many.
    pub packets: u64,
    /// Those of them that were tried again, and so not lost by it.
    #[serde(default)]
    pub retried: u64,
}

/// How full a queue or a pool of buffers was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueLoad {
    /// It may hold any character.
    pub name: Arc<str>,
    /// A pool is full when its buffers are all in use.
    pub is_pool: bool,
    /// The most that it can hold.
    pub size: Option<u64>,
    /// The most that it was seen to hold.
    pub highest: u64,
    /// The share of the looks that found it full.
    pub full_percent: Option<f64>,
    /// Those that have passed through it.
    pub packets: Option<u64>,
    /// The threads that feed it.
    pub producers: Vec<Arc<str>>,
    /// And those that drain it.
    pub consumers: Vec<Arc<str>>,
    /// How often it was looked at.
    pub looks: u64,
    /// And found full.
    pub full_looks: u64,
}

/// A place where loss is not counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uncounted {
    /// Which.
    pub place: Arc<str>,
    /// Of which kind.
    pub kind: DropKind,
    /// Why not.
    pub reason: Arc<str>,
}

impl DropCount {
    /// Those that were not tried again.
    pub fn lost(&self) -> u64 {
        self.packets.saturating_sub(self.retried)
    }

    fn key(&self) -> (Arc<str>, DropKind, Arc<str>) {
        (self.place.clone(), self.kind, self.reason.clone())
    }
}

impl Losses {
    /// Whether the host has told nothing.
    pub fn is_empty(&self) -> bool {
        !self.has_counters && self.queues.is_empty() && self.uncounted.is_empty()
    }

    /// Those that are known to be lost, in one way.
    pub fn lost_as(&self, kind: DropKind) -> u64 {
        let drops = self.drops.iter().filter(|drop| drop.kind == kind);
        drops.map(DropCount::lost).fold(0, u64::saturating_add)
    }

    /// The counter that has lost the most, if any has lost.
    pub fn worst(&self) -> Option<&DropCount> {
        self.drops.first().filter(|drop| drop.lost() > 0)
    }

    /// Adds a later stretch.
    pub fn add(&mut self, later: &Self) {
        self.combine(later, Sign::Plus);
        self.has_counters |= later.has_counters;
        for place in &later.uncounted {
            if !self.uncounted.contains(place) && self.uncounted.len() < MOST_UNCOUNTED {
                self.uncounted.push(place.clone());
            }
        }
        self.format = self.format.max(later.format);
        self.derive();
    }

    /// Leaves what came after `earlier`, if that is of the same run. `highest` stays the whole run's.
    pub fn subtract(&mut self, earlier: &Self) {
        if self.run == earlier.run {
            self.combine(earlier, Sign::Minus);
            self.derive();
        }
    }

    fn combine(&mut self, other: &Self, sign: Sign) {
        let is_adding = matches!(sign, Sign::Plus);
        sign.real(&mut self.seconds, other.seconds);
        let places: HashMap<_, usize> = self.drops.iter().map(DropCount::key).zip(0..).collect();
        for drop in &other.drops {
            match places.get(&drop.key()) {
                Some(&place) => {
                    sign.whole(&mut self.drops[place].packets, drop.packets);
                    sign.whole(&mut self.drops[place].retried, drop.retried);
                }
                None if is_adding => self.drops.push(drop.clone()),
                None => {}
            }
        }
        let key = |queue: &QueueLoad| (queue.name.clone(), queue.is_pool);
        let places: HashMap<_, usize> = self.queues.iter().map(key).zip(0..).collect();
        for queue in &other.queues {
            match places.get(&key(queue)) {
                Some(&place) => self.queues[place].combine(queue, sign),
                None if is_adding => self.queues.push(queue.clone()),
                None => {}
            }
        }
    }

    /// Works out the order, and the fields that follow from the others.
    pub(crate) fn derive(&mut self) {
        self.drops.retain(|drop| drop.packets > 0);
        (self.drops).sort_by_key(|drop| std::cmp::Reverse((drop.lost(), drop.packets)));
        self.queues.retain(|queue| queue.looks > 0);
        for queue in &mut self.queues {
            let share = (queue.full_looks as f64 / queue.looks as f64).min(1.0);
            queue.full_percent = queue.size.map(|_| 100.0 * share);
        }
        let lost = DropKind::ALL.map(|kind| self.lost_as(kind));
        let lost = lost.into_iter().fold(0, u64::saturating_add);
        self.lost = (lost > 0 || self.has_counters && self.uncounted.is_empty()).then_some(lost);
    }
}

/// No host names more places than this.
pub(crate) const MOST_UNCOUNTED: usize = 1024;

impl QueueLoad {
    fn combine(&mut self, other: &Self, sign: Sign) {
        sign.whole(&mut self.looks, other.looks);
        sign.whole(&mut self.full_looks, other.full_looks);
        if let Some(packets) = other.packets {
            sign.whole(self.packets.get_or_insert(0), packets);
        }
        if matches!(sign, Sign::Plus) {
            (self.size, self.highest) = (other.size, self.highest.max(other.highest));
            self.producers.clone_from(&other.producers);
            self.consumers.clone_from(&other.consumers);
        }
    }
}
